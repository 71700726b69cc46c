//! The policy file's shape. These types also give the JSON Schema, so their comments are what editors show.

mod gateway;
mod memory;
mod parse;
mod values;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

pub(crate) use self::gateway::{ProviderTable, StoreTable};
pub(crate) use self::memory::{ApprovalTable, Limits, LogTable, Mode, Rates, SecretsTable, TrustTable};
pub(crate) use self::parse::{parse, parse_as};
pub use self::values::{ArgumentRole, ExecutorName, Home};
pub(crate) use self::values::{Cpus, Filesystem, Network, OneOrMany, RateValue, RuleEntry, Size, Timeout};
use crate::decision::Verdict;

pub(crate) type Text = Spanned<String>;
pub(crate) type Rules = Vec<Spanned<RuleEntry>>;

/// A pinfold policy.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "pinfold.toml")]
pub(crate) struct PolicyFile {
    /// The format's version.
    #[schemars(with = "Option<u32>", range(min = 1, max = 1))]
    pub version: Option<Spanned<u32>>,
    /// Presets (`preset:secrets`, `preset:coding`, `preset:roles`, `preset:limits`, `preset:strict-python`) or files
    /// whose rules this policy adds to.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub extends: Vec<Text>,
    /// `observe` lets every call run, and logs what would have been denied. `enforce` if left out.
    #[schemars(with = "Option<Mode>")]
    pub mode: Option<Spanned<Mode>>,
    /// The verdict for an effect that no rule matches. `deny` if left out.
    #[schemars(with = "Option<Verdict>")]
    pub default: Option<Spanned<Verdict>>,
    /// The verdict for an opaque program outside a sandbox. `ask` if left out.
    #[schemars(with = "Option<Verdict>")]
    pub unconfined: Option<Spanned<Verdict>>,
    /// Whether to ask once about each tool of an MCP server that only the classifier has judged. `false` if left out.
    pub review_new_tools: Option<bool>,
    /// Effects that may happen.
    #[serde(default)]
    #[schemars(with = "Vec<RuleEntry>")]
    pub allow: Rules,
    /// Effects that need a person's approval. Beats `allow`.
    #[serde(default)]
    #[schemars(with = "Vec<RuleEntry>")]
    pub ask: Rules,
    /// Effects that must not happen. Beats `ask` and `allow`.
    #[serde(default)]
    #[schemars(with = "Vec<RuleEntry>")]
    pub deny: Rules,
    /// If present, the only tools that may be called.
    #[schemars(with = "Option<Vec<String>>")]
    pub allow_tools: Option<Spanned<Vec<String>>>,
    /// Rules that are added for the agents that have the role.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Role>")]
    pub roles: BTreeMap<Text, Role>,
    /// Each agent's role or roles. If present, an agent that isn't listed is denied everything.
    #[schemars(with = "Option<BTreeMap<String, OneOrMany>>")]
    pub agents: Option<Spanned<BTreeMap<String, Spanned<OneOrMany>>>>,
    /// Defaults for every tool and program.
    #[schemars(schema_with = "sandbox_schema")]
    #[serde(default)]
    pub sandbox: Option<Block>,
    /// Settings for a program, by its name and leading words.
    #[serde(default)]
    #[schemars(schema_with = "programs_schema")]
    pub programs: BTreeMap<Text, Block>,
    /// An MCP server, by its name, with settings for all of its tools.
    #[serde(default)]
    #[schemars(schema_with = "servers_schema")]
    pub servers: BTreeMap<Text, Block>,
    /// Settings for a tool, by its name.
    #[serde(default)]
    #[schemars(schema_with = "tools_schema")]
    pub tools: BTreeMap<Text, Block>,
    /// What each agent may use.
    pub limits: Option<Limits>,
    /// How often each agent may have an effect, such as `"network" = "60/min"`.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, RateValue>")]
    pub rates: Rates,
    /// A score for each agent, which its failures lower.
    #[schemars(with = "Option<TrustTable>")]
    pub trust: Option<Spanned<TrustTable>>,
    /// How a person is asked.
    pub approval: Option<ApprovalTable>,
    /// What is redacted from output and kept from being sent out.
    pub secrets: Option<SecretsTable>,
    /// How the audit log is kept.
    pub log: Option<LogTable>,
    /// A model API for the gateway, by its name.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, ProviderTable>")]
    pub providers: BTreeMap<Text, ProviderTable>,
    /// Where the workspace is on the machines of the gateway's agents, such as `/home/*/app`, if it isn't here.
    #[schemars(with = "Option<Vec<String>>")]
    pub remote_workspace: Option<Vec<Text>>,
    /// A database that several gateways share.
    pub store: Option<StoreTable>,
    /// Expected verdicts, which `pinfold validate` checks.
    #[serde(default)]
    #[schemars(with = "Vec<Test>")]
    pub tests: Vec<Spanned<Test>>,
}

/// Rules that are added for the agents that have this role.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Role {
    /// Roles whose rules this one has too.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub inherits: Vec<Text>,
    /// Effects that may happen.
    #[serde(default)]
    #[schemars(with = "Vec<RuleEntry>")]
    pub allow: Rules,
    /// Effects that need a person's approval.
    #[serde(default)]
    #[schemars(with = "Vec<RuleEntry>")]
    pub ask: Rules,
    /// Effects that must not happen.
    #[serde(default)]
    #[schemars(with = "Vec<RuleEntry>")]
    pub deny: Rules,
    /// If present, the only tools that may be called, with those of inherited roles. Empty means none.
    #[schemars(with = "Option<Vec<String>>")]
    pub allow_tools: Option<Spanned<Vec<String>>>,
    /// Each of these replaces the top-level one, and that of an inherited role.
    pub limits: Option<Limits>,
    /// And so does each of these.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, RateValue>")]
    pub rates: Rates,
}

