//! Python: the modules that it imports, and what its calls do to literal targets.
//!
//! Python can hide anything from a reader. Code that does so in a known way has unseen targets, and a module that isn't
//! in the table makes it an opaque program. The sandbox is the boundary.

mod calls;
mod library;
mod names;
mod values;

use std::collections::HashMap;
use std::path::PathBuf;

use pinfold_policy::Capability::{self, FileRead, FileWrite, PythonCall, PythonImport};
use pinfold_policy::{Effect, Objection, Target};
use ruff_python_ast::token::TokenKind;
use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Stmt, WithItem};
use ruff_python_parser::{Mode as Grammar, lexer, parse_module};
use ruff_text_size::{Ranged, TextSize};

use self::calls::Site;
use self::names::Names;
use self::values::Value;
use crate::findings::{Findings, Mode};
use crate::programs::Process;
use crate::{files, limits, text};

/// Brackets, blocks and operators that one expression stands in. CPython itself stops at 200 brackets.
const MAX_DEPTH: usize = 1000;
/// Attributes that lead from any object to any other.
const ESCAPES: &str = "__subclasses__ __globals__ __builtins__ __getattribute__ __code__ __closure__ __self__ __loader__ \
    __reduce__ __reduce_ex__ f_globals f_builtins f_locals gi_frame cr_frame tb_frame";

struct Reader<'f, 'a, 'p> {
    findings: &'f mut Findings<'a>,
    process: &'f Process,
    names: Names<'p>,
    /// Where each line starts.
    lines: Vec<usize>,
    known: HashMap<*const Expr, Vec<Value>>,
    depth: usize,
    /// Each folder that the code may be in.
    folders: Vec<Option<PathBuf>>,
    changes_folder: bool,
    databases: Vec<String>,
}

pub(crate) fn read(findings: &mut Findings<'_>, source: &str, process: &Process) {
    let Some(depth) = nesting(source) else {
        return findings.refuse(format!("Python may nest or chain {MAX_DEPTH} deep at most"));
    };
    let lines: Vec<usize> = [0].into_iter().chain(source.match_indices('\n').map(|(at, _)| at + 1)).collect();
    limits::with_room(depth, 16 << 10, || match parse_module(source) {
        Err(error) => {
            findings.unread(format!(
                "The Python has a syntax error on line {}: {}",
                line(&lines, error.location.start()),
                error.error
            ));
            findings.anything();
        }
        Ok(_) if has_other_encoding(source) => {
            findings.unread("The Python says that it isn't in UTF-8".to_owned());
            findings.anything();
        }
        Ok(module) => {
            let (names, folders, changes) =
                (Names::of(module.suite()), vec![process.folder.clone()], findings.database_changes);
            let mut reader = Reader {
                findings,
                process,
                names,
                lines,
                known: HashMap::new(),
                depth: 0,
                folders,
                changes_folder: false,
                databases: Vec::new(),
            };
            reader.changes_folder = source.contains("chdir");
            reader.visit_body(module.suite());
            reader.open_databases(changes);
        }
    });
}

/// Whether code in a language that the call doesn't name is Python, and leans on nothing outside itself.
pub(crate) fn is_python(source: &str) -> bool {
    let Some(depth) = nesting(source).filter(|_| source.len() <= limits::SOURCE) else { return false };
    limits::with_room(depth, 16 << 10, || {
        parse_module(source).is_ok_and(|module| {
            let names = Names::of(module.suite());
            let is_resolved = |name: &&str| {
                names.bindings.contains_key(name)
                    || library::is_plain_builtin(name)
                    || text::is_among(name, "open eval exec getattr __import__")
            };
            source.contains('(') && names.uses.keys().all(is_resolved)
        })
    })
}

fn line(starts: &[usize], offset: TextSize) -> usize {
    starts.partition_point(|start| *start <= offset.to_usize())
}

/// A coding line such as `utf-7` would have Python read other text than this.
fn has_other_encoding(source: &str) -> bool {
    let mut declared = source
        .lines()
        .take(2)
        .filter(|line| line.trim_start().starts_with('#'))
        .filter_map(|line| line.split_once("coding"));
    declared.any(|(_, rest)| {
        let name = rest.trim_start_matches([':', '=', ' ', '\t']).to_lowercase();
        rest.starts_with([':', '='])
            && !["utf-8", "utf8", "utf_8", "ascii", "latin", "iso-8859"].iter().any(|plain| name.starts_with(plain))
    })
}

