//! A call of a tool.

use serde::Deserialize;
use serde_json::Value;

/// A call of a tool. As JSON it is `{"tool": …, "arguments": {…}, "agent": …}`, and only `tool` is needed.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// Its arguments, which must be an object or null.
    #[serde(default)]
    pub arguments: Value,
    /// The agent that calls, if it isn't the guard's own.
    pub agent: Option<String>,
}

impl Call {
    /// A call by the guard's own agent.
    pub fn new(tool: impl Into<String>, arguments: Value) -> Self {
        Self { tool: tool.into(), arguments, agent: None }
    }
}
