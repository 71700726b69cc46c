//! `find`: what its expression picks, and what is done to that.

use std::path::PathBuf;

use pinfold_policy::Capability::{FileDelete, FileRead, FileWrite};

use super::roles::Use;
use super::vocabulary::{Role, Traits};
use super::{Input, Process, Rank};
use crate::files::{self, Selection, Test};
use crate::{limits, text};

/// The tests and options that take one word, and that aren't evaluated.
const WITH_VALUE: &str = "-amin -anewer -atime -cmin -cnewer -context -ctime -fstype -gid -group -ilname -inum -iregex \
    -links -lname -mmin -mtime -newer -perm -regex -regextype -samefile -size -uid -used -user -xtype";

struct Expression<'w> {
    words: &'w [String],
    selection: Selection,
    min_depth: usize,
    commands: Vec<(bool, &'w [String])>,
    outputs: Vec<&'w str>,
    deletes: bool,
    has_action: bool,
    /// Whether it prints anything but the paths.
    is_formatted: bool,
    /// `-depth` and `-delete` come to a folder's entries before the folder, so nothing is pruned.
    prunes: bool,
}

/// Gives the hole for what it picks, if that is what it prints.
pub(super) fn apply(command: &mut Use<'_, '_>, words: &[String]) -> Option<String> {
    let folder = command.process.folder.clone();
    let selection = Selection {
        follows_links: command.invocation.has(Traits::FOLLOWS),
        folder: folder.clone().unwrap_or_default(),
        ..Selection::default()
    };
    let prunes = !words.iter().any(|word| text::is_among(word, "-depth -d -delete"));
    let (commands, outputs) = (Vec::new(), Vec::new());
    let mut expression = Expression {
        words,
        selection,
        min_depth: 0,
        commands,
        outputs,
        deletes: false,
        has_action: false,
        is_formatted: false,
        prunes,
    };
    let starts: Vec<&str> = command.invocation.all(Role::Text).collect();
    // A start that isn't known may be a part of the expression.
    let test = expression
        .any(0)
        .filter(|_| expression.words.is_empty() && !starts.iter().any(|start| start.starts_with(text::UNKNOWN)));
    let (Some(test), Some(roots)) =
        (test, starts.iter().map(|start| files::locate(folder.as_deref(), start)).collect::<Option<Vec<PathBuf>>>())
    else {
        command.findings.anything();
        return None;
    };
    let tests =
        [Test::MinDepth(expression.min_depth), test].into_iter().chain((!expression.has_action).then_some(Test::Pick));
    let selection = Selection { test: Some(Test::All(tests.collect())), ..expression.selection };
    let names = Selection { is_names_only: true, ..selection.clone() };
    starts.iter().for_each(|start| command.findings.path(FileRead, folder.as_deref(), start, Some(&names)));
    expression.outputs.iter().for_each(|path| command.file(FileWrite, path));
    let found = command.findings.disk.find(roots, selection).to_string();
    if expression.deletes {
        command.file(FileDelete, &found);
    }
    for (is_beside, words) in expression.commands {
        let words: Vec<String> = words.iter().map(|word| word.replace("{}", &found)).collect();
        let process = Process {
            folder: folder.clone().filter(|_| !is_beside),
            input: Input::unknown(),
            ..command.process.clone()
        };
        super::run(command.findings, &words, &process, Rank::Main);
    }
    (!expression.is_formatted).then_some(found)
}

impl<'w> Expression<'w> {
    fn take(&mut self) -> Option<&'w str> {
        let (word, later) = self.words.split_first()?;
        self.words = later;
        Some(word)
    }

    fn is_next(&self, words: &str) -> bool {
        self.words.first().is_some_and(|word| text::is_among(word, words))
    }

    fn any(&mut self, depth: usize) -> Option<Test> {
        let mut choices = Vec::new();
        loop {
            let mut all = Vec::new();
            while !self.words.is_empty() && !self.is_next("-o -or )") {
                all.push(self.one(depth)?);
            }
            choices.push(Test::All(all));
            if !self.is_next("-o -or") {
                return Some(Test::Any(choices));
            }
            self.take();
        }
    }

    /// `None` for what isn't understood.
    fn one(&mut self, depth: usize) -> Option<Test> {
        let word = self.take().filter(|word| text::is_known(word) && depth < limits::DEPTH)?;
        let is_action = text::is_among(
            word,
            "-print -print0 -ls -printf -fprint -fprint0 -fls -fprintf -delete -exec -execdir -ok -okdir",
        );
        self.has_action |= is_action;
        self.is_formatted |= is_action && !text::is_among(word, "-print -print0");
        match word {
            "(" => return self.any(depth + 1).filter(|_| self.take() == Some(")")),
            "!" | "-not" => return self.one(depth + 1).map(Test::negated),
            "-name" | "-iname" => return Some(Test::name(self.take()?, word == "-name")),
            "-path" | "-wholename" | "-ipath" | "-iwholename" => {
                return Some(Test::path(self.take()?, !word.starts_with("-i")));
            }
            "-prune" if self.prunes => return Some(Test::Prune),
            "-type" => {
                return Some(match self.take()? {
                    "d" => Test::IsFolder,
                    "f" => Test::IsFile,
                    _ => Test::Unknown,
                });
            }
            "-maxdepth" => self.selection.max_depth = self.take()?.parse().ok(),
            "-mindepth" => self.min_depth = self.take()?.parse().unwrap_or(0),
            "-follow" => self.selection.follows_links = true,
            "-a" | "-and" | "-true" | "-depth" | "-d" | "-xdev" | "-mount" | "-prune" => {}
            "-delete" => self.deletes = true,
            "-printf" => drop(self.take()?),
            "-fprint" | "-fprint0" | "-fls" | "-fprintf" => {
                let output = self.take()?;
                self.outputs.push(output);
                self.words = self.words.get(usize::from(word == "-fprintf")..)?;
            }
            "-exec" | "-execdir" | "-ok" | "-okdir" => {
                let is_end = |at: &usize| match self.words.get(*at).map(String::as_str) {
                    Some("+") => at.checked_sub(1).and_then(|at| self.words.get(at)).is_some_and(|word| word == "{}"),
                    word => word == Some(";"),
                };
                let (command, later) = self.words.split_at((0..self.words.len()).find(is_end)?);
                self.commands.push((word.ends_with("dir"), command));
                self.words = later.get(1..)?;
            }
            "," | "-files0-from" => return None,
            _ if text::is_among(word, WITH_VALUE) || word.starts_with("-newer") => {
                return self.take().map(|_| Test::Unknown);
            }
            _ if !is_action => return word.starts_with('-').then_some(Test::Unknown),
            _ => {}
        }
        Some(if is_action { Test::Pick } else { Test::All(Vec::new()) })
    }
}
