//! What a call can do, and the sets of it that rules name.

use std::fmt;
use std::str::FromStr;

use crate::text::suggest;

macro_rules! capabilities {
    ($($action:ident = $spelled:literal,)* ; $($label:ident = $named:literal,)*) => {
        /// One kind of thing that a call can do.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Capability {
            $(#[doc = concat!("`", $spelled, "`")] $action,)*
            $(#[doc = concat!("`", $named, "`")] $label,)*
        }

        impl Capability {
            /// Everything that a tool can do.
            pub const ALL: &[Self] = &[$(Self::$action,)*];
            /// Those, and the labels.
            const KNOWN: &[Self] = &[$(Self::$action,)* $(Self::$label,)*];

            /// The name that rules use.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$action => $spelled,)*
                    $(Self::$label => $named,)*
                }
            }
        }
    };
}

capabilities! {
    FileRead = "file.read",
    FileWrite = "file.write",
    FileDelete = "file.delete",
    RepoRead = "repo.read",
    RepoWrite = "repo.write",
    RepoDelete = "repo.delete",
    DbRead = "db.read",
    DbWrite = "db.write",
    DbDelete = "db.delete",
    MessageRead = "message.read",
    MessageSend = "message.send",
    MessageDelete = "message.delete",
    SystemRead = "system.read",
    SystemWrite = "system.write",
    SystemDelete = "system.delete",
    ServiceRead = "service.read",
    ServiceWrite = "service.write",
    ServiceDelete = "service.delete",
    Exec = "exec",
    Network = "network",
    ;
    Tool = "tool",
    PythonImport = "python.import",
    PythonCall = "python.call",
}

/// Capabilities of one family share one kind of scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    File,
    Repo,
    Db,
    Message,
    Exec,
    Network,
    Tool,
    Python,
    /// `system.*` and `service.*`, which take no scope.
    Unscoped,
}

impl Family {
    /// Whether case matters in the names that it takes as scopes.
    pub(crate) fn keeps_case(self) -> bool {
        matches!(self, Self::Tool | Self::Python)
    }
}

impl Capability {
    pub(crate) fn family(self) -> Family {
        use Capability::*;
        match self {
            FileRead | FileWrite | FileDelete => Family::File,
            RepoRead | RepoWrite | RepoDelete => Family::Repo,
            DbRead | DbWrite | DbDelete => Family::Db,
            MessageRead | MessageSend | MessageDelete => Family::Message,
            SystemRead | SystemWrite | SystemDelete | ServiceRead | ServiceWrite | ServiceDelete => Family::Unscoped,
            Exec => Family::Exec,
            Network => Family::Network,
            Tool => Family::Tool,
            PythonImport | PythonCall => Family::Python,
        }
    }

    /// Whether executors enforce this capability, rather than it being judged on the call alone.
    pub fn is_enforced(self) -> bool {
        matches!(self.family(), Family::File | Family::Network)
    }

    /// Whether it only names something in a call, for a deny or an ask to catch. It needs no allow, and has no default.
    pub(crate) fn is_label(self) -> bool {
        matches!(self.family(), Family::Tool | Family::Python)
    }

    fn halves(self) -> (&'static str, &'static str) {
        self.name().split_once('.').unwrap_or((self.name(), ""))
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(found) = Self::KNOWN.iter().find(|c| c.name() == name) {
            return Ok(*found);
        }
        let members: Vec<&str> = name.parse::<Capabilities>()?.iter().map(Self::name).collect();
        Err(format!("`{name}` stands for several capabilities; name one of `{}`", members.join("`, `")))
    }
}

/// The capabilities that one rule covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Capabilities(u32);

impl Capabilities {
    pub(crate) const READ: Self = Self::of(Capability::FileRead);
    pub(crate) const CHANGE: Self = Self::of(Capability::FileWrite).and(Capability::FileDelete);
    pub(crate) const FILE: Self = Self::CHANGE.and(Capability::FileRead);

    pub(crate) const fn of(capability: Capability) -> Self {
        Self(1 << capability as u32)
    }

    pub(crate) fn among(capabilities: impl Iterator<Item = Capability>) -> Self {
        capabilities.fold(Self(0), Self::and)
    }

    pub(crate) const fn and(self, capability: Capability) -> Self {
        Self(self.0 | Self::of(capability).0)
    }

    pub(crate) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub(crate) fn contains(self, capability: Capability) -> bool {
        self.covers(Self::of(capability))
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::KNOWN.iter().copied().filter(move |c| self.contains(*c))
    }

    /// The family that all of them belong to, if there is one.
    pub(crate) fn family(self) -> Option<Family> {
        let first = self.iter().next()?.family();
        self.iter().all(|c| c.family() == first).then_some(first)
    }
}

impl FromStr for Capabilities {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (family, verb) = text.split_once('.').unwrap_or((text, "*"));
        let named = |capability: &&Capability| {
            let (its_family, its_verb) = capability.halves();
            let sends = (family, verb, its_verb) == ("*", "write", "send");
            (family == its_family || family == "*" && !capability.is_label())
                && (verb == "*" || verb == its_verb && !verb.is_empty() || sends)
        };
        let set = Self::among(Capability::KNOWN.iter().filter(named).copied());
        if set.0 != 0 {
            return Ok(set);
        }
        if matches!(text, "listen" | "unix") {
            return Err(format!("`{text}` is a scope of `network`; write `network:{text}:…`"));
        }
        let families = ["file", "repo", "db", "message", "system", "service", "python"];
        let names = families.into_iter().chain(Capability::KNOWN.iter().map(|c| c.name()));
        Err(format!("unknown capability `{text}`; {}", suggest(text, names)))
    }
}
