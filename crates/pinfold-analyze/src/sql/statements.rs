//! What each kind of statement does to the tables that it names.

use pinfold_policy::Capability::{self, DbDelete, DbRead, DbWrite, FileRead, FileWrite};
use sqlparser::ast::{
    AlterTableOperation, CascadeOption, CopySource, CopyTarget, Delete, FromTable, MergeAction, ObjectType,
    SqliteOnConflict, Statement, TableFactor, TableObject, TableWithJoins, UpdateTableFromKind,
};

use super::tables::{CATALOG, Tables};
use crate::programs::{self, Language, Process};
use crate::text;

impl Tables<'_, '_> {
    pub(super) fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Insert(insert) => {
                let replaces = insert.overwrite || insert.replace_into || insert.or == Some(SqliteOnConflict::Replace);
                let uses =
                    with_read(if replaces { &[DbWrite, DbDelete] } else { &[DbWrite] }, insert.returning.is_some());
                match &insert.table {
                    TableObject::TableName(name)
                        if insert.output.is_none() && insert.multi_table_insert_type.is_none() =>
                    {
                        self.target(&uses, name)
                    }
                    _ => super::unseen(self.findings),
                }
            }
            Statement::Update(update) => {
                let others = match &update.from {
                    Some(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) => factors(from),
                    None => Vec::new(),
                };
                // MySQL's may set a column of any table that it joins, to a column of any other.
                let joined = factors([&update.table]);
                let uses =
                    with_read(&[DbWrite], update.returning.is_some() || update.output.is_some() || joined.len() > 1);
                joined.iter().for_each(|table| self.factor(&uses, table, &others));
            }
            Statement::Delete(delete) => self.delete(delete),
            Statement::Merge(merge) => {
                let deletes = merge.clauses.iter().any(|clause| matches!(clause.action, MergeAction::Delete { .. }));
                self.factor(
                    &with_read(if deletes { &[DbWrite, DbDelete] } else { &[DbWrite] }, merge.output.is_some()),
                    &merge.table,
                    &[],
                );
            }
            Statement::Truncate(truncate) => {
                truncate.table_names.iter().for_each(|table| self.target(&[DbDelete], &table.name));
                if truncate.cascade == Some(CascadeOption::Cascade) {
                    self.change(DbDelete, "");
                }
            }
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::View | ObjectType::MaterializedView,
                names,
                ..
            } => {
                names.iter().for_each(|name| self.target(&[DbDelete], name));
            }
            Statement::Drop { .. } => self.change(DbDelete, ""),
            Statement::CreateTable(table) => {
                self.target(if table.or_replace { &[DbWrite, DbDelete] } else { &[DbWrite] }, &table.name);
                table.clone.iter().for_each(|source| self.add(DbRead, source));
            }
            Statement::CreateView(view) => self.target(&[DbWrite], &view.name),
            Statement::CreateIndex(index) => self.target(&[DbWrite], &index.table_name),
            Statement::AlterTable(table) => {
                use AlterTableOperation::{DropColumn, DropPartitions, RenameTable, SwapWith};
                let has = |is: fn(&AlterTableOperation) -> bool| table.operations.iter().any(is);
                let moves = has(|operation| matches!(operation, RenameTable { .. } | SwapWith { .. }));
                let removes = moves || has(|operation| matches!(operation, DropColumn { .. } | DropPartitions { .. }));
                self.target(&with_read(if removes { &[DbWrite, DbDelete] } else { &[DbWrite] }, moves), &table.name);
            }
            Statement::RenameTable(tables) => {
                for table in tables {
                    self.target(&[DbRead, DbDelete], &table.old_name);
                    self.target(&[DbWrite], &table.new_name);
                }
            }
            Statement::Copy { source, to, target, .. } => {
                if let CopySource::Table { table_name, .. } = source {
                    self.target(if *to { &[DbRead] } else { &[DbWrite] }, table_name);
                }
                match target {
                    CopyTarget::File { filename } => self.findings.file(
                        if *to { FileWrite } else { FileRead },
                        self.process.folder.as_deref(),
                        filename,
                    ),
                    CopyTarget::Program { command } => {
                        drop(programs::run_code(self.findings, command, Language::Shell, &Process::in_folder(None)))
                    }
                    CopyTarget::Stdin | CopyTarget::Stdout => {}
                }
            }
            Statement::AttachDatabase { database_file_name, .. } => {
                [FileRead, FileWrite].into_iter().for_each(|used| self.file(used, Some(database_file_name)))
            }
            Statement::Pragma { name, is_eq: true, .. } if name.to_string().eq_ignore_ascii_case("writable_schema") => {
                super::unseen(self.findings)
            }
            // What these hold is visited in its turn.
            Statement::Query(_)
            | Statement::Explain { .. }
            | Statement::ExplainTable { .. }
            | Statement::Analyze(_)
            | Statement::Prepare { .. } => self.no_table(),
            other => match other.to_string().split([' ', ';']).next().unwrap_or_default() {
                "SET" if other.to_string().to_uppercase().contains("GLOBAL") => self.change(DbWrite, ""),
                "PRAGMA" if other.to_string().contains("_version =") => self.change(DbWrite, ""),
                "SHOW" | "PRAGMA" => self.change(DbRead, CATALOG),
                word if text::is_among(word, "BEGIN START COMMIT END ROLLBACK SAVEPOINT RELEASE SET RESET USE") => {
                    self.no_table()
                }
                "VACUUM" | "COMMENT" | "REFRESH" | "LOCK" => self.change(DbWrite, ""),
                "DROP" => self.change(DbDelete, ""),
                _ if matches!(
                    other,
                    Statement::CreateSchema { clone: None, .. }
                        | Statement::CreateDatabase { clone: None, .. }
                        | Statement::CreateSequence { .. }
                        | Statement::CreateType { .. }
                ) =>
                {
                    self.change(DbWrite, "")
                }
                _ => self.hidden(),
            },
        }
    }

    fn delete(&mut self, delete: &Delete) {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        let uses = with_read(&[DbDelete], delete.returning.is_some() || delete.output.is_some());
        let others = factors(from.iter().chain(delete.using.iter().flatten()));
        delete.tables.iter().for_each(|name| self.aliased(&uses, name, &others));
        for table in from.iter().filter(|_| delete.tables.is_empty()) {
            self.factor(&uses, &table.relation, &factors(delete.using.iter().flatten()));
        }
    }

    /// A statement needs no allow for a table that it doesn't name, but a deny on all reading holds.
    fn no_table(&mut self) {
        if self.findings.judge.forbids_all(DbRead) {
            self.findings.unseen(DbRead);
        }
    }
}

fn with_read(capabilities: &[Capability], reads: bool) -> Vec<Capability> {
    capabilities.iter().copied().chain(reads.then_some(DbRead)).collect()
}

fn factors<'q>(tables: impl IntoIterator<Item = &'q TableWithJoins>) -> Vec<&'q TableFactor> {
    tables
        .into_iter()
        .flat_map(|table| [&table.relation].into_iter().chain(table.joins.iter().map(|join| &join.relation)))
        .collect()
}
