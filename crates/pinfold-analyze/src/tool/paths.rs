//! A tool's paths and globs. Tools read them in different ways, so each way counts.

use std::path::Path;

use pinfold_classify::{PathUse, Role};
use pinfold_policy::Capability::{self, FileDelete, FileRead, FileWrite};
use pinfold_policy::{Effect, Objection};

use super::{Reading, spellings};
use crate::files::{self, Selection};
use crate::{network, patch, text};

pub(super) fn capabilities(path: PathUse) -> impl Iterator<Item = Capability> {
    [(path.reads, FileRead), (path.writes, FileWrite), (path.deletes, FileDelete)]
        .into_iter()
        .filter_map(|(is, used)| is.then_some(used))
}

impl Reading<'_, '_> {
    pub(super) fn files(&mut self) {
        let filters = self.texts(|role| matches!(role, Role::Filter(_)));
        let mut has_path = false;
        for argument in &self.tool.arguments {
            let Role::Path(used) = argument.role else { continue };
            let paths = self.at(&argument.pointer);
            has_path |= !paths.is_empty();
            self.covered.extend(capabilities(used).filter(|_| !paths.is_empty()));
            paths.iter().for_each(|path| self.path(path, used, &filters));
        }
        // With no path, a search or a listing is of the working folder.
        let default = self.tool.arguments.iter().find_map(|argument| match argument.role {
            Role::Path(used) if used.defaults_to_folder => Some(used),
            Role::Filter(used) if !filters.is_empty() || used.defaults_to_folder => Some(used),
            _ => None,
        });
        if let Some(used) = default.filter(|_| !has_path) {
            self.covered.extend(capabilities(used));
            self.path(".", used, &filters);
        }
        for text in self.texts(|role| role == Role::Patch) {
            self.cover("file");
            patch::read(self.findings, &text, self.process.folder.as_deref());
        }
    }

    /// A path as the system takes it, from one with a tilde or a `file:` URL.
    pub(super) fn plain(&self, path: &str) -> String {
        let expanded = || self.findings.machine().expand_home(Path::new(path)).to_string_lossy().into_owned();
        network::local_file(path).unwrap_or_else(|| if path.starts_with('~') { expanded() } else { path.to_owned() })
    }

    fn selection(&self, used: PathUse, capability: Capability) -> Selection {
        Selection {
            is_names_only: capability == FileRead && !used.is_tree && !used.deletes,
            // The agents' own searches are ripgrep's. Of another tool that can't be assumed.
            obeys_ignore_files: self.is_builtin && capability == FileRead && !self.has_flag(&["ignore"]),
            skips_git: self.is_builtin,
            follows_links: !self.is_builtin && capability == FileRead && used.is_tree && !used.deletes,
            is_uncertain: capability == FileWrite,
            kinds: self.builtin_says("type").filter(|_| used.is_tree).into_iter().map(str::to_owned).collect(),
            ..Selection::default()
        }
    }

    /// An argument of a built-in tool's, whose meaning is known.
    fn builtin_says(&self, name: &str) -> Option<&str> {
        self.arguments.get(name).filter(|_| self.is_builtin)?.as_str()
    }

    /// Whether the call has a switch with one of these in its name.
    fn has_flag(&self, parts: &[&str]) -> bool {
        let mut fields = self.arguments.as_object().into_iter().flatten();
        fields.any(|(name, value)| {
            (value.is_boolean() || value.is_object())
                && parts.iter().any(|part| name.to_lowercase().contains(part))
                && (*value != false || name.contains("respect"))
        })
    }

