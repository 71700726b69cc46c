//! Goes through a statement for the tables, files and functions that it uses.

use std::ops::ControlFlow;

use pinfold_policy::Capability::{self, DbRead, DbWrite, FileRead, FileWrite};
use pinfold_policy::{Effect, Objection, Target};
use sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Query, Select, SelectItem, SetExpr,
    Statement, TableFactor, Visitor,
};

use crate::findings::Findings;
use crate::programs::Process;
use crate::text;

/// What `SHOW` and its like read.
pub(super) const CATALOG: &str = "information_schema";
/// Functions whose first argument is a file that they read, or write.
const READING: &str = "pg_read_file pg_read_binary_file pg_ls_dir lo_import load_file readfile fsdir read_csv read_csv_auto \
    read_json read_json_auto read_parquet read_text read_blob parquet_scan file url s3";
const WRITING: &str = "writefile pg_file_write";
/// Functions that change the database or its server.
const CHANGING: &str = "setval nextval pg_terminate_backend pg_cancel_backend pg_reload_conf lo_unlink";
/// Functions that stand for a table and make their rows of their arguments.
const GENERATING: &str = "generate_series generate_subscripts unnest range numbers flatten explode string_split string_to_table openjson regexp_matches regexp_split_to_table";
/// Functions that run SQL or code that is given as text, or by a number.
const HIDING: &str = "dblink dblink_exec query_to_xml table_to_xml schema_to_xml database_to_xml crosstab ts_stat openrowset \
    openquery opendatasource lo_export load_extension edit query query_table sys_exec sys_eval";
/// Expressions inside one another, where a chain of operators counts.
const MAX_DEPTH: usize = 2000;

pub(super) struct Tables<'t, 'a> {
    pub findings: &'t mut Findings<'a>,
    pub process: &'t Process,
    scopes: Vec<Scope>,
    /// The names that a statement changes, by address, so that they don't also count as read.
    targets: Vec<*const ObjectName>,
    depth: usize,
}

/// A query's common table expressions. Each can use those before it, and itself if it is recursive.
struct Scope {
    expressions: Vec<(Ident, *const Query)>,
    visible: usize,
}

/// What SQL that isn't understood might do outside the database.
pub(super) fn outside(findings: &mut Findings<'_>) {
    for capability in [FileRead, FileWrite, Capability::Exec] {
        findings.possibly(|findings| findings.add_if(Objection::Blanket, Effect::unseen(capability)));
    }
}

impl<'t, 'a> Tables<'t, 'a> {
    pub(super) fn hidden(&mut self) {
        self.findings.origin = Some("The SQL does more than can be read from it".to_owned());
        super::unseen(self.findings);
        outside(self.findings);
    }

    pub(super) fn new(findings: &'t mut Findings<'a>, process: &'t Process) -> Self {
        Self { findings, process, scopes: Vec::new(), targets: Vec::new(), depth: 0 }
    }

    fn is_expression(&self, name: &ObjectName) -> bool {
        let [part] = name.0.as_slice() else { return false };
        let mut visible = self.scopes.iter().flat_map(|scope| scope.expressions.iter().take(scope.visible));
        part.as_ident().is_some_and(|name| {
            visible.any(|(known, _)| known.value == name.value && known.quote_style == name.quote_style)
        })
    }

    pub(super) fn add(&mut self, capability: Capability, name: &ObjectName) {
        let parts = name.0.iter().map(|part| part.as_ident().map_or_else(text::unknown, |name| name.value.clone()));
        let mut spelled = parts.collect::<Vec<_>>().join(".");
        // Oracle's `table@link`.
        spelled.truncate(spelled.rfind('@').filter(|at| *at > 0).unwrap_or(spelled.len()));
        // SQL Server changes a table through an expression that selects from it.
        let is_hidden = capability != DbRead && self.is_expression(name) || spelled.starts_with(['$', ':', '@']);
        self.change(capability, &if is_hidden { text::unknown() } else { spelled });
    }

    pub(super) fn change(&mut self, capability: Capability, table: &str) {
        self.findings.database_changes += usize::from(capability != DbRead);
        self.findings.named(capability, table);
    }

    pub(super) fn target(&mut self, capabilities: &[Capability], name: &ObjectName) {
        self.targets.push(name);
        capabilities.iter().for_each(|capability| self.add(*capability, name));
    }

    /// A table that is changed, which may be named by its alias among `others`.
    pub(super) fn aliased(&mut self, capabilities: &[Capability], name: &ObjectName, others: &[&TableFactor]) {
        let mut real = others.iter().filter_map(|other| match other {
            TableFactor::Table { name: real, alias: Some(alias), .. }
                if alias.name.value.eq_ignore_ascii_case(&name.to_string()) =>
            {
                Some(real)
            }
            _ => None,
        });
        self.targets.push(name);
        match real.next() {
            // To PostgreSQL it is the table of that name all the same.
            Some(real) => capabilities.iter().for_each(|capability| {
                self.add(*capability, real);
                self.findings.add_if(
                    Objection::Named,
                    Effect { capability: *capability, target: Target::Name(name.to_string()) },
                );
            }),
            None => self.target(capabilities, name),
        }
    }

