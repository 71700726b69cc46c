//! Looks through a tree for what the rules forbid. Where they can't differ beneath a folder, it isn't listed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;
use ignore::{DirEntry, Walk, WalkBuilder};
use pinfold_policy::{Access, Capability, Cursor, Effect, Objection, ResolvedPath, Target, slowly};

use super::selection::{Entry, Outcome, Selection};
use crate::findings::Findings;
use crate::limits;

/// How many forbidden places of one tree are reported.
pub const MAX_REPORTED: usize = 16;

/// A folder on the way down.
struct Level<'a> {
    rules: Cursor<'a>,
    /// The depth of the topmost forbidden folder at or above this one.
    closed_at: Option<usize>,
    is_picked_whole: bool,
}

impl Findings<'_> {
    /// Judges `capability` on what `selection` picks in the folder `source`, as if that stood at `place`.
    pub(crate) fn walk(&mut self, capability: Capability, source: &Path, place: &Path, selection: &Selection) {
        if self.policy.is_remote() {
            return self.suppose_tree(capability, place, selection);
        }
        let is_followed = capability != Capability::FileDelete || !source.is_symlink() || selection.follows_links;
        if is_followed && !selection.is_names_only && source.is_dir() {
            self.works_through(capability, place);
        }
        if self.is_delegated(capability) || !is_followed || !source.is_dir() && selection.handed_on.is_none() {
            return;
        }
        if selection.follows_links && self.disk.has_new_links() {
            self.unseen(capability);
        }
        let (mut pending, mut done) = (vec![(source.to_owned(), place.to_owned())], Vec::new());
        while let Some((source, place)) = pending.pop() {
            let Ok(real) = ResolvedPath::resolve(&place, Path::new("")) else { return self.unseen(capability) };
            if done.contains(&real.as_path().to_owned()) {
                continue;
            }
            done.push(real.as_path().to_owned());
            let Some(links) = slowly(|| self.look(capability, &source, real.as_path(), selection)) else {
                let why = format!("A call's folders are looked through for {} entries at most", limits::ENTRIES);
                return self.unseen_since(capability, &why);
            };
            pending.extend(links.into_iter().map(|link| (link.clone(), link)));
        }
    }

    /// Gives the links to folders that are yet to be followed, or `None` if the tree is too large.
    fn look(
        &mut self,
        capability: Capability,
        source: &Path,
        place: &Path,
        selection: &Selection,
    ) -> Option<Vec<PathBuf>> {
        let (rules, needed) = (self.file_rules(), Access::from(capability));
        let opens_links =
            selection.follows_links || selection.handed_on.is_some() && capability != Capability::FileDelete;
        let (mut levels, mut links, mut reported) = (Vec::<Level<'_>>::new(), Vec::new(), Vec::new());
        let mut entries = Entries::new(source, selection);
        while let Some(entry) = entries.next().filter(|_| reported.len() < MAX_REPORTED) {
            self.disk.may_look().then_some(())?;
            levels.truncate(entry.depth());
            let parent = levels.last();
            let here = parent.map_or_else(|| rules.at(place), |parent| parent.rules.entry(entry.file_name()));
            let is_open = here.access.contains(needed);
            let closed_at = (!is_open).then(|| parent.and_then(|parent| parent.closed_at).unwrap_or(entry.depth()));
            let is_folder = match entry.path_is_symlink() {
                true => (selection.follows_links || parent.is_none()) && entry.path().is_dir(),
                false => entry.file_type().is_some_and(|kind| kind.is_dir()),
            };
            let outcome = outcome(&entry, is_folder, selection);
            let is_inherited = parent.is_some_and(|parent| parent.is_picked_whole);
            let is_picked = outcome.is_picked || is_inherited;

            let forbidden = match capability {
                _ if selection.is_names_only => parent.and_then(|parent| parent.closed_at),
                Capability::FileRead if is_folder && selection.handed_on.is_none() => None,
                _ => closed_at,
            };
            // A closed folder is named in place of what it holds, whose names are its secret too.
            if let Some(depth) = forbidden.filter(|_| is_picked) {
                let inside = entry.path().strip_prefix(source).unwrap_or(Path::new(""));
                let path: PathBuf = place.iter().chain(inside.iter().take(depth)).collect();
                if !reported.contains(&path) {
                    reported.push(path.clone());
                    self.report(capability, ResolvedPath::real(path), selection);
                }
            }
            if entry.path_is_symlink() && parent.is_some() && opens_links {
                if is_folder && !outcome.is_pruned {
                    links.push(entry.path().to_owned());
                } else if is_picked && !selection.is_names_only {
                    self.report(capability, ResolvedPath::resolve(entry.path(), Path::new("")).ok()?, selection);
                }
            }

            let is_picked_whole = is_picked && selection.handed_on == Some(true);
            let is_settled = if is_open { !opens_links } else { is_picked && forbidden.is_some() };
            if outcome.is_pruned && !is_picked_whole || is_settled && !here.could_differ_beneath() {
                entries.skip(&entry);
            }
            levels.push(Level { rules: here, closed_at, is_picked_whole });
        }
        Some(links)
    }

    fn report(&mut self, capability: Capability, path: ResolvedPath, selection: &Selection) {
        let entry = Effect { capability, target: Target::File(path.clone()) };
        match self.judge.objection_to(&entry) {
            None => {}
            // Nobody can approve this, so it isn't asked.
            Some(Objection::Seal) if !selection.is_uncertain => self.add(entry),
            Some(_) => self.add(Effect { capability, target: Target::Within(path) }),
        }
    }
}

