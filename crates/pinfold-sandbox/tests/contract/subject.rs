//! An executor under test, and a site to run it in.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use pinfold_policy::{Caller, Capability, Effect, ExecutorName, SafetyPolicy};
use pinfold_sandbox::{Executor, Job, Outcome};
use pinfold_testkit::{Site, eventually, missing, slowness};

/// Forbids nothing, for the controls.
pub const OPEN: &str = r#"default = "allow""#;
/// Opens the workspace and nothing else.
pub const WORKSPACE: &str = r#"allow = ["file:."]"#;

/// How the rules are held. The native executor has two tiers, and finds by itself which one works.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    Native,
    Fallback,
    Docker,
    Wasm,
    MicroVm,
}

pub struct Subject {
    pub tier: Tier,
    pub executor: Arc<dyn Executor>,
    site: Site,
    pub parent: &'static str,
}

impl Deref for Subject {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Subject {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

pub trait Text {
    fn out(&self) -> String;
    fn err(&self) -> String;
    /// The output of a run that must have succeeded.
    fn ok(&self) -> String;
    /// The error output of a run that must have failed.
    fn failed(&self) -> String;
    fn refused(&self) -> String;
    fn notes(&self) -> String;
}

impl Text for Outcome {
    fn out(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    fn err(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    #[track_caller]
    fn ok(&self) -> String {
        assert_eq!(self.exit_code, 0, "{:?} {}{}{}", self.reason, self.out(), self.err(), self.refused());
        self.out()
    }

    #[track_caller]
    fn failed(&self) -> String {
        assert!(
            (1..124).contains(&self.exit_code)
                || self.reason.iter().any(|why| why.starts_with("its changes were dropped")),
            "exit {}: {:?} {}{}",
            self.exit_code,
            self.reason,
            self.out(),
            self.err()
        );
        assert!(!self.out().contains("SECRET"));
        self.err()
    }

    fn refused(&self) -> String {
        self.violations.iter().map(|violation| format!("{}\n", violation.reason)).collect()
    }

    fn notes(&self) -> String {
        self.enforced.as_ref().unwrap().notes.join("\n")
    }
}

impl Subject {
    /// `None` if this machine can't run the executor.
    pub fn new(executor: impl Executor + 'static, parent: &'static str) -> Option<Self> {
        Self::of_tier(executor, parent, &OnceLock::new())
    }

    /// The same, where `known` remembers the tier from one test to the next.
    pub fn of_tier(executor: impl Executor + 'static, parent: &'static str, known: &OnceLock<Tier>) -> Option<Self> {
        let subject = Self { tier: Tier::Native, executor: Arc::new(executor), site: Site::under(parent), parent };
        if let Some(tier) = known.get().copied() {
            return Some(Self { tier, ..subject });
        }
        // An executor that has no such program still says what it is, once it has run one.
        let start = |command: &[&str]| subject.executor.run(&subject.job(command), &subject.safety(WORKSPACE));
        let outcome = start(&["true"]).and_then(|it| if it.enforced.is_some() { Ok(it) } else { start(&["python3"]) });
        let tier = match outcome.map(|outcome| outcome.enforced.unwrap().layers[0]) {
            Ok("namespaces") => Tier::Native,
            Ok("container") => Tier::Docker,
            Ok("wasmtime") => Tier::Wasm,
            Ok("microvm") => Tier::MicroVm,
            Ok(_) => Tier::Fallback,
            Err(cause) => {
                missing(&format!("a working sandbox ({cause})"));
                return None;
            }
        };
        Some(Self { tier: *known.get_or_init(|| tier), ..subject })
    }

    /// The same executor, in a fresh site.
    pub fn afresh(&self) -> Self {
        Self { executor: Arc::clone(&self.executor), site: Site::under(self.parent), ..*self }
    }

    pub fn job(&self, command: &[&str]) -> Job {
        let needs_a_shell = self.tier == Tier::Wasm && command[0] != "python3" && !command[0].contains('/');
        let shell = ["python3", "-c", include_str!("sh.py")].into_iter().filter(|_| needs_a_shell);
        Job {
            command: shell.chain(command.iter().copied()).map(Into::into).collect(),
            folder: self.workspace.clone(),
            ..Job::default()
        }
    }

    /// Those of the scripts that can be tried here at all. WASI has no modes, no `/proc` and no programs.
    pub fn possible<'a>(&self, scripts: &[&'a str]) -> Vec<&'a str> {
        let is_beyond_wasi = |script: &str| ["chmod", "/proc", "git "].iter().any(|word| script.contains(word));
        scripts.iter().copied().filter(|script| self.tier != Tier::Wasm || !is_beyond_wasi(script)).collect()
    }

