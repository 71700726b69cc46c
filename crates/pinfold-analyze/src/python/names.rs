//! What each name may be bound to where it is used: its last sure assignment, and any that may have come since.

use std::collections::HashMap;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{
    Comprehension, ExceptHandler, Expr, ExprCall, ExprName, Parameter, Pattern, Stmt, StmtFunctionDef, WithItem,
};
use ruff_text_size::{Ranged, TextRange, TextSize};

/// How many bindings of one name are followed.
pub(super) const MAX_BINDINGS: usize = 256;

#[derive(Clone)]
pub(super) enum Binding<'p> {
    Value(&'p Expr),
    /// An element of this.
    Element(&'p Expr),
    /// A module, or something from one, by its dotted name.
    Import(String),
    /// A function's parameter, by its position.
    Parameter(&'p StmtFunctionDef, usize),
    Unknown,
}

/// A binding, and where it is made.
pub(super) struct Made<'p> {
    pub binding: Binding<'p>,
    at: TextSize,
    /// Up to here it has surely been made, so that earlier ones no longer count.
    until: TextSize,
}

/// A loop, or else code that runs at some later time.
struct Repeated {
    range: TextRange,
    is_loop: bool,
    outer: Option<usize>,
}

#[derive(Default)]
pub(super) struct Names<'p> {
    pub bindings: HashMap<&'p str, Vec<Made<'p>>>,
    /// How often each is used.
    pub uses: HashMap<&'p str, usize>,
    /// The modules of `from … import *`.
    pub starred: Vec<&'p str>,
    /// The top-level modules that it imports.
    pub modules: Vec<&'p str>,
    /// The calls of each name.
    calls: HashMap<&'p str, Vec<&'p ExprCall>>,
    /// Names that are `global` or `nonlocal`, which any call may change.
    shared: Vec<&'p str>,
    repeated: Vec<Repeated>,
    /// The innermost of those around each use, and around what is being visited.
    around: HashMap<TextSize, usize>,
    innermost: Option<usize>,
    /// Where the bindings that are being visited are made, and where their block ends.
    place: (TextSize, TextSize),
    is_in_class: bool,
}

impl<'p> Names<'p> {
    pub(super) fn of(module: &'p [Stmt]) -> Self {
        let mut names = Self::default();
        names.visit_body(module);
        names.bindings.values_mut().for_each(|all| all.sort_by_key(|made| made.at));
        names
    }

    /// The bindings that may hold at one use of a name.
    pub(super) fn at(&self, name: &ExprName) -> &[Made<'p>] {
        let (all, used) = (self.bindings.get(name.id.as_str()).map_or(&[][..], Vec::as_slice), name.start());
        let narrowed = || {
            let earlier = all.get(..all.partition_point(|made| made.at <= used))?.iter().enumerate();
            let (first, sure) = earlier.rev().take(MAX_BINDINGS).find(|(_, made)| used < made.until)?;
            let around = std::iter::successors(self.around.get(&used).copied(), |at| self.repeated.get(*at)?.outer);
            let mut between = around.filter_map(|at| self.repeated.get(at)).filter(|inner| {
                inner.range.start() > sure.at || inner.range.start() == sure.at && sure.until != inner.range.end()
            });
            let end = between.try_fold(used, |_, inner| inner.is_loop.then_some(inner.range.end()))?;
            all.get(first..all.partition_point(|made| made.at <= end))
        };
        narrowed().filter(|_| !self.shared.contains(&name.id.as_str())).unwrap_or(all)
    }

    /// What each call of `function` gives a parameter, if all of its calls are in sight.
    pub(super) fn arguments(&self, function: &'p StmtFunctionDef, position: usize) -> Option<Vec<&'p Expr>> {
        let (name, parameter) = (function.name.as_str(), function.parameters.iter_non_variadic_params().nth(position)?);
        let is_plain = |calls: &&Vec<_>| self.uses.get(name) == Some(&calls.len()) && calls.len() <= MAX_BINDINGS;
        let given = |call: &&'p ExprCall| {
            let is_spread = call.arguments.args.iter().any(Expr::is_starred_expr)
                || call.arguments.keywords.iter().any(|given| given.arg.is_none());
            call.arguments
                .find_argument_value(parameter.name(), position)
                .or(parameter.default())
                .filter(|_| !is_spread)
        };
        self.calls.get(name).filter(is_plain)?.iter().map(given).collect()
    }

