//! A loaded policy.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::builtin::{self, Toolchains};
use crate::capability::{Capabilities, Capability};
use crate::constraints::Constraints;
use crate::decision::{RuleRef, Verdict};
use crate::effect::Effect;
use crate::endpoint::Endpoint;
use crate::error::PolicyError;
use crate::git::Repository;
use crate::index::Index;
use crate::judge::Judge;
use crate::layer::Layer;
use crate::load::{Loader, Origin};
use crate::machine::Machine;
use crate::path::unless_absent;
use crate::remote::Roots;
use crate::rule::{Rule, Standing};
use crate::scope::{Anchors, PathPattern, Scope};
use crate::settings::Declaration;
use crate::watch::{Past, Watch};

/// A workspace's policy, joined with the user's own and with the built-in rules.
#[derive(Debug)]
pub struct Policy {
    pub(crate) workspace: PathBuf,
    pub(crate) machine: Machine,
    pub(crate) repository: Option<Repository>,
    pub(crate) toolchains: Toolchains,
    pub(crate) layers: Vec<Arc<Layer>>,
    pub(crate) watches: Arc<[Watch]>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) index: Index,
    pub(crate) obeyed: Vec<PathBuf>,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) tests: Vec<PolicyTest>,
    /// Empty unless its files are on other machines.
    pub(crate) roots: Roots,
    pub(crate) origin: Origin,
    /// By each tool's full name.
    pub(crate) constraints: BTreeMap<String, Arc<Constraints>>,
    pub(crate) last_group: u32,
}

/// An entry of `[[tests]]`.
#[derive(Debug)]
pub struct PolicyTest {
    /// What is judged.
    pub subject: TestSubject,
    /// The tool that calls.
    pub tool: Option<String>,
    /// The call's arguments.
    pub arguments: Value,
    /// The agent that calls.
    pub agent: Option<String>,
    /// Whether a sandbox stands behind the call.
    pub sandboxed: bool,
    /// What the agent is taken to have done.
    pub past: Past,
    /// The right verdict.
    pub expect: Verdict,
    /// The effect or tool as written, and where.
    pub written: RuleRef,
}

/// What a test judges.
#[derive(Debug)]
pub enum TestSubject {
    /// One effect.
    Effect(Effect),
    /// The whole call.
    Call,
}

impl Policy {
    /// Loads the policy in `file`, whose folder is the workspace.
    pub fn load(file: &Path, machine: Machine) -> Result<Self, PolicyError> {
        let unreadable = |cause| PolicyError::new(format!("can't read the policy {}: {cause}", file.display()));
        let file = std::path::absolute(file).map_err(unreadable)?;
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else {
            return Err(unreadable(std::io::ErrorKind::IsADirectory.into()));
        };
        let workspace = fs::canonicalize(folder).map_err(unreadable)?;
        Self::build(&Origin::File(workspace.join(name)), workspace, machine, Roots::default())
    }

    /// The policy for a folder that has none: `preset:coding`.
    pub fn fallback(folder: &Path, machine: Machine) -> Result<Self, PolicyError> {
        let workspace = fs::canonicalize(folder)
            .map_err(|cause| PolicyError::new(format!("can't open {}: {cause}", folder.display())))?;
        Self::build(&Origin::Preset("preset:coding".to_owned()), workspace, machine, Roots::default())
    }

    /// Loads it again, for agents that have the workspace at these places on other machines.
    pub fn for_remote(&self, roots: &Roots) -> Result<Self, PolicyError> {
        let variables = self.machine.variables.iter().filter(|(name, _)| *name == "PATH");
        let machine = Machine {
            variables: variables.map(|(name, value)| (name.clone(), value.clone())).collect(),
            home: Some(roots.home()),
            state: Some(roots.home().join(".local/state/pinfold")),
            user_policy: self.machine.user_policy.clone(),
            sealed: vec![roots.workspace().join("pinfold.toml"), roots.home().join(".config/pinfold")],
        };
        Self::build(&self.origin, self.workspace.clone(), machine, roots.clone())
    }

    fn build(origin: &Origin, folder: PathBuf, machine: Machine, roots: Roots) -> Result<Self, PolicyError> {
        let (workspace, repository) =
            if roots.is_empty() { (folder.clone(), Repository::find(&folder)?) } else { (roots.workspace(), None) };
        let folders = counterparts(&workspace, repository.as_ref());
        let anchors = Anchors { workspace: &workspace, folders: &folders, machine: &machine };
        let mut loader = Loader::new(anchors, &folder);
        loader.add_layer(origin)?;
        // A link that leads nowhere is a policy that can't be read, not one that is absent.
        let is_there = |own: &&PathBuf| !matches!(unless_absent(own, own.symlink_metadata()), Ok(None));
        if let Some(own) = machine.user_policy.as_ref().filter(is_there) {
            loader.add_layer(&Origin::File(own.clone()))?;
        }
        let Loader { layers, mut rules, watches, tests, files, last_group, .. } = loader;
        let find = || Toolchains::find(&machine, &workspace, &|path| may_be_written(&rules, path));
        let toolchains = roots.is_empty().then(find).unwrap_or_default();
        let builtin = builtin::rules(anchors, repository.as_ref(), &toolchains, &files)?;
        rules.extend(builtin.rules);
        rules.extend((!roots.is_empty()).then(|| builtin::for_remote(&roots)).into_iter().flatten());
        let index = Index::new(&rules);
        Ok(Self {
            workspace,
            machine,
            repository,
            toolchains,
            layers: layers.into_iter().map(Arc::new).collect(),
            watches: watches.into(),
            rules,
            index,
            obeyed: builtin.obeyed,
            files,
            tests,
            roots,
            origin: origin.clone(),
            constraints: BTreeMap::new(),
            last_group,
        })
    }

