//! Trees and globs on another machine. They can't be looked through, so the rules say what they might hold.

use std::path::{Path, PathBuf};

use pinfold_policy::{Capability, Effect, Objection, ResolvedPath, Target};

use super::{MAX_REPORTED, Selection};
use crate::findings::Findings;
use crate::text;

/// A name that ends in one of these is taken for a file's. Folders end in `.js`, `.d` and `.io` too often.
const FILE_EXTENSIONS: &str = "c cc cpp cs css csv go h hpp html ini java json jsx kt lock log md php png py rb rs sh \
                               sql svg swift tmp toml ts tsx txt xml yaml yml";

impl Findings<'_> {
    /// Adds what is forbidden among all that `path` could match, if it is a glob.
    pub(super) fn suppose_matches(&mut self, capability: Capability, path: &Path) {
        if self.policy.is_remote() && path.to_string_lossy().contains(['*', '?', '[']) && self.spend(10_000) {
            let mut found = self.judge.could_forbid(capability, path);
            found.retain(|found| found != path);
            self.suppose(capability, found);
        }
    }

    /// Adds an effect that the call has only if a folder is there, where a rule names it.
    pub(crate) fn if_named(&mut self, capability: Capability, path: &Path) {
        Effect::file(capability, Path::new("/"), path).into_iter().for_each(|it| self.add_if(Objection::Named, it));
        self.suppose_matches(capability, path);
    }

    /// Stands in for a walk of `root`.
    pub(super) fn suppose_tree(&mut self, capability: Capability, root: &Path, selection: &Selection) {
        let globs: Vec<String> = match &selection.overrides {
            Some((_, globs)) if globs.iter().all(|glob| !glob.contains(['{', '!'])) => {
                let names = globs.iter().map(|glob| glob.trim_start_matches("**/"));
                // These match hidden names too.
                let hidden = names.clone().filter(|name| name.starts_with('*')).map(|name| format!("**/.{name}"));
                names.map(|name| format!("**/{name}")).chain(hidden).collect()
            }
            _ => vec!["**".to_owned()],
        };
        if !self.spend(10_000 * globs.len()) {
            return;
        }
        let mut found: Vec<_> =
            globs.iter().flat_map(|glob| self.judge.could_forbid(capability, &root.join(glob))).collect();
        // A rule on a name at any depth is about files: a listing doesn't open those, and a file holds none.
        let is_file = root != self.policy.workspace()
            && root.extension().is_some_and(|it| text::is_among(&it.to_string_lossy(), FILE_EXTENSIONS));
        found.retain(|path| !(is_file || selection.is_names_only) || !self.is_forbidden_anywhere(capability, path));
        self.suppose(capability, found);
    }

    fn suppose(&mut self, capability: Capability, paths: Vec<PathBuf>) {
        for path in paths.into_iter().take(MAX_REPORTED) {
            self.add_if(Objection::Named, Effect { capability, target: Target::Within(ResolvedPath::real(path)) });
        }
    }

    /// Whether the last name of `path` is forbidden in any folder.
    fn is_forbidden_anywhere(&self, capability: Capability, path: &Path) -> bool {
        let moved = self.policy.workspace().join("…").join(path.file_name().unwrap_or_default());
        let effect = Effect { capability, target: Target::File(ResolvedPath::real(moved)) };
        self.judge.objection_to(&effect) >= Some(Objection::Named)
    }
}
