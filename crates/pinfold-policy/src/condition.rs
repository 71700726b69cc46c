//! CEL conditions: a rule's `when` and a tool's `require`.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr, IdedEntryExpr};
use cel::parser::{Expression, PrattParser};
use cel::{Context, Env};
use serde_json::Value;

use crate::judge::Caller;
use crate::text::suggest;

const MAX_LENGTH: usize = 2048;
/// How deep a condition may nest. The parser and the evaluator both recurse, with large frames.
const MAX_DEPTH: u16 = 24;
const VARIABLES: [&str; 5] = ["args", "tool", "agent", "effect", "sandboxed"];
const TYPES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub text: String,
    /// Such a condition can't be settled before the effect is known.
    pub sees_effect: bool,
    /// Such a condition can differ from one of an agent's calls to the next.
    pub sees_call: bool,
    /// Such a condition can differ from one agent to the next.
    pub sees_agent: bool,
    /// Such a condition has the same value for every call.
    pub is_constant: bool,
    expression: Expression,
}

impl Condition {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("a condition has at most {MAX_LENGTH} bytes"));
        }
        let parsed = catch_unwind(|| PrattParser::new().max_recursion_depth(MAX_DEPTH).parse(text));
        let expression = parsed.map_err(|_| "this condition can't be parsed")?.map_err(|failure| {
            let cause = failure.errors.first().map_or("", |error| &error.msg);
            format!("this condition isn't valid CEL: {cause}")
        })?;
        if !nests_within(&expression.expr, MAX_DEPTH) {
            return Err(format!("a condition nests at most {MAX_DEPTH} deep"));
        }
        if let Some(unknown) = unknown_variable(&expression.expr, &mut Vec::new()) {
            return Err(format!("a condition has no `{unknown}`; {}", suggest(unknown, VARIABLES)));
        }
        let references = expression.references();
        let sees_effect = references.has_variable("effect");
        let is_constant = !VARIABLES.iter().any(|name| references.has_variable(name));
        let sees_call = references.has_variable("args") || references.has_variable("tool");
        let sees_agent = references.has_variable("agent");
        Ok(Self { text: text.to_owned(), sees_effect, sees_call, sees_agent, is_constant, expression })
    }

    /// The condition's value, or why it has none.
    pub(crate) fn evaluate(&self, caller: &Caller<'_>, effect: &str) -> Result<bool, String> {
        let mut context = Context::with_env(Arc::clone(&ENV));
        context.add_variable_from_value("args", to_cel(caller.arguments));
        context.add_variable_from_value("tool", caller.tool.unwrap_or_default());
        context.add_variable_from_value("agent", caller.agent);
        context.add_variable_from_value("effect", effect);
        context.add_variable_from_value("sandboxed", caller.sandboxed);
        match catch_unwind(AssertUnwindSafe(|| context.resolve(&self.expression))) {
            Ok(Ok(cel::Value::Bool(value))) => Ok(value),
            Ok(Ok(_)) => Err("its value is neither true nor false".to_owned()),
            Ok(Err(error)) => Err(error.to_string().chars().take(200).collect()),
            Err(_) => Err("the evaluator failed".to_owned()),
        }
    }
}

/// The first name that is neither a variable, a type, nor bound by a macro such as `exists`.
fn unknown_variable<'a>(expression: &'a Expr, bound: &mut Vec<&'a str>) -> Option<&'a str> {
    match expression {
        Expr::Ident(name) => {
            let name = name.as_str();
            return (!VARIABLES.contains(&name) && !TYPES.contains(&name) && !bound.contains(&name)).then_some(name);
        }
        Expr::Comprehension(each) => {
            bound.extend([each.iter_var.as_str(), each.accu_var.as_str()]);
            bound.extend(each.iter_var2.as_deref());
        }
        _ => {}
    }
    parts(expression).into_iter().find_map(|part| unknown_variable(&part.expr, bound))
}

/// The parser's own limit doesn't count a chain such as `a + b + c`, which the evaluator recurses on.
fn nests_within(expression: &Expr, depth: u16) -> bool {
    depth > 0 && parts(expression).into_iter().all(|part| nests_within(&part.expr, depth - 1))
}

fn parts(expression: &Expr) -> Vec<&Expression> {
    fn of_entry(entry: &IdedEntryExpr) -> Vec<&Expression> {
        match &entry.expr {
            EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
            EntryExpr::StructField(field) => vec![&field.value],
        }
    }
    match expression {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(of_entry).collect(),
        Expr::Struct(fields) => fields.entries.iter().flat_map(of_entry).collect(),
        Expr::Comprehension(each) => vec![&each.iter_range, &each.loop_step],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

/// Whole numbers become `int`, as CEL's literals are, so that arithmetic on arguments needs no casts.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => whole.into(),
            None => number.as_f64().map_or(cel::Value::Null, Into::into),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields.iter().map(|(k, v)| (k.clone(), to_cel(v))).collect::<HashMap<_, _>>().into(),
    }
}
