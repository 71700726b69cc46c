//! The command line's grammar.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};
use pinfold::{Builder, ExecutorName, Guard, Language};
use pinfold_gateway::hook::{self, Client};
use pinfold_gateway::mcp::Choice;

/// A firewall and sandbox for AI agents' tool calls.
#[derive(Parser)]
#[command(name = "pinfold", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub(crate) struct Options {
    /// The policy [default: $PINFOLD_POLICY, else the nearest pinfold.toml upward, else preset:coding]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    policy: Option<PathBuf>,
    /// The agent that calls [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    pub agent: Option<String>,
    /// The session that the call belongs to [default: default]
    #[arg(long, global = true, value_name = "NAME")]
    pub session: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub(crate) fn builder(&self) -> Builder {
        let builder = self.policy.iter().fold(Guard::builder(), Builder::policy);
        self.session.iter().fold(self.agent.iter().fold(builder, Builder::agent), Builder::session)
    }

    pub(crate) fn hook(&self, agent: &Agent) -> hook::Hook {
        let Self { policy, agent: name, session, .. } = self;
        hook::Hook {
            client: agent.client,
            policy: policy.clone(),
            agent: name.clone(),
            session: session.clone(),
            state: None,
            within: None,
        }
    }
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Write a starter policy, and adopt it
    Init,
    /// Accept the policy that is here, so that it may run programs without being named
    Adopt,
    /// Check the policy, and run its tests
    #[command(after_help = "Exits with 0 if it is valid, 1 if a test fails, 2 if it can't be loaded.")]
    Validate,
    /// Say what this machine can enforce, and how to get more
    #[command(after_help = "Exits with 0 if a sandbox can run, else 1.")]
    Doctor,
    /// Build what an executor needs
    Setup {
        #[command(subcommand)]
        runtime: Runtime,
    },
    /// Judge one effect
    #[command(after_help = "Exits with 0 for allow, 1 for deny, 3 for ask, 2 for an error.")]
    Can(Can),
    /// Judge calls from standard input, one {"tool", "arguments", "agent"?} a line
    #[command(after_help = "Exits as `can` does, for the strictest verdict.")]
    Check(Check),
    /// Say what each tool of a server, or in a file of definitions, can do, and what the policy would do to it
    Classify(Classify),
    /// Decide on a command or on source code, then run it in a sandbox
    #[command(after_help = "Exits with the command's code, or 124 for a time-out, 125 for an error of pinfold's own, \
                            126 if it is denied, 127 if it isn't found, 137 if it ran out of memory.")]
    Run(Run),
    /// Guard an MCP server over stdio. With no server, offer `run_command` and `run_code`
    Mcp(Server),
    /// Run the gateway: the model proxy, MCP over HTTP, the HTTP API and the console
    Serve(Serve),
    /// Make, list and revoke the gateway's tokens
    #[command(subcommand)]
    Token(Token),
    /// Put a coding agent under the policy, through its hooks
    Install(Agent),
    /// Take pinfold's hooks out of a coding agent's settings
    Uninstall(Agent),
    /// Answer a coding agent's hook. `install` has the agent call this
    #[command(after_help = "Exits with 0 once it has answered, or with 2 for an error, which blocks the call.")]
    Hook(Hook),
    /// List the calls that wait for a person
    Approvals(Approvals),
    /// Let a waiting call run
    Approve {
        /// As `approvals` or the refusal gives it
        id: String,
        /// Remember the answer for its workspace
        #[arg(long)]
        always: bool,
    },
    /// Refuse a waiting call, or take an approval back
    Reject {
        /// As `approvals` or the refusal gives it
        id: String,
    },
    /// Show an agent's usage, remaining budgets, trust and locks
    Status,
    /// Clear an agent's usage, trust, locks and triggers
    Reset,
    /// Read or check this workspace's audit log
    Log(Log),
    /// Propose a policy that allows what the log shows, and little else
    Suggest,
    /// Print the policy file's JSON Schema, for editors
    Schema,
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub(crate) struct Can {
    /// Such as file.read:src/main.rs, network:example.org:443 or "exec:git push"
    pub effect: String,
    /// The tool whose effect it is
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// Judge it with a sandbox behind it
    #[arg(long)]
    pub sandboxed: bool,
}

#[derive(Args)]
pub(crate) struct Check {
    /// The tools' definitions, as MCP, Anthropic or OpenAI write them
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub tools: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Classify {
    /// The tools' definitions, as MCP, Anthropic or OpenAI write them; - is standard input
    #[arg(value_hint = ValueHint::FilePath, conflicts_with = "Server", required_unless_present = "Server")]
    pub file: Option<PathBuf>,
    /// Give the evidence for each tool
    #[arg(long)]
    pub why: bool,
    #[command(flatten)]
    pub server: Server,
}

#[derive(Args)]
pub(crate) struct Server {
    /// Its name in the policy. With nothing else, the server under [servers.NAME] [default: by its command or URL]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// A remote server
    #[arg(long, value_hint = ValueHint::Url, conflicts_with = "command")]
    url: Option<String>,
    /// An HTTP header for it, in which ${NAME} stands for an environment variable
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A local server's program and arguments
    #[arg(last = true, value_name = "SERVER")]
    command: Vec<String>,
}

impl Server {
    pub(crate) fn choice(&self) -> Choice<'_> {
        Choice { name: self.name.as_deref(), command: &self.command, url: self.url.as_deref(), headers: &self.header }
    }
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Where it listens: ADDRESS:PORT, or a port of 127.0.0.1
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7400", value_parser = address)]
    pub listen: SocketAddr,
    /// A name that it is reached by, besides localhost and its addresses. Every request then needs a token
    #[arg(long, value_name = "NAME", value_parser = host)]
    pub host: Vec<String>,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.parse().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).ok();
    let found = port.or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "write it as 127.0.0.1:7400, or as 0.0.0.0:7400 for every interface".to_owned())
}