    pub(super) fn path(&mut self, value: &str, used: PathUse, filters: &[String]) {
        if network::is_url(value) {
            self.covered.push(Capability::Network);
            return self.findings.url(value, FileRead);
        }
        let (path, folder) = (self.plain(if value.is_empty() { "." } else { value }), self.process.folder.clone());
        let is_absent = || files::locate(folder.as_deref(), &path).is_none_or(|path| path.symlink_metadata().is_err());
        let is_glob = path.contains(['*', '?', '[', '{']) && is_absent();
        let is_unexpanded = (path.starts_with(['$', '~']) || path.starts_with("file:")) && is_absent();
        let others = folder.as_deref().map_or(Some(Vec::new()), |folder| {
            let own = self.findings.resolve(&folder.join(self.plain(value))).ok().map(|it| it.as_path().to_owned());
            spellings::of(value, (folder, own), |it| self.plain(it))
        });
        let Some(others) = others else {
            return self.findings.refuse(format!("{} can be read in too many ways", text::quote(value)));
        };
        let only_views = self.builtin_says("command") == Some("view");
        for capability in capabilities(used).filter(|capability| !only_views || *capability == FileRead) {
            let is_tree = used.is_tree || capability == FileDelete || self.has_flag(&["recurs"]);
            let tree = self.selection(used, capability);
            if is_glob {
                self.glob(capability, folder.as_deref(), &path, &Selection { is_names_only: false, ..tree.clone() });
            }
            self.reach(capability, &path, is_tree, filters, &tree);
            if is_unexpanded {
                self.findings.unseen(capability);
            }
            for other in &others {
                if other.is_dir() && (is_tree || !filters.is_empty()) {
                    self.reach(capability, &other.to_string_lossy(), is_tree, filters, &tree);
                } else if let Ok(effect) = Effect::file(capability, Path::new("/"), other) {
                    // Or each path of a workspace in `my%20project` would lead outside.
                    let is_likely = self.is_builtin && other.parent().is_some_and(Path::is_dir);
                    self.findings.add_if(if is_likely { Objection::Default } else { Objection::Named }, effect);
                }
            }
        }
        let moves = self
            .tool
            .arguments
            .iter()
            .any(|argument| matches!(argument.role, Role::Path(other) if other.deletes && !other.writes));
        if used.writes && moves {
            files::locate(folder.as_deref(), &path).iter().for_each(|place| self.findings.disk.move_to(place));
        }
        // What is moved can be read at its new place.
        if used.deletes && !used.reads && self.writes_a_path {
            let moved = files::locate(folder.as_deref(), &path);
            moved
                .iter()
                .filter_map(|moved| Effect::file(FileRead, Path::new("/"), moved).ok())
                .for_each(|effect| self.findings.add_if(Objection::Named, effect));
            moved.iter().for_each(|moved| self.findings.walk(FileRead, moved, moved, &Selection::default()));
        }
    }

    /// The path, and what the call comes to beneath it.
    fn reach(&mut self, capability: Capability, path: &str, is_tree: bool, filters: &[String], tree: &Selection) {
        let whole = Some(tree).filter(|_| is_tree && filters.is_empty());
        self.findings.path(capability, self.process.folder.as_deref(), path, whole);
        for filter in filters.iter().filter(|_| is_tree || capability == FileRead) {
            self.filter(capability, path, filter, tree);
        }
    }

    /// A glob that picks among what is beneath `root`. It may start there, or at the working folder.
    fn filter(&mut self, capability: Capability, root: &str, glob: &str, tree: &Selection) {
        let (folder, glob) = (self.process.folder.clone(), self.plain(glob));
        let root = files::locate(folder.as_deref(), root);
        // A list of them, or one that leaves things out, narrows nothing that is followed here.
        let is_several = glob.starts_with('!')
            || glob.contains(' ')
            || glob.contains(',') && !glob.contains('{')
            || glob.contains(['(', '|']);
        // What a glob picks is searched even if an ignore file names it.
        let picks = glob.split([' ', ',']).any(|part| !part.is_empty() && !part.starts_with('!'));
        let glob = if is_several || glob.is_empty() { "*" } else { &glob };
        let picks_all = picks && glob.rsplit('/').next().is_some_and(|name| name.chars().all(|c| c == '*'));
        let tree = &Selection { obeys_ignore_files: tree.obeys_ignore_files && !picks_all, ..tree.clone() };
        for start in [root, folder.filter(|_| glob.contains('/') && !glob.starts_with('*'))].iter().flatten() {
            match files::split_glob(glob).map_or_else(
                || start.join(glob).exists() && glob.contains('/'),
                |(fixed, _)| start.join(fixed).exists(),
            ) {
                true => self.glob(capability, Some(start), glob, tree),
                // A bare name matches at any depth, and so may a path.
                false => self.glob(capability, Some(start), &format!("**/{glob}"), tree),
            }
        }
    }

    /// All beneath the glob's fixed start whose last name fits, and all beneath those.
    fn glob(&mut self, capability: Capability, folder: Option<&Path>, glob: &str, tree: &Selection) {
        let (start, name) = match files::split_glob(glob) {
            Some(split) => split,
            None if glob.contains(['*', '?', '[', '{']) => return self.findings.unseen(capability),
            None => return self.findings.path(capability, folder, glob, Some(tree)),
        };
        let Some(root) = files::locate(folder, start).filter(|_| text::is_known(glob)) else {
            return self.findings.unseen(capability);
        };
        let root = pinfold_policy::normalize(&root.canonicalize().unwrap_or(root));
        let is_all = name.chars().all(|c| c == '*');
        let overrides = (!is_all).then(|| (root.clone(), vec![format!("**/{name}"), format!("**/{name}/**")]));
        self.findings.walk(capability, &root, &root, &Selection { overrides, is_uncertain: true, ..tree.clone() });
    }
}
