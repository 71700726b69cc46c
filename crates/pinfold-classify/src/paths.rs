//! What is done to each path: the tool's file capabilities, shared out by what each argument says of itself.

use pinfold_policy::Capability::{self, Exec, FileDelete, FileRead, FileWrite};

use crate::capabilities::family;
use crate::classification::{Argument, PathUse, Role};
use crate::concept::Concepts as C;
use crate::reading::{Parameter, Reading};

/// The part that a path plays beside the tool's other paths.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// Where the tool works.
    Base,
    Glob,
    Input,
    Output,
    /// What the tool acts on.
    Subject,
}

struct Paths<'p> {
    tool: &'p Reading<'p>,
    verbs: C,
    capabilities: &'p [Capability],
    /// How many paths play each part.
    counts: [usize; 5],
}

pub(crate) fn assign(tool: &Reading, parameters: &[&Parameter], capabilities: &[Capability]) -> Vec<Argument> {
    let mut paths = Paths { tool, verbs: tool.verbs(), capabilities, counts: [0; _] };
    let has_bare_name = parameters.iter().any(|path| path.leaf.is_required && is_bare_name(path));
    let parts: Vec<Part> = parameters.iter().map(|path| paths.part(path, parameters.len(), has_bare_name)).collect();
    parts.iter().for_each(|part| paths.counts.get_mut(*part as usize).into_iter().for_each(|count| *count += 1));
    let argument = |(path, part): (&&Parameter, &Part)| Argument {
        pointer: path.leaf.pointer.clone(),
        role: paths.role(path, *part),
    };
    parameters.iter().zip(&parts).map(argument).collect()
}

