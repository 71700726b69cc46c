//! The tables for `pinfold serve`, and for the store that its replicas share.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Text;
use super::values::Span;

/// A model API, which the gateway serves at `/NAME`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProviderTable {
    /// Its base URL, such as `https://api.anthropic.com`.
    #[schemars(with = "String")]
    pub url: Text,
    /// Whether shell calls are rewritten to run under `pinfold run` on the client's machine. `false` if left out.
    #[serde(default)]
    pub wrap: bool,
    /// Replaces the top-level `remote_workspace` for this provider. Empty means that the files are here.
    #[schemars(with = "Option<Vec<String>>")]
    pub remote_workspace: Option<Vec<Text>>,
    /// HTTP headers that replace the client's. `${NAME}` stands for an environment variable.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// How long the provider may be silent. `10min` if left out.
    pub timeout: Option<Span>,
}

/// Where counters, trust, approvals, tokens and the log are kept, in place of the state folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StoreTable {
    /// A PostgreSQL database, as `postgres://USER:PASSWORD@HOST/NAME`. `${NAME}` stands for an environment variable.
    #[schemars(with = "String")]
    pub url: Text,
    /// What this workspace is called there. Policies with the same name share everything. `default` if left out.
    pub workspace: Option<String>,
}
