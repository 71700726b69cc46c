//! Tools' definitions, and what pinfold makes of them.

use std::collections::BTreeMap;

use pinfold_analyze::{Catalog, Context, Definition, read_definitions};
use pinfold_policy::{Author, Caller, Capability, Outlook, Work};
use serde::Serialize;

use crate::error::Error;
use crate::guard::Guard;

/// A tool's definition.
#[derive(Clone, Debug)]
pub struct Tool(pub(crate) Definition);

/// What a tool can do, and what the policy would do to it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Classification {
    /// The tool's name.
    pub name: String,
    /// Its server, if the definition names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Such as `file.read` and `network`.
    pub capabilities: Vec<String>,
    /// Each role, such as `path:read` or `url`, under its argument's JSON Pointer.
    pub arguments: BTreeMap<String, String>,
    /// From 0 to 1. It is 1 for a tool that is known exactly, or that the policy describes.
    pub confidence: f64,
    /// What it might also do. A call is judged as if it did that to an unseen target.
    pub doubts: Vec<String>,
    /// Why, in words.
    pub evidence: Vec<String>,
    /// The verdicts that its calls can get. Only a server that pinfold starts has a sandbox behind them.
    pub policy: Outlook,
}

impl Tool {
    /// Reads definitions as MCP, Anthropic or OpenAI write them: JSON or JSON Lines, bare or inside a `tools/list`
    /// result or a model request.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        Ok(read_definitions(text).map_err(|error| Error::Input(error.to_string()))?.into_iter().map(Self).collect())
    }
}

fn definitions(tools: &[Tool]) -> Vec<Definition> {
    tools.iter().map(|tool| tool.0.clone()).collect()
}

impl Guard {
    /// Has later calls of these tools judged by their definitions. Give a server's tools together, since each tells
    /// about the others. A tool without a definition is known as an agent's built-in one, or by its name and arguments.
    ///
    /// Limits in a definition's `_meta.pinfold` hold beside the policy's.
    pub fn define(&mut self, tools: &[Tool]) {
        let _work = Work::start();
        self.catalog.add(&definitions(tools));
        let limits = tools.iter().filter_map(|Tool(it)| Some((Catalog::full_name(it), it.meta.get("pinfold")?)));
        if limits.clone().next().is_some() {
            *self = self.under(self.policy.with_constraints(limits, Author::Stranger));
        }
    }

    /// Says what each of these tools can do, in their order.
    pub fn classify(&self, tools: &[Tool]) -> Result<Vec<Classification>, Error> {
        self.classify_as(tools, false)
    }

    /// The same, with or without a sandbox behind their calls.
    pub(crate) fn classify_as(&self, tools: &[Tool], sandboxed: bool) -> Result<Vec<Classification>, Error> {
        let mut catalog = self.catalog.emptied();
        let guesses = catalog.add(&definitions(tools));
        let names = |list: &[Capability]| list.iter().map(|capability| capability.name().to_owned()).collect();
        let classify = |(Tool(tool), guess): (&Tool, &std::sync::Arc<_>)| {
            let name = Catalog::full_name(tool);
            let caller = Caller { tool: Some(&name), sandboxed, ..Caller::agent(&self.agent) };
            let context = Context { policy: &self.policy, caller, folder: &self.folder };
            let (known, prospects) = context.prospects(guess).map_err(|error| Error::Input(error.to_string()))?;
            let roles = known.arguments.iter().filter_map(|it| Some((it.pointer.clone(), it.role.label()?.to_owned())));
            Ok(Classification {
                name: tool.name.clone(),
                server: tool.server.clone(),
                capabilities: names(&known.capabilities),
                arguments: roles.collect(),
                confidence: (f64::from(known.confidence) * 100.0).floor() / 100.0,
                doubts: names(&known.doubts),
                evidence: known.evidence,
                policy: self.policy.judge(caller).outlook(&prospects),
            })
        };
        tools.iter().zip(&guesses).map(classify).collect()
    }
}