    pub fn safety(&self, policy: &str) -> SafetyPolicy {
        let policy = Arc::new(self.load(policy).unwrap_or_else(|error| panic!("{error}")));
        let mut safety = SafetyPolicy::new(&policy, Caller { tool: Some("run"), ..Caller::agent("default") });
        safety.executor = match self.tier {
            Tier::Native | Tier::Fallback => ExecutorName::Native,
            Tier::Docker => ExecutorName::Docker,
            Tier::Wasm => ExecutorName::Wasm,
            Tier::MicroVm => ExecutorName::Qemu,
        };
        // So that a failure doesn't hang the suite.
        safety.timeout.get_or_insert(Duration::from_secs(60) * slowness());
        safety
    }

    #[track_caller]
    pub fn run(&self, policy: &str, job: &Job) -> Outcome {
        self.executor.run(job, &self.safety(policy)).unwrap()
    }

    #[track_caller]
    pub fn sh(&self, policy: &str, script: &str) -> Outcome {
        self.run(policy, &self.job(&["sh", "-ec", script]))
    }

    #[track_caller]
    pub fn python(&self, policy: &str, code: &str) -> Outcome {
        // Under emulation, `site` is much of Python's start.
        self.run(policy, &self.job(&["python3", if self.tier == Tier::MicroVm { "-Sc" } else { "-c" }, code]))
    }

    /// What a microVM writes isn't on the host until it ends. This gives a way to learn that it has written a file.
    pub fn watching(&self, job: &Job, name: &str) -> (Job, impl Fn() -> bool + use<>) {
        let (path, seen) = (self.path(name), Arc::new(AtomicBool::new(false)));
        let flag = Arc::clone(&seen);
        let witness = move |effect: Effect| _ = flag.fetch_or(effect.is_on(Capability::FileWrite, &path), SeqCst);
        let witness = (self.tier == Tier::MicroVm).then(|| Arc::new(witness) as _);
        (Job { witness, ..job.clone() }, move || seen.load(SeqCst))
    }

    /// Runs `job`, and `meanwhile` once the job has made the file `ready`.
    pub fn during(&self, policy: &str, job: &Job, meanwhile: impl FnOnce()) -> Outcome {
        let (safety, (job, has_written)) = (self.safety(policy), self.watching(job, "ready"));
        let outcome = thread::scope(|scope| {
            let running = scope.spawn(|| self.executor.run(&job, &safety).unwrap());
            eventually("the program is ready", || self.has("ready") || has_written() || running.is_finished());
            meanwhile();
            running.join().unwrap()
        });
        for flag in ["ready", "go"] {
            std::fs::remove_file(self.path(flag)).ok();
        }
        outcome
    }

    /// A script that says `ready`, waits for the file `go`, and goes on with `rest`.
    pub fn paused(&self, rest: &str) -> Job {
        self.job(&["sh", "-ec", &format!("touch ready; until [ -e go ]; do sleep 0.01; done; {rest}")])
    }
}

/// `rules` as denies, once with everything else allowed and once with only the workspace.
pub fn denying(rules: &str) -> [String; 2] {
    [OPEN, WORKSPACE].map(|base| format!("{base}\ndeny = [{rules}]"))
}
