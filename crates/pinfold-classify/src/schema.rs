//! A JSON Schema to the flat list of the values that a call can hold.
//!
//! The walk is breadth first and bounded, so no schema makes it hang, and the outer arguments are always seen.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde_json::Value;

/// The most subschemas that are visited. The largest real schemas have a few thousand.
const MAX_VISITS: usize = 20_000;

/// The most values that are kept. Each is weighed against the others, so their number must stay small.
const MAX_LEAVES: usize = 2048;

/// The longest pointer, in bytes.
const MAX_POINTER: usize = 1024;

/// The most `$ref`s between the root and a value.
const MAX_REFERENCES: usize = 32;

/// How much of an `enum`, a `required`, a `type` or a `patternProperties` is read.
const MAX_LISTED: usize = 64;

/// The types of JSON Schema, and the names that Python gives some of them.
const TYPES: [&str; 10] = ["string", "number", "integer", "boolean", "null", "array", "object", "int", "float", "bool"];

/// One value that is not itself made of named values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leaf<'a> {
    pub(crate) pointer: String,
    /// The nearest property's name.
    pub(crate) name: &'a str,
    /// The name of the property around that one, if any.
    pub(crate) parent: &'a str,
    pub(crate) description: &'a str,
    pub(crate) format: &'a str,
    pub(crate) default: &'a str,
    /// The strings of its `enum` or `const`.
    pub(crate) choices: Vec<&'a str>,
    /// Whether it can be any string.
    pub(crate) is_text: bool,
    pub(crate) is_required: bool,
    /// Whether its last step is any key of an object.
    pub(crate) is_map_value: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Leaves<'a> {
    pub(crate) list: Vec<Leaf<'a>>,
    /// Whether a limit left part of the schema unread.
    pub(crate) is_partial: bool,
}

struct Visit<'a> {
    schema: &'a Value,
    leaf: Leaf<'a>,
    /// The targets of the `$ref`s that led here.
    followed: Vec<&'a Value>,
}

struct Walk<'a> {
    root: &'a Value,
    queue: VecDeque<Visit<'a>>,
    visits: usize,
    by_pointer: HashMap<String, usize>,
    leaves: Leaves<'a>,
}

pub(crate) fn leaves(root: &Value) -> Leaves<'_> {
    let first = Visit { schema: root, leaf: Leaf::default(), followed: Vec::new() };
    let mut walk =
        Walk { root, queue: [first].into(), visits: 0, by_pointer: HashMap::default(), leaves: Leaves::default() };
    while let Some(visit) = walk.queue.pop_front() {
        walk.visit(visit);
    }
    walk.leaves
}

impl<'a> Walk<'a> {
    fn visit(&mut self, Visit { schema, mut leaf, followed }: Visit<'a>) {
        let text = |key| schema.get(key).and_then(Value::as_str).unwrap_or_default();
        for (field, key) in
            [(&mut leaf.description, "description"), (&mut leaf.format, "format"), (&mut leaf.default, "default")]
        {
            if field.is_empty() {
                *field = text(key);
            }
        }
        let element = || Leaf { pointer: format!("{}/*", leaf.pointer), is_map_value: false, ..leaf.clone() };
        let is_reference = self.follow_reference(text("$ref"), &leaf, &followed);
        let variants = ["anyOf", "oneOf", "allOf", "then", "else"].iter().flat_map(|key| one_or_many(schema.get(key)));
        let has_variants = self.enqueue(variants.map(|variant| (variant, leaf.clone())), &followed);
        let items = ["items", "prefixItems"].iter().flat_map(|key| one_or_many(schema.get(key)));
        let has_items = self.enqueue(items.map(|item| (item, element())), &followed);
        let has_properties = self.enqueue(properties(schema, &leaf), &followed);
        let value = |schema: &'a Value| {
            let description = schema.get("description").and_then(Value::as_str).unwrap_or(leaf.description);
            (schema, Leaf { description, is_map_value: true, is_required: false, ..element() })
        };
        let has_values = self.enqueue(map_values(schema).map(value), &followed);
        let is_composite = is_reference || has_variants || has_properties || has_values;

