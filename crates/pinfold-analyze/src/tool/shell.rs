//! Which calls do no more than hand a command to a shell, so that the command can be put in a sandbox.

use pinfold_classify::Role;
use pinfold_policy::Capability;
use serde_json::Value;

use super::{Catalog, declared};
use crate::{Context, text};

/// The shells that a call may choose without choosing what runs.
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];

/// A tool that isn't known is taken for a shell only if its name has no other words. `git` has a `command` too.
const NAMES: &str = "run exec execute shell bash sh zsh terminal command commands cmd cli in local system tool builtin";
/// The arguments of such a tool that are taken to do nothing.
const REMARKS: &str = "description explanation reason justification summary title timeout";

/// The argument that holds a call's command.
#[derive(Clone, Debug)]
pub struct ShellArgument {
    /// Its name.
    pub name: String,
    /// Whether a list there is of whole lines, and not of one command's words.
    pub has_lines: bool,
    /// Whether nothing else in the call, such as `env`, acts on the shell that starts the sandbox.
    pub is_alone: bool,
}

pub(crate) fn argument(context: Context<'_>, catalog: &Catalog) -> Option<ShellArgument> {
    let (name, arguments) = (context.caller.tool?, context.caller.arguments.as_object()?);
    let [guess] = <[_; 1]>::try_from(catalog.find(name, context.caller.arguments)).ok()?;
    let declaration = context.policy.declarations(name).into_iter().flatten().next_back();
    // A server's shell may be anywhere, unless the policy describes it.
    (declaration.is_some() || !name.contains('/')).then_some(())?;
    let tool = declaration.map_or_else(|| (*guess).clone(), |declaration| declared::apply(declaration, name, &guess));
    let is_local = |it: &Capability| *it == Capability::Exec || it.name().starts_with("file");
    let top = |pointer: &str| pointer.split('/').nth(1).unwrap_or_default().to_owned();
    let mut given = tool.arguments.iter().filter(|it| arguments.get(&top(&it.pointer)).is_some_and(|it| !it.is_null()));
    let command = given.clone().find(|argument| argument.role == Role::Command)?;
    let own = top(&command.pointer);
    let is_plain = tool.capabilities.iter().all(is_local)
        && given.all(|argument| argument.role == Role::WorkingFolder || top(&argument.pointer) == own);
    let is_known = declaration.is_some() || tool.confidence >= 1.0;
    let has_lines = match arguments.get(&own).filter(|_| is_plain)? {
        Value::String(_) => false,
        Value::Array(items) if items.iter().all(Value::is_string) => {
            own.ends_with('s') && !own.ends_with("args") || items.first()?.as_str()?.contains(char::is_whitespace)
        }
        _ => return None,
    };
    let is_inert = |(key, value): (&String, &Value)| match (key.to_lowercase().as_str(), value) {
        (_, Value::Null | Value::Bool(_) | Value::Number(_)) => true,
        (_, Value::Object(fields)) if fields.is_empty() => true,
        ("shell" | "executable" | "interpreter", shell) => shell.as_str().is_some_and(|path| {
            SHELLS.contains(&["/usr/bin/", "/bin/"].iter().find_map(|it| path.strip_prefix(it)).unwrap_or(path))
        }),
        (key, _) if guess.confidence >= 1.0 => !key.starts_with("env") || key == "environment_id",
        _ => text::is_among(key, REMARKS) || tool.arguments.iter().any(|argument| top(&argument.pointer) == *key),
    };
    let is_alone = arguments.iter().all(is_inert);
    (is_known || is_alone && is_a_shells(name)).then_some(ShellArgument { is_alone, name: own, has_lines })
}

fn is_a_shells(name: &str) -> bool {
    let apart = name.chars().zip(" ".chars().chain(name.chars())).flat_map(|(c, before)| {
        (c.is_uppercase() && before.is_lowercase()).then_some('_').into_iter().chain(c.to_lowercase())
    });
    apart.collect::<String>().split(['_', '-']).all(|word| text::is_among(word, NAMES))
}
