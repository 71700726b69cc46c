//! Globs, expanded against the disk as a shell does, within the call's bound.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use pinfold_policy::{Capability, Effect, Objection, slowly};

use crate::findings::Findings;
use crate::limits;

impl Findings<'_> {
    /// The paths that `pattern` matches, spelled as it spells them. `None` if they can't all be known.
    ///
    /// `**` crosses folders, as it does in zsh and may in bash.
    pub(crate) fn glob(&mut self, folder: Option<&Path>, pattern: &str) -> Option<Vec<String>> {
        let folder = super::locate(folder, if pattern.starts_with('/') { "/" } else { "" })?;
        // These are classes to a shell, and something else to the matcher.
        if self.disk.has_new_links() || ["[:", "[=", "[."].iter().any(|class| pattern.contains(class)) {
            return None;
        }
        // It stays as it is written, and is held against the rules where it is used.
        if self.policy.is_remote() {
            let is_plain = !self.disk.has_wide_globs && !pattern.split('/').any(|name| name.starts_with(".*"));
            return (is_plain && super::split_glob(pattern).is_some()).then(Vec::new);
        }
        // A glob lists the folder that it starts in.
        if let Some(Ok(listing)) =
            super::split_glob(pattern).map(|(start, _)| Effect::file(Capability::FileRead, &folder, Path::new(start)))
        {
            self.add_if(Objection::Named, listing);
        }
        slowly(|| self.expand_glob(&folder, pattern))
    }

    fn expand_glob(&mut self, folder: &Path, pattern: &str) -> Option<Vec<String>> {
        let mut found = vec![String::new()];
        for name in pattern.split_inclusive('/') {
            let (name, slash) = name.strip_suffix('/').map_or((name, ""), |name| (name, "/"));
            let mut next = Vec::new();
            for before in &found {
                match name {
                    "**" if slash == "/" => self.descend(folder, before.clone(), &mut next)?,
                    _ if !name.contains(['*', '?', '[']) => next.push(format!("{before}{name}{slash}")),
                    _ => {
                        next.extend(self.list(folder.join(before), name)?.map(|name| format!("{before}{name}{slash}")))
                    }
                }
            }
            found = next;
        }
        found.retain(|path| folder.join(path).symlink_metadata().is_ok());
        found.sort();
        (found.len() <= limits::EXPANSION).then_some(found)
    }

    fn descend(&mut self, folder: &Path, start: String, found: &mut Vec<String>) -> Option<()> {
        let mut pending = vec![start];
        while let Some(path) = pending.pop() {
            for inner in self.list(folder.join(&path), "*")?.map(|name| format!("{path}{name}")) {
                match folder.join(&inner).symlink_metadata() {
                    Ok(entry) if entry.is_dir() => pending.push(inner + "/"),
                    Ok(entry) if entry.is_symlink() => found.push(inner + "/"),
                    _ => {}
                }
            }
            found.push(path);
        }
        Some(())
    }

    fn list(&mut self, folder: PathBuf, name: &str) -> Option<impl Iterator<Item = String> + use<>> {
        let is_wide = self.disk.has_wide_globs;
        let options = MatchOptions { case_sensitive: !is_wide, ..MatchOptions::new() };
        let pattern = name_pattern(name)?;
        // dash and bash before 5.2 let `.*` match the parent folder.
        let mut names: Vec<String> = Some("..".to_owned()).filter(|_| name.starts_with('.')).into_iter().collect();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            self.disk.may_look().then_some(())?;
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
        let sees_hidden = is_wide || name.starts_with('.');
        names.retain(|name| (sees_hidden || !name.starts_with('.')) && pattern.matches_with(name, options));
        // A name that isn't UTF-8 can't be passed on as text.
        (!names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER))).then(|| names.into_iter())
    }
}

/// A pattern as `fnmatch` reads it, where a run of stars is one star and an unclosed bracket is a character.
pub(super) fn name_pattern(text: &str) -> Option<Pattern> {
    let mut text = text.replace("[^", "[!");
    while text.contains("**") {
        text = text.replace("**", "*");
    }
    Pattern::new(&text).or_else(|_| Pattern::new(&text.replace('[', "[[]"))).ok()
}
