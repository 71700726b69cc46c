//! The scope of a `file` rule: a glob, turned into absolute patterns of one name a step.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

use super::{Anchors, NamePattern};
use crate::path::ResolvedPath;

/// How many patterns the braces of one glob may stand for.
const MAX_ALTERNATIVES: usize = 256;
/// How many names one glob may have.
const MAX_SEGMENTS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Segment {
    Name(OsString),
    Glob(NamePattern),
    /// `**`: any number of names, none included.
    Deep,
}

/// An absolute pattern. What it matches covers everything beneath.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PathPattern(pub Vec<Segment>);

impl PathPattern {
    pub(crate) fn literal(path: &Path) -> Self {
        let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        Self(names.map(|name| Segment::Name(name.as_os_str().to_owned())).collect())
    }

    /// Every pattern that `text` stands for. With `follow`, that includes where its leading symlinks lead.
    pub(crate) fn parse(text: &str, follow: bool, anchors: Anchors<'_>) -> Result<Vec<Self>, String> {
        check_spelling(text)?;
        let mut spellings = expand_braces(text)?;
        if !text.is_ascii() {
            // An accent may be one character or two, and file names are compared byte for byte.
            let forms = spellings.iter().flat_map(|s| [s.nfc().collect(), s.nfd().collect()]).collect::<Vec<String>>();
            spellings.extend(forms);
        }
        let mut patterns = Vec::new();
        for spelling in &spellings {
            let (folders, rest) = anchor(spelling, anchors)?;
            for folder in folders {
                let pattern = Self::literal(folder).extended(rest, follow)?;
                let others = if follow { pattern.through_links(anchors) } else { Vec::new() };
                for pattern in std::iter::once(pattern).chain(others) {
                    if !patterns.contains(&pattern) {
                        patterns.push(pattern);
                    }
                }
            }
        }
        Ok(patterns)
    }

    /// Reads a socket's glob, or `$NAME` for the socket in that variable, which matches nothing while unset.
    pub(crate) fn parse_socket(text: &str, anchors: Anchors<'_>) -> Result<Vec<Self>, String> {
        match text.strip_prefix('$').filter(|name| !name.contains('/')) {
            Some(name) => {
                Ok(anchors.machine.folder(name).map(|path| Self::with_links(&path, anchors)).unwrap_or_default())
            }
            None if text.is_empty() => Err("name the socket, as in `unix:/run/app.sock`".to_owned()),
            None => Self::parse(text, true, anchors),
        }
    }

    /// `path` as spelled, and as it leads.
    pub(crate) fn with_links(path: &Path, anchors: Anchors<'_>) -> Vec<Self> {
        let pattern = Self::literal(&crate::path::normalize(path));
        let mut patterns = pattern.through_links(anchors);
        patterns.push(pattern);
        patterns
    }

    fn extended(mut self, text: &str, strict: bool) -> Result<Self, String> {
        for name in text.split('/').filter(|name| !matches!(*name, "" | ".")) {
            match (name, self.0.last()) {
                ("..", Some(Segment::Glob(_) | Segment::Deep)) => return Err("`..` can't follow a wildcard".to_owned()),
                ("..", _) => drop(self.0.pop()),
                ("**", Some(Segment::Deep)) => {}
                ("**", _) => self.0.push(Segment::Deep),
                _ if name.contains("**") => {
                    let apart = name.replace("**", "**/*");
                    return Err(format!("`**` must stand alone between slashes; did you mean `{apart}`?"));
                }
                _ => self.0.push(match NamePattern::new(name) {
                    // An allow on a folder that is really named `[id]` means that folder alone.
                    NamePattern::Glob(_) if !strict && self.is_entry(name) => Segment::Name(name.into()),
                    NamePattern::Literal(name) => Segment::Name(name.into()),
                    glob => Segment::Glob(glob),
                }),
            }
        }
        if self.0.last() == Some(&Segment::Deep) {
            self.0.pop();
        }
        Ok(self)
    }

    fn is_entry(&self, name: &str) -> bool {
        let (folder, rest) = self.split();
        !name.contains(['*', '?']) && rest.is_empty() && folder.join(name).exists()
    }

    /// The same pattern at each place that the symlinks in its fixed part lead through.
    fn through_links(&self, anchors: Anchors<'_>) -> Vec<Self> {
        let (fixed, rest) = self.split();
        let mut real = std::iter::once(anchors.workspace).chain(anchors.machine.home.as_deref());
        let known = real.find(|folder| fixed.starts_with(folder)).unwrap_or(anchors.workspace);
        let Ok(resolved) = ResolvedPath::resolve_from(known, &fixed) else { return Vec::new() };
        let places = resolved.aliases().chain([resolved.as_path()]).filter(|place| *place != fixed);
        places.map(|place| Self([Self::literal(place).0.as_slice(), rest].concat())).collect()
    }

