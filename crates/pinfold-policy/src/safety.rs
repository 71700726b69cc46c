//! What an executor is to enforce for one call, compiled from the same rules that the decision uses.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use smallvec::SmallVec;

use crate::builtin::Toolchains;
use crate::capability::{Capabilities, Capability};
use crate::constraints::Author;
use crate::decision::{Decision, RuleRef, Verdict};
use crate::effect::{Effect, Target};
use crate::error::PolicyError;
use crate::file::{ExecutorName, Home};
use crate::file_access::{Access, FileAccess};
use crate::git::Repository;
use crate::judge::{Caller, Judge, blocks, setting};
use crate::machine::Machine;
use crate::network_access::NetworkAccess;
use crate::path::ResolvedPath;
use crate::policy::Policy;
use crate::rule::{Group, Rule, Standing};
use crate::scope::{NamePattern, PathPattern, Scope};
use crate::settings::{Settings, Variable};
use crate::watch::Past;

/// The variables that every sandbox gets. None of them holds a secret.
const ORDINARY_VARIABLES: &str = "USER LOGNAME TZ TERM TERM_PROGRAM COLORTERM COLUMNS LINES NO_COLOR FORCE_COLOR \
    CLICOLOR CLICOLOR_FORCE CI LESS SOURCE_DATE_EPOCH GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_AUTHOR_DATE \
    GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL GIT_COMMITTER_DATE GIT_TERMINAL_PROMPT RUST_BACKTRACE RUST_LOG \
    CARGO_TERM_COLOR PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONIOENCODING PYTHONUTF8 NODE_ENV";
/// Those that name this machine's programs, locales and files, for a sandbox that has these.
const LOCAL_VARIABLES: &str = "PATH SHELL LANG LANGUAGE LC_* EDITOR VISUAL PAGER GIT_EDITOR GIT_PAGER CC CXX CFLAGS \
    CXXFLAGS CPPFLAGS LDFLAGS LD_LIBRARY_PATH PKG_CONFIG_PATH RUSTUP_HOME RUSTUP_TOOLCHAIN RUSTFLAGS CARGO_TARGET_DIR \
    PYENV_ROOT PYENV_VERSION VIRTUAL_ENV CONDA_PREFIX PYTHONPATH NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR RBENV_ROOT \
    JAVA_HOME GOROOT SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO \
    NIX_CC* NIX_BINTOOLS* NIX_CFLAGS_* NIX_LDFLAGS* NIX_SSL_CERT_FILE LOCALE_ARCHIVE";

/// A container's limits, where the policy sets none: bytes, CPUs and time.
const CONTAINER_LIMITS: (u64, f64, Duration) = (256 << 20, 0.5, Duration::from_secs(30));
/// The memory of WebAssembly, which is taken from pinfold's own process.
const WASM_MEMORY: u64 = 1 << 30;
/// That of a microVM's command.
pub const GUEST_MEMORY: u64 = 512 << 20;

/// A caller and its policy, owned, so that an executor can go on judging from other threads.
#[derive(Debug)]
pub(crate) struct Standpoint {
    pub policy: Arc<Policy>,
    agent: String,
    tool: Option<String>,
    arguments: Value,
    sandboxed: bool,
    past: Past,
    groups: SmallVec<[Group; 8]>,
}

impl Standpoint {
    pub(crate) fn new(policy: &Arc<Policy>, caller: Caller<'_>, groups: SmallVec<[Group; 8]>) -> Arc<Self> {
        Arc::new(Self {
            policy: Arc::clone(policy),
            agent: caller.agent.to_owned(),
            tool: caller.tool.map(str::to_owned),
            arguments: caller.arguments.clone(),
            sandboxed: caller.sandboxed,
            past: caller.past.clone(),
            groups,
        })
    }

    pub(crate) fn judge(&self) -> Judge<'_> {
        let (agent, tool, arguments) = (&self.agent, self.tool.as_deref(), &self.arguments);
        let caller = Caller { tool, arguments, sandboxed: self.sandboxed, past: &self.past, ..Caller::agent(agent) };
        Judge { policy: &self.policy, caller, groups: self.groups.clone() }
    }
}

