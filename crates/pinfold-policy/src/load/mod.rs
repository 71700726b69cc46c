//! Turns policy files into layers and rules, following `extends`.

mod block;
mod gateway;
mod memory;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

use crate::allowance::Allowance;
use crate::condition::Condition;
use crate::decision::Verdict;
use crate::effect::Effect;
use crate::error::PolicyError;
use crate::file::{self, Mode, OneOrMany, PolicyFile, RuleEntry, Rules, Text};
use crate::layer::{Agent, Layer, Role, ToolList, Written};
use crate::path::shorten;
use crate::policy::{PolicyTest, TestSubject};
use crate::rule::{Group, Rule, Standing};
use crate::scope::{Anchors, NamePattern};
use crate::source::{Place, Source};
use crate::text::suggest;
use crate::watch::{Had, Past, Watch};

/// The largest policy file, in bytes.
const MAX_SIZE: u64 = 4 << 20;
/// How deep `extends` may go.
const MAX_DEPTH: usize = 16;

const PRESETS: [(&str, &str); 5] = [
    ("preset:secrets", include_str!("../../presets/secrets.toml")),
    ("preset:coding", include_str!("../../presets/coding.toml")),
    ("preset:roles", include_str!("../../presets/roles.toml")),
    ("preset:limits", include_str!("../../presets/limits.toml")),
    ("preset:strict-python", include_str!("../../presets/strict-python.toml")),
];

/// A file, or a preset by its full name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Origin {
    File(PathBuf),
    Preset(String),
}

