//! One tool's definition, whoever's format it came in.

use serde_json::{Map, Value, json};

use crate::table;

/// The longest name that a tool may have, in bytes. The model APIs and MCP allow 128.
const MAX_NAME: usize = 1024;

/// How deep a definition's JSON may nest. Real schemas stay under 30.
const MAX_DEPTH: usize = 100;

/// What the model APIs' typed tools would say of themselves, were they given a description and a schema.
const TYPED_TOOLS: &str = include_str!("../data/typed-tools.txt");

/// A tool as it is offered to a model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    /// The name that calls use.
    pub name: String,
    /// The server that offers it. Tools of one server are classified together.
    pub server: Option<String>,
    /// Empty if there is none.
    pub description: String,
    /// The JSON Schema of a call's arguments, or null. A tool that takes free text has the one argument `input`.
    pub input_schema: Value,
    /// MCP's hints, or null.
    pub annotations: Value,
    /// MCP's `_meta`, or null.
    pub meta: Value,
}

/// Why tool definitions could not be read, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DefinitionError(pub(crate) String);

impl DefinitionError {
    pub(crate) fn at(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

impl Definition {
    /// Reads one tool as MCP, Anthropic or OpenAI write it.
    pub fn from_value(value: &Value) -> Result<Self, DefinitionError> {
        let outer = value.as_object().ok_or_else(|| mismatch("a tool definition", "an object", value))?;
        if nests_deeper(value, MAX_DEPTH) {
            return Err(DefinitionError(format!("the definition nests deeper than the limit of {MAX_DEPTH} levels")));
        }
        let tool = ["function", "custom"].iter().find_map(|key| outer.get(*key)?.as_object()).unwrap_or(outer);
        let kind = text(outer, "type")?.filter(|kind| !matches!(*kind, "function" | "object"));
        let schema = object(tool, &["inputSchema", "input_schema", "parameters", "parametersJsonSchema"])?;
        let (typed_description, typed_schema) = kind.filter(|_| schema.is_none()).and_then(typed_tool).unzip();

        let name = text(tool, "name")?.or(kind.filter(|kind| *kind != "custom")).unwrap_or_default();
        if name.is_empty() {
            return Err(DefinitionError("a tool definition needs a `name`".into()));
        }
        if name.len() > MAX_NAME {
            return Err(DefinitionError(format!("`name` is longer than the limit of {MAX_NAME} bytes")));
        }
        Ok(Self {
            name: name.into(),
            server: text(outer, "server")?.map(Into::into),
            description: text(tool, "description")?.or(typed_description).unwrap_or_default().into(),
            input_schema: schema.cloned().or(typed_schema).unwrap_or_default(),
            annotations: object(tool, &["annotations"])?.cloned().unwrap_or_default(),
            meta: object(tool, &["_meta"])?.cloned().unwrap_or_default(),
        })
    }
}

/// The description and schema of a typed tool, whatever version follows its type.
fn typed_tool(kind: &str) -> Option<(&'static str, Value)> {
    let [_, description, arguments] = table::rows(TYPED_TOOLS).find(|[name, _, _]| {
        kind.strip_prefix(name).is_some_and(|version| version.is_empty() || version.starts_with('_'))
    })?;
    let properties: Map<_, _> = arguments.split_whitespace().map(|name| (name.to_owned(), json!({}))).collect();
    Some((description, json!({ "type": "object", "properties": properties })))
}

fn text<'a>(tool: &'a Map<String, Value>, key: &str) -> Result<Option<&'a str>, DefinitionError> {
    match tool.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(other) => Err(mismatch(&format!("`{key}`"), "a string", other)),
    }
}

/// The object under the first of these keys that has a value.
fn object<'a>(tool: &'a Map<String, Value>, keys: &[&str]) -> Result<Option<&'a Value>, DefinitionError> {
    match keys.iter().find_map(|key| Some((key, tool.get(*key).filter(|value| !value.is_null())?))) {
        Some((key, value)) if !value.is_object() => Err(mismatch(&format!("`{key}`"), "an object", value)),
        found => Ok(found.map(|(_, value)| value)),
    }
}

pub(crate) fn mismatch(what: &str, expected: &str, found: &Value) -> DefinitionError {
    let found = match found {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    };
    DefinitionError(format!("{what} must be {expected}, not {found}"))
}

fn nests_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| nests_deeper(item, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|field| nests_deeper(field, levels - 1)),
        _ => false,
    }
}