        let types = one_or_many(schema.get("type"));
        let is = |kind: &str| types.iter().take(MAX_LISTED).any(|found| is_type(found, kind));
        // A type that isn't known may be any, and to miss a path costs more than to look at a number.
        let is_unknown = types.iter().take(MAX_LISTED).any(|found| !TYPES.iter().any(|kind| is_type(found, kind)));
        if is("array") && !has_items && !is_composite {
            self.record(Leaf { is_text: true, ..element() });
        }
        let choices = one_or_many(schema.get("enum").filter(|choices| !choices.is_null()).or(schema.get("const")));
        leaf.choices = choices.iter().take(MAX_LISTED).filter_map(Value::as_str).collect();
        let is_plain = !is_composite && !has_items && !is("array");
        leaf.is_text =
            choices.is_empty() && (is("string") || is_unknown && !has_properties || types.is_empty() && is_plain);
        if is_plain || leaf.is_text {
            self.record(leaf);
        }
    }

    /// Whether the reference could be resolved. One that leads back to itself is not followed again.
    fn follow_reference(&mut self, reference: &str, leaf: &Leaf<'a>, followed: &[&'a Value]) -> bool {
        let pointer = reference.strip_prefix('#').filter(|pointer| pointer.len() <= MAX_POINTER);
        let Some(target) = pointer.and_then(|pointer| self.root.pointer(pointer)) else { return false };
        if !followed.iter().any(|earlier| std::ptr::eq(*earlier, target)) {
            self.enqueue([(target, leaf.clone())], &[followed, &[target]].concat());
        }
        true
    }

    /// Queues subschemas for as long as there is room, and says whether there were any.
    fn enqueue(&mut self, children: impl IntoIterator<Item = (&'a Value, Leaf<'a>)>, followed: &[&'a Value]) -> bool {
        let before = self.visits;
        for (schema, leaf) in children {
            self.visits += 1;
            if self.visits > MAX_VISITS || followed.len() > MAX_REFERENCES || leaf.pointer.len() > MAX_POINTER {
                self.leaves.is_partial = true;
                break;
            }
            self.queue.push_back(Visit { schema, leaf, followed: followed.to_vec() });
        }
        self.visits > before
    }

    /// Variants of one value are merged.
    fn record(&mut self, leaf: Leaf<'a>) {
        if leaf.pointer.is_empty() {
            return;
        }
        if self.leaves.list.len() >= MAX_LEAVES {
            self.leaves.is_partial = true;
            return;
        }
        let index = *self.by_pointer.entry(leaf.pointer.clone()).or_insert(self.leaves.list.len());
        let Some(earlier) = self.leaves.list.get_mut(index) else { return self.leaves.list.push(leaf) };
        earlier.is_text |= leaf.is_text;
        earlier.choices.extend(leaf.choices.into_iter().take(MAX_LISTED.saturating_sub(earlier.choices.len())));
        if earlier.description.is_empty() {
            earlier.description = leaf.description;
        }
    }
}

fn properties<'a>(schema: &'a Value, parent: &Leaf<'a>) -> impl Iterator<Item = (&'a Value, Leaf<'a>)> {
    let required = one_or_many(schema.get("required"));
    schema.get("properties").and_then(Value::as_object).into_iter().flatten().map(move |(name, property)| {
        let step = name.get(..name.ceil_char_boundary(MAX_POINTER)).unwrap_or_default();
        let pointer = format!("{}/{}", parent.pointer, step.replace('~', "~0").replace('/', "~1"));
        let is_required = required.iter().take(MAX_LISTED).any(|listed| listed == step);
        (property, Leaf { pointer, name, parent: parent.name, is_required, ..Leaf::default() })
    })
}

/// The schemas of the values under keys that the caller chooses. `true` and `{}` say nothing of them.
fn map_values(schema: &Value) -> impl Iterator<Item = &Value> {
    let patterned = schema.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(|map| map.values());
    let values = schema.get("additionalProperties").into_iter().chain(patterned);
    values.take(MAX_LISTED).filter(|value| value.as_object().is_some_and(|keywords| !keywords.is_empty()))
}

fn is_type(found: &Value, kind: &str) -> bool {
    found.as_str().is_some_and(|found| found.trim().eq_ignore_ascii_case(kind))
}

fn one_or_many(value: Option<&Value>) -> &[Value] {
    match value {
        Some(Value::Array(values)) => values,
        Some(value) => std::slice::from_ref(value),
        None => &[],
    }
}