    /// A binding that may or may not be made at `at`.
    fn bind(&mut self, name: &'p str, at: TextSize, binding: Binding<'p>) {
        self.bindings.entry(name).or_default().push(Made { binding, at, until: at });
    }

    /// One that is surely made, at the place that has been set.
    fn bind_surely(&mut self, name: &'p str, binding: Binding<'p>) {
        self.bindings.entry(name).or_default().push(Made { binding, at: self.place.0, until: self.place.1 });
    }

    fn repeating(&mut self, range: TextRange, is_loop: bool, visit: impl FnOnce(&mut Self)) {
        let outer = self.innermost.replace(self.repeated.len());
        self.repeated.push(Repeated { range, is_loop, outer });
        visit(self);
        self.innermost = outer;
    }

    fn function(&mut self, function: &'p StmtFunctionDef) {
        self.bind(&function.name, function.start(), Binding::Unknown);
        function.decorator_list.iter().for_each(|decorator| self.visit_decorator(decorator));
        function.returns.iter().for_each(|annotation| self.visit_expr(annotation));
        self.visit_parameters(&function.parameters);
        function
            .type_params
            .iter()
            .flat_map(|all| all.iter())
            .for_each(|it| self.bind(it.name(), it.start(), Binding::Unknown));
        let body = block(&function.body);
        let is_in_class = std::mem::take(&mut self.is_in_class);
        let is_plain = !is_in_class && function.decorator_list.is_empty() && function.parameters.vararg.is_none();
        self.place = (body.start(), body.end());
        for (position, parameter) in function.parameters.iter_non_variadic_params().enumerate() {
            self.bind_surely(
                parameter.name(),
                if is_plain { Binding::Parameter(function, position) } else { Binding::Unknown },
            );
        }
        self.repeating(body, false, |names| names.visit_body(&function.body));
        self.is_in_class = is_in_class;
    }

    fn assign(&mut self, target: &'p Expr, binding: Binding<'p>) {
        match target {
            Expr::Name(name) => self.bind_surely(&name.id, binding),
            _ => self.visit_expr(target),
        }
    }

    fn import(&mut self, module: &'p str) -> &'p str {
        let top = module.split('.').next().unwrap_or(module);
        self.modules.extend(Some(top).filter(|top| !self.modules.contains(top)));
        top
    }
}

fn block(body: &[Stmt]) -> TextRange {
    body.first().zip(body.last()).map(|(first, last)| first.range().cover(last.range())).unwrap_or_default()
}

impl<'p> Visitor<'p> for Names<'p> {
    fn visit_body(&mut self, body: &'p [Stmt]) {
        for statement in body {
            self.place = (statement.end(), block(body).end());
            self.visit_stmt(statement);
        }
    }