fn host(text: &str) -> Result<String, String> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_name.then(|| text.to_owned()).ok_or_else(|| "give the name alone, such as pinfold.example.org".to_owned())
}

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Make a token and print it. Only its hash is kept
    Create {
        /// The agent whose calls it stands for
        #[arg(value_name = "AGENT", required_unless_present = "operator")]
        name: Option<String>,
        /// For approving, resetting and reading the log instead
        #[arg(long, conflicts_with = "name")]
        operator: bool,
    },
    /// List the tokens, by their ids
    List,
    /// Revoke a token, or all of an agent's
    Revoke {
        /// The token, its id, or the agent
        #[arg(required_unless_present = "operator")]
        which: Option<String>,
        /// All of the operator's
        #[arg(long, conflicts_with = "which")]
        operator: bool,
    },
}

#[derive(Args)]
pub(crate) struct Agent {
    /// The coding agent
    #[arg(value_parser = PossibleValuesParser::new(Client::NAMES).try_map(|name| name.parse::<Client>()))]
    pub client: Client,
}

#[derive(Args)]
pub(crate) struct Hook {
    #[command(flatten)]
    pub agent: Agent,
    /// The state folder [default: $PINFOLD_STATE_DIR, else the user's own]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub state: Option<PathBuf>,
    /// Leave alone the sessions that were started outside this folder
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub within: Option<PathBuf>,
    /// What a rewritten command runs. All that follows is its value, so that no option can come after it
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    pub exec: Option<Vec<String>>,
}

#[derive(Args)]
pub(crate) struct Approvals {
    /// Stay, so that calls wait for an answer. On a terminal, each is asked about
    #[arg(long)]
    pub watch: bool,
    /// List what has been approved for always in this workspace instead
    #[arg(long, conflicts_with = "watch")]
    pub remembered: bool,
}

#[derive(Args)]
pub(crate) struct Log {
    #[command(subcommand)]
    pub action: Option<LogAction>,
    /// Only this tool's records
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// Only decisions with this verdict, and what would have had it under `mode = "observe"`
    #[arg(long, value_parser = ["allow", "ask", "deny"])]
    pub verdict: Option<String>,
    /// Only records with an effect that contains this text
    #[arg(long, value_name = "TEXT")]
    pub effect: Option<String>,
    /// Only records of the last so long, such as 10min, or from a time in UTC, such as 2026-01-31T09:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<String>,
    /// Only the last so many
    #[arg(short = 'n', long, value_name = "COUNT")]
    pub last: Option<usize>,
    /// Go on, and print records as they are written
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Subcommand)]
pub(crate) enum LogAction {
    /// Check that no record has been edited, removed or reordered
    #[command(after_help = "Exits with 0 if the log is whole, 1 if it isn't, 2 for an error.")]
    Verify,
}

/// A time as the log writes it, which sorts as text.
fn moment(text: &str) -> Result<String, String> {
    let ago = |since| SystemTime::now().checked_sub(since).map_or(UNIX_EPOCH, |time| time.max(UNIX_EPOCH));
    let time = humantime::parse_duration(text).map(ago).or_else(|_| humantime::parse_rfc3339_weak(text));
    let time = time.or_else(|_| humantime::parse_rfc3339_weak(&format!("{text} 00:00:00")));
    time.map(|time| humantime::format_rfc3339_millis(time).to_string())
        .map_err(|_| "it is neither a duration nor a time in UTC".to_owned())
}

#[derive(Args)]
pub(crate) struct Run {
    /// The tool whose settings apply
    #[arg(long, value_name = "NAME", default_value = "run")]
    pub tool: String,
    /// Where it runs [default: as the policy says]
    #[arg(long, value_name = "NAME")]
    pub executor: Option<ExecutorName>,
    /// Run a file of python, sh or javascript, which stands in place of the program; - is standard input
    #[arg(long, value_name = "LANGUAGE")]
    pub lang: Option<Language>,
    /// Keep its changes to files apart, then apply them all if the rules and budgets allow that, or else none
    #[arg(long)]
    pub stage: bool,
    /// Like --stage, but show the changes as a diff and apply none
    #[arg(long)]
    pub dry_run: bool,
    /// What the gateway that has rewritten this command says of it
    #[arg(long, hide = true)]
    pub gateway: Option<String>,
    /// The arguments of the call that it has come in
    #[arg(long, hide = true, requires = "gateway")]
    pub gateway_call: Option<String>,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(clap::Subcommand)]
pub(crate) enum Runtime {
    /// CPython for the wasm executor
    WasmPython,
    /// The guest of the firecracker and qemu executors
    #[command(after_help = "Exits with 0 if a launcher has started the guest, 1 if none has, 2 for an error.")]
    Microvm {
        /// A kernel's image or its .deb [default: the distribution's, fetched with apt]
        #[arg(long, value_name = "FILE")]
        kernel: Option<PathBuf>,
        /// That kernel's modules [default: lib/modules/VERSION beside its folder]
        #[arg(long, value_name = "FOLDER", requires = "kernel")]
        modules: Option<PathBuf>,
        /// A system to copy for the guest [default: it has this machine's]
        #[arg(long, value_name = "FOLDER", conflicts_with = "image")]
        root: Option<PathBuf>,
        /// A container image to take that system from
        #[arg(long, value_name = "NAME")]
        image: Option<String>,
        /// Have QEMU emulate the processor, which is slow and needs no KVM
        #[arg(long)]
        emulate: bool,
    },
}
