//! Loads `[providers.…]`, `remote_workspace` and `[store]`. A table of a later file replaces the earlier one whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::parse_at;
use crate::error::PolicyError;
use crate::file::{ProviderTable, StoreTable, Text};
use crate::gateway::{Database, Provider, Serving};
use crate::remote::Roots;
use crate::server::Location;
use crate::source::Source;

/// The gateway's own routes.
const RESERVED: [&str; 5] = ["v1", "mcp", "metrics", "healthz", "console"];

pub(super) fn merge(
    providers: BTreeMap<Text, ProviderTable>,
    roots: Option<Vec<Text>>,
    store: Option<StoreTable>,
    source: &Arc<Source>,
    serving: &mut Serving,
) -> Result<(), PolicyError> {
    let read = |roots: Option<Vec<Text>>| {
        let all = |roots: Vec<Text>| roots.iter().map(|root| parse_at(root, source, Roots::parse_one)).collect();
        roots.map(all).transpose().map(|roots: Option<Vec<_>>| roots.map(Roots))
    };
    serving.roots = read(roots)?.or(serving.roots.take());
    for (name, table) in providers {
        parse_at(&name, source, check_name)?;
        let (url, is_far) = parse_at(&table.url, source, base_url)?;
        let provider = Provider {
            url,
            is_far,
            wrap: table.wrap,
            roots: read(table.remote_workspace)?,
            headers: table.headers.into_iter().collect(),
            timeout: table.timeout.map_or(Duration::from_mins(10), |span| span.0),
        };
        serving.providers.insert(name.into_inner(), provider);
    }
    if let Some(table) = store {
        serving.database = Some(Database { url: parse_at(&table.url, source, database)?, workspace: table.workspace });
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), String> {
    if RESERVED.contains(&name) {
        Err(format!("`/{name}` is a route of the gateway's own; give the provider another name"))
    } else if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        Err(format!("`{name}` can't name a provider; use ASCII letters, digits, `_` and `-`"))
    } else {
        Ok(())
    }
}

fn base_url(text: &str) -> Result<(String, bool), String> {
    let location = Location::url(text, Vec::new()).map_err(|why| why.replace("a server's", "a provider's"))?;
    match text.contains(['?', '#']) {
        true => Err("a provider's URL has no query; the client's own is passed on".to_owned()),
        false => Ok((text.trim().trim_end_matches('/').to_owned(), location.far_host().is_some())),
    }
}

fn database(text: &str) -> Result<String, String> {
    let url = text.trim();
    match ["postgres://", "postgresql://", "${"].iter().any(|start| url.starts_with(start)) {
        true => Ok(url.to_owned()),
        false => Err("a store's URL starts with postgres://; without [store], the state folder is used".to_owned()),
    }
}
