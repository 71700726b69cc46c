//! The effects of a command whose words have their roles.

use std::path::{Path, PathBuf};

use pinfold_policy::Capability::{self, FileDelete, FileRead, FileWrite};
use pinfold_policy::{Effect, Endpoint, Objection, ResolvedPath, Target};

use super::invocation::{Invocation, Value};
use super::vocabulary::{Role, Traits};
use super::{Language, Process, find, git, output, searching, settings, transfer};
use crate::files::{self, Selection};
use crate::findings::Findings;
use crate::{network, patch, shell, sql, text};

/// One command as it is read.
pub(super) struct Use<'u, 'a> {
    pub findings: &'u mut Findings<'a>,
    pub invocation: &'u Invocation,
    /// With the folder that its options have moved it to.
    pub process: Process,
    /// Where its operands start.
    pub base: Option<PathBuf>,
    /// What it comes to beneath a folder, if it works through folders.
    pub tree: Option<Selection>,
}

/// Adds the command's effects, and gives what it prints if that is known.
pub(super) fn apply(
    findings: &mut Findings<'_>,
    name: &str,
    invocation: &Invocation,
    arguments: &[String],
    process: &Process,
) -> Option<String> {
    let mut process = process.clone();
    for folder in invocation.all(Role::Folder) {
        process.folder = files::locate(process.folder.as_deref(), folder);
    }
    let tree = invocation.has(Traits::DEEP).then(|| searching::selection(invocation, process.folder.as_deref()));
    let mut command = Use { findings, invocation, base: process.folder.clone(), process, tree };
    if name == "git" && git::follow_alias(&mut command, arguments) {
        return None;
    }
    command.whatever_its_words(name, arguments);
    let (mut printed, changes) = (None, command.findings.database_changes);
    for value in &invocation.values {
        printed = command.value(value);
    }
    transfer::apply(&mut command);
    git::apply(&mut command);
    command.standard_input();
    command.database(changes);
    match &invocation.rest {
        Some((role, words)) => command.rest(*role, words),
        None if invocation.spec.operands.iter().any(|(role, _)| *role == Role::Find) => find::apply(&mut command, &[]),
        None if invocation.has(Traits::LISTS) => searching::listed(&mut command),
        None => printed.or_else(|| output::of(name, arguments, &command)),
    }
}

impl Use<'_, '_> {
    fn whatever_its_words(&mut self, name: &str, arguments: &[String]) {
        let invocation = self.invocation;
        let is_hole = |at: usize| arguments.get(at).is_some_and(|word| !text::is_known(word));
        let hides_command =
            invocation.is_unsure && invocation.rest.as_ref().is_some_and(|(role, _)| *role == Role::Command);
        if invocation.has(Traits::ANYTHING) || hides_command {
            self.findings.anything();
        } else if invocation.has(Traits::HIDDEN) || invocation.unknown_subcommand.is_some_and(is_hole) {
            self.findings.hidden();
        }
        if invocation.all(Role::Host).next().is_none() && !invocation.has(Traits::OFFLINE) {
            invocation.last(Role::Host).into_iter().for_each(|host| self.host(host));
        }
        if invocation.has(Traits::LAUNCHES) {
            super::launches(self.findings, arguments, &self.process);
        }
        if let Some(state) = self.findings.machine().state.as_ref().filter(|_| invocation.has(Traits::GOVERNS)) {
            self.findings.entry(FileWrite, state);
        }
        // `python -m json.tool`.
        let module = invocation.rest.as_ref().and_then(|(_, words)| words.first()).filter(|name| super::is_known(name));
        let package = module.and_then(|name| name.split_once('.')).map(|(package, _)| package);
        let is_local =
            |name: String| files::locate(self.process.folder.as_deref(), &name).is_none_or(|path| path.exists());
        if invocation.has(Traits::OPAQUE)
            && package.is_none_or(|name| is_local(name.to_owned()) || is_local(format!("{name}.py")))
        {
            super::opaque(self.findings, name, &self.process);
        }
        let is_own = |(capability, _): &(Capability, bool)| {
            !git::is_repo(*capability) && (*capability != Capability::Network || !invocation.has(Traits::OFFLINE))
        };
        let on_cloud = (invocation.has(Traits::CLOUD) && !invocation.has(Traits::OFFLINE))
            .then(|| (cloud_capability(invocation), false));
        for (capability, is_slight) in invocation.spec.capabilities.iter().copied().filter(is_own).chain(on_cloud) {
            // A sandbox has processes of its own, and no way to the host's services.
            match is_slight || self.findings.is_sandboxed() && capability.name().starts_with("system.") {
                true => self.findings.add_if(Objection::Blanket, Effect::unseen(capability)),
                false => self.findings.unseen(capability),
            }
        }
    }

