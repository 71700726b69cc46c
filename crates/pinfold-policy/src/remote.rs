//! A workspace whose files are on other machines. Its paths are matched as text, and this disk says nothing of them.
//!
//! The first root, wildcards and all, stands for the workspace. A path under any root is moved to that one.

use std::path::{Path, PathBuf};

use crate::capability::{Capabilities, Capability};
use crate::decision::Verdict;
use crate::effect::{Effect, Target};
use crate::judge::Judge;
use crate::path::{ResolvedPath, normalize};
use crate::policy::Policy;
use crate::rule::{Rule, Standing};
use crate::scope::{NamePattern, PathPattern, Scope, Segment};

/// Where the workspace is on the agents' machines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roots(pub(crate) Vec<PathBuf>);

/// The rest of `path`, if it is under the folder whose names match those of `root`.
fn under(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut names = path.iter();
    let fits = |wanted: &std::ffi::OsStr| {
        names.next().is_some_and(|name| NamePattern::new(&wanted.to_string_lossy()).matches(&name.to_string_lossy()))
    };
    root.iter().all(fits).then(|| names.collect())
}

/// The home folder that a root is in.
fn home_of(root: &Path) -> Option<PathBuf> {
    let depth = [("/home", 3), ("/Users", 3), ("/root", 2)].iter().find(|(top, _)| root.starts_with(top))?.1;
    Some(root.iter().take(depth).collect())
}

impl Roots {
    pub(crate) fn parse_one(text: &str) -> Result<PathBuf, String> {
        let root = Path::new(text.trim());
        if !root.has_root() || root.parent().is_none() || root.iter().any(|name| name == "..") {
            Err("a root is a folder's whole path on the agents' machines, such as `/home/*/app`".to_owned())
        } else if text.contains("**") || text.contains('{') {
            Err("`*` stands for one name of a root; list each other place as a root of its own".to_owned())
        } else {
            Ok(normalize(root))
        }
    }

    /// Whether the files are here after all.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn workspace(&self) -> PathBuf {
        self.0.first().cloned().unwrap_or_default()
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.0.iter().find_map(|root| home_of(root)).unwrap_or_else(|| "/~".into())
    }

    fn place(&self, path: &Path) -> PathBuf {
        let inside = self.0.iter().find_map(|root| Some((self.workspace(), under(root, path)?)));
        let at_home = || self.0.iter().find_map(|root| Some((self.home(), under(&home_of(root)?, path)?)));
        let placed = inside.or_else(at_home).map(|(folder, rest)| folder.iter().chain(&rest).collect());
        placed.unwrap_or_else(|| path.to_owned())
    }

    /// A placed path as it is spelled under each other root, which a deny may name.
    fn under_the_others(&self, placed: &Path) -> impl Iterator<Item = PathBuf> {
        let rest = placed.strip_prefix(self.workspace()).ok();
        self.0.iter().skip(1).filter_map(move |root| Some(root.iter().chain(rest?).collect()))
    }

    /// Any other path may be a second way into the workspace, so no allow settles it.
    pub(crate) fn rule(&self) -> Rule {
        Rule {
            text: "remote_workspace".to_owned(),
            except: vec![Scope::Paths(vec![PathPattern::literal(&self.workspace())])],
            ..Rule::new(Verdict::Ask, Capabilities::FILE, Scope::Everywhere, Standing::Remote)
        }
    }
}

impl Policy {
    /// Whether its files are on other machines.
    pub fn is_remote(&self) -> bool {
        !self.roots.is_empty()
    }

    /// `effect` as this policy knows it. For remote files, that is by the spelling alone.
    pub fn place(&self, effect: Effect) -> Effect {
        let placed = |path: &ResolvedPath| {
            let real = self.roots.place(path.spelled());
            ResolvedPath::taken_for(path.spelled(), self.roots.under_the_others(&real).collect(), real)
        };
        match &effect.target {
            Target::File(path) if self.is_remote() => Effect { target: Target::File(placed(path)), ..effect },
            Target::Within(path) if self.is_remote() => Effect { target: Target::Within(placed(path)), ..effect },
            _ => effect,
        }
    }
}

