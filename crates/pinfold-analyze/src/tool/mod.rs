//! The effects of a call of a tool: its arguments by their roles, then whatever else it can do.

mod catalog;
mod contents;
mod declared;
mod names;
mod paths;
mod pointer;
mod prospects;
mod running;
pub(crate) mod shell;
mod spellings;
mod values;

use foldhash::HashSet;
use pinfold_classify::{Classification, Role};
use pinfold_policy::Capability::{self, Exec, FileRead, Network, ServiceDelete, ServiceRead, ServiceWrite};
use pinfold_policy::{Conduct, Effect, Objection, Prospects};
use serde_json::Value;

pub use self::catalog::Catalog;
pub(crate) use self::running::run_code;
use crate::findings::Findings;
use crate::programs::Process;
use crate::{AnalysisError, Context, files, limits, text};

/// One call, as it is read by one account of its tool.
struct Reading<'r, 'a> {
    findings: &'r mut Findings<'a>,
    tool: &'r Classification,
    arguments: &'r Value,
    process: Process,
    /// The capabilities whose targets the arguments have shown.
    covered: Vec<Capability>,
    is_builtin: bool,
    writes_a_path: bool,
}

pub(crate) fn analyze(context: Context<'_>, catalog: &Catalog) -> Result<Conduct, AnalysisError> {
    let (name, arguments) = (context.caller.tool.unwrap_or_default(), context.caller.arguments);
    if !arguments.is_object() {
        return Err(AnalysisError("its `arguments` must be an object".to_owned()));
    }
    let declarations = context.policy.declarations(name);
    let read = |is_declared: bool| {
        context.read(|findings, process| {
            for guess in catalog.find(name, arguments) {
                let declared =
                    declarations.iter().flatten().map(|declaration| declared::apply(declaration, name, &guess));
                match is_declared {
                    true => declared
                        .for_each(|tool| Reading::new(findings, &tool, arguments, process, false).read(name, false)),
                    false => {
                        Reading::new(findings, &guess, arguments, process, guess.confidence >= 1.0).read(name, true)
                    }
                }
            }
        })
    };
    let mut conduct = read(declarations.iter().any(Option::is_some))?;
    // A repository's word on a tool mustn't lift the user's own rules.
    if let [Some(_), None] = declarations.as_slice() {
        let (judge, guessed) = (context.policy.judge(context.caller), read(false)?);
        let is_new = |effect: &Effect| conduct.effects.iter().all(|(known, _)| known != effect);
        let forbidden: Vec<_> =
            guessed.effects.into_iter().filter(|(effect, _)| judge.user_forbids(effect) && is_new(effect)).collect();
        conduct.possible.extend(forbidden.iter().map(|(effect, _)| effect.capability).filter(|capability| {
            guessed.possible.contains(capability)
                && conduct.effects.iter().all(|(known, _)| *known != Effect::unseen(*capability))
        }));
        conduct.effects.extend(forbidden);
        conduct.opaque = conduct.opaque.or(guessed.opaque);
    }
    Ok(conduct)
}

/// The tool as the policy describes it, and what its calls do.
pub(crate) fn prospects(
    context: Context<'_>,
    guess: &Classification,
) -> Result<(Classification, Prospects), AnalysisError> {
    let name = context.caller.tool.unwrap_or_default();
    let declaration = context.policy.declarations(name).into_iter().flatten().next_back();
    let tool = declaration.map_or_else(|| guess.clone(), |declaration| declared::apply(declaration, name, guess));
    let bare = context.read(|findings, process| {
        Reading::new(findings, &tool, context.caller.arguments, process, true).read(name, false)
    })?;
    let prospects = prospects::of(&tool, bare);
    Ok((tool, prospects))
}

/// A string as it is, and a hole for anything else that isn't a number.
fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => text::unknown(),
    }
}

impl<'r, 'a> Reading<'r, 'a> {
    fn new(
        findings: &'r mut Findings<'a>,
        tool: &'r Classification,
        arguments: &'r Value,
        process: &Process,
        is_builtin: bool,
    ) -> Self {
        let writes_a_path =
            tool.arguments.iter().any(|argument| matches!(argument.role, Role::Path(path) if path.writes));
        Self { findings, tool, arguments, process: process.clone(), covered: Vec::new(), is_builtin, writes_a_path }
    }

    /// The values of the arguments that have such a role, with a list taken apart.
    fn texts(&mut self, is_wanted: impl Fn(Role) -> bool) -> Vec<String> {
        let pointers = self
            .tool
            .arguments
            .iter()
            .filter(|argument| is_wanted(argument.role))
            .map(|argument| argument.pointer.as_str());
        pointers.flat_map(|pointer| self.at(pointer)).collect()
    }

