//! Puts a shell call's command under `pinfold run`, and takes it out again where the model would see it.

use pinfold::entry::Wrapping;
use serde_json::{Value, json};

use crate::hook::join;
use crate::json::Object;

/// Every rewritten command has this.
pub(super) const MARK: &str = "--gateway=";
const SHELL: [&str; 2] = ["bash", "-c"];

/// `arguments`, with its command in the sandbox.
pub(super) fn wrap(arguments: &str, Wrapping { argument, words }: &Wrapping) -> Option<String> {
    let line = |line: &str| join(&[words.as_slice(), &SHELL.map(str::to_owned), &[line.to_owned()]].concat());
    let mut arguments = Object::parse(arguments)?;
    let wrapped = match serde_json::from_str(arguments.get(&argument.name)?).ok()? {
        Value::String(text) => json!(line(&text)),
        Value::Array(items) if argument.has_lines => items.iter().filter_map(Value::as_str).map(line).collect(),
        Value::Array(items) => words.iter().map(|word| json!(word)).chain(items).collect(),
        _ => return None,
    };
    arguments.set(&argument.name, wrapped.to_string());
    arguments.changed()
}

fn inside<T: AsRef<str>>(words: &[T]) -> Option<&[T]> {
    let [_, run, voucher, rest @ ..] = words else { return None };
    let is_wrapped = run.as_ref() == "run" && voucher.as_ref().starts_with(MARK);
    rest.get(rest.iter().position(|word| word.as_ref() == "--").filter(|_| is_wrapped)? + 1..)
}

fn line_inside(line: &str) -> Option<String> {
    let words = shlex::split(line).filter(|words| join(words) == line)?;
    let [shell, flag, line] = inside(&words)? else { return None };
    ([shell, flag] == SHELL).then(|| line.clone())
}

/// `arguments` as the model wrote them, if they have been wrapped.
pub(super) fn unwrap(arguments: &str) -> Option<String> {
    let mut arguments = Object::parse(arguments).filter(|_| arguments.contains(MARK))?;
    let (name, json) = arguments.members().find(|(_, json)| json.contains(MARK))?;
    let own = match serde_json::from_str::<Vec<String>>(json) {
        Ok(words) => {
            json!(inside(&words).map(<[_]>::to_vec).or_else(|| words.iter().map(|it| line_inside(it)).collect())?)
        }
        Err(_) => json!(line_inside(&crate::json::string(json)?)?),
    };
    let name = name.to_owned();
    arguments.set(&name, own.to_string());
    arguments.changed()
}