    /// The same layers, with other rules.
    pub(crate) fn with_rules(&self, rules: Vec<Rule>) -> Self {
        Self {
            workspace: self.workspace.clone(),
            machine: self.machine.clone(),
            repository: self.repository.clone(),
            toolchains: self.toolchains.clone(),
            layers: self.layers.clone(),
            watches: Arc::clone(&self.watches),
            index: Index::new(&rules),
            rules,
            obeyed: self.obeyed.clone(),
            files: self.files.clone(),
            tests: Vec::new(),
            roots: self.roots.clone(),
            origin: self.origin.clone(),
            constraints: self.constraints.clone(),
            last_group: self.last_group,
        }
    }

    /// The same policy, with more paths in its baseline.
    pub(crate) fn with_baseline<'p>(&self, capabilities: Capabilities, paths: impl Iterator<Item = &'p Path>) -> Self {
        let scope = Scope::Paths(paths.map(PathPattern::literal).collect());
        let rule = Rule::new(Verdict::Allow, capabilities, scope, Standing::Baseline);
        self.with_rules(self.rules.iter().cloned().chain([rule]).collect())
    }

    /// The same policy, under which this folder may be used unless a deny names it.
    pub fn with_own_folder(&self, folder: &Path) -> Self {
        self.with_baseline(Capabilities::FILE, [folder].into_iter())
    }

    /// The same policy, whose baseline also holds the installations at these `prefixes`, and these folders of packages.
    pub fn with_interpreter(&self, prefixes: &[PathBuf], packages: &[PathBuf]) -> Self {
        self.with_toolchains(self.toolchains.with_interpreter(prefixes, packages, &self.machine, &self.workspace))
    }

    pub(crate) fn with_toolchains(&self, toolchains: Toolchains) -> Self {
        let added = toolchains.paths().filter(|path| self.toolchains.paths().all(|known| known != *path));
        let widened = self.with_baseline(Capabilities::READ, added);
        Self { toolchains, ..widened }
    }

    /// The folder that relative rules start at.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The environment that the policy was read in.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The git repository that holds the workspace.
    pub fn repository(&self) -> Option<&Repository> {
        self.repository.as_ref()
    }

    /// The files that it was read from, as they were named.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The tool with settings whose name `tool` looks like a slip for, if `tool` has none itself.
    pub fn likely_tool(&self, tool: &str) -> Option<&str> {
        let known = self.layers.iter().flat_map(|layer| layer.tools.keys()).map(String::as_str);
        let is_unknown = self.layers.iter().all(|layer| layer.tool(tool).next().is_none());
        known.filter(|_| is_unknown).find(|known| strsim::damerau_levenshtein(known, tool) <= 1 + tool.len() / 8)
    }

    /// The workspace's `[[tests]]`.
    pub fn tests(&self) -> &[PolicyTest] {
        &self.tests
    }

    /// The files and presets that are judged apart: the workspace's, then the user's.
    pub fn layer_names(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().map(|layer| layer.name.as_str())
    }

    /// How many rules the policy files and presets hold.
    pub fn rule_count(&self) -> usize {
        self.rules.iter().filter(|rule| rule.layer.is_some() && rule.standing != Standing::Trust).count()
    }

    /// The workspace's own denies that hold for the caller of `judge`, as they are written.
    pub fn own_denies<'a>(&'a self, judge: &'a Judge<'_>) -> impl Iterator<Item = &'a str> {
        let own = self.rules.iter().filter(|rule| rule.layer == Some(0) && rule.standing == Standing::Own);
        own.filter(|rule| rule.verdict == Verdict::Deny && judge.is_in_group(rule))
            .filter_map(|rule| Some(rule.entry.as_ref()?.text()))
    }

    /// What each layer says that `tool` does: the workspace's, then the user's if there is one.
    pub fn declarations(&self, tool: &str) -> Vec<Option<&Declaration>> {
        let says = |found: &&Declaration| found.capabilities.is_some() || found.arguments.is_some();
        self.layers.iter().map(|layer| layer.tool(tool).map(|block| &block.declaration).find(says)).collect()
    }

    /// The hosts in a tool's `allow_network`, or else its server's host. They stand in where a call names none.
    pub fn hosts(&self, tool: &str) -> &[Endpoint] {
        let mut blocks = self.layers.iter().flat_map(|layer| layer.tool(tool));
        let of_server = || self.location(tool.split_once('/')?.0)?.far_host().map(std::slice::from_ref);
        blocks.find(|block| !block.hosts.is_empty()).map(|block| &*block.hosts).or_else(of_server).unwrap_or_default()
    }
}

/// Whether a rule lets some caller write `path`.
pub(crate) fn may_be_written(rules: &[Rule], path: &Path) -> bool {
    let path = PathPattern::literal(path);
    let mut writes = rules.iter().filter(|rule| rule.allows() && rule.capabilities.contains(Capability::FileWrite));
    writes.any(|rule| rule.scope == Scope::Everywhere || rule.scope.paths().iter().any(|open| open.covers(&path)))
}

/// The workspace, then the same folder in each other worktree.
pub(crate) fn counterparts(workspace: &Path, repository: Option<&Repository>) -> Vec<PathBuf> {
    let mut folders = vec![workspace.to_owned()];
    if let Some((repository, inside)) = repository.and_then(|r| Some((r, workspace.strip_prefix(&r.top).ok()?))) {
        let others = repository.worktrees.iter().filter(|top| **top != repository.top);
        folders.extend(others.map(|top| top.iter().chain(inside).collect::<PathBuf>()));
    }
    folders
}