    /// Every entry of a folder, and not the folder.
    pub(crate) fn entries_of(folder: &Path) -> Self {
        Self([Self::literal(folder).0, vec![Segment::Glob(NamePattern::new("*"))]].concat())
    }

    /// The path up to the first wildcard, and the segments from there on.
    pub(crate) fn split(&self) -> (PathBuf, &[Segment]) {
        let mut fixed = PathBuf::from("/");
        let mut rest = self.0.as_slice();
        while let Some((Segment::Name(name), tail)) = rest.split_first() {
            fixed.push(name);
            rest = tail;
        }
        (fixed, rest)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// A path that the pattern matches. A glob matches its own text, so that text serves.
    pub(crate) fn example(&self) -> PathBuf {
        Path::new("/").join(self.0.iter().filter_map(Segment::text).collect::<PathBuf>())
    }

    /// Whether every path that `other` matches surely matches this too.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        // The places in `other` that the segments so far can have reached.
        let mut reached = vec![0];
        for wide in &self.0 {
            reached = match (wide, reached.first()) {
                (_, None) => return false,
                (Segment::Deep, Some(first)) => (*first..=other.0.len()).collect(),
                _ => {
                    let fits = |at: &usize| other.0.get(*at).is_some_and(|narrow| wide.covers(narrow));
                    reached.into_iter().filter(fits).map(|at| at + 1).collect()
                }
            };
        }
        !reached.is_empty()
    }
}

impl Segment {
    pub(crate) fn text(&self) -> Option<&OsStr> {
        match self {
            Self::Name(name) => Some(name),
            Self::Glob(glob) => Some(glob.as_str().as_ref()),
            Self::Deep => None,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Glob(wide), Self::Name(name)) => wide.matches(&name.to_string_lossy()),
            (Self::Glob(wide), Self::Glob(narrow)) => wide.covers(narrow),
            _ => self == other,
        }
    }
}

/// Refuses spellings from other tools that would be taken as odd file names and so guard nothing.
fn check_spelling(text: &str) -> Result<(), String> {
    let cause = if text.contains('\\') {
        format!("separate folders with `/`, as in `{}`", text.replace('\\', "/"))
    } else if text.contains(char::is_control) {
        "the path holds a control character; separate folders with `/`, since `\\` starts an escape".to_owned()
    } else if text.starts_with('$') || text.starts_with("%") && text.get(1..).is_some_and(|rest| rest.contains('%')) {
        "variables aren't expanded in a path; write `~` for the home folder, or `./` before such a name".to_owned()
    } else if text.starts_with('!') {
        "`!` doesn't negate; use `except`, or write `./` before such a name".to_owned()
    } else if text.starts_with('~') && text != "~" && !text.starts_with("~/") {
        "only `~` and `~/…` are expanded; write the whole path, or `./` before such a name".to_owned()
    } else if text.split('/').count() > MAX_SEGMENTS {
        format!("a glob has at most {MAX_SEGMENTS} names")
    } else {
        return Ok(());
    };
    Err(cause)
}

fn anchor<'a>(text: &'a str, anchors: Anchors<'a>) -> Result<(Vec<&'a Path>, &'a str), String> {
    if text.starts_with('/') {
        Ok((vec![Path::new("/")], text))
    } else if text == "~" || text.starts_with("~/") {
        // Without a home folder, there is nothing for the rule to match.
        Ok((anchors.machine.home.as_deref().into_iter().collect(), text.trim_start_matches('~')))
    } else if text.is_empty() {
        Err("one of the alternatives in braces is empty".to_owned())
    } else if text == ".." || text.starts_with("../") {
        // A worktree's surroundings aren't the workspace's.
        Ok((vec![anchors.workspace], text))
    } else {
        Ok((anchors.folders.iter().map(PathBuf::as_path).collect(), text))
    }
}

/// Spells out `{a,b}`. Braces without a comma are ordinary characters.
fn expand_braces(text: &str) -> Result<Vec<String>, String> {
    let (mut pending, mut done) = (vec![text.to_owned()], Vec::new());
    while let Some(text) = pending.pop() {
        let innermost = text.match_indices('{').rev().find_map(|(open, _)| {
            let (before, rest) = text.split_at(open);
            let (choices, after) = rest.strip_prefix('{')?.split_once('}')?;
            choices.contains(',').then_some((before, choices, after))
        });
        match innermost {
            Some((before, choices, after)) => {
                pending.extend(choices.rsplit(',').map(|choice| format!("{before}{}{after}", choice.trim())));
            }
            None => done.push(text),
        }
        if pending.len() + done.len() > MAX_ALTERNATIVES {
            return Err(format!("the braces stand for more than {MAX_ALTERNATIVES} paths"));
        }
    }
    Ok(done)
}