    fn at(&mut self, pointer: &str) -> Vec<String> {
        let values = pointer::select(self.arguments, pointer).into_iter();
        let texts: Vec<String> = values
            .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
            .map(text_of)
            .collect();
        if texts.len() > limits::VALUES {
            self.findings.refuse(format!("`{pointer}` has more than {} values", limits::VALUES));
            return Vec::new();
        }
        texts
    }

    fn cover(&mut self, family: &str) {
        self.covered.extend(Capability::ALL.iter().filter(|capability| capability.name().starts_with(family)));
    }

    fn of_family(&self, family: &str) -> Vec<Capability> {
        self.tool.capabilities.iter().copied().filter(|capability| capability.name().starts_with(family)).collect()
    }

    fn read(mut self, name: &str, takes_evidence: bool) {
        for folder in self.texts(|role| role == Role::WorkingFolder).iter().filter(|folder| !folder.is_empty()) {
            let folder = self.plain(folder);
            self.process.folder = files::locate(Some(self.findings.folder), &folder);
            if self
                .process
                .folder
                .as_ref()
                .is_none_or(|folder| pinfold_policy::normalize(folder) != self.findings.folder)
            {
                self.findings.file(FileRead, Some(self.findings.folder), &folder);
            }
        }
        self.files();
        if !self.takes_only_paths() {
            self.programs();
            self.names();
        }
        let values = self.tool.arguments.iter().flat_map(|argument| pointer::select(self.arguments, &argument.pointer));
        let taken: HashSet<*const Value> = values.map(std::ptr::from_ref).collect();
        self.contents(&taken);
        if takes_evidence && !(self.is_builtin && self.tool.capabilities.is_empty()) {
            self.evidence(&taken);
        }
        self.the_rest(name);
    }

    /// Whether no argument can be a program, a host or a name.
    fn takes_only_paths(&self) -> bool {
        !self.tool.capabilities.contains(&Exec)
            && self.tool.arguments.iter().all(|argument| matches!(argument.role, Role::Path(_)))
    }

    /// What the tool can do that no argument has shown.
    fn the_rest(&mut self, name: &str) {
        let capabilities = &self.tool.capabilities;
        if self.tool.doubts.is_empty() && capabilities.iter().all(|capability| self.covered.contains(capability)) {
            return;
        }
        let method = self.arguments.get("method").and_then(Value::as_str).unwrap_or_default().to_lowercase();
        let is_fetch = self.covered.contains(&Network)
            && (self.of_family("service") == [ServiceRead] || text::is_among(&method, "get head"));
        let is_local = !capabilities.contains(&Network)
            && !self.tool.arguments.iter().any(|argument| matches!(argument.role, Role::Repo | Role::RepoOwner));
        let has_argument = |capability: Capability| {
            self.tool.arguments.iter().any(|argument| match argument.role {
                Role::Path(used) => paths::capabilities(used).any(|its| its == capability),
                Role::Command | Role::Code(_) => capability == Exec,
                _ => false,
            })
        };
        let hosts = self.findings.policy.hosts(name);
        for capability in capabilities.iter().copied().filter(|capability| !self.covered.contains(capability)) {
            // An optional file or script that the call leaves out, of a tool that has other work.
            let has_other_work = !self.covered.is_empty() || capabilities.iter().any(|other| !has_argument(*other));
            match capability {
                _ if has_argument(capability) && has_other_work => {}
                ServiceWrite | ServiceDelete if is_fetch => {}
                ServiceRead if is_fetch => self.findings.add_if(Objection::Blanket, Effect::unseen(capability)),
                Network if !hosts.is_empty() => hosts.iter().for_each(|host| self.findings.contact(Some(host.clone()))),
                _ if capability.name().starts_with("repo") && is_local => self.findings.named(capability, "local"),
                Exec => {
                    self.findings.unseen(Exec);
                    self.findings.opaque(name);
                }
                _ if has_argument(capability) => {
                    let pointers: Vec<&str> =
                        self.tool.arguments.iter().map(|argument| argument.pointer.as_str()).collect();
                    self.findings
                        .unseen_since(capability, &format!("The call has no {}", text::quote(&pointers.join(" or "))));
                }
                _ => self.findings.unseen(capability),
            }
        }
        for capability in self.tool.doubts.iter().filter(|capability| !self.covered.contains(capability)) {
            let why = format!("It isn't clear what {} does; `capabilities` under [tools] can say", text::quote(name));
            self.findings.possibly(|findings| findings.unseen_since(*capability, &why));
        }
    }
}
