//! The settings of `[sandbox]`, a program or a tool.

use std::time::Duration;

use serde_json::Value;

use crate::capability::Capability;
use crate::condition::Condition;
use crate::endpoint::Endpoint;
use crate::file::{ArgumentRole, ExecutorName, Home};
use crate::layer::Written;
use crate::rule::Group;
use crate::scope::NamePattern;

/// A setting that narrows files, the network or approval is a deny or an ask rule, switched on as a group.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub executor: Option<ExecutorName>,
    pub image: Option<String>,
    pub timeout: Option<Duration>,
    pub home: Option<Home>,
    pub network: Option<Group>,
    /// The hosts in `allow_network`, unless one is a pattern.
    pub hosts: Vec<Endpoint>,
    pub filesystem: Option<Group>,
    pub approval: Option<Group>,
    pub allow_subprocess: Option<bool>,
    pub max_memory: Option<u64>,
    pub max_millicpus: Option<u32>,
    pub max_processes: Option<u32>,
    pub max_file_size: Option<u64>,
    pub max_output: Option<u64>,
    pub env: Option<Vec<Variable>>,
    pub is_shared: Option<bool>,
    pub grants: Vec<Group>,
    pub declaration: Declaration,
    pub schema: Option<Written<jsonschema::Validator>>,
    pub require: Option<Written<Condition>>,
}

/// An entry of `env`.
#[derive(Clone, Debug)]
pub(crate) enum Variable {
    Pass(NamePattern),
    Set(String, String),
}

/// What the policy says that a tool does.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// What it can do, if the policy says.
    pub capabilities: Option<Vec<Capability>>,
    /// The role of each argument, by JSON Pointer, if the policy says.
    pub arguments: Option<Vec<(String, ArgumentRole)>>,
}

impl Settings {
    /// Why `arguments` don't fit the tool's `schema`, if they don't.
    pub(crate) fn misfit(&self, arguments: &Value) -> Option<Written<String>> {
        let schema = self.schema.as_ref()?;
        let error = schema.value.validate(arguments).err()?;
        let at = error.instance_path().to_string();
        let subject = if at.is_empty() { "the arguments".to_owned() } else { format!("`{at}`") };
        Some(Written { value: error.masked_with(subject).to_string(), place: schema.place.clone() })
    }
}