/// The constraints on one sandboxed call. An executor enforces all of them, or refuses to run and names the one.
#[derive(Clone, Debug)]
pub struct SafetyPolicy {
    /// Where it runs.
    pub executor: ExecutorName,
    /// The container image, if the policy names one.
    pub image: Option<String>,
    /// The hosts, ports and sockets that it may use.
    pub allow_network: NetworkAccess,
    /// The files that it may use.
    pub allow_filesystem: FileAccess,
    /// Whether it may start other processes.
    pub allow_subprocess: bool,
    /// Bytes of memory for the whole process tree.
    pub max_memory: Option<u64>,
    /// Processor time, in CPUs.
    pub max_cpus: Option<f64>,
    /// Processes and threads at one time.
    pub max_processes: Option<u32>,
    /// Bytes in one file.
    pub max_file_size: Option<u64>,
    /// Bytes of standard output and error together.
    pub max_output: Option<u64>,
    /// Characters of those.
    pub max_output_chars: Option<u64>,
    /// How long it may run.
    pub timeout: Option<Duration>,
    /// Its home folder. `None` is the user's own if the rules let it be written, else as [`Home::Call`].
    pub home: Option<Home>,
    /// The environment variables that it gets.
    pub env: Environment,
    /// Those of them that it gets only because it has this machine's programs.
    local_variables: Vec<OsString>,
    /// Whether its memory, its CPUs and its time are left to the executor's defaults.
    unset: [bool; 3],
    standpoint: Arc<Standpoint>,
}

/// The variables that a sandbox gets.
pub type Environment = BTreeMap<OsString, OsString>;

impl SafetyPolicy {
    /// Compiles `policy` for a call by `caller` that has been allowed.
    pub fn new(policy: &Arc<Policy>, caller: Caller<'_>) -> Self {
        let caller = Caller { sandboxed: true, ..caller };
        let judge = policy.judge(caller);
        let (standpoint, caps) = (Standpoint::new(policy, caller, judge.groups_in_a_sandbox()), judge.caps());
        let (env, local_variables) = environment(&judge);
        Self {
            executor: place(&judge, |s| s.executor).unwrap_or_default(),
            image: place(&judge, |s| s.image.clone()),
            allow_network: NetworkAccess::new(Arc::clone(&standpoint)),
            allow_filesystem: FileAccess::new(Arc::clone(&standpoint)),
            allow_subprocess: strictest(&judge, |s| s.allow_subprocess).unwrap_or(true),
            max_memory: caps.max_memory,
            max_cpus: strictest(&judge, |s| s.max_millicpus).map(|milli| f64::from(milli) / 1000.0),
            max_processes: strictest(&judge, |s| s.max_processes),
            max_file_size: caps.max_file_size,
            max_output: caps.max_output,
            max_output_chars: caps.max_output_chars,
            timeout: judge.timeout(),
            home: strictest(&judge, |s| s.home),
            env,
            local_variables,
            unset: [
                judge.caps_with(Author::Host).max_memory.is_none(),
                strictest_with(&judge, Author::Host, |s| s.max_millicpus).is_none(),
                strictest_with(&judge, Author::Host, |s| s.timeout).is_none(),
            ],
            standpoint,
        }
    }

    /// For a program of pinfold's own, which has the system, these paths and `folder`, and no network.
    pub fn of_a_helper(folder: &Path, readable: &[PathBuf], writable: &[PathBuf]) -> Result<Self, PolicyError> {
        let usual = Policy::fallback(Path::new("/dev/pts"), Machine::default())?;
        let allow = |capabilities, paths: &[PathBuf]| {
            let scope = Scope::Paths(paths.iter().map(|path| PathPattern::literal(path)).collect());
            Rule::new(Verdict::Allow, capabilities, scope, Standing::Own)
        };
        let own = [
            allow(Capabilities::READ, readable),
            allow(Capabilities::FILE, &[&[folder.to_owned()], writable].concat()),
        ];
        let rules = usual.rules.iter().filter(|rule| rule.standing == Standing::Baseline).cloned().chain(own);
        let policy = Policy { workspace: folder.to_owned(), ..usual.with_rules(rules.collect()) };
        Ok(Self::new(&Arc::new(policy), Caller::agent("default")))
    }

