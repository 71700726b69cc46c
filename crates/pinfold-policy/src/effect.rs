//! One thing that a call would do.

use std::path::{Path, PathBuf};

use crate::capability::{Capability, Family};
use crate::command::Command;
use crate::endpoint::{Endpoint, parse_port};
use crate::machine::Machine;
use crate::path::{ResolvedPath, shorten};

/// A capability and what it is used on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Effect {
    /// What is done.
    pub capability: Capability,
    /// What it is done to.
    pub target: Target,
}

/// What an effect touches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Not known from the call, or the capability takes no scope.
    Unseen,
    /// A file or folder.
    File(ResolvedPath),
    /// An entry of a tree that the call works on. The call may or may not come to it.
    Within(ResolvedPath),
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
    /// A tool, table, repository, recipient, or a Python module or function.
    Name(String),
}

/// All that a call would do.
#[derive(Clone, Debug, Default)]
pub struct Conduct {
    /// Each effect once, with where in the call it comes from if the effect doesn't tell.
    pub effects: Vec<(Effect, Option<String>)>,
    /// The capabilities whose unseen effect the call may well not have. It is asked about, and never denied, for those.
    pub possible: Vec<Capability>,
    /// The folders that it works through, and how.
    pub trees: Vec<(Capability, PathBuf)>,
    /// The folders that it makes, fills and reads back, and that may as well be there already, empty.
    pub fills: Vec<PathBuf>,
    /// The size of each text that it hands a file tool to write.
    pub contents: Vec<u64>,
    /// How many files it shows that it creates.
    pub new_files: u64,
    /// A program that it starts and that could do anything.
    pub opaque: Option<String>,
    /// Why a part of the call couldn't be read. This is told whatever the verdict.
    pub unread: Option<String>,
}

impl Conduct {
    /// Each write or deletion of a file that it names, with that file.
    pub fn changes(&self) -> impl Iterator<Item = (&Effect, &Path)> {
        self.effects.iter().filter_map(|(effect, _)| match (effect.capability, &effect.target) {
            (Capability::FileWrite | Capability::FileDelete, Target::File(path)) => Some((effect, path.as_path())),
            _ => None,
        })
    }

    /// Whether `effect` is on a folder with all that it holds. To delete that, a program must read it too.
    pub fn works_through(&self, effect: &Effect) -> bool {
        let Target::File(path) = &effect.target else { return false };
        let counts = |used| {
            used == effect.capability || (used, effect.capability) == (Capability::FileDelete, Capability::FileRead)
        };
        self.trees.iter().any(|(used, root)| counts(*used) && root == path.as_path())
    }

    /// Whether `effect` is one that the call may well not have.
    pub fn is_only_possible(&self, effect: &Effect) -> bool {
        effect.target == Target::Unseen && self.possible.contains(&effect.capability)
    }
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

    /// The call of a tool, by its name.
    pub(crate) fn tool(name: &str) -> Self {
        Self { capability: Capability::Tool, target: Target::Name(name.to_owned()) }
    }

    /// Whether it is on one of the standard devices or streams, which no budget or rate is about.
    pub fn is_on_a_device(&self) -> bool {
        let is_device = |path: &Path| {
            ["/dev", "/proc"].iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/dev/shm")
        };
        matches!(&self.target, Target::File(path) if is_device(path.as_path()))
    }

    /// Whether it is `capability` on the file or folder whose real path is `path`.
    pub fn is_on(&self, capability: Capability, path: &Path) -> bool {
        self.capability == capability && matches!(&self.target, Target::File(own) if own.as_path() == path)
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
            Family::Repo | Family::Db | Family::Message | Family::Tool | Family::Python => {
                Target::Name(target.to_owned())
            }
            Family::Unscoped => return Err(EffectError(format!("`{capability}` takes no scope"))),
        };
        Ok(Self { capability, target })
    }

    /// The effect as a rule would spell it, with paths inside `workspace` relative to it.
    pub fn describe(&self, workspace: &Path) -> String {
        let capability = self.capability;
        match &self.target {
            Target::Unseen => capability.to_string(),
            Target::File(path) | Target::Within(path) => {
                let path = shorten(path.as_path(), workspace);
                [capability.name(), ":", &path.to_str().map_or_else(|| path.to_string_lossy(), Into::into)].concat()
            }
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