/// A bound on the depth of the code's tree, unless it is past the limit.
fn nesting(source: &str) -> Option<usize> {
    use TokenKind as T;
    let (mut tokens, mut outer, mut deepest) = (lexer::lex(source, Grammar::Module), Vec::new(), 0);
    // The depth at which the innermost bracket or block starts, and the links of the chain in it so far.
    let (mut base, mut chain) = (0_usize, 0_usize);
    loop {
        match tokens.next_token() {
            T::EndOfFile => return Some(deepest),
            T::Lpar | T::Lsqb | T::Lbrace | T::Indent => {
                outer.push((base, chain + 1));
                (base, chain) = (base + chain + 1, 0);
            }
            T::Rpar | T::Rsqb | T::Rbrace | T::Dedent => (base, chain) = outer.pop().unwrap_or((base, chain)),
            T::Newline if outer.is_empty() => (base, chain) = (0, 0),
            T::Newline | T::Comma | T::Semi => chain = 0,
            // Its parameters have commas, and its body goes on after them.
            T::Lambda => base += 1,
            kind if kind.is_operator() || kind.is_non_soft_keyword() => chain += 1,
            _ => {}
        }
        deepest = Some(deepest.max(base + chain)).filter(|depth| *depth <= MAX_DEPTH)?;
    }
}

impl<'p> Reader<'_, '_, 'p> {
    fn label(&mut self, capability: Capability, name: &str) {
        for name in library::prefixes(name) {
            self.findings.add_if(Objection::Blanket, Effect { capability, target: Target::Name(name.to_owned()) });
        }
    }

    fn import(&mut self, module: &str) {
        self.label(PythonImport, module);
        module
            .split('.')
            .skip(1)
            .filter(|part| text::is_among(part, values::REACHABLE))
            .for_each(|part| self.label(PythonImport, part));
        let top = library::prefixes(module).next().unwrap_or(module);
        let is_beside =
            |name: String| files::locate(self.process.folder.as_deref(), &name).is_some_and(|path| path.exists());
        match library::entry(module) {
            _ if is_beside(format!("{top}.py")) || is_beside(format!("{top}/__init__.py")) => self.findings.opaque(top),
            None => self.findings.opaque(top),
            // Such a module has no other use, though a call of it may name a host that is allowed.
            Some(("+network", _)) if self.findings.judge.forbids_all(Capability::Network) => {
                self.findings.unseen(Capability::Network)
            }
            Some(_) => {}
        }
    }

