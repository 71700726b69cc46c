//! What an expression may be, as far as literals, paths and imported names tell.

use std::path::PathBuf;

use ruff_python_ast::{Expr, ExprCall, ExprName, FStringPart, InterpolatedStringElement, Number, Operator};

use super::names::{Binding, MAX_BINDINGS};
use super::{Reader, library};
use crate::files::{self, Selection, Test};
use crate::{limits, text};

/// How many values of one expression are followed apart.
const MAX_VALUES: usize = 64;
/// Modules that others import, and so hand out as attributes, as in `random._os`.
pub(super) const REACHABLE: &str = "os sys subprocess builtins bltns codecs shutil socket importlib posix";

#[derive(Clone, PartialEq)]
pub(super) enum Value {
    /// A string. It is all a hole if nothing is known.
    Text(String),
    /// A `pathlib.Path`.
    Path(String),
    /// A module, or something in one, or a built-in function, by its dotted name.
    Name(String),
    List(Vec<Vec<Value>>),
    /// Text in memory, which stands where a path could.
    Stream,
}

pub(super) fn unknown() -> Vec<Value> {
    vec![Value::Text(text::unknown())]
}

impl Value {
    pub(super) fn text(&self) -> String {
        match self {
            Self::Text(text) | Self::Path(text) => text.clone(),
            Self::Name(name) if name == "sys.executable" => "python3".to_owned(),
            Self::Name(_) | Self::List(_) | Self::Stream => text::unknown(),
        }
    }
}

/// Each way to take one text from each of `parts`.
pub(super) fn combinations(parts: &[Vec<Value>]) -> Vec<Vec<String>> {
    parts.iter().fold(vec![Vec::new()], |mut all, part| {
        let texts = if all.len() * part.len() > MAX_VALUES {
            vec![text::unknown()]
        } else {
            part.iter().map(Value::text).collect()
        };
        if let [only] = texts.as_slice() {
            all.iter_mut().for_each(|before| before.push(only.clone()));
            return all;
        }
        all.iter()
            .flat_map(|before| texts.iter().map(|text| [before.as_slice(), std::slice::from_ref(text)].concat()))
            .collect()
    })
}

fn joined(parts: &[Vec<Value>], make: fn(String) -> Value, join: fn(&[String]) -> String) -> Vec<Value> {
    let bounded = |text: String| if text.len() > limits::SOURCE / MAX_VALUES { text::unknown() } else { text };
    combinations(parts).iter().map(|texts| make(bounded(join(texts)))).collect()
}

/// A format with each plain `field` filled in.
fn filled(format: &[Value], field: &str, given: &[Vec<Value>]) -> Vec<Value> {
    let [Value::Text(format)] = format else { return unknown() };
    let texts: Vec<&str> = format.split(field).collect();
    let is_plain = texts.len() == given.len() + 1 && !texts.iter().any(|text| text.contains(['%', '{', '}']));
    let literal = |text: &&str| vec![Value::Text((*text).to_owned())];
    let parts = texts.iter().enumerate().flat_map(|(at, text)| [Some(literal(text)), given.get(at).cloned()]).flatten();
    if is_plain { joined(&parts.collect::<Vec<_>>(), Value::Text, <[String]>::concat) } else { unknown() }
}

fn join_paths(parts: &[String]) -> String {
    Some(parts.iter().collect::<PathBuf>().to_string_lossy().into_owned())
        .filter(|path| !path.is_empty())
        .unwrap_or_else(|| ".".to_owned())
}

impl<'p> Reader<'_, '_, 'p> {
    pub(super) fn values(&mut self, expression: &'p Expr) -> Vec<Value> {
        if let Some(known) = self.known.get(&std::ptr::from_ref(expression)) {
            return known.clone();
        }
        if self.depth > limits::DEPTH || !self.findings.spend(0) {
            self.findings.anything();
            return unknown();
        }
        // What it is while it is being worked out, if it is bound to something made of itself.
        self.known.insert(expression, unknown());
        self.depth += 1;
        let mut values = limits::with_room(0, 0, || self.evaluate(expression));
        self.depth -= 1;
        values.dedup();
        if values.len() > MAX_VALUES {
            values.retain(|value| matches!(value, Value::Name(_)));
            values.truncate(MAX_VALUES);
            values.extend(unknown());
        }
        self.known.insert(expression, values.clone());
        values
    }