pub(crate) struct Loader<'a> {
    anchors: Anchors<'a>,
    /// The folder from which files are named in messages.
    origin: &'a Path,
    pub layers: Vec<Layer>,
    pub rules: Vec<Rule>,
    pub watches: Vec<Watch>,
    pub tests: Vec<PolicyTest>,
    /// Every file that was read, as it was named.
    pub files: Vec<PathBuf>,
    pub last_group: u32,
    /// The files being read, outermost first, and those that this layer has finished.
    open: Vec<Origin>,
    done: Vec<Origin>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(anchors: Anchors<'a>, origin: &'a Path) -> Self {
        Self {
            anchors,
            origin,
            layers: Vec::new(),
            rules: Vec::new(),
            watches: Vec::new(),
            tests: Vec::new(),
            files: Vec::new(),
            last_group: Group::GIT_WRITE.0,
            open: Vec::new(),
            done: Vec::new(),
        }
    }

    pub(crate) fn add_layer(&mut self, origin: &Origin) -> Result<(), PolicyError> {
        let mut layer = Layer { name: self.name(origin), ..Default::default() };
        self.done.clear();
        self.include(origin, None, &mut layer)?;
        layer.resolve_roles()?;
        self.add_trust_rules(&mut layer);
        self.layers.push(layer);
        Ok(())
    }

    fn name(&self, origin: &Origin) -> String {
        match origin {
            Origin::File(path) => shorten(path, self.origin).display().to_string(),
            Origin::Preset(name) => name.clone(),
        }
    }

    fn include(&mut self, origin: &Origin, from: Option<&Place>, layer: &mut Layer) -> Result<(), PolicyError> {
        let fail = |message: String| match from {
            Some(place) => PolicyError::at(place, message),
            None => PolicyError::new(message),
        };
        let name = self.name(origin);
        let (identity, text) = match origin {
            Origin::Preset(name) => (origin.clone(), preset(name).map_err(fail)?.to_owned()),
            Origin::File(path) => {
                let word = path.file_name().unwrap_or_default().to_string_lossy();
                let meant = PRESETS
                    .iter()
                    .find(|(name, _)| name.strip_prefix("preset:") == Some(word.trim_start_matches("preset:")));
                let hint = meant
                    .map(|(name, _)| format!("; for the preset, write `extends = [\"{name}\"]`"))
                    .unwrap_or_default();
                let unreadable = |error| fail(format!("can't read the policy {}: {error}{hint}", path.display()));
                self.files.push(path.clone());
                let text = read(path).map_err(unreadable)?;
                let nameless = |_| unreadable(io::Error::other("it must be a file, since its folder is the workspace"));
                (Origin::File(fs::canonicalize(path).map_err(nameless)?), text)
            }
        };
        if self.open.contains(&identity) {
            let trail: Vec<String> = self.open.iter().map(|origin| self.name(origin)).collect();
            return Err(fail(format!("policies extend each other in a cycle: {} → {name}", trail.join(" → "))));
        }
        if self.open.len() == MAX_DEPTH {
            return Err(fail(format!("`extends` goes more than {MAX_DEPTH} deep")));
        }
        if self.done.contains(&identity) {
            return Ok(());
        }
        let source = Source::new(name, text, matches!(origin, Origin::Preset(_)));
        let file = file::parse(&source)?;
        self.open.push(identity.clone());
        for parent in &file.extends {
            self.include(&self.parent(parent.get_ref().trim(), &identity), Some(&source.at(parent.span())), layer)?;
        }
        self.open.pop();
        self.done.push(identity);
        self.merge(file, &source, layer)
    }

    fn parent(&self, name: &str, child: &Origin) -> Origin {
        match child {
            Origin::File(child) if !name.starts_with("preset:") => {
                let folder = child.parent().unwrap_or(child);
                Origin::File(folder.join(self.anchors.machine.expand_home(Path::new(name))))
            }
            _ => Origin::Preset(name.to_owned()),
        }
    }

    fn merge(&mut self, file: PolicyFile, source: &Arc<Source>, layer: &mut Layer) -> Result<(), PolicyError> {
        layer.default = file.default.map(|value| written(value, source)).or(layer.default.take());
        layer.unconfined = file.unconfined.map(|value| written(value, source)).or(layer.unconfined.take());
        if let Some(Written { value, place }) = file.mode.map(|mode| written(mode, source)) {
            layer.observed = (value == Mode::Observe).then_some(place);
        }
        layer.allowance.overlay(&self.allowance(file.limits, file.rates, source)?);
        file.trust.into_iter().for_each(|trust| self.merge_trust(trust, source, layer));
        memory::merge_upkeep(file.approval, file.secrets, file.log, source, layer)?;
        gateway::merge(file.providers, file.remote_workspace, file.store, source, &mut layer.serving)?;
        layer.allow_tools.extend(tool_list(file.allow_tools, source));
        self.add_rules([&file.allow, &file.ask, &file.deny], Group::ALWAYS, source)?;
        for (name, role) in file.roles {
            let Written { value: name, place } = written(name, source);
            let group = self.new_group();
            let fresh =
                Role { place, group, inherits: Vec::new(), allow_tools: Vec::new(), allowance: Allowance::default() };
            let merged = layer.roles.entry(name).or_insert(fresh);
            merged.inherits.extend(role.inherits.into_iter().map(|name| written(name, source)));
            merged.allowance.overlay(&self.allowance(role.limits, role.rates, source)?);
            merged.allow_tools.extend(tool_list(role.allow_tools, source));
            self.add_rules([&role.allow, &role.ask, &role.deny], merged.group, source)?;
        }
        if let Some(Written { value: agents, place }) = file.agents.map(|agents| written(agents, source)) {
            let mut merged = layer.agents.take().map_or_else(BTreeMap::new, |earlier| earlier.value);
            merged.extend(agents.into_iter().map(|(name, roles)| (name, agent(written(roles, source)))));
            layer.agents = Some(Written { value: merged, place });
        }
        layer.reviews_new_tools = file.review_new_tools.unwrap_or(layer.reviews_new_tools);
        self.add_servers(file.servers, source, layer)?;
        self.add_blocks(file.sandbox, file.programs, file.tools, source, layer)?;
        // The user's own tests speak of that policy alone, not of it joined to this workspace's.
        if self.layers.is_empty() {
            for test in file.tests {
                self.tests.push(self.test(written(test, source))?);
            }
        }
        Ok(())
    }

    fn new_group(&mut self) -> Group {
        self.last_group += 1;
        Group(self.last_group)
    }

    fn add_rules(&mut self, lists: [&Rules; 3], group: Group, source: &Arc<Source>) -> Result<(), PolicyError> {
        let standing = if source.is_preset { Standing::Preset } else { Standing::Own };
        for (verdict, entries) in [Verdict::Allow, Verdict::Ask, Verdict::Deny].into_iter().zip(lists) {
            for entry in entries {
                let rule = self.rule(entry, verdict, source)?;
                self.push(Rule { standing, group, ..rule });
            }
        }
        Ok(())
    }

    fn push(&mut self, rule: Rule) {
        self.rules.push(Rule { layer: Some(self.layers.len()), ..rule });
    }

    fn rule(
        &mut self,
        entry: &Spanned<RuleEntry>,
        verdict: Verdict,
        source: &Arc<Source>,
    ) -> Result<Rule, PolicyError> {
        let (text, span, table) = match entry.get_ref() {
            RuleEntry::Short(text) => (text, entry.span(), None),
            RuleEntry::Long(table) => (table.on.get_ref(), table.on.span(), Some(table)),
        };
        let place = source.at(span);
        let mut rule = Rule::parse(text, verdict, self.anchors).map_err(|cause| PolicyError::at(&place, cause))?;
        (rule.place, rule.entry) = (Some(place), Some(source.at(entry.span())));
        if let Some(table) = table {
            self.add_exceptions(&mut rule, &table.except, source)?;
            rule.when = table.when.as_ref().map(|when| parse_at(when, source, Condition::parse)).transpose()?;
            rule.reason.clone_from(&table.reason);
            let trigger = table.after.as_ref().map(|after| self.watch(after, source)).transpose()?;
            rule.after = trigger.and_then(|at| Some(self.watches.get(at)?.text().to_owned()));
        }
        Ok(rule)
    }

    fn add_exceptions(&self, rule: &mut Rule, scopes: &[Text], source: &Arc<Source>) -> Result<(), PolicyError> {
        scopes.iter().try_for_each(|scope| parse_at(scope, source, |text| rule.add_exception(text, self.anchors)))
    }

    fn test(&self, Written { value: test, place }: Written<file::Test>) -> Result<PolicyTest, PolicyError> {
        let Anchors { workspace, machine, .. } = self.anchors;
        let subject = match (&test.effect, &test.tool) {
            (Some(effect), _) => {
                let parse = |text: &str| Effect::parse(text, workspace, machine).map_err(|error| error.to_string());
                TestSubject::Effect(parse_at(effect, &place.source, parse)?)
            }
            (None, Some(_)) => TestSubject::Call,
            (None, None) => return Err(PolicyError::at(&place, "a test needs an `effect`, or a `tool` to call")),
        };
        let trigger = |text: &str| {
            let mut known = self.rules.iter().filter_map(|rule| rule.after.as_deref());
            known
                .find(|known| *known == text.trim())
                .map(|known| (known.to_owned(), Had::Surely))
                .ok_or_else(|| format!("no rule has `after = \"{text}\"`"))
        };
        let had = test.after.iter().map(|after| parse_at(after, &place.source, trigger)).collect::<Result<_, _>>()?;
        let label = test.effect.map(Spanned::into_inner).or(test.tool.clone()).unwrap_or_default();
        Ok(PolicyTest {
            subject,
            tool: test.tool,
            arguments: test.arguments.unwrap_or_default().into(),
            agent: test.agent.map(Spanned::into_inner),
            sandboxed: test.sandboxed,
            past: Past { had, ..Past::default() },
            expect: test.expect,
            written: place.cite(label),
        })
    }
}

