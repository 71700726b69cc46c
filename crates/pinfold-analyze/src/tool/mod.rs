//! The effects of a call of a tool: its arguments by their roles, then whatever else it can do.

mod catalog;
mod declared;
mod paths;
mod pointer;
mod prospects;
mod values;

use std::collections::HashSet;

use pinfold_classify::{Classification, Language, Role};
use pinfold_policy::Capability::{self, Exec, FileRead, Network, ServiceRead};
use pinfold_policy::{Conduct, Effect, Objection, Prospects};
use serde_json::Value;

pub use self::catalog::Catalog;
use crate::findings::Findings;
use crate::programs::{self, Input, Process, Rank};
use crate::{AnalysisError, Context, files, limits, patch, python, shell, sql, text};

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

/// Source code, which counts as running its interpreter.
pub(crate) fn run_code(findings: &mut Findings<'_>, code: &str, language: Option<Language>, process: &Process) {
    let (program, language) = match language.or_else(|| python::is_python(code).then_some(Language::Python)) {
        Some(Language::Python) => ("python3", programs::Language::Python),
        Some(Language::JavaScript) => ("node", programs::Language::JavaScript),
        Some(Language::Shell) => ("sh", programs::Language::Shell),
        // It has no files of its own, but the page that it runs in has the network.
        Some(Language::Embedded) => return programs::note(findings, &["script".to_owned()], process, Rank::Main),
        None if findings.admits(code) => return findings.anything(),
        None => return,
    };
    programs::note(
        findings,
        &[program.to_owned()],
        process,
        if program == "sh" { Rank::Incidental } else { Rank::Main },
    );
    programs::run_code(findings, code, language, process);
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
        self.programs();
        self.names();
        if takes_evidence && !(self.is_builtin && self.tool.capabilities.is_empty()) {
            let taken: HashSet<*const Value> = self
                .tool
                .arguments
                .iter()
                .flat_map(|argument| pointer::select(self.arguments, &argument.pointer))
                .map(std::ptr::from_ref)
                .collect();
            self.evidence(&taken);
        }
        self.the_rest(name);
    }

    fn files(&mut self) {
        let filters = self.texts(|role| matches!(role, Role::Filter(_)));
        let mut has_path = false;
        for argument in &self.tool.arguments {
            let Role::Path(used) = argument.role else { continue };
            let paths = self.at(&argument.pointer);
            has_path |= !paths.is_empty();
            self.covered.extend(paths::capabilities(used).filter(|_| !paths.is_empty()));
            paths.iter().for_each(|path| self.path(path, used, &filters));
        }
        // With no path, a search or a listing is of the working folder.
        let default = self.tool.arguments.iter().find_map(|argument| match argument.role {
            Role::Path(used) if used.defaults_to_folder => Some(used),
            Role::Filter(used) if !filters.is_empty() || used.defaults_to_folder => Some(used),
            _ => None,
        });
        if let Some(used) = default.filter(|_| !has_path) {
            self.covered.extend(paths::capabilities(used));
            self.path(".", used, &filters);
        }
        for text in self.texts(|role| role == Role::Patch) {
            self.cover("file");
            patch::read(self.findings, &text, self.process.folder.as_deref());
        }
    }

    fn programs(&mut self) {
        let variables =
            ["env", "environment"].iter().filter_map(|name| self.arguments.get(name)?.as_object()).flatten();
        for (name, value) in variables.filter(|_| self.tool.capabilities.contains(&Exec)) {
            programs::note_variable(self.findings, name, &text_of(value), &self.process);
            self.process.variables.insert(name.clone(), text_of(value));
        }
        self.process.input = self
            .arguments
            .get("stdin")
            .and_then(Value::as_str)
            .map_or(Input::Inherited, |input| Input::Text(input.to_owned()));
        let mut commands: Vec<Value> = Vec::new();
        let mut more: Vec<&Value> = Vec::new();
        for argument in &self.tool.arguments {
            // `/command/*` is still one command, and `/commands/*` is several.
            let pointer = argument
                .pointer
                .strip_suffix("/*")
                .filter(|list| !list.ends_with('s') || argument.role != Role::Command || list.ends_with("args"));
            let values = pointer::select(self.arguments, pointer.unwrap_or(&argument.pointer));
            match argument.role {
                Role::Command => commands.extend(values.into_iter().cloned()),
                Role::CommandArguments(program) => {
                    commands.extend(program.filter(|_| !values.is_empty()).map(Value::from));
                    more.extend(values);
                }
                _ => {}
            }
        }
        // Arguments with no command of their own are the command.
        commands.extend(
            more.pop_if(|_| {
                commands.is_empty()
                    && !self
                        .tool
                        .arguments
                        .iter()
                        .any(|argument| matches!(argument.role, Role::Code(_) | Role::Path(_)))
            })
            .cloned(),
        );
        commands.iter().for_each(|command| self.command(command, &more));

        let named =
            self.texts(|role| role == Role::Language).first().map(|name| declared::language(&name.to_lowercase()));
        for argument in &self.tool.arguments {
            let Role::Code(language) = argument.role else { continue };
            for code in self.at(&argument.pointer) {
                self.covered.push(Exec);
                match named {
                    Some(None) => self.findings.anything(),
                    _ => run_code(self.findings, &code, named.flatten().or(language), &self.process),
                }
            }
        }
        for statement in self.texts(|role| role == Role::Sql) {
            self.cover("db");
            sql::read(self.findings, &statement, &self.process);
        }
    }

    fn command(&mut self, command: &Value, more: &[&Value]) {
        self.covered.push(Exec);
        let words: Vec<String> = more.iter().filter_map(|more| more.as_array()).flatten().map(text_of).collect();
        let lines = more.iter().filter(|more| !more.is_array()).map(|line| text_of(line));
        match command {
            Value::Array(first) => {
                let words: Vec<String> = first.iter().map(text_of).chain(words).collect();
                // A list of whole lines is no program with its arguments.
                match words.first().is_some_and(|program| program.contains(char::is_whitespace)) {
                    true => {
                        programs::run_code(self.findings, &words.join("\n"), programs::Language::Shell, &self.process)
                    }
                    false => programs::run(self.findings, &words, &self.process, Rank::Main),
                };
            }
            line => {
                let script =
                    [text_of(line)].into_iter().chain(lines).chain((!words.is_empty()).then(|| "\"$@\"".to_owned()));
                shell::read(self.findings, &script.collect::<Vec<_>>().join(" "), &words, &self.process);
            }
        }
        // A command that starts nothing, such as `> file`, is still run by a shell.
        if !self.findings.has_command() {
            programs::note(self.findings, &["sh".to_owned()], &self.process, Rank::Incidental);
        }
    }

    /// Hosts, tables, repositories and recipients.
    fn names(&mut self) {
        let prose = self.texts(|role| role == Role::UrlsInText);
        let words = prose.iter().flat_map(|prose| prose.split(|c: char| c.is_whitespace() || "<>\"'(),".contains(c)));
        let in_prose: Vec<String> = words
            .filter(|word| word.contains("://"))
            .map(|url| url.trim_end_matches(['.', ';', '!']).to_owned())
            .collect();
        for url in self
            .texts(|role| role == Role::Url)
            .iter()
            .chain(&in_prose)
            .filter(|url| !url.is_empty() && !url.starts_with('/'))
        {
            self.covered.push(Network);
            self.findings.url(url, FileRead);
        }
        let owners = self.texts(|role| role == Role::RepoOwner);
        let with_owner = |name: String| match owners.first() {
            _ if name.contains('/') => name
                .trim_end_matches(".git")
                .rsplitn(3, ['/', ':'])
                .take(2)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
                .collect::<Vec<_>>()
                .join("/"),
            owner => format!("{}/{name}", owner.cloned().unwrap_or_else(text::unknown)),
        };
        let repositories = self.texts(|role| role == Role::Repo).into_iter().map(with_owner).collect();
        let recipients = self
            .texts(|role| role == Role::Recipient)
            .iter()
            .flat_map(|list| list.split([',', ';']).map(address))
            .collect();
        let tables = self.texts(|role| role == Role::Table);
        for (family, names) in [("repo", repositories), ("message", recipients), ("db", tables)] {
            let names: Vec<String> = names.into_iter().filter(|name| !name.is_empty()).collect();
            let mut capabilities = self.of_family(family);
            capabilities.extend(
                (family == "message" && capabilities.is_empty() && self.tool.confidence >= 1.0)
                    .then_some(Capability::MessageSend),
            );
            for capability in capabilities.into_iter().filter(|_| !names.is_empty()) {
                names.iter().for_each(|name| self.findings.named(capability, name));
                self.covered.push(capability);
            }
        }
    }

    /// What the tool can do that no argument has shown.
    fn the_rest(&mut self, name: &str) {
        let capabilities = &self.tool.capabilities;
        let is_fetch = self.covered.contains(&Network) && self.of_family("service") == [ServiceRead];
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
                ServiceRead if is_fetch => self.findings.add_if(Objection::Blanket, Effect::unseen(capability)),
                Network if !hosts.is_empty() => hosts.iter().for_each(|host| self.findings.contact(Some(host.clone()))),
                _ if capability.name().starts_with("repo") && is_local => self.findings.named(capability, "local"),
                Exec => {
                    self.findings.unseen(Exec);
                    self.findings.opaque(name);
                }
                _ => self.findings.unseen(capability),
            }
        }
        let why = format!("It isn't clear what {} does; `capabilities` under [tools] can say", text::quote(name));
        for capability in self.tool.doubts.iter().filter(|capability| !self.covered.contains(capability)) {
            self.findings.unseen_since(*capability, &why);
        }
    }
}

/// `a@example.org`, from `A <a@example.org>`.
fn address(recipient: &str) -> String {
    let bracketed = recipient.rsplit_once('<').and_then(|(_, rest)| rest.trim().strip_suffix('>'));
    bracketed.filter(|address| address.find('@').is_some_and(|at| at > 0)).unwrap_or(recipient).trim().to_owned()
}