    fn evaluate(&mut self, expression: &'p Expr) -> Vec<Value> {
        match expression {
            Expr::StringLiteral(string) => vec![Value::Text(string.value.to_str().to_owned())],
            Expr::NumberLiteral(number) if let Number::Int(number) = &number.value => {
                vec![Value::Text(number.to_string())]
            }
            Expr::FString(string) => {
                let mut parts = Vec::new();
                for part in &string.value {
                    match part {
                        FStringPart::Literal(literal) => parts.push(vec![Value::Text(literal.value.to_string())]),
                        FStringPart::FString(string) => {
                            parts.extend(string.elements.iter().map(|element| self.element(element)))
                        }
                    }
                }
                joined(&parts, Value::Text, <[String]>::concat)
            }
            Expr::BinOp(operation) => {
                let parts = [self.values(&operation.left), self.values(&operation.right)];
                let is_number = |part: &Vec<Value>| part.iter().all(|value| value.text().parse::<i64>().is_ok());
                match operation.op {
                    _ if parts.iter().all(is_number) => vec![Value::Text(text::STAMP.into())],
                    Operator::Add => joined(&parts, Value::Text, <[String]>::concat),
                    Operator::Mod => {
                        let [format, given] = parts;
                        filled(
                            &format,
                            "%s",
                            &if let [Value::List(all)] = given.as_slice() { all.clone() } else { vec![given] },
                        )
                    }
                    Operator::Div => joined(&parts, Value::Path, join_paths),
                    _ => unknown(),
                }
            }
            Expr::If(choice) => [self.values(&choice.body), self.values(&choice.orelse)].concat(),
            Expr::List(list) => self.list(&list.elts),
            Expr::Tuple(tuple) => self.list(&tuple.elts),
            Expr::Name(name) => self.variable(name),
            Expr::Attribute(attribute) => {
                self.values(&attribute.value).iter().map(|owner| member(owner, &attribute.attr)).collect()
            }
            Expr::Call(call) => self.result(call),
            _ => unknown(),
        }
    }

    fn list(&mut self, elements: &'p [Expr]) -> Vec<Value> {
        let flat =
            |value| if matches!(value, Value::List(_) | Value::Name(_)) { Value::Text(value.text()) } else { value };
        vec![Value::List(elements.iter().map(|element| self.values(element).into_iter().map(flat).collect()).collect())]
    }

    fn element(&mut self, element: &'p InterpolatedStringElement) -> Vec<Value> {
        match element {
            InterpolatedStringElement::Literal(literal) => vec![Value::Text(literal.value.to_string())],
            InterpolatedStringElement::Interpolation(field)
                if field.format_spec.is_none()
                    && field.conversion.to_char().is_none()
                    && field.debug_text.is_none() =>
            {
                self.values(&field.expression)
            }
            InterpolatedStringElement::Interpolation(_) => unknown(),
        }
    }

