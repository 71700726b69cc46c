//! What is done to each path: the tool's file capabilities, shared out by what each argument says of itself.

use pinfold_policy::Capability::{self, Exec, FileDelete, FileRead, FileWrite};

use crate::classification::{Argument, PathUse, Role};
use crate::concept::Concepts as C;
use crate::outputs::family;
use crate::reading::{Parameter, Reading};
use crate::words::Word;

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
    let parts: Vec<Part> =
        parameters.iter().map(|path| paths.part(path, parameters.len() > 1, has_bare_name)).collect();
    parts.iter().for_each(|part| paths.counts.get_mut(*part as usize).into_iter().for_each(|count| *count += 1));
    let argument = |(path, part): (&&Parameter, &Part)| Argument {
        pointer: path.leaf.pointer.clone(),
        role: paths.role(path, *part),
    };
    parameters.iter().zip(&parts).map(argument).collect()
}

impl Paths<'_> {
    fn part(&self, path: &Parameter, has_company: bool, has_bare_name: bool) -> Part {
        let name = path.name.concepts;
        let full_name = name | path.parent.concepts;
        let writes = self.can(FileWrite);
        if has_company && writes && self.says("symlink symboliclink hardlink") {
            // A link's `target` is the one that is there already.
            let is_link = path.name.has_word("link") || name.contains(C::OUTPUT) || name == C::PATH;
            if is_link { Part::Output } else { Part::Input }
        } else if path.name.head().intersects(C::GLOB | C::PATTERN | C::INCLUDE) && !name.contains(C::FOLDER) {
            Part::Glob
        } else if name.contains(C::WORKDIR) || has_bare_name && name.contains(C::FOLDER) && !name.contains(C::INPUT) {
            Part::Base
        } else if full_name.contains(C::INPUT) && !name.contains(C::OUTPUT) {
            Part::Input
        } else if is_said_to_be_saved(path)
            || writes && has_company && name.contains(C::TARGET)
            || (writes || !self.can(FileRead)) && is_described_as_output(path)
        {
            Part::Output
        } else if self.is_base(path, has_company) {
            Part::Base
        } else if has_company && name.intersects(C::MEDIA | C::UPLOAD)
            || path.description.first().is_some_and(|word| word.concepts.contains(C::INPUT))
        {
            Part::Input
        } else {
            Part::Subject
        }
    }

    /// Whether a path that is not named as a working folder is one all the same.
    fn is_base(&self, path: &Parameter, has_company: bool) -> bool {
        let name = path.name.concepts;
        if is_file(path) || name.contains(C::TARGET) || self.verbs.contains(C::SYNC | C::COPY) {
            return false;
        }
        let is_root = name.intersects(C::LOCATION | C::WORKSPACE)
            && (name & C::TOPICS).difference(C::WORKSPACE | C::FOLDER).is_empty();
        let is_folder = path.concepts().intersects(C::FOLDER | C::WORKSPACE | C::VCS)
            || name == C::PATH && !self.tool.name.has(C::FILE);
        // A tool with no capability at all can only be choosing the folder for later calls.
        has_company && is_root || is_folder && (self.runs_there() || self.capabilities.is_empty())
    }

    fn runs_there(&self) -> bool {
        self.can(Exec) || self.capabilities.iter().any(|capability| family(*capability) == "repo")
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
            Part::Input | Part::Subject if deletes && has_output && self.verbs & (C::MOVE | C::READ) == C::MOVE => {
                return Role::Path(PathUse { deletes: true, is_tree: true, ..PathUse::default() });
            }
            Part::Subject if is_bare_name(path) && writes && !reads && !self.runs_there() => {
                PathUse { writes, ..PathUse::default() }
            }
            Part::Glob if reads => read,
            // What is converted is read, even if the result's path is not an argument.
            Part::Subject | Part::Base if reads && self.verbs.contains(C::CONVERT) => read,
            Part::Input if reads || has_output || self.count(Part::Subject) > 0 => read,
            _ if !deletes && (has_output || !writes) => read,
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
        let walks = self.tool.gist().intersects(wide | C::WORKSPACE)
            || self.verbs.intersects(C::SEARCH | C::LIST | C::ANALYZE | C::COPY | C::MOVE);
        path.name.has(C::FOLDER)
            || recurses
            || !is_file(path) && (walks || path.concepts().intersects(wide | C::WORKSPACE))
    }

    /// Whether the tool lists, finds or makes entries, without opening what is beneath them.
    fn only_names(&self, uses: PathUse) -> bool {
        let tool = self.tool;
        if !uses.reads {
            return !self.verbs.intersects(C::EDIT | C::MOVE) && !tool.gist().contains(C::RECURSIVE);
        }
        let inside_files = C::SOURCE | C::CODE | C::RECORD | C::PART;
        let is_of_entries = tool.name.iter().all(|word| word.is("entry") || !word.concepts.intersects(inside_files));
        if self.verbs.contains(C::SEARCH) || tool.name.has(C::GLOB) {
            let by_content =
                self.says("content text grep ripgrep rg code line semantic") || tool.details.has_word("content");
            return is_of_entries
                && !by_content
                && (self.says("name filename glob") || tool.name.has(C::FILE | C::FOLDER));
        }
        let lists = self.verbs.contains(C::LIST)
            || tool.summary.has(C::LIST)
            || self.says("tree structure stat info metadata exist size");
        is_of_entries && lists
    }

    /// Whether the tool's name or summary has one of these words.
    fn says(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.tool.name.has_word(word) || self.tool.summary.has_word(word))
    }

    fn count(&self, part: Part) -> usize {
        self.counts.get(part as usize).copied().unwrap_or_default()
    }

    fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

/// Whether it is said to be a file, and not perhaps a folder.
fn is_file(path: &Parameter) -> bool {
    let files = C::FILE | C::FORMAT | C::OFFICE | C::MEDIA | C::CODE;
    // `a file in the directory` is a file, but `a file or directory` may not be.
    let kinds = || path.description.iter().skip_while(|word| !word.concepts.intersects(files | C::FOLDER));
    let offers_folder =
        kinds().take(2).any(|word| word.concepts.contains(C::FOLDER) && !word.concepts.contains(C::WORKDIR));
    !path.name.has(C::FOLDER) && !offers_folder && path.concepts().intersects(files)
}

/// Whether it is a file's name, to be joined to a folder that another argument gives.
fn is_bare_name(path: &Parameter) -> bool {
    path.name.concepts.contains(C::FILE | C::NAME)
}

/// Whether its own words leave no doubt that it is written, whatever the rest of the tool does.
pub(crate) fn is_said_to_be_saved(path: &Parameter) -> bool {
    let is_named = (path.name.concepts | path.parent.concepts).intersects(C::OUTPUT | C::SAVE | C::DOWNLOAD);
    is_named || is_described_as_output(path) && path.description.has_word("save")
}

/// Whether the first word of its description that gives a direction says that it is written.
fn is_described_as_output(path: &Parameter) -> bool {
    let is_output = |word: &Word| {
        word.concepts.contains(C::OUTPUT) || ["save", "store", "write", "new"].iter().any(|known| word.is(known))
    };
    let is_input = |word: &Word| word.concepts.intersects(C::INPUT | C::LOAD | C::UPLOAD) || word.is("read");
    path.description.iter().take(12).find(|word| is_output(word) || is_input(word)).is_some_and(is_output)
}
