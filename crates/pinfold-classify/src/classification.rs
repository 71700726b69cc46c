//! What is known of a tool before it is called.

use pinfold_policy::Capability;

/// What a tool can do, and which arguments name what it touches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classification {
    /// In the order of [`Capability::ALL`].
    pub capabilities: Vec<Capability>,
    /// What the tool might also do: the classifier leans against these, but not firmly. A call is judged as if it
    /// did them to an unseen target.
    pub doubts: Vec<Capability>,
    /// The arguments that have a role.
    pub arguments: Vec<Argument>,
    /// From 0 to 1. A tool that is known exactly has 1.
    pub confidence: f32,
    /// Why, in a few words for each finding.
    pub evidence: Vec<String>,
}

/// An argument that names something that the tool touches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    /// A JSON Pointer into a call's arguments, with `*` for every element of an array or value of a map.
    pub pointer: String,
    /// What its value is.
    pub role: Role,
}

/// What an argument's value is. These are finer than the roles that a policy can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A local file, folder or glob.
    Path(PathUse),
    /// The folder that the tool works in, where its other paths, its command or its local repository start.
    WorkingFolder,
    /// A glob that picks among the files beneath the tool's other paths, or else beneath its working folder.
    Filter(PathUse),
    /// A patch that names its files inside: Codex's format, or a unified diff.
    Patch,
    /// A URL or host that is contacted.
    Url,
    /// Prose with URLs in it, each of which is contacted.
    UrlsInText,
    /// A shell command line, or a list of a program and its arguments.
    Command,
    /// Words that follow the `Command`, or that follow this program, as `args` does in a tool that runs `git`.
    CommandArguments(Option<&'static str>),
    /// Source code that is run, with its language if the definition tells.
    Code(Option<Language>),
    /// Names the language of the `Code`.
    Language,
    /// SQL that is run.
    Sql,
    /// A table or collection that the tool's `db` capabilities act on.
    Table,
    /// The `OWNER` of a hosted repository.
    RepoOwner,
    /// The `NAME` of a hosted repository, or `OWNER/NAME`.
    Repo,
    /// Who a message is sent to, or the channel that it is read from.
    Recipient,
}

impl Role {
    /// The role as `pinfold classify` prints it, if it is one that a policy can name.
    pub fn label(self) -> Option<&'static str> {
        Some(match self {
            Self::Path(path) | Self::Filter(path) => match (path.reads, path.writes, path.deletes) {
                (true, false, false) => "path:read",
                (false, true, false) => "path:write",
                (false, false, true) => "path:delete",
                _ => "path",
            },
            Self::WorkingFolder => "path",
            Self::Url => "url",
            Self::Command | Self::CommandArguments(_) => "command",
            Self::Code(_) => "code",
            Self::Sql => "sql",
            Self::Recipient => "recipient",
            Self::Patch | Self::UrlsInText | Self::Language | Self::Table | Self::RepoOwner | Self::Repo => {
                return None;
            }
        })
    }
}

/// What is done to a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathUse {
    /// It is read or listed.
    pub reads: bool,
    /// It is created or changed.
    pub writes: bool,
    /// It is removed or moved away.
    pub deletes: bool,
    /// If it is a folder, so is all beneath it: a search of contents, a recursive copy or delete, a move. Listing
    /// or finding names is not.
    pub is_tree: bool,
    /// If the call leaves it out, the tool uses its working folder.
    pub defaults_to_folder: bool,
}

/// A language that tools run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Python.
    Python,
    /// `sh` or `bash`.
    Shell,
    /// JavaScript or TypeScript, run on this machine.
    JavaScript,
    /// A script that runs inside a web page or another application, and so has no files of its own.
    Embedded,
}
