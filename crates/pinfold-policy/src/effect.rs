//! One thing that a call would do.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::capability::{Capability, Family};
use crate::endpoint::{Endpoint, parse_port};
use crate::machine::Machine;
use crate::path::{ResolvedPath, shorten};

/// A capability and what it is used on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    /// What is done.
    pub capability: Capability,
    /// What it is done to.
    pub target: Target,
}

/// What an effect touches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Not known from the call, or the capability takes no scope.
    Unseen,
    /// A file or folder.
    File(ResolvedPath),
    /// A host.
    Endpoint(Endpoint),
    /// A port published on the host's loopback.
    Listen(u16),
    /// A Unix socket.
    Socket(ResolvedPath),
    /// An abstract Unix socket, by its name.
    AbstractSocket(String),
    /// A program with its arguments.
    Command(Command),
    /// A tool, table, repository or recipient.
    Name(String),
}

/// Why text isn't an effect.
#[derive(Debug, thiserror::Error)]
#[error("{}", crate::printable(.0))]
pub struct EffectError(String);

impl Effect {
    /// An effect on a target that the call doesn't show.
    pub fn unseen(capability: Capability) -> Self {
        Self { capability, target: Target::Unseen }
    }

    /// An effect on the network.
    pub fn network(target: Target) -> Self {
        Self { capability: Capability::Network, target }
    }

    /// A file effect on `path`, which is followed from `folder`.
    pub fn file(capability: Capability, folder: &Path, path: &Path) -> Result<Self, EffectError> {
        let resolve = match capability {
            Capability::FileDelete => ResolvedPath::resolve_entry,
            _ => ResolvedPath::resolve,
        };
        Ok(Self { capability, target: Target::File(resolve(folder, path).map_err(|e| bad_path(path, &e))?) })
    }

    /// Reads `capability[:target]`. Relative paths start at `folder`.
    pub fn parse(text: &str, folder: &Path, machine: &Machine) -> Result<Self, EffectError> {
        let (name, target) = text.split_once(':').map_or((text, None), |(name, target)| (name, Some(target)));
        let capability: Capability = name.trim().parse().map_err(EffectError)?;
        let Some(target) = target else { return Ok(Self::unseen(capability)) };
        if target.is_empty() {
            return Err(EffectError(format!("nothing follows the colon in `{text}`")));
        }
        let target = match capability.family() {
            Family::File => return Self::file(capability, folder, &machine.expand_home(Path::new(target))),
            Family::Network => network_target(target, folder, machine)?,
            Family::Exec => {
                let words = shlex::split(target).and_then(|words| Command::new(words, folder, machine));
                Target::Command(words.ok_or_else(|| EffectError(format!("`{target}` isn't a command")))?)
            }
            Family::Repo | Family::Db | Family::Message | Family::Tool => Target::Name(target.to_owned()),
            Family::Unscoped => return Err(EffectError(format!("`{capability}` takes no scope"))),
        };
        Ok(Self { capability, target })
    }

    /// The effect as a rule would spell it, with paths inside `workspace` relative to it.
    pub fn describe(&self, workspace: &Path) -> String {
        let capability = self.capability;
        match &self.target {
            Target::Unseen => capability.to_string(),
            Target::File(path) => format!("{capability}:{}", shorten(path.as_path(), workspace).display()),
            Target::Endpoint(endpoint) => format!("{capability}:{endpoint}"),
            Target::Listen(port) => format!("{capability}:listen:{port}"),
            Target::Socket(path) => format!("{capability}:unix:{}", shorten(path.as_path(), workspace).display()),
            Target::AbstractSocket(name) => format!("{capability}:unix:@{name}"),
            Target::Command(command) => format!("{capability}:{}", command.line()),
            Target::Name(name) => format!("{capability}:{name}"),
        }
    }
}

fn bad_path(path: &Path, error: &std::io::Error) -> EffectError {
    let shown: String = path.to_string_lossy().chars().take(200).collect();
    EffectError(format!("can't follow `{shown}`: {error}"))
}

fn network_target(text: &str, folder: &Path, machine: &Machine) -> Result<Target, EffectError> {
    if let Some(port) = text.strip_prefix("listen:") {
        parse_port(port).map(Target::Listen).map_err(EffectError)
    } else if let Some(name) = text.strip_prefix("unix:@") {
        Ok(Target::AbstractSocket(name.to_owned()))
    } else if let Some(path) = text.strip_prefix("unix:") {
        let path = machine.expand_home(Path::new(path));
        ResolvedPath::resolve(folder, &path).map(Target::Socket).map_err(|error| bad_path(&path, &error))
    } else {
        text.parse().map(Target::Endpoint).map_err(EffectError)
    }
}

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    program: String,
    arguments: Vec<String>,
    /// The file that the program's word names, in its real folder.
    file: Option<PathBuf>,
    on_path: bool,
}

impl Command {
    /// Looks the first of `words` up as a shell in `folder` would. `None` if there are no words.
    pub fn new(words: Vec<String>, folder: &Path, machine: &Machine) -> Option<Self> {
        let mut words = words.into_iter();
        let program = words.next().filter(|program| !program.is_empty())?;
        let found = machine.find_program(OsStr::new(base_name(&program))).and_then(|path| in_real_folder(&path));
        let named = program.contains('/');
        let file = if named { in_real_folder(&folder.join(&program)) } else { found.clone() };
        let on_path = !named || file.is_some() && file == found;
        Some(Self { program, arguments: words.collect(), file, on_path })
    }

    /// The words, quoted as a shell would need them.
    pub fn line(&self) -> String {
        let plain = |c: char| c.is_alphanumeric() || "-_./=:,@%+".contains(c);
        let quote = |word: &String| match !word.is_empty() && word.chars().all(plain) {
            true => word.clone(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        };
        std::iter::once(&self.program).chain(&self.arguments).map(quote).collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn program(&self) -> &str {
        &self.program
    }

    pub(crate) fn name(&self) -> &str {
        base_name(&self.program)
    }

    pub(crate) fn arguments(&self) -> &[String] {
        &self.arguments
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Whether this is the program that its base name finds on pinfold's `PATH`.
    pub(crate) fn is_on_path(&self) -> bool {
        self.on_path
    }
}

pub(crate) fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Resolves the folder but not the file, since a program such as busybox acts on the name that it is given.
pub(crate) fn in_real_folder(path: &Path) -> Option<PathBuf> {
    Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
}