    /// The same on `executor`, or else on its own, with that one's defaults for the limits that aren't set.
    pub fn on(mut self, executor: Option<ExecutorName>) -> Self {
        self.executor = executor.unwrap_or(self.executor);
        fn at_most<T: PartialOrd>(limit: &mut Option<T>, is_unset: bool, usual: T) {
            if is_unset && limit.as_ref().is_none_or(|limit| *limit > usual) {
                *limit = Some(usual);
            }
        }
        let ((memory, cpus, time), [no_memory, no_cpus, no_time]) = (CONTAINER_LIMITS, self.unset);
        match self.executor {
            ExecutorName::Native => {}
            ExecutorName::Docker => {
                at_most(&mut self.max_memory, no_memory, memory);
                at_most(&mut self.max_cpus, no_cpus, cpus);
                at_most(&mut self.timeout, no_time, time);
            }
            ExecutorName::Wasm => at_most(&mut self.max_memory, no_memory, WASM_MEMORY),
            ExecutorName::Firecracker | ExecutorName::Qemu => at_most(&mut self.max_memory, no_memory, GUEST_MEMORY),
        }
        self
    }

    /// The same for a staged run, which may change anything in these trees and nothing elsewhere.
    pub fn staged(&self, trees: &[PathBuf]) -> Self {
        let (policy, trees) =
            (&self.standpoint.policy, Scope::Paths(trees.iter().map(|it| PathPattern::literal(it)).collect()));
        let reading = |rule: &Rule| match rule.standing {
            Standing::Baseline => rule.clone(),
            _ => Rule { capabilities: rule.capabilities.without(Capabilities::CHANGE), ..rule.clone() },
        };
        let inside = Rule::new(Verdict::Allow, Capabilities::CHANGE, trees.clone(), Standing::Own);
        let outside = Rule::new(Verdict::Deny, Capabilities::CHANGE, Scope::Everywhere, Standing::Sealed);
        let outside = Rule { except: vec![trees], text: "outside what is staged".to_owned(), ..outside };
        let policy = Arc::new(policy.with_rules(policy.rules.iter().map(reading).chain([inside, outside]).collect()));
        let standpoint = Standpoint::new(&policy, self.standpoint.judge().caller, self.standpoint.groups.clone());
        Self { allow_filesystem: FileAccess::new(Arc::clone(&standpoint)), standpoint, ..self.clone() }
    }

    /// The user's own home, if the rules let it be written and the policy asks for no private one.
    pub fn real_home(&self) -> Option<&Path> {
        let is_open = |home: &&Path| self.allow_filesystem.at(home).access.contains(Access::READ | Access::WRITE);
        self.machine().home.as_deref().filter(is_open).filter(|_| self.home.is_none())
    }

    /// Its variables, for a sandbox that doesn't have this machine's programs.
    pub fn portable_env(&self) -> Environment {
        self.env.clone().into_iter().filter(|(name, _)| !self.local_variables.contains(name)).collect()
    }

    /// Judges something that the running process tries. Anything but an allow is to be refused.
    pub fn decide(&self, effect: Effect) -> Decision {
        self.standpoint.judge().decide(&[effect])
    }

    /// Whether any sandbox could have this effect, on the system's files or on files of its own.
    pub fn needs_no_rule(&self, effect: &Effect) -> bool {
        let is_own = |path: &Path| crate::builtin::is_own_to_a_sandbox(path) && !path.starts_with(self.workspace());
        let judge = self.standpoint.judge();
        let is_unnamed = || judge.objection_to(effect) < Some(crate::judge::Objection::Named);
        judge.is_baseline(effect)
            || matches!(&effect.target, Target::File(path) if is_own(path.as_path()) && is_unnamed())
    }

    /// The denies and asks that no executor enforces, since they are judged on the call alone.
    pub fn judged_only(&self) -> Vec<RuleRef> {
        let judge = self.standpoint.judge();
        let unenforced = |rule: &&Rule| rule.capabilities.iter().any(|c| !c.is_enforced() && c != Capability::Tool);
        let rules = judge.policy.rules.iter().filter(|rule| !rule.allows()).filter(unenforced);
        rules.filter(|rule| judge.holds(rule, None)).filter_map(Rule::cite).collect()
    }

    /// The folder that relative rules start at.
    pub fn workspace(&self) -> &Path {
        &self.standpoint.policy.workspace
    }

    /// The user's environment.
    pub fn machine(&self) -> &Machine {
        &self.standpoint.policy.machine
    }

    /// The toolchains on the user's `PATH`.
    pub fn toolchains(&self) -> &Toolchains {
        &self.standpoint.policy.toolchains
    }