    pub(super) fn factor(&mut self, capabilities: &[Capability], factor: &TableFactor, others: &[&TableFactor]) {
        match factor {
            TableFactor::Table { name, .. } => self.aliased(capabilities, name, others),
            _ => capabilities.iter().for_each(|capability| self.change(*capability, "")),
        }
    }

    pub(super) fn file(&mut self, capability: Capability, path: Option<&Expr>) {
        let literal =
            path.and_then(|path| if let Expr::Value(value) = path { value.value.clone().into_string() } else { None });
        match literal.filter(|path| !path.contains(['*', '?'])) {
            Some(url) if url.contains("://") => self.findings.url(&url, capability),
            path => self.findings.file(
                capability,
                self.process.folder.as_deref(),
                &path.filter(|path| path != ":memory:").unwrap_or_else(text::unknown),
            ),
        }
    }

    fn function(&mut self, name: &ObjectName, arguments: &[FunctionArg]) {
        let name =
            name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase()).unwrap_or_default();
        let first = arguments.first().and_then(|first| {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(first)) = first { Some(first) } else { None }
        });
        match name.as_str() {
            name if text::is_among(name, READING) => self.file(FileRead, first),
            name if text::is_among(name, WRITING) => self.file(FileWrite, first),
            name if text::is_among(name, HIDING) => self.hidden(),
            name if text::is_among(name, CHANGING) => self.change(DbWrite, ""),
            _ => {}
        }
    }
}

impl Visitor for Tables<'_, '_> {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<()> {
        self.statement(statement);
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let expressions = query
            .with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .map(|cte| (cte.alias.name.clone(), &raw const *cte.query));
        let visible = usize::from(query.with.as_ref().is_some_and(|with| with.recursive));
        self.scopes.push(Scope { expressions: expressions.collect(), visible });
        let (mut pending, mut count) = (vec![&*query.body], 0);
        while let Some(body) = pending.pop() {
            count += 1;
            match body {
                SetExpr::SetOperation { left, right, .. } => pending.extend([&**left, right]),
                // `TABLE users`, which the visitor doesn't take for a relation.
                SetExpr::Table(table) => self.add(
                    DbRead,
                    &table.schema_name.iter().chain(&table.table_name).cloned().collect::<Vec<_>>().into(),
                ),
                _ => {}
            }
        }
        self.within_depth(count)
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.scopes.pop();
        if let Some(scope) = self.scopes.last_mut() {
            scope.visible += usize::from(scope.expressions.iter().any(|(_, body)| std::ptr::eq(*body, query)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        // To SQL Server, `SELECT 1 DELETE FROM users` is two statements.
        let is_statement = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.to_string().eq_ignore_ascii_case("delete"));
        if select.projection.iter().any(is_statement) {
            self.hidden();
        }
        for target in select.into.iter().flat_map(|into| &into.targets) {
            match target {
                Expr::Identifier(name) if name.value.starts_with('@') => {}
                Expr::Identifier(name) => self.add(DbWrite, &vec![name.clone()].into()),
                Expr::CompoundIdentifier(parts) => self.add(DbWrite, &parts.clone().into()),
                _ => self.hidden(),
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table { name, args: Some(arguments), .. } => {
                self.function(name, &arguments.args);
                let function = name.to_string().to_lowercase();
                let is_known = [GENERATING, READING].iter().any(|list| text::is_among(&function, list))
                    || function.starts_with("json")
                    || function.starts_with("pragma_");
                if !is_known {
                    self.findings.unseen_since(DbRead, &format!("{} may read any table", text::quote(&function)));
                }
                // To SQL Server it is a table with hints.
                self.targets.push(name);
                self.findings
                    .add_if(Objection::Named, Effect { capability: DbRead, target: Target::Name(name.to_string()) });
            }
            TableFactor::Function { name, args, .. } => self.function(name, args),
            // DuckDB reads a file that is named as a table.
            TableFactor::Table { name, .. } => {
                let quoted =
                    name.0.iter().filter_map(|part| part.as_ident()).filter(|name| name.value.contains(['/', '.']));
                quoted.for_each(|name| self.findings.evidence(FileRead, self.process.folder.as_deref(), &name.value));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        if !self.targets.contains(&std::ptr::from_ref(name)) && !self.is_expression(name) {
            self.add(DbRead, name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        if let Expr::Function(function) = expression {
            self.function(
                &function.name,
                if let FunctionArguments::List(list) = &function.args { &list.args } else { &[] },
            );
        }
        self.depth += 1;
        self.within_depth(0)
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

impl Tables<'_, '_> {
    fn within_depth(&mut self, more: usize) -> ControlFlow<()> {
        if self.depth + more <= MAX_DEPTH {
            return ControlFlow::Continue(());
        }
        self.findings.refuse(format!("SQL may chain {MAX_DEPTH} operators at most"));
        ControlFlow::Break(())
    }
}