    fn variable(&mut self, used: &'p ExprName) -> Vec<Value> {
        let name = used.id.as_str();
        let bindings: Vec<_> =
            self.names.at(used).iter().take(MAX_BINDINGS + 1).map(|made| made.binding.clone()).collect();
        self.findings.spend(100 * bindings.len());
        let mut values = Vec::new();
        for binding in bindings.iter().take(MAX_BINDINGS) {
            values.extend(match binding {
                Binding::Value(value) => self.values(value),
                Binding::Element(of) => self
                    .values(of)
                    .into_iter()
                    .flat_map(|of| if let Value::List(all) = of { all.concat() } else { unknown() })
                    .collect(),
                Binding::Import(name) => {
                    vec![name.split('.').fold(Value::Name(String::new()), |owner, part| member(&owner, part))]
                }
                Binding::Parameter(function, position) => match self.names.arguments(function, *position) {
                    Some(given) => given.into_iter().flat_map(|argument| self.values(argument)).collect(),
                    None => unknown(),
                },
                Binding::Unknown => unknown(),
            });
        }
        if bindings.len() > MAX_BINDINGS {
            self.findings.opaque(name);
            values.extend(unknown());
        }
        // A list that is used twice may have been changed in between.
        if self.names.uses.get(name) > Some(&1) {
            values
                .iter_mut()
                .filter(|value| matches!(value, Value::List(_)))
                .for_each(|list| *list = Value::Text(text::unknown()));
        }
        let starred = self.names.starred.iter().map(|module| format!("{module}.{name}"));
        values.extend(
            starred
                .filter(|dotted| {
                    library::entry(dotted).is_some_and(|(_, is_own)| is_own)
                        || bindings.is_empty() && !library::is_plain_builtin(name)
                })
                .map(Value::Name),
        );
        // A name that nothing here binds is built in, or is left from an earlier cell of a notebook.
        if bindings.is_empty() && (values.is_empty() || library::entry(name).is_some()) {
            values.push(Value::Name(name.to_owned()));
        }
        values
    }

    /// What a call gives back.
    fn result(&mut self, call: &'p ExprCall) -> Vec<Value> {
        let arguments: Vec<Vec<Value>> = call.arguments.args.iter().map(|argument| self.values(argument)).collect();
        let home = || self.process.variable(self.findings.machine(), "HOME").unwrap_or_else(text::unknown);
        let (home, first) = (home(), arguments.first().cloned().unwrap_or_else(unknown));
        let expanded = |value: &Value| {
            value.text().strip_prefix('~').map_or_else(
                || value.text(),
                |rest| if rest.starts_with('/') { format!("{home}{rest}") } else { text::unknown() },
            )
        };
        let mut results = Vec::new();
        for function in self.values(&call.func) {
            let Value::Name(name) = &function else { continue };
            results.extend(match (name.as_str(), library::entry(name)) {
                ("pathlib.Path" | "pathlib.PosixPath", _) => joined(&arguments, Value::Path, join_paths),
                ("os.path.join", _) => joined(&arguments, Value::Text, join_paths),
                ("pathlib.Path.home", _) => vec![Value::Path(home.clone())],
                ("pathlib.Path.cwd" | "os.getcwd", _) => vec![Value::Path(".".to_owned())],
                ("os.path.expanduser", _) => first.iter().map(expanded).map(Value::Text).collect(),
                ("str" | "os.fspath" | "os.path.realpath", _) => {
                    first.iter().map(Value::text).map(Value::Text).collect()
                }
                ("sorted" | "list" | "tuple", _) if call.arguments.len() == 1 => first.clone(),
                ("tempfile.mkdtemp" | "tempfile.TemporaryDirectory", _) if call.arguments.is_empty() => {
                    vec![Value::Text(files::FRESH.to_owned())]
                }
                ("io.StringIO" | "io.BytesIO", _) => vec![Value::Stream],
                ("range", _) => vec![Value::List(vec![vec![Value::Text(text::STAMP.into())]])],
                ("glob.glob" | "glob.iglob", _) if call.arguments.find_keyword("root_dir").is_none() => {
                    self.matches(&[Value::Text(".".to_owned())], &first, Value::Text)
                }
                (_, Some(("import=0/name", _))) => first.iter().map(|module| Value::Name(module.text())).collect(),
                (_, Some((body, true))) if body.contains("+same") => first.clone(),
                // Its methods are looked up as its module's functions.
                (_, Some((body, true))) if body.contains("+object") => {
                    library::prefixes(name).take(1).map(|module| Value::Name(module.to_owned())).collect()
                }
                _ => unknown(),
            });
        }
        if let Expr::Attribute(method) = &*call.func {
            let owners = self.values(&method.value);
            results.extend(match method.attr.as_str() {
                _ if owners.iter().all(|owner| matches!(owner, Value::Name(_))) => Vec::new(),
                "format" => filled(&owners, "{}", &arguments),
                "split"
                    if let ([Value::Text(line)], true) = (owners.as_slice(), call.arguments.is_empty())
                        && text::is_known(line) =>
                {
                    vec![Value::List(line.split_whitespace().map(|word| vec![Value::Text(word.to_owned())]).collect())]
                }
                _ if !owners.iter().all(|owner| matches!(owner, Value::Path(_))) => unknown(),
                "with_suffix" | "with_name" if owners.iter().all(|owner| text::is_known(&owner.text())) => {
                    let change: fn(&[String]) -> String =
                        if method.attr.as_str() == "with_name" { with_name } else { with_suffix };
                    joined(&[owners, first], Value::Path, change)
                }
                "iterdir" => self.matches(&owners, &[Value::Text("*".to_owned())], Value::Path),
                "resolve" | "absolute" => owners,
                "expanduser" => owners.iter().map(expanded).map(Value::Path).collect(),
                "joinpath" => joined(&[vec![owners], arguments].concat(), Value::Path, join_paths),
                "glob" => self.matches(&owners, &first, Value::Path),
                "rglob" => self.matches(
                    &owners,
                    &joined(&[vec![Value::Text("**".to_owned())], first], Value::Text, join_paths),
                    Value::Path,
                ),
                _ => unknown(),
            });
        } else if results.is_empty()
            || self.values(&call.func).iter().any(|function| !matches!(function, Value::Name(_)))
        {
            results.extend(unknown());
        }
        results
    }

