//! The words of the table of programs: the roles that an argument can have, and the traits that a program can.

use super::Language;

macro_rules! roles {
    ($($(#[$doc:meta])* $role:ident = $name:literal,)*) => {
        /// What a program does with a word.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Role {
            $($(#[$doc])* $role,)*
            /// Source code, by its language's name.
            Code(Language),
        }

        pub(super) fn role(name: &str) -> Result<Role, String> {
            match name {
                $($name => Ok(Role::$role),)*
                _ => Language::named(name).map(Role::Code).ok_or_else(|| format!("unknown role `{name}`")),
            }
        }
    };
}

roles! {
    Text = "text",
    /// It counts if it is a URL or names a forbidden file.
    Maybe = "maybe",
    Read = "read",
    Write = "write",
    Edit = "edit",
    Delete = "delete",
    /// A file that is read, and is never a tree.
    Input = "input",
    /// A file that is written, and is never a tree.
    Output = "output",
    /// A file that names the files or URLs to work on.
    List = "list",
    /// A folder that is made unless it is there.
    Make = "make",
    /// Where the program works.
    Folder = "folder",
    /// Where the operands after it start.
    Base = "base",
    /// Where what is saved or unpacked goes.
    Into = "into",
    Source = "source",
    Target = "target",
    /// A file that is replaced by one with the suffix, or without it.
    Pack = "pack",
    /// What the name of such a file, or of a backup, ends in.
    Suffix = "suffix",
    /// A patch's file.
    Patch = "patch",
    /// A patch's text.
    Diff = "diff",
    Url = "url",
    /// A file that is sent to the URL, which may be a `file:` one.
    Upload = "upload",
    /// HTTPie's method, URL and items.
    Request = "request",
    /// A name that dig looks up, a server, or a type of record.
    Lookup = "lookup",
    Recipient = "recipient",
    /// A database's name, its URL, or `host=…` and other fields.
    Connection = "connection",
    Host = "host",
    Port = "port",
    Socket = "socket",
    /// Text, or `@FILE` as curl takes it.
    Data = "data",
    /// A URL, or a file or folder that is read, perhaps after `KEY=`.
    Manifest = "manifest",
    /// A database's file, which is read, and written if the statements change anything.
    Database = "database",
    /// `HOST_PATH:…`, as a container's volume.
    Mount = "mount",
    /// A repository's URL or folder, or a remote's name.
    Remote = "remote",
    /// `OWNER/NAME`.
    Repo = "repo",
    /// `REVISION[:PATH]`.
    Revision = "revision",
    /// The same, for a command that shows no more by it than it does with no operand.
    MaybeRevision = "maybe-revision",
    /// A revision, or a path whose tracked files are read.
    Tracked = "tracked",
    /// A revision, or a path whose tracked files are written.
    Restored = "restored",
    /// A folder from which untracked files are removed.
    Swept = "swept",
    /// A branch or a tag that is made.
    Created = "created",
    /// The file that `git config` reads, and perhaps writes.
    SettingsFile = "settings-file",
    /// `KEY=VALUE`, where some keys name a command.
    Setting = "setting",
    /// The operands of `git config`.
    Config = "config",
    /// A file of code in the program's language.
    Script = "script",
    /// `$0`, `$1`… of a shell's code.
    Parameter = "parameter",
    ShellOption = "shopt",
    /// The rest of the words are a command. `NAME=VALUE` may come first.
    Command = "command",
    /// The same, for a tool that needs no allow besides the program's own.
    Tool = "tool",
    /// The same, on another machine or in a container.
    Away = "away",
    /// The rest of the words, joined, are a shell script.
    Line = "line",
    /// The same, on another machine.
    AwayLine = "away-line",
    /// The rest of the words are an expression of `find`'s.
    Find = "find",
    /// What `xargs` replaces.
    Placeholder = "placeholder",
    /// Only files of this name are picked.
    Only = "only",
    /// Files of this name are left out.
    SkipFile = "skip-file",
    SkipFolder = "skip-folder",
    /// Files and folders of this name or path are left out.
    Skip = "skip",
    /// The same, where only a bare name can be followed.
    SkipName = "skip-name",
    /// A glob of ripgrep's.
    Glob = "glob",
    /// A file type of ripgrep's.
    Kind = "kind",
    Depth = "depth",
    /// A file that is read, unless it is awk's `NAME=VALUE`.
    Operand = "operand",
    /// A filter of jq's, which may load a file.
    Filter = "filter",
}

impl Role {
    pub(super) fn takes_the_rest(self) -> bool {
        matches!(self, Self::Command | Self::Tool | Self::Away | Self::Line | Self::AwayLine | Self::Find)
    }
}

bitflags::bitflags! {
    /// `+name` in the table sets one, and `!name` clears it.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(super) struct Traits: u64 {
        /// It could do anything.
        const OPAQUE = 1;
        /// It needs no allow beside a command that does the work.
        const INCIDENTAL = 1 << 1;
        /// Options end at the first operand.
        const STOPS = 1 << 2;
        /// Its options are whole words, never bundled letters.
        const WORDS = 1 << 3;
        /// Its first word is options even without a dash.
        const BUNDLED = 1 << 4;
        /// Options may start with a plus.
        const PLUS = 1 << 5;
        /// Its options also hold after a subcommand.
        const GLOBAL = 1 << 6;
        /// An option has given the first operand.
        const GIVEN = 1 << 7;
        /// With no path, it takes its working folder.
        const HERE = 1 << 8;
        /// It works through folders.
        const DEEP = 1 << 9;
        /// There it looks at names alone.
        const NAMES = 1 << 10;
        /// There it follows links.
        const FOLLOWS = 1 << 11;
        /// There it skips hidden names.
        const VISIBLE = 1 << 12;
        /// There it skips what git ignores.
        const IGNORES = 1 << 13;
        /// It removes its sources.
        const MOVES = 1 << 14;
        /// It makes links, not copies.
        const LINKS = 1 << 15;
        /// The target is the copy itself, even if it is a folder.
        const EXACT = 1 << 16;
        /// A source or a target may be `HOST:PATH`.
        const REMOTE = 1 << 17;
        /// A source that ends in a slash means what it holds.
        const CONTENTS = 1 << 18;
        /// It removes from the target what the source lacks.
        const MIRRORS = 1 << 19;
        /// It saves each URL under its last name.
        const SAVES = 1 << 20;
        /// It writes names that only an archive or a server knows.
        const UNPACKS = 1 << 21;
        /// `pack` takes the suffix off.
        const EXPANDS = 1 << 22;
        /// `pack` keeps the original.
        const KEEPS = 1 << 23;
        /// It adds its standard input to the command.
        const FEEDS = 1 << 24;
        /// It splits that input in a way that isn't followed.
        const BATCHES = 1 << 25;
        /// Its `repo` capabilities are on a hosted repository.
        const HOSTED = 1 << 26;
        /// With no remote, it takes `origin`.
        const ORIGIN = 1 << 27;
        /// It changes the repository's configuration.
        const CONFIGURES = 1 << 28;
        /// It reads a patch from standard input unless it is given one.
        const PATCHES = 1 << 29;
        /// Its files and hosts can't be told.
        const HIDDEN = 1 << 30;
        /// Neither can the commands that it starts.
        const ANYTHING = 1 << 31;
        /// With no target, the copy goes in the working folder.
        const NEARBY = 1 << 32;
        /// It only tells about itself, and runs no code from standard input.
        const INERT = 1 << 33;
        /// Options end here.
        const ENDS = 1 << 34;
        /// What it reads, it also changes.
        const EDITS = 1 << 35;
        /// Some of its words are a command, and the table doesn't say which.
        const LAUNCHES = 1 << 36;
        /// It changes pinfold's state.
        const GOVERNS = 1 << 37;
        /// This subcommand only reads what its parent would write.
        const READS = 1 << 38;
        /// It changes git's index, and not the files.
        const STAGED = 1 << 39;
        /// This time it doesn't use the network.
        const OFFLINE = 1 << 40;
        /// A verb among its words says whether it reads, changes or removes resources.
        const CLOUD = 1 << 41;
        /// It prints the paths of some of the files that it comes to, and nothing else.
        const LISTS = 1 << 42;
    }
}