fn preset(name: &str) -> Result<&'static str, String> {
    match PRESETS.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => Ok(text),

        None => Err(format!("unknown preset `{name}`; {}", suggest(name, PRESETS.map(|(name, _)| name)))),
    }
}

fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?.take(MAX_SIZE + 1).read_to_string(&mut text).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => io::Error::other("it isn't UTF-8; save it in that encoding"),
        _ => error,
    })?;
    if text.len() as u64 > MAX_SIZE {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_SIZE >> 20)));
    }
    Ok(text)
}

fn written<T>(value: Spanned<T>, source: &Arc<Source>) -> Written<T> {
    Written { place: source.at(value.span()), value: value.into_inner() }
}

/// Parses a string of the policy, and points at it if that fails.
fn parse_at<T>(
    text: &Text,
    source: &Arc<Source>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, PolicyError> {
    parse(text.get_ref()).map_err(|cause| PolicyError::at(&source.at(text.span()), cause))
}

fn tool_list(list: Option<Spanned<Vec<String>>>, source: &Arc<Source>) -> Option<ToolList> {
    let Written { value: names, place } = written(list?, source);
    Some(Written { value: names.iter().map(|name| NamePattern::new(name.trim())).collect(), place })
}

fn agent(Written { value: roles, place }: Written<OneOrMany>) -> Agent {
    let names = match roles {
        OneOrMany::One(name) => vec![name],
        OneOrMany::Many(names) => names,
    };
    Agent {
        roles: names.into_iter().map(|value| Written { value, place: place.clone() }).collect(),
        ..Agent::default()
    }
}