fn outcome(entry: &DirEntry, is_folder: bool, selection: &Selection) -> Outcome {
    let Some(test) = &selection.test else { return Outcome { is_picked: true, is_pruned: false } };
    let (whole, start) = (entry.path().to_string_lossy(), selection.folder.join(""));
    // By text, since `./` at the start is part of what a pattern sees.
    let path = Path::new(start.to_str().and_then(|start| whole.strip_prefix(start)).unwrap_or(&whole));
    let is_file = !is_folder && (selection.follows_links || !entry.path_is_symlink());
    let mut outcome = Outcome::default();
    test.run(&Entry { path, is_folder, is_file, depth: entry.depth() }, true, &mut outcome);
    outcome
}

/// The entries of a tree, from its root, as ripgrep's own walker gives them.
struct Entries {
    walk: Walk,
    /// The folder whose entries are to be left out.
    skipped: Arc<Mutex<Option<PathBuf>>>,
}

impl Entries {
    fn new(root: &Path, selection: &Selection) -> Self {
        // Overrides are matched against the path from their folder, which a `.` on the way would spoil.
        let mut builder =
            WalkBuilder::new(if selection.overrides.is_some() { root.iter().collect() } else { root.to_owned() });
        builder.standard_filters(selection.obeys_ignore_files).hidden(selection.skips_hidden);
        builder.max_depth(selection.max_depth);
        if selection.obeys_ignore_files {
            builder.add_custom_ignore_filename(".rgignore");
        }
        if let Some((folder, globs)) = &selection.overrides {
            let mut overrides = OverrideBuilder::new(folder);
            let built =
                globs.iter().try_for_each(|glob| overrides.add(glob).map(drop)).and_then(|()| overrides.build());
            match built {
                Ok(overrides) => builder.overrides(overrides),
                Err(_) => builder.standard_filters(false),
            };
        }
        if !selection.kinds.is_empty() {
            let mut types = TypesBuilder::new();
            selection.kinds.iter().fold(types.add_defaults(), |types, kind| types.select(kind));
            match types.build() {
                Ok(types) => builder.types(types),
                Err(_) => builder.hidden(false),
            };
        }
        let skipped = Arc::new(Mutex::new(None::<PathBuf>));
        let shared = Arc::clone(&skipped);
        let skips_git = selection.skips_git && selection.obeys_ignore_files && selection.overrides.is_none();
        builder.filter_entry(move |entry| {
            let is_skipped = shared.lock().is_ok_and(|skipped| skipped.as_deref() == entry.path().parent());
            !(is_skipped || skips_git && entry.file_name() == ".git")
        });
        Self { walk: builder.build(), skipped }
    }

    /// What can't be listed here can't be listed by the program either.
    fn next(&mut self) -> Option<DirEntry> {
        self.walk.find_map(Result::ok)
    }

    fn skip(&self, entry: &DirEntry) {
        if let (true, Ok(mut skipped)) = (entry.file_type().is_some_and(|kind| !kind.is_file()), self.skipped.lock()) {
            *skipped = Some(entry.path().to_owned());
        }
    }
}