    fn visit_stmt(&mut self, statement: &'p Stmt) {
        match statement {
            Stmt::Assign(assignment) => {
                assignment.targets.iter().for_each(|target| self.assign(target, Binding::Value(&assignment.value)));
                return self.visit_expr(&assignment.value);
            }
            Stmt::AnnAssign(assignment) if let Some(value) = &assignment.value => {
                self.assign(&assignment.target, Binding::Value(value));
                return [&assignment.annotation, value].into_iter().for_each(|part| self.visit_expr(part));
            }
            Stmt::For(each) => {
                let body = block(&each.body);
                self.place = (body.start(), body.end());
                self.assign(&each.target, Binding::Element(&each.iter));
                self.visit_expr(&each.iter);
                self.repeating(body, true, |names| names.visit_body(&each.body));
                return self.visit_body(&each.orelse);
            }
            Stmt::While(_) => {
                return self.repeating(statement.range(), true, |names| visitor::walk_stmt(names, statement));
            }
            Stmt::Global(global) => self.shared.extend(global.names.iter().map(|name| name.as_str())),
            Stmt::Nonlocal(nonlocal) => self.shared.extend(nonlocal.names.iter().map(|name| name.as_str())),
            Stmt::Import(import) => {
                for alias in &import.names {
                    let top = self.import(&alias.name);
                    let (name, module) = alias.asname.as_ref().map_or((top, top), |name| (name, &alias.name));
                    self.bind_surely(name, Binding::Import(module.to_owned()));
                }
            }
            Stmt::ImportFrom(import) => {
                let module =
                    import.module.as_ref().filter(|_| import.level == 0).map_or("<local>", |module| module.as_str());
                self.import(module);
                for alias in &import.names {
                    self.starred.extend((alias.name.as_str() == "*").then_some(module));
                    self.bind_surely(
                        alias.asname.as_ref().unwrap_or(&alias.name),
                        Binding::Import(format!("{module}.{}", alias.name)),
                    );
                }
            }
            Stmt::FunctionDef(function) => return self.function(function),
            Stmt::ClassDef(class) => {
                self.bind(&class.name, class.start(), Binding::Unknown);
                let outer = std::mem::replace(&mut self.is_in_class, true);
                visitor::walk_stmt(self, statement);
                return self.is_in_class = outer;
            }
            _ => {}
        }
        visitor::walk_stmt(self, statement);
    }

    fn visit_expr(&mut self, expression: &'p Expr) {
        match expression {
            Expr::Name(name) if name.ctx.is_load() => {
                *self.uses.entry(&name.id).or_default() += 1;
                self.around.extend(self.innermost.map(|innermost| (name.start(), innermost)));
            }
            Expr::Name(name) => self.bind(&name.id, name.start(), Binding::Unknown),
            Expr::Call(call) if let Expr::Name(function) = &*call.func => {
                self.calls.entry(&function.id).or_default().push(call);
                visitor::walk_expr(self, expression);
            }
            Expr::Lambda(_) | Expr::Generator(_) | Expr::ListComp(_) | Expr::SetComp(_) | Expr::DictComp(_) => {
                let (range, outer) = (expression.range(), self.place);
                self.place = (range.start(), range.end());
                let is_loop = !matches!(expression, Expr::Lambda(_) | Expr::Generator(_));
                self.repeating(range, is_loop, |names| visitor::walk_expr(names, expression));
                self.place = outer;
            }
            _ => visitor::walk_expr(self, expression),
        }
    }

    fn visit_comprehension(&mut self, each: &'p Comprehension) {
        self.assign(&each.target, Binding::Element(&each.iter));
        [&each.iter].into_iter().chain(&each.ifs).for_each(|part| self.visit_expr(part));
    }

    fn visit_with_item(&mut self, item: &'p WithItem) {
        self.place.0 = item.end();
        item.optional_vars.iter().for_each(|target| self.assign(target, Binding::Value(&item.context_expr)));
        self.visit_expr(&item.context_expr);
    }

    fn visit_parameter(&mut self, parameter: &'p Parameter) {
        self.bind(&parameter.name, parameter.start(), Binding::Unknown);
        visitor::walk_parameter(self, parameter);
    }

    fn visit_except_handler(&mut self, handler: &'p ExceptHandler) {
        let ExceptHandler::ExceptHandler(clause) = handler;
        clause.name.iter().for_each(|name| self.bind(name, name.start(), Binding::Unknown));
        visitor::walk_except_handler(self, handler);
    }

    fn visit_pattern(&mut self, pattern: &'p Pattern) {
        let name = match pattern {
            Pattern::MatchAs(capture) => &capture.name,
            Pattern::MatchStar(capture) => &capture.name,
            Pattern::MatchMapping(capture) => &capture.rest,
            _ => &None,
        };
        name.iter().for_each(|name| self.bind(name, name.start(), Binding::Unknown));
        visitor::walk_pattern(self, pattern);
    }
}