impl Judge<'_> {
    /// For each deny or ask that could cover a match of `glob`, such a path.
    pub fn could_forbid(&self, capability: Capability, glob: &Path) -> Vec<PathBuf> {
        let placed = self.policy.roots.place(&normalize(glob));
        let spellings = self.policy.roots.under_the_others(&placed).chain([placed.clone()]);
        spellings.flat_map(|spelling| self.could_forbid_at(capability, &spelling)).collect()
    }

    fn could_forbid_at(&self, capability: Capability, placed: &Path) -> Vec<PathBuf> {
        // The wildcards of a root stand for the one folder that the agent is in.
        let mut folders = self.policy.roots.0.iter().cloned().chain([self.policy.roots.home()]);
        let fixed = folders.find(|folder| placed.starts_with(folder)).map_or(0, |folder| folder.iter().count());
        let name = |(at, name): (usize, &std::ffi::OsStr)| match NamePattern::new(&name.to_string_lossy()) {
            _ if at < fixed => Segment::Name(name.to_owned()),
            _ if name == "**" => Segment::Deep,
            NamePattern::Literal(_) => Segment::Name(name.to_owned()),
            glob => Segment::Glob(glob),
        };
        let reach: Vec<Segment> = placed.iter().enumerate().skip(1).map(name).collect();
        let rules = (0..self.policy.layers.len()).flat_map(|at| self.in_force(capability, at));
        let rules = rules.filter(|rule| !rule.allows() && rule.layer.is_some());
        rules.flat_map(|rule| rule.scope.paths()).filter_map(|pattern| meeting(&pattern.0, &reach)).collect()
    }
}

/// A path that `rule` matches, and that is one that `reach` names or is above one.
fn meeting(rule: &[Segment], reach: &[Segment]) -> Option<PathBuf> {
    // Each pair of places in the two, with a path that leads there.
    let (mut pending, mut seen) = (vec![(0, 0, PathBuf::from("/"))], std::collections::HashSet::new());
    while let Some((at, along, path)) = pending.pop() {
        if !seen.insert((at, along)) {
            continue;
        }
        match (rule.get(at), reach.get(along)) {
            (None, _) => return Some(path),
            (Some(_), None) => {}
            (Some(Segment::Deep), Some(other)) => {
                pending.extend([(at, along + 1, path.iter().chain(other.text()).collect()), (at + 1, along, path)]);
            }
            (Some(own), Some(Segment::Deep)) => {
                pending.extend([(at + 1, along, path.iter().chain(own.text()).collect()), (at, along + 1, path)]);
            }
            (Some(own), Some(other)) => pending.extend(common(own, other).map(|it| (at + 1, along + 1, path.join(it)))),
        }
    }
    None
}

/// A name that a rule's segment and a call's could both match. As in a shell, a call's wildcard skips hidden names.
fn common(rule: &Segment, reach: &Segment) -> Option<String> {
    let (own, other) = (rule.text()?.to_str()?, reach.text()?.to_str()?);
    match (rule, reach) {
        (Segment::Glob(glob), Segment::Name(_)) => glob.matches(other).then(|| other.to_owned()),
        (_, Segment::Glob(_)) if own.starts_with('.') && !other.starts_with('.') => None,
        (Segment::Glob(glob), Segment::Glob(wanted)) => {
            let ((start, end), (wanted_start, wanted_end)) = (glob.affixes(), wanted.affixes());
            let fits = (start.starts_with(wanted_start) || wanted_start.starts_with(start))
                && (end.ends_with(wanted_end) || wanted_end.ends_with(end));
            fits.then(|| own.to_owned())
        }
        (_, Segment::Glob(wanted)) => wanted.matches(own).then(|| own.to_owned()),
        _ => (own == other).then(|| own.to_owned()),
    }
}