    /// A list of what globs match, as one hole.
    fn matches(&mut self, folders: &[Value], patterns: &[Value], make: fn(String) -> Value) -> Vec<Value> {
        let paths = joined(&[folders.to_vec(), patterns.to_vec()], Value::Text, join_paths);
        let found = paths.iter().map(|path| {
            let path = path.text();
            let (start, name) = files::split_glob(&path).filter(|_| !self.changes_folder)?;
            let test = Some(Test::All(vec![Test::MinDepth(1), Test::name(name, true), Test::Pick]));
            let root = files::locate(self.process.folder.as_deref(), start)?;
            let max_depth = (!path.contains("**"))
                .then(|| path.get(start.len()..).unwrap_or_default().trim_matches('/').split('/').count());
            Some(self.findings.disk.find(
                vec![root],
                Selection { test, max_depth, follows_links: path.contains("*/"), ..Selection::default() },
            ))
        });
        vec![Value::List(vec![found.map(|hole| make(hole.unwrap_or(text::UNKNOWN).into())).collect()])]
    }
}

fn with_name(parts: &[String]) -> String {
    let [path, name] = parts else { return text::unknown() };
    PathBuf::from(path).with_file_name(name).to_string_lossy().into_owned()
}

fn with_suffix(parts: &[String]) -> String {
    let [path, suffix] = parts else { return text::unknown() };
    format!("{}{suffix}", PathBuf::from(path).with_extension("").display())
}

fn member(owner: &Value, name: &str) -> Value {
    let module = name.trim_start_matches('_');
    match owner {
        Value::Name(owner) if owner.is_empty() || owner == "builtins" || owner == "__builtins__" => {
            Value::Name(name.to_owned())
        }
        _ if text::is_among(module, REACHABLE)
            && !matches!(owner, Value::Name(owner) if module == "socket" && owner == module) =>
        {
            if matches!(owner, Value::Name(_)) || name != module {
                Value::Name(module.replace("bltns", "builtins"))
            } else {
                Value::Text(text::unknown())
            }
        }
        Value::Name(owner) => Value::Name(format!("{owner}.{name}")),
        Value::Path(path) if name == "parent" && text::is_known(path) && !path.contains("..") => {
            Value::Path(join_paths(&[std::path::Path::new(path)
                .parent()
                .map_or(path.clone(), |parent| parent.to_string_lossy().into_owned())]))
        }
        _ => Value::Text(text::unknown()),
    }
}