    /// The git repository that holds the workspace.
    pub fn repository(&self) -> Option<&Repository> {
        self.standpoint.policy.repository()
    }

    /// `path` as messages show it: relative to the workspace if it is inside.
    pub fn show(&self, path: &Path) -> String {
        crate::printable(&crate::path::shorten(path, self.workspace()).to_string_lossy()).into_owned()
    }
}

impl Judge<'_> {
    /// Its own groups, and those that open git's folder.
    pub(crate) fn groups_in_a_sandbox(&self) -> SmallVec<[Group; 8]> {
        let on_git = [(Group::GIT_READ, Capability::RepoRead), (Group::GIT_WRITE, Capability::RepoWrite)];
        let is_allowed = |capability| {
            self.verdict(&Effect { capability, target: Target::Name("local".to_owned()) }) == Verdict::Allow
        };
        let opened = on_git.into_iter().filter(|(_, capability)| is_allowed(*capability)).map(|(group, _)| group);
        self.groups.iter().copied().chain(opened).collect()
    }
}

pub(crate) fn strictest<T: Ord>(judge: &Judge<'_>, key: impl Fn(&Settings) -> Option<T>) -> Option<T> {
    strictest_with(judge, Author::Stranger, key)
}

fn strictest_with<T: Ord>(judge: &Judge<'_>, author: Author, key: impl Fn(&Settings) -> Option<T>) -> Option<T> {
    let of_layers = judge.policy.layers.iter().flat_map(|layer| setting(layer, &judge.caller, &key));
    of_layers.chain(judge.constraints(author).and_then(&key)).min()
}

/// Where it runs: as a tool's own program says, unless the policy has a word on that very tool.
fn place<T>(judge: &Judge<'_>, key: impl Fn(&Settings) -> Option<T>) -> Option<T> {
    let (layers, caller) = (&judge.policy.layers, &judge.caller);
    let is_named = layers.iter().flat_map(|layer| blocks(layer, caller, false)).any(|block| key(block).is_some());
    let own = judge.constraints(Author::Host).and_then(&key).filter(|_| !is_named);
    own.or_else(|| layers.iter().flat_map(|layer| setting(layer, caller, &key)).next())
}

/// The variables, and which of them are local and not named by the policy.
fn environment(judge: &Judge<'_>) -> (Environment, Vec<OsString>) {
    let machine = &judge.policy.machine;
    let lists = judge.policy.layers.iter().filter_map(|layer| {
        let blocks = std::iter::once(&layer.sandbox).chain(blocks(layer, &judge.caller, true));
        let lists: Vec<&Vec<Variable>> = blocks.filter_map(|block| block.env.as_ref()).collect();
        (!lists.is_empty()).then(|| lists.into_iter().flatten().collect::<Vec<_>>())
    });
    let lists: Vec<Vec<&Variable>> = lists.collect();
    let [ordinary, local] =
        [ORDINARY_VARIABLES, LOCAL_VARIABLES].map(|all| Vec::from_iter(all.split_whitespace().map(NamePattern::new)));
    let agent_is_open = || {
        let socket = machine.folder("SSH_AUTH_SOCK").and_then(|path| ResolvedPath::resolve(Path::new("/"), &path).ok());
        socket.is_some_and(|socket| judge.verdict(&Effect::network(Target::Socket(socket))) == Verdict::Allow)
    };
    let passes = |name: &str| {
        let names = |variable: &&Variable| matches!(variable, Variable::Pass(pattern) if pattern.matches(name));
        // Where the user's own policy has a list, a repository's can't add to it.
        let listed = !lists.is_empty() && lists.iter().all(|list| list.iter().any(names));
        listed || ordinary.iter().any(|pattern| pattern.matches(name)) || name == "SSH_AUTH_SOCK" && agent_is_open()
    };
    let is_local = |name: &str| local.iter().any(|pattern| pattern.matches(name)) && !passes(name);
    let passed =
        machine.variables.iter().filter(|(name, _)| name.to_str().is_some_and(|it| passes(it) || is_local(it)));
    let mut environment: Environment = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
    let mut locals: Vec<_> = environment.keys().filter(|name| name.to_str().is_some_and(is_local)).cloned().collect();
    for variable in lists.iter().flatten() {
        if let Variable::Set(name, value) = variable {
            environment.insert(name.into(), value.into());
            locals.retain(|local| local != name.as_str());
        }
    }
    (environment, locals)
}
