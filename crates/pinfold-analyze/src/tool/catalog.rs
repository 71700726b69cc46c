//! What is known of each tool: from its definition, as an agent's built-in one, or from its call alone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use pinfold_classify::{Argument, Classification, Classifier, Definition, Role, builtin};
use serde_json::{Value, json};

use super::pointer;

/// How deep and how wide a call's arguments are taken to show the shape of a tool that has no definition.
const MAX_SHAPE: (usize, usize) = (4, 64);
/// How many answers on such tools are remembered, and how many bytes a name and its shape may take for that.
const MAX_REMEMBERED: usize = 1024;
const MAX_KEY: usize = 1024;

/// The tools whose definitions have been given.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    classifier: Arc<Classifier>,
    /// Where two servers have a tool of one name, a call by that name alone may be of either.
    tools: HashMap<String, Vec<Arc<Classification>>>,
    full_names: HashMap<String, Option<String>>,
    /// Of the tools that have none: what each name is as a built-in one's, and what it is with arguments of some shape.
    builtins: Memo,
    guesses: Memo,
}

type Answers = Vec<Arc<Classification>>;

#[derive(Clone, Debug, Default)]
struct Memo(Arc<Mutex<HashMap<String, Answers>>>);

impl Memo {
    fn get_or(&self, key: &str, find: impl FnOnce() -> Answers) -> Answers {
        let all = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all().get(key).cloned();
        known.unwrap_or_else(|| {
            let (found, mut all) = (find(), all());
            if all.len() == MAX_REMEMBERED {
                all.clear();
            }
            all.extend((key.len() <= MAX_KEY).then(|| (key.to_owned(), found.clone())));
            found
        })
    }
}

impl Catalog {
    /// Classifies tools, and gives the results in their order. A server's is also known as `SERVER/TOOL`.
    pub fn add(&mut self, definitions: &[Definition]) -> Vec<Arc<Classification>> {
        let classified = self.classifier.classify(definitions);
        for (tool, classification) in definitions.iter().zip(&classified) {
            let qualified = tool
                .server
                .iter()
                .flat_map(|server| [format!("{server}/{}", tool.name), format!("mcp__{server}__{}", tool.name)]);
            for name in qualified.chain([tool.name.clone()]) {
                let full = Some(Self::full_name(tool));
                self.full_names
                    .entry(name.clone())
                    .or_insert(full.clone())
                    .take_if(|known| Some(&*known) != full.as_ref());
                let known = self.tools.entry(name).or_default();
                known.extend(Some(Arc::clone(classification)).filter(|new| !known.contains(new)));
            }
        }
        classified
    }

    /// One with no tools, which needn't classify these again.
    pub fn emptied(&self) -> Self {
        Self { classifier: Arc::clone(&self.classifier), ..Self::default() }
    }

    /// The name under which a policy knows a tool.
    pub fn full_name(tool: &Definition) -> String {
        tool.server.iter().fold(tool.name.clone(), |name, server| format!("{server}/{name}"))
    }

    /// The full name of the one tool that a call by this name can be of.
    pub fn full_name_of(&self, called: &str) -> Option<&str> {
        self.full_names.get(called)?.as_deref()
    }

    pub(super) fn find(&self, tool: &str, arguments: &Value) -> Vec<Arc<Classification>> {
        // Other tools have the built-in ones' names, with other arguments.
        let fits = |known: &Classification| {
            let is_met = |argument: &Argument| {
                matches!(argument.role, Role::Path(path) if path.defaults_to_folder)
                    || !pointer::select(arguments, &argument.pointer).is_empty()
            };
            known.arguments.is_empty() || known.arguments.iter().any(is_met)
        };
        if let Some(known) = self.tools.get(tool) {
            return known.clone();
        }
        let built_in = self.builtins.get_or(tool, || builtin(tool).into_iter().map(Arc::new).collect());
        if built_in.iter().any(|known| fits(known)) {
            return built_in;
        }
        let mut key = String::with_capacity(128);
        spell_shape(arguments, 0, &mut key);
        self.guesses.get_or(&(key + tool), || {
            let input_schema = shape(arguments, 0);
            let qualified = tool.split_once('/').or_else(|| tool.strip_prefix("mcp__")?.split_once("__"));
            let (server, name) = qualified.map_or((None, tool), |(server, name)| (Some(server.to_owned()), name));
            self.classifier.classify(&[Definition {
                name: name.to_owned(),
                server,
                input_schema,
                ..Definition::default()
            }])
        })
    }
}

/// A schema that `value` fits.
fn shape(value: &Value, depth: usize) -> Value {
    match value {
        _ if depth > MAX_SHAPE.0 => json!({}),
        Value::Object(fields) => {
            let properties =
                fields.iter().take(MAX_SHAPE.1).map(|(name, field)| (name.clone(), shape(field, depth + 1)));
            json!({ "type": "object", "properties": properties.collect::<serde_json::Map<_, _>>() })
        }
        Value::Array(items) => {
            json!({ "type": "array", "items": items.first().map_or(json!({}), |item| shape(item, depth + 1)) })
        }
        Value::String(_) | Value::Null => json!({ "type": "string" }),
        Value::Bool(_) => json!({ "type": "boolean" }),
        Value::Number(_) => json!({ "type": "number" }),
    }
}

/// Adds a text that differs wherever the shapes do, and that no other one starts with.
fn spell_shape(value: &Value, depth: usize, to: &mut String) {
    match value {
        _ if depth > MAX_SHAPE.0 => to.push('?'),
        Value::Object(fields) => {
            to.push('{');
            for (name, field) in fields.iter().take(MAX_SHAPE.1) {
                to.extend([&name.len().to_string(), ":", name]);
                spell_shape(field, depth + 1, to);
            }
            to.push('}');
        }
        Value::Array(items) => {
            to.push('[');
            items.iter().take(1).for_each(|item| spell_shape(item, depth + 1, to));
            to.push(']');
        }
        Value::String(_) | Value::Null => to.push('s'),
        Value::Bool(_) => to.push('b'),
        Value::Number(_) => to.push('n'),
    }
}