    /// `capability` on a path, and on its tree if the program works through folders.
    pub(super) fn path(&mut self, capability: Capability, path: &str) {
        if path != "-" || capability == FileDelete {
            self.findings.path(capability, self.base.as_deref(), path, self.tree.as_ref());
        }
    }

    pub(super) fn file(&mut self, capability: Capability, path: &str) {
        if path != "-" {
            self.findings.file(capability, self.process.folder.as_deref(), path);
        }
    }

    fn value(&mut self, value: &Value) -> Option<String> {
        let (text, folder) = (value.text.as_str(), self.process.folder.clone());
        match value.role {
            Role::Read if !self.invocation.has(Traits::EDITS) => self.path(FileRead, text),
            Role::Operand if text.split_once('=').is_some_and(|(name, _)| text::is_name(name)) => {}
            Role::Operand => self.path(FileRead, text),
            Role::Filter
                if text.trim_start().starts_with(['i', 'm', '#']) && text.contains(';') && text.contains('"') =>
            {
                self.findings.unseen(FileRead)
            }
            Role::Write => self.path(FileWrite, text),
            Role::Delete => self.path(FileDelete, text),
            Role::Read | Role::Edit => {
                [FileRead, FileWrite].into_iter().for_each(|capability| self.path(capability, text));
                match self.invocation.last(Role::Suffix) {
                    Some(suffix) if suffix.contains(['/', '*']) => self.findings.unseen(FileWrite),
                    Some(suffix) => self.file(FileWrite, &format!("{text}{suffix}")),
                    None => {}
                }
            }
            Role::Input | Role::Patch | Role::Upload => self.file(FileRead, text),
            Role::Output => self.file(FileWrite, text),
            Role::List => {
                self.file(FileRead, text);
                let names =
                    self.process.input.text().filter(|names| text == "-" && text::found_number(names).is_some());
                let names = names.map_or_else(text::unknown, str::to_owned);
                let role = self.invocation.spec.operands.iter().find(|(_, is_many)| *is_many).map(|(role, _)| *role);
                let role = role.filter(|role| matches!(role, Role::Url | Role::Delete)).unwrap_or(Role::Read);
                self.value(&Value { role, text: names, is_operand: true });
            }
            Role::Make => match files::locate(folder.as_deref(), text) {
                Some(path) if self.findings.disk.is_folder(&path) => {}
                path => {
                    self.file(FileWrite, text);
                    // A file in the way would make it fail.
                    let is_free = |path: &&PathBuf| {
                        path.ancestors().all(|above| above.is_dir() || above.symlink_metadata().is_err())
                    };
                    path.iter().filter(is_free).for_each(|path| self.findings.disk.make(path));
                }
            },
            Role::Base => self.base = files::locate(self.base.as_deref(), text),
            Role::Maybe => self.findings.evidence(FileRead, folder.as_deref(), text.trim_start_matches('@')),
            Role::Url => {
                self.findings.url(text, if self.invocation.last(Role::Upload).is_some() { FileWrite } else { FileRead })
            }
            Role::Request | Role::Lookup if text.bytes().all(|byte| byte.is_ascii_uppercase()) => {}
            Role::Request
                if self.invocation.all(Role::Request).find(|word| word.contains(|c: char| !c.is_ascii_uppercase()))
                    == Some(text) =>
            {
                self.findings.url(
                    &text.strip_prefix(':').map_or_else(|| text.to_owned(), |port| format!("localhost:{port}")),
                    FileRead,
                );
            }
            Role::Connection => {
                text.split_whitespace()
                    .filter_map(|field| field.strip_prefix("host=").or(field.strip_prefix("hostaddr=")))
                    .for_each(|host| self.host(host));
                if text.starts_with(text::is_open) {
                    self.findings.possibly(|findings| findings.contact(None));
                }
                self.findings.evidence(FileRead, None, text);
            }
            Role::Recipient => self.findings.named(Capability::MessageSend, text),
            Role::Host | Role::Lookup => self.host(text),
            Role::Socket => {
                let socket = files::locate(folder.as_deref(), text)
                    .and_then(|path| ResolvedPath::resolve(&path, Path::new("")).ok());
                self.findings.add(Effect::network(socket.map_or(Target::Unseen, Target::Socket)));
            }
            Role::Data | Role::Request => data_file(text).into_iter().for_each(|path| self.file(FileRead, path)),
            Role::Manifest if network::is_url(text) => self.findings.url(text, FileRead),
            Role::Manifest if text != "-" => {
                let path = text.split_once('=').map_or(text, |(_, path)| path);
                self.findings.path(FileRead, folder.as_deref(), path, Some(&Selection::default()));
            }
            Role::Mount => self.mount(text),
            Role::Setting => settings::note_setting(self.findings, text, &self.process),
            Role::ShellOption => settings::note_shell_options(self.findings, std::slice::from_ref(&value.text)),
            Role::Script => super::run_script(
                self.findings,
                text,
                self.invocation.spec.language.unwrap_or(Language::Other),
                &self.process,
            ),
            Role::Code(Language::Shell) if value.is_operand => {
                let parameters: Vec<String> = self.invocation.all(Role::Parameter).skip(1).map(str::to_owned).collect();
                return shell::read(self.findings, text, &parameters, &self.process);
            }
            Role::Code(language) => drop(super::run_code(self.findings, text, language, &self.process)),
            _ => {}
        }
        None
    }

