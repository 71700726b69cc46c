//! What each name in a module may be bound to, anywhere in it. Scopes and order are ignored, which only adds values.

use std::collections::HashMap;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Comprehension, ExceptHandler, Expr, Parameter, Pattern, Stmt, WithItem};

#[derive(Clone)]
pub(super) enum Binding<'p> {
    Value(&'p Expr),
    /// An element of this.
    Element(&'p Expr),
    /// A module, or something from one, by its dotted name.
    Import(String),
    Unknown,
}

#[derive(Default)]
pub(super) struct Names<'p> {
    pub bindings: HashMap<&'p str, Vec<Binding<'p>>>,
    /// How often each is used.
    pub uses: HashMap<&'p str, usize>,
    /// The modules of `from … import *`.
    pub starred: Vec<&'p str>,
    /// The top-level modules that it imports.
    pub modules: Vec<&'p str>,
}

impl<'p> Names<'p> {
    pub(super) fn of(module: &'p [Stmt]) -> Self {
        let mut names = Self::default();
        names.visit_body(module);
        names
    }

    fn bind(&mut self, name: &'p str, binding: Binding<'p>) {
        self.bindings.entry(name).or_default().push(binding);
    }

    fn assign(&mut self, target: &'p Expr, binding: Binding<'p>) {
        match target {
            Expr::Name(name) => self.bind(&name.id, binding),
            _ => self.visit_expr(target),
        }
    }

    fn import(&mut self, module: &'p str) -> &'p str {
        let top = module.split('.').next().unwrap_or(module);
        self.modules.extend(Some(top).filter(|top| !self.modules.contains(top)));
        top
    }
}

impl<'p> Visitor<'p> for Names<'p> {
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
                self.assign(&each.target, Binding::Element(&each.iter));
                self.visit_expr(&each.iter);
                return [&each.body, &each.orelse].into_iter().for_each(|body| self.visit_body(body));
            }
            Stmt::Import(import) => {
                for alias in &import.names {
                    let top = self.import(&alias.name);
                    let (name, module) = alias.asname.as_ref().map_or((top, top), |name| (name, &alias.name));
                    self.bind(name, Binding::Import(module.to_owned()));
                }
            }
            Stmt::ImportFrom(import) => {
                let module =
                    import.module.as_ref().filter(|_| import.level == 0).map_or("<local>", |module| module.as_str());
                self.import(module);
                for alias in &import.names {
                    self.starred.extend((alias.name.as_str() == "*").then_some(module));
                    self.bind(
                        alias.asname.as_ref().unwrap_or(&alias.name),
                        Binding::Import(format!("{module}.{}", alias.name)),
                    );
                }
            }
            Stmt::FunctionDef(function) => self.bind(&function.name, Binding::Unknown),
            Stmt::ClassDef(class) => self.bind(&class.name, Binding::Unknown),
            _ => {}
        }
        visitor::walk_stmt(self, statement);
    }

    fn visit_expr(&mut self, expression: &'p Expr) {
        match expression {
            Expr::Name(name) if name.ctx.is_load() => *self.uses.entry(&name.id).or_default() += 1,
            Expr::Name(name) => self.bind(&name.id, Binding::Unknown),
            _ => visitor::walk_expr(self, expression),
        }
    }

    fn visit_comprehension(&mut self, each: &'p Comprehension) {
        self.assign(&each.target, Binding::Element(&each.iter));
        [&each.iter].into_iter().chain(&each.ifs).for_each(|part| self.visit_expr(part));
    }

    fn visit_with_item(&mut self, item: &'p WithItem) {
        item.optional_vars.iter().for_each(|target| self.assign(target, Binding::Value(&item.context_expr)));
        self.visit_expr(&item.context_expr);
    }

    fn visit_parameter(&mut self, parameter: &'p Parameter) {
        self.bind(&parameter.name, Binding::Unknown);
        visitor::walk_parameter(self, parameter);
    }

    fn visit_except_handler(&mut self, handler: &'p ExceptHandler) {
        let ExceptHandler::ExceptHandler(clause) = handler;
        clause.name.iter().for_each(|name| self.bind(name, Binding::Unknown));
        visitor::walk_except_handler(self, handler);
    }

    fn visit_pattern(&mut self, pattern: &'p Pattern) {
        let name = match pattern {
            Pattern::MatchAs(capture) => &capture.name,
            Pattern::MatchStar(capture) => &capture.name,
            Pattern::MatchMapping(capture) => &capture.rest,
            _ => &None,
        };
        name.iter().for_each(|name| self.bind(name, Binding::Unknown));
        visitor::walk_pattern(self, pattern);
    }
}