/// Settings for a tool, a server or a program. Apart from `grant`, they only narrow what the rules allow.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Block {
    /// Where the process runs.
    pub executor: Option<ExecutorName>,
    /// The container image for the `docker` executor. `python:3.11-slim` if left out.
    #[schemars(with = "Option<String>")]
    pub image: Option<Text>,
    /// How long it may run, such as `30s` or `5min`, or `none`.
    pub timeout: Option<Timeout>,
    /// A private home folder for each `call`, or one that is kept for the `session`.
    pub home: Option<Home>,
    /// `false`, or the only hosts that it may reach.
    #[schemars(with = "Option<Network>")]
    pub allow_network: Option<Spanned<Network>>,
    /// `false`, `"read-only"`, or the only paths that it may use.
    #[schemars(with = "Option<Filesystem>")]
    pub allow_filesystem: Option<Spanned<Filesystem>>,
    /// Whether it may start other processes.
    pub allow_subprocess: Option<bool>,
    /// Whether each call needs a person's approval.
    #[schemars(with = "Option<bool>")]
    pub requires_approval: Option<Spanned<bool>>,
    /// Memory for the whole process tree, such as `256MiB`.
    pub max_memory: Option<Size>,
    /// Processor time, in CPUs, such as `0.5` or `2`.
    pub max_cpus: Option<Cpus>,
    /// Processes and threads at one time.
    pub max_processes: Option<std::num::NonZeroU32>,
    /// The largest file that it may write, such as `10MiB`.
    pub max_file_size: Option<Size>,
    /// Standard output and error together, such as `1MiB`. The rest is dropped.
    pub max_output: Option<Size>,
    /// Environment variables to pass on (`NAME`, `PREFIX_*`) or set (`NAME=value`).
    #[schemars(with = "Option<Vec<String>>")]
    pub env: Option<Vec<Text>>,
    /// Rules allowed for this process alone. They lift a preset's deny, never your own.
    #[schemars(with = "Option<Vec<RuleEntry>>")]
    pub grant: Option<Spanned<Rules>>,
    /// What the tool can do.
    #[schemars(with = "Option<Vec<String>>")]
    pub capabilities: Option<Spanned<Vec<Text>>>,
    /// The role of each argument, by JSON Pointer. `*` stands for every element of an array.
    #[schemars(with = "Option<BTreeMap<String, ArgumentRole>>")]
    pub arguments: Option<Spanned<BTreeMap<Text, ArgumentRole>>>,
    /// A JSON Schema that the arguments must fit.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub schema: Option<Spanned<serde_json::Value>>,
    /// A CEL condition that the call must meet.
    #[schemars(with = "Option<String>")]
    pub require: Option<Text>,
    /// The program that serves over stdio, and its arguments.
    #[schemars(with = "Option<Vec<String>>")]
    pub command: Option<Spanned<Vec<String>>>,
    /// The address of a remote server.
    #[schemars(with = "Option<String>")]
    pub url: Option<Text>,
    /// HTTP headers for that address. `${NAME}` stands for an environment variable.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub headers: Option<Spanned<BTreeMap<String, String>>>,
    /// Whether all of the gateway's agents use one process of this server. `false` if left out.
    #[schemars(with = "Option<bool>")]
    pub shared: Option<Spanned<bool>>,
}

/// An expected verdict, for one effect or for a call of a tool.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Test {
    /// The effect to judge, such as `file.read:db/schema/users.sql`.
    #[schemars(with = "Option<String>")]
    pub effect: Option<Text>,
    /// The tool that is called.
    pub tool: Option<String>,
    /// The call's arguments.
    pub arguments: Option<serde_json::Map<String, serde_json::Value>>,
    /// The agent that calls.
    #[schemars(with = "Option<String>")]
    pub agent: Option<Text>,
    /// Whether a sandbox stands behind the call.
    #[serde(default)]
    pub sandboxed: bool,
    /// The triggers of `after` rules that the agent is taken to have had.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub after: Vec<Text>,
    /// The right verdict.
    pub expect: Verdict,
}

const TOOL_KEYS: [&str; 4] = ["capabilities", "arguments", "schema", "require"];
const SERVER_KEYS: [&str; 4] = ["command", "url", "headers", "shared"];

fn block_schema(generator: &mut schemars::SchemaGenerator, without: &[&[&str]]) -> schemars::Schema {
    let mut schema = Block::json_schema(generator);
    if let Some(keys) = schema.get_mut("properties").and_then(|keys| keys.as_object_mut()) {
        keys.retain(|key, _| !without.concat().contains(&key.as_str()));
    }
    schema
}

fn blocks_schema(generator: &mut schemars::SchemaGenerator, without: &[&[&str]]) -> schemars::Schema {
    schemars::json_schema!({ "type": "object", "additionalProperties": block_schema(generator, without) })
}

fn sandbox_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    block_schema(generator, &[&TOOL_KEYS, &SERVER_KEYS, &["grant"]])
}

fn programs_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    blocks_schema(generator, &[&TOOL_KEYS, &SERVER_KEYS])
}

fn servers_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    blocks_schema(generator, &[&TOOL_KEYS])
}

fn tools_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    blocks_schema(generator, &[&SERVER_KEYS])
}

/// The JSON Schema of the policy file, for editors.
pub fn json_schema() -> String {
    let generator = schemars::generate::SchemaSettings::draft07().into_generator();
    format!("{:#}\n", generator.into_root_schema_for::<PolicyFile>().as_value())
}