    fn method(&self, name: &str) -> Option<&'static str> {
        self.names.modules.iter().find_map(|module| library::method(module, name))
    }

    fn at(&mut self, place: &impl Ranged) {
        self.findings.origin = Some(format!("It comes from line {} of the Python", line(&self.lines, place.start())));
    }

    /// `function` is called, or is passed on to be called who knows how.
    fn reach(&mut self, function: &'p Expr, call: Option<&'p ruff_python_ast::ExprCall>) {
        let mut values = self.values(function);
        // Where a name is bound in one scope, it is still the built-in one in another.
        let is_own = |name: &str| {
            self.names
                .bindings
                .get(name)
                .is_some_and(|all| all.iter().all(|binding| matches!(binding.binding, names::Binding::Import(_))))
        };
        values.extend(
            function
                .as_name_expr()
                .map(|name| name.id.as_str())
                .filter(|name| {
                    call.is_some() && !is_own(name) && text::is_among(name, "open eval exec __import__ getattr")
                })
                .map(|name| Value::Name(name.to_owned())),
        );
        values.dedup();
        self.at(function);
        for value in &values {
            let Value::Name(name) = value else { continue };
            self.label(PythonCall, if name == "io.open" { "open" } else { name });
            // It may have come by another module's import, as `pathlib.os` does.
            library::prefixes(name)
                .take(1)
                .filter(|top| text::is_among(top, values::REACHABLE))
                .for_each(|top| self.label(PythonImport, top));
            let is_private = name
                .split('.')
                .skip(1)
                .any(|part| part.starts_with('_') && !text::is_among(part, "__version__ __name__ __doc__ __file__"));
            match library::entry(name) {
                _ if is_private => self.findings.anything(),
                Some((entry, is_own)) => {
                    self.note_folder(entry, call);
                    self.guess(name, call.filter(|_| !is_own));
                    self.apply(name, entry, Site { call: call.filter(|_| is_own), owner: None });
                }
                None if library::prefixes(name).next().is_some_and(library::is_plain_builtin) => {}
                None => self.findings.opaque(name),
            }
        }
        if let Expr::Attribute(method) = function {
            // `Path.read_text(path)` has what it is called on among its arguments.
            let is_plain = |owner: &Value| {
                matches!(owner, Value::Name(name) if !name.starts_with("pathlib"))
                    || matches!(owner, Value::Text(text) if text::is_known(text))
            };
            let entry = self.method(&method.attr).filter(|_| !self.values(&method.value).iter().all(is_plain));
            match entry {
                Some(entry) => self.apply(&method.attr, entry, Site { call, owner: Some(&method.value) }),
                None if !self.names.modules.is_empty() => self.guess(&method.attr, call),
                None => {}
            }
        }
    }

    /// After a `chdir`, a path may start at either folder. One in a function or a loop could lead anywhere.
    fn note_folder(&mut self, entry: &str, call: Option<&'p ruff_python_ast::ExprCall>) {
        if entry.starts_with("folder=") {
            let targets = call
                .and_then(|call| call.arguments.args.first())
                .map_or_else(values::unknown, |target| self.values(target));
            let moved: Vec<_> = self
                .folders
                .iter()
                .flat_map(|from| targets.iter().map(|to| files::locate(from.as_deref(), &to.text())))
                .collect();
            self.folders =
                if self.folders.len() + moved.len() > 8 { vec![None] } else { [self.folders.clone(), moved].concat() };
        }
    }

    fn open_databases(&mut self, earlier_changes: usize) {
        let is_changed = self.findings.database_changes > earlier_changes;
        for path in std::mem::take(&mut self.databases) {
            for capability in [FileRead].into_iter().chain(is_changed.then_some(FileWrite)) {
                self.findings.file(capability, self.process.folder.as_deref(), &path);
            }
        }
    }

    /// Visits an expression whose value goes where it is followed: to a name, or to an attribute of it.
    fn visit_followed(&mut self, expression: &'p Expr) {
        match expression {
            Expr::Name(_) => {}
            Expr::Attribute(attribute) => {
                if text::is_among(&attribute.attr, ESCAPES) {
                    self.findings.anything();
                }
                self.visit_followed(&attribute.value);
            }
            Expr::Call(call) => {
                self.visit_followed(&call.func);
                self.visit_arguments(&call.arguments);
                self.reach(&call.func, Some(call));
            }
            other => self.visit_expr(other),
        }
    }
}

impl<'p> Visitor<'p> for Reader<'_, '_, 'p> {
    fn visit_stmt(&mut self, statement: &'p Stmt) {
        self.at(statement);
        match statement {
            Stmt::Import(import) => import.names.iter().for_each(|alias| self.import(&alias.name)),
            Stmt::ImportFrom(import) => {
                let module =
                    import.module.as_ref().filter(|_| import.level == 0).map_or("<local>", |module| module.as_str());
                import.names.iter().for_each(|alias| self.import(&format!("{module}.{}", alias.name)));
            }
            Stmt::Assign(assignment)
                if assignment.targets.iter().all(Expr::is_name_expr) && assignment.value.is_call_expr() =>
            {
                self.visit_followed(&assignment.value)
            }
            Stmt::Expr(expression) => self.visit_followed(&expression.value),
            Stmt::If(_)
            | Stmt::Try(_)
            | Stmt::FunctionDef(_)
            | Stmt::ClassDef(_)
            | Stmt::While(_)
            | Stmt::For(_)
            | Stmt::Match(_) => {
                // These may run again or later, in a folder that the code has moved to by then.
                if self.changes_folder && !matches!(statement, Stmt::If(_) | Stmt::Try(_)) {
                    self.folders = vec![None];
                }
                let Some(outer) = self.findings.enter(Mode::TENTATIVE) else { return };
                visitor::walk_stmt(self, statement);
                self.findings.leave(outer);
            }
            _ => visitor::walk_stmt(self, statement),
        }
    }

    fn visit_with_item(&mut self, item: &'p WithItem) {
        match item.optional_vars.as_deref() {
            None | Some(Expr::Name(_)) => self.visit_followed(&item.context_expr),
            Some(_) => visitor::walk_with_item(self, item),
        }
    }

    fn visit_expr(&mut self, expression: &'p Expr) {
        match expression {
            Expr::Name(name) if !name.ctx.is_load() => {}
            Expr::Name(_) | Expr::Attribute(_) | Expr::Call(_) => {
                self.visit_followed(expression);
                self.reach(expression, None);
            }
            _ => visitor::walk_expr(self, expression),
        }
    }
}