impl Paths<'_> {
    fn part(&self, path: &Parameter, paths: usize, has_bare_name: bool) -> Part {
        let (name, said) = (path.name.concepts, path.concepts());
        let own_name = name | path.parent.concepts;
        let writes = self.can(FileWrite);
        let runs_there = self.can(Exec) || self.capabilities.iter().any(|capability| family(*capability) == "repo");
        let is_folder = said.intersects(C::FOLDER | C::WORKSPACE | C::VCS) && !name.contains(C::FILE);
        if path.name.head().intersects(C::GLOB | C::PATTERN | C::INCLUDE) && !name.contains(C::FOLDER) {
            Part::Glob
        } else if name.contains(C::WORKDIR) || has_bare_name && name.contains(C::FOLDER) && !name.contains(C::INPUT) {
            Part::Base
        } else if own_name.contains(C::INPUT) && !name.contains(C::OUTPUT) {
            Part::Input
        } else if writes
            && (own_name.intersects(C::OUTPUT | C::SAVE | C::DOWNLOAD) || paths > 1 && name.contains(C::TARGET))
        {
            Part::Output
        } else if path.description.has(C::WORKDIR) && !said.contains(C::FILE) && (runs_there || !self.can(FileRead)) {
            Part::Base
        } else if writes && is_described_as_output(path) {
            Part::Output
        } else if runs_there
            && (is_folder || name == C::PATH && !said.contains(C::FILE) && !self.tool.name.has(C::FILE))
            && !self.verbs.contains(C::SYNC | C::COPY)
        {
            Part::Base
        } else if paths > 1 && name.intersects(C::MEDIA | C::UPLOAD)
            || path.description.first().is_some_and(|word| word.concepts.contains(C::INPUT))
        {
            Part::Input
        } else {
            Part::Subject
        }
    }

    fn role(&self, path: &Parameter, part: Part) -> Role {
        let (reads, writes, deletes) = (self.can(FileRead), self.can(FileWrite), self.can(FileDelete));
        let has_output = self.count(Part::Output) > 0;
        let has_input = self.count(Part::Input) + self.count(Part::Subject) > 0;
        let read = PathUse { reads: true, ..PathUse::default() };
        // A base is what the tool acts on, when no other path accounts for its file capabilities.
        let is_acted_on = !has_input && !self.can(Exec) && (reads || deletes || writes && !has_output);
        let mut uses = match part {
            Part::Base if !is_acted_on => return Role::WorkingFolder,
            Part::Output => return Role::Path(PathUse { writes: true, ..PathUse::default() }),
            Part::Input | Part::Subject if deletes && has_output && self.verbs.contains(C::MOVE) => {
                return Role::Path(PathUse { deletes: true, is_tree: true, ..PathUse::default() });
            }
            Part::Input if reads || has_output || self.count(Part::Subject) > 0 => read,
            _ if !(writes || deletes) || has_output && !deletes => read,
            // The other path is the one that is read.
            Part::Subject if self.count(Part::Input) > 0 => PathUse { writes, deletes, ..PathUse::default() },
            _ => PathUse { reads, writes, deletes, ..PathUse::default() },
        };
        let may_be_folder = part == Part::Base || part == Part::Glob || self.may_be_folder(path);
        uses.is_tree = may_be_folder && (uses.deletes || !self.only_names(uses));
        if part == Part::Glob {
            return Role::Filter(uses);
        }
        let is_only_start = self.count(Part::Input) + self.count(Part::Subject) <= 1 && path.leaf.parent.is_empty();
        uses.defaults_to_folder = may_be_folder && uses.reads && is_only_start && !path.leaf.is_required;
        Role::Path(uses)
    }

    fn may_be_folder(&self, path: &Parameter) -> bool {
        let wide = C::FOLDER | C::RECURSIVE;
        let recurses = self.tool.parameters.iter().any(|other| other.name.has(C::RECURSIVE));
        let is_file = path.name.has(C::FILE | C::FORMAT)
            || path.description.has(C::FILE | C::FORMAT) && !path.description.has(wide);
        let walks = self.tool.gist().intersects(wide | C::WORKSPACE)
            || self.verbs.intersects(C::SEARCH | C::LIST | C::ANALYZE | C::COPY | C::MOVE);
        path.name.has(C::FOLDER) || recurses || !is_file && (walks || path.concepts().intersects(wide | C::WORKSPACE))
    }

    /// Whether the tool lists, finds or makes entries, without opening what is beneath them.
    fn only_names(&self, uses: PathUse) -> bool {
        let tool = self.tool;
        let says = |words: &str| words.split(' ').any(|word| tool.name.has_word(word) || tool.summary.has_word(word));
        if !uses.reads {
            return !self.verbs.contains(C::EDIT) && !tool.gist().contains(C::RECURSIVE);
        }
        let is_of_entries =
            tool.name.iter().all(|word| !word.concepts.intersects(C::SOURCE | C::CODE | C::RECORD | C::PART));
        if self.verbs.contains(C::SEARCH) || tool.name.has(C::GLOB) {
            let by_content = says("content text grep ripgrep rg code line semantic");
            return is_of_entries && !by_content && (says("name filename glob") || tool.name.has(C::FILE | C::FOLDER));
        }
        let lists = self.verbs.contains(C::LIST)
            || tool.summary.has(C::LIST)
            || says("tree structure stat info metadata exist size");
        is_of_entries && lists
    }

    fn count(&self, part: Part) -> usize {
        self.counts.get(part as usize).copied().unwrap_or_default()
    }

    fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

/// Whether it is a file's name, to be joined to a folder that another argument gives.
fn is_bare_name(path: &Parameter) -> bool {
    path.name.concepts.contains(C::FILE | C::NAME)
}

/// Whether the first word of its description that gives a direction says that it is written.
fn is_described_as_output(path: &Parameter) -> bool {
    let direction =
        path.description.iter().take(8).find(|word| {
            word.concepts.intersects(C::INPUT | C::OUTPUT | C::SAVE) || word.is("new") || word.is("write")
        });
    direction.is_some_and(|word| !word.concepts.contains(C::INPUT))
}
