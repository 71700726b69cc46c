//! The part of a rule after the colon.

mod command;
mod host;
mod name;
mod path;
pub(crate) mod table;

use std::path::{Path, PathBuf};

pub(crate) use command::CommandPattern;
pub(crate) use host::{HostPattern, Hosts};
pub(crate) use name::{NamePattern, own_name};
pub(crate) use path::{PathPattern, Segment};

use crate::capability::{Capabilities, Family};
use crate::decision::Verdict;
use crate::effect::Target;
use crate::endpoint::parse_port;
use crate::machine::Machine;

/// What relative scopes are read against.
#[derive(Clone, Copy)]
pub(crate) struct Anchors<'a> {
    pub workspace: &'a Path,
    /// The workspace, then its counterpart in each other git worktree.
    pub folders: &'a [PathBuf],
    pub machine: &'a Machine,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    Everywhere,
    /// Files, or Unix sockets. One glob becomes several patterns, through anchors, braces and symlinks.
    Paths(Vec<PathPattern>),
    Host(HostPattern),
    /// A port, or any.
    Listen(Option<u16>),
    AbstractSocket(NamePattern),
    Command(CommandPattern),
    Name(NamePattern),
}

impl Scope {
    /// Reads the scope of a rule that pushes toward `verdict` where it matches.
    pub(crate) fn parse(
        text: &str,
        capabilities: Capabilities,
        verdict: Verdict,
        anchors: Anchors<'_>,
    ) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() {
            return Err("the scope is empty; leave the colon out to mean everywhere".to_owned());
        }
        match capabilities.family() {
            Some(Family::File) => {
                let patterns = PathPattern::parse(text, verdict != Verdict::Allow, anchors)?;
                Ok(if patterns.iter().any(PathPattern::is_root) { Self::Everywhere } else { Self::Paths(patterns) })
            }
            Some(Family::Network) => Self::network(text, anchors),
            Some(Family::Exec) => CommandPattern::parse(text, anchors).map(Self::Command),
            Some(Family::Tool | Family::Python) => Ok(Self::Name(NamePattern::new(text))),
            Some(Family::Repo) if text != "local" && !text.contains(['/', '*']) => {
                Err(format!("a repository is `local` or `OWNER/NAME`, not `{text}`"))
            }
            Some(Family::Repo | Family::Db | Family::Message) => Ok(Self::Name(NamePattern::new(&text.to_lowercase()))),
            Some(Family::Unscoped) => Err("`system` and `service` capabilities take no scope".to_owned()),
            None => Err("a scope needs capabilities of one kind, such as `file.delete` or `db.delete`".to_owned()),
        }
    }

    fn network(text: &str, anchors: Anchors<'_>) -> Result<Self, String> {
        if let Some(port) = text.strip_prefix("listen:") {
            Ok(Self::Listen(if port == "*" { None } else { Some(parse_port(port)?) }))
        } else if let Some(name) = text.strip_prefix("unix:@") {
            Ok(Self::AbstractSocket(NamePattern::new(name)))
        } else if let Some(path) = text.strip_prefix("unix:") {
            PathPattern::parse_socket(path, anchors).map(Self::Paths)
        } else {
            text.parse().map(Self::Host)
        }
    }

    /// Whether `target` is in scope for a rule that pushes toward `verdict`. The index matches paths, not this.
    pub(crate) fn matches(&self, target: &Target, family: Family, verdict: Verdict) -> bool {
        let allows = verdict == Verdict::Allow;
        match (self, target) {
            (Self::Everywhere, Target::Endpoint(endpoint)) => !allows || !endpoint.host.is_private(),
            (Self::Everywhere, Target::Listen(_) | Target::Socket(_) | Target::AbstractSocket(_)) => !allows,
            (Self::Everywhere, _) => true,
            (Self::Host(pattern), Target::Endpoint(endpoint)) => pattern.matches(endpoint, allows),
            (Self::Listen(scope), Target::Listen(port)) => scope.is_none_or(|scope| scope == *port),
            (Self::AbstractSocket(pattern), Target::AbstractSocket(name)) => pattern.matches(name),
            (Self::Command(pattern), Target::Command(command)) => pattern.matches(command, allows),
            (Self::Name(pattern), Target::Name(name)) if family == Family::Tool => pattern.matches_tool(name),
            (Self::Name(pattern), Target::Name(name)) if family.keeps_case() => pattern.matches(name),
            (Self::Name(pattern), Target::Name(name)) if family == Family::Db => {
                table::matches(pattern, &name.to_lowercase(), allows)
            }
            (Self::Name(pattern), Target::Name(name)) => pattern.matches(&name.to_lowercase()),
            _ => false,
        }
    }

    /// Whether everything in `other` is surely in this scope too, for a rule that pushes toward `verdict`.
    pub(crate) fn covers(&self, other: &Self, family: Option<Family>, verdict: Verdict) -> bool {
        let allows = verdict == Verdict::Allow;
        match (self, other) {
            (Self::Everywhere, Self::Host(narrow)) => !allows || !narrow.names_private(),
            (Self::Everywhere, Self::Everywhere) => true,
            (Self::Everywhere, _) => !allows || family != Some(Family::Network),
            (Self::Paths(wide), Self::Paths(narrow)) => {
                !narrow.is_empty() && narrow.iter().all(|narrow| wide.iter().any(|wide| wide.covers(narrow)))
            }
            (Self::Host(wide), Self::Host(narrow)) => wide.covers(narrow, allows),
            (Self::Listen(wide), Self::Listen(narrow)) => wide.is_none() || wide == narrow,
            (Self::Command(wide), Self::Command(narrow)) => wide.covers(narrow, allows),
            (Self::Name(wide), Self::Name(narrow)) | (Self::AbstractSocket(wide), Self::AbstractSocket(narrow)) => {
                wide.covers(narrow)
            }
            _ => false,
        }
    }

    pub(crate) fn paths(&self) -> &[PathPattern] {
        match self {
            Self::Paths(patterns) => patterns,
            _ => &[],
        }
    }
}