    /// `[user@]host`, several with commas between, or a socket's folder.
    pub(super) fn host(&mut self, text: &str) {
        let port = self.invocation.last(Role::Port).and_then(|port| port.parse().ok());
        for host in text.split(',').filter(|host| !host.starts_with('/') && !host.is_empty()) {
            let endpoint = network::endpoint(host.trim_start_matches('@'));
            self.findings.contact(endpoint.map(|endpoint| Endpoint { port: endpoint.port.or(port), ..endpoint }));
        }
    }

    fn mount(&mut self, text: &str) {
        let field = |key: &str| text.split(',').find_map(|field| field.strip_prefix(key));
        let path =
            field("source=").or(field("src=")).or(text.split_once(':').map(|(path, _)| path)).unwrap_or_default();
        let is_read_only = text.split([':', ',']).any(|field| text::is_among(field, "ro readonly"));
        // Any other name is a volume's.
        if path.starts_with(['/', '.']) || !text::is_known(text) {
            let tree = Selection { is_uncertain: true, ..Selection::default() };
            let path = if path.is_empty() { text } else { path };
            for capability in [FileRead, FileWrite].into_iter().take(if is_read_only { 1 } else { 2 }) {
                self.findings.path(capability, self.process.folder.as_deref(), path, Some(&tree));
            }
        }
    }

    fn standard_input(&mut self) {
        let invocation = self.invocation;
        let is_given = |value: &Value| matches!(value.role, Role::Script | Role::Code(_));
        if let Some(language) = invocation.spec.language.filter(|_| {
            !invocation.has(Traits::INERT) && invocation.rest.is_none() && !invocation.values.iter().any(is_given)
        }) {
            super::run_script(self.findings, "-", language, &self.process);
        }
        if invocation.has(Traits::PATCHES) {
            let text = self.process.input.text().filter(|_| invocation.all(Role::Patch).all(|file| file == "-"));
            let text = invocation.last(Role::Diff).or(text);
            patch::read(self.findings, text.unwrap_or(&text::unknown()), self.process.folder.as_deref());
        }
    }

    /// `changes` is how many statements had changed a database before this command.
    fn database(&mut self, changes: usize) {
        for path in self.invocation.all(Role::Database).filter_map(sql::database_file) {
            self.file(FileRead, path);
            self.file(FileWrite, if self.findings.database_changes > changes { path } else { "" });
        }
    }
}

fn cloud_capability(invocation: &Invocation) -> Capability {
    let has = |verbs| {
        invocation.all(Role::Maybe).take(4).any(|word| text::is_among(word.split('-').next().unwrap_or(word), verbs))
    };
    match () {
        () if has("delete rm rb remove terminate destroy purge") => Capability::SystemDelete,
        () if has("describe list ls get show cat logs status whoami") => Capability::SystemRead,
        () => Capability::SystemWrite,
    }
}

/// The file in curl's `@FILE`, `NAME@FILE`, `NAME=@FILE;type=…` or `NAME=<FILE`.
fn data_file(text: &str) -> Option<&str> {
    if text.starts_with(text::is_open) {
        return Some(text);
    }
    let (before, path) = text.split_once(['@', '<'])?;
    let name = before.trim_end_matches(['=', ':']);
    let is_field = name.chars().all(|c| c.is_alphanumeric() || "_-[]".contains(c));
    is_field.then(|| path.split(';').next().unwrap_or(path).trim_matches('"'))
}
