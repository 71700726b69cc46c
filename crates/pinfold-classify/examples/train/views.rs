//! The ways in which a tool is met. Training shows the models each, so that they lean on no one part.

use serde_json::Value;

use crate::corpus::{Labelled, Server};
use crate::random::Random;

/// Tools that are shown as siblings, each with the number of its true server.
pub struct View {
    pub tools: Vec<(usize, Labelled)>,
    /// How often it is shown, from 0 to 1.
    pub weight: f32,
}

pub fn of(servers: &[&Server]) -> Vec<View> {
    let mut views = Vec::new();
    let mut random = Random::default();
    let mut runs = Vec::new();
    for (number, server) in servers.iter().enumerate() {
        let changed = |change: fn(&Labelled) -> Labelled| -> Vec<_> {
            server.iter().map(|tool| (number, change(tool))).collect()
        };
        let alone = |tools: Vec<_>, weight| tools.into_iter().map(move |tool| View { tools: vec![tool], weight });
        views.push(View { tools: changed(Labelled::clone), weight: 1.0 });
        views.push(View { tools: changed(anonymous), weight: 0.4 });
        views.push(View { tools: changed(undescribed), weight: 0.2 });
        views.extend(alone(changed(anonymous), 0.2));
        views.extend(alone(changed(as_called), 0.2));
        views.extend(alone(changed(unnamed), 0.2));
        runs.extend(changed(anonymous).chunks(3).map(<[_]>::to_vec));
    }
    // A toolkit or a model request is a mixed bag: a few tools each from many servers.
    random.shuffle(&mut runs);
    views.extend(runs.chunks(5).map(|runs| View { tools: runs.concat(), weight: 0.3 }));
    views
}

fn anonymous(tool: &Labelled) -> Labelled {
    let mut tool = tool.clone();
    tool.definition.server = None;
    tool
}

/// With only its description to say what it does, if it has one.
fn unnamed(tool: &Labelled) -> Labelled {
    let mut tool = anonymous(tool);
    if !tool.definition.description.is_empty() {
        tool.definition.name.clear();
    }
    tool
}

/// With no word on any argument.
fn undescribed(tool: &Labelled) -> Labelled {
    let mut tool = tool.clone();
    strip(&mut tool.definition.input_schema, &["description"]);
    tool
}

/// What a call alone tells: the name, and the arguments' names and types.
pub fn as_called(tool: &Labelled) -> Labelled {
    let mut tool = anonymous(tool);
    tool.definition.description.clear();
    tool.definition.annotations = Value::Null;
    strip(&mut tool.definition.input_schema, &["description", "enum", "format", "default"]);
    tool
}

/// Removes keywords, but not the properties that are named like them.
fn strip(schema: &mut Value, keywords: &[&str]) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|key, value| value.is_object() || !keywords.contains(&key.as_str()));
            fields.values_mut().for_each(|value| strip(value, keywords));
        }
        Value::Array(items) => items.iter_mut().for_each(|value| strip(value, keywords)),
        _ => {}
    }
}
