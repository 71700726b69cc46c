//! The scope of a `db` rule: a table, which the rule and the statement may each name with or without its schema.

use super::NamePattern;

/// Where PostgreSQL, SQLite and SQL Server look for a table that is named without a schema.
const DEFAULT_SCHEMAS: [&str; 3] = ["public.", "main.", "dbo."];

/// An allow takes `users` and `public.users` for one table. A deny also catches a name that might lead to its table.
pub(crate) fn matches(pattern: &NamePattern, name: &str, allows: bool) -> bool {
    let bare = DEFAULT_SCHEMAS.iter().find_map(|schema| name.strip_prefix(schema));
    let mut in_schema = DEFAULT_SCHEMAS.iter().filter(|_| !name.contains('.')).map(|schema| format!("{schema}{name}"));
    let mut tails = name.match_indices('.').filter_map(|(at, _)| name.get(at + 1..));
    pattern.matches(name)
        || bare.is_some_and(|bare| pattern.matches(bare))
        || pattern.as_str().contains('.') && in_schema.any(|name| pattern.matches(&name))
        || !allows && (tails.any(|tail| pattern.matches(tail)) || pattern.as_str().ends_with(&format!(".{name}")))
}

pub(crate) fn own_name(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// What a rule is filed under, to be found by a table's [own name](own_name).
pub(crate) fn key(pattern: &NamePattern) -> NamePattern {
    match pattern {
        NamePattern::Literal(name) => NamePattern::Literal(own_name(name).to_owned()),
        NamePattern::Glob(_) => NamePattern::new("*"),
    }
}
