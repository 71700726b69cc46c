//! What has been found in a call so far, and how much a finding counts where it is made.

mod bounds;
mod sandboxed;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use pinfold_policy::{
    Caller, Capability, Conduct, Effect, FileAccess, Judge, Machine, Objection, Policy, ResolvedPath, Target,
};

use crate::files::Disk;
use crate::{AnalysisError, limits, text};

/// What any program can do without starting another.
const OWN: [Capability; 4] = [Capability::FileRead, Capability::FileWrite, Capability::FileDelete, Capability::Network];

bitflags::bitflags! {
    /// The circumstances of what is being read.
    #[derive(Clone, Copy, Default)]
    pub(crate) struct Mode: u8 {
        /// It is a command or code, which a sandbox judges better than a reading can.
        const PROGRAM = 1;
        /// It may never be reached, or its failure is provided for.
        const TENTATIVE = 2;
        /// It runs on another machine or in a container, whose files and network aren't these.
        const ELSEWHERE = 4;
        /// Nothing shows that it happens, and nothing rules it out.
        const POSSIBLE = 8;
        /// It is opaque anyway, so that only what it shows counts.
        const SHOWN = 16;
    }
}

pub(crate) struct Findings<'a> {
    pub policy: &'a Arc<Policy>,
    pub judge: Judge<'a>,
    /// Where the call is made.
    pub folder: &'a Path,
    pub disk: Disk,
    /// Where in the call the reading is, as a sentence.
    pub origin: Option<String>,
    /// How many SQL statements so far may change a database.
    pub database_changes: usize,
    caller: Caller<'a>,
    rules: OnceCell<FileAccess>,
    effects: IndexMap<Effect, Option<String>, foldhash::fast::RandomState>,
    /// Commands such as `cd` and `env`, which need no allow beside one that does the work.
    incidental: Vec<Effect>,
    last_incidental: Option<Effect>,
    /// Whether an earlier part of the call could have started a server.
    may_listen: bool,
    conduct: Conduct,
    mode: Mode,
    depth: usize,
    steps: usize,
    bytes: usize,
    handled: usize,
    refusal: Option<String>,
}

impl<'a> Findings<'a> {
    pub(crate) fn new(policy: &'a Arc<Policy>, caller: Caller<'a>, folder: &'a Path) -> Self {
        Self {
            policy,
            judge: policy.judge(caller),
            folder,
            disk: Disk::default(),
            origin: None,
            database_changes: 0,
            caller,
            rules: OnceCell::new(),
            effects: IndexMap::default(),
            incidental: Vec::new(),
            last_incidental: None,
            may_listen: false,
            conduct: Conduct::default(),
            mode: Mode::default(),
            depth: 0,
            steps: 0,
            bytes: 0,
            handled: 0,
            refusal: None,
        }
    }

    pub(crate) fn finish(mut self) -> Result<Conduct, AnalysisError> {
        if let Some(refusal) = self.refusal {
            return Err(AnalysisError(refusal));
        }
        if !self.has_main_command() {
            self.effects.extend(self.incidental.into_iter().map(|effect| (effect, None)));
        }
        let is_new = |effect: &&Effect| {
            effect.capability == Capability::FileWrite
                && !effect.is_on_a_device()
                && matches!(&effect.target, Target::File(path) if self.disk.is_new_file(path.as_path()))
        };
        self.conduct.new_files = self.effects.keys().filter(is_new).count() as u64;
        Ok(Conduct { effects: self.effects.into_iter().collect(), ..self.conduct })
    }

    fn has_main_command(&self) -> bool {
        self.effects.keys().any(|effect| effect.capability == Capability::Exec)
    }

    pub(crate) fn has_command(&self) -> bool {
        !self.incidental.is_empty() || self.has_main_command()
    }

    pub(crate) fn machine(&self) -> &'a Machine {
        self.policy.machine()
    }

    pub(crate) fn is_sandboxed(&self) -> bool {
        self.caller.sandboxed
    }

    pub(crate) fn file_rules(&self) -> FileAccess {
        self.rules.get_or_init(|| FileAccess::of(self.policy, self.caller)).clone()
    }

    /// Something that the call does.
    pub(crate) fn add(&mut self, effect: Effect) {
        let effect = self.policy.place(effect);
        if self.mode.contains(Mode::ELSEWHERE) {
            self.add_if(Objection::Blanket, effect);
        } else if !self.is_delegated(effect.capability) || self.is_certain_in_sandbox(&effect) {
            self.record(effect);
        } else if effect == Effect::unseen(Capability::Network) {
            self.may_listen = true;
        }
    }

    /// Something that the call may do, or does in passing. It counts only against an objection of this weight.
    pub(crate) fn add_if(&mut self, weight: Objection, effect: Effect) {
        let effect = self.policy.place(effect);
        if !self.is_delegated(effect.capability) && self.judge.objection_to(&effect) >= Some(weight) {
            self.record(effect);
        }
    }

    /// The last incidental command turns out to do the work, as a shell that runs a file does.
    pub(crate) fn promote_incidental(&mut self) {
        self.last_incidental.take().into_iter().for_each(|command| self.add(command));
    }

    pub(crate) fn add_incidental(&mut self, command: Effect) {
        self.last_incidental = Some(command.clone());
        self.add_if(Objection::Blanket, command.clone());
        if !self.incidental.contains(&command) && self.incidental.len() < limits::DEPTH {
            self.incidental.push(command);
        }
    }

    fn record(&mut self, effect: Effect) {
        if !self.step() || effect.target == Target::Unseen && self.mode.contains(Mode::SHOWN) {
            return;
        }
        let (capability, possible) = (effect.capability, &mut self.conduct.possible);
        if effect.target == Target::Unseen && self.mode.contains(Mode::POSSIBLE) {
            possible.extend((!self.effects.contains_key(&effect)).then_some(capability));
        } else if effect.target == Target::Unseen && possible.contains(&capability) {
            possible.retain(|other| *other != capability);
            self.effects.shift_remove(&effect);
        }
        self.effects.entry(effect).or_insert_with(|| self.origin.clone());
    }

    pub(crate) fn unseen(&mut self, capability: Capability) {
        self.add(Effect::unseen(capability));
    }

    /// An effect on a table, a repository or a recipient.
    pub(crate) fn named(&mut self, capability: Capability, name: &str) {
        let name = Some(name.trim()).filter(|name| text::is_known(name) && !name.is_empty());
        self.add(Effect { capability, target: name.map_or(Target::Unseen, |name| Target::Name(name.to_owned())) });
    }

    /// An unseen target, with a sentence on why.
    pub(crate) fn unseen_since(&mut self, capability: Capability, why: &str) {
        let origin = self.origin.replace(why.to_owned());
        self.unseen(capability);
        self.origin = origin;
    }

    pub(crate) fn works_through(&mut self, capability: Capability, folder: &Path) {
        let real = ResolvedPath::resolve(folder, Path::new("")).ok().filter(|_| !self.mode.contains(Mode::ELSEWHERE));
        self.conduct.trees.extend(real.map(|real| (capability, real.as_path().to_owned())));
    }

    /// The call makes this folder, and would take an empty one in its place.
    pub(crate) fn fills(&mut self, folder: &Path) {
        let real = ResolvedPath::resolve(folder, Path::new("")).ok().filter(|_| !self.mode.contains(Mode::ELSEWHERE));
        self.conduct.fills.extend(real.map(|real| real.as_path().to_owned()));
    }

    /// Whether an earlier part of the call has created the file at `path`.
    pub(crate) fn has_created(&self, path: &Path) -> bool {
        let is_written = |effect| self.effects.contains_key(&effect);
        path.symlink_metadata().is_err()
            && self.disk.is_new_file(&pinfold_policy::normalize(path))
            && Effect::file(Capability::FileWrite, Path::new("/"), path).is_ok_and(is_written)
    }

    /// The call hands a tool this much text to write.
    pub(crate) fn writes(&mut self, bytes: u64) {
        self.conduct.contents.push(bytes);
    }

    /// Adds what the call only might do.
    pub(crate) fn possibly(&mut self, add: impl FnOnce(&mut Self)) {
        let outer = self.mode;
        self.mode |= Mode::POSSIBLE;
        add(self);
        self.mode = outer;
    }

    /// A program that could do anything.
    pub(crate) fn opaque(&mut self, program: &str) {
        if !self.mode.contains(Mode::ELSEWHERE) {
            self.conduct.opaque.get_or_insert_with(|| text::quote(program));
        }
    }

    /// Code that hides its files and hosts.
    pub(crate) fn hidden(&mut self) {
        self.possibly(|this| OWN.into_iter().for_each(|capability| this.unseen(capability)));
        if !self.mode.contains(Mode::ELSEWHERE) {
            self.conduct.opaque.get_or_insert_with(|| "code that can't be read".to_owned());
        }
    }

    /// A command or code that can't be seen at all.
    pub(crate) fn anything(&mut self) {
        self.unseen(Capability::Exec);
        self.hidden();
        // `exec` stands for the rest, so no allow is needed for them. But a deny mustn't be slipped by hiding.
        let labels = [Capability::PythonImport, Capability::PythonCall];
        for capability in Capability::ALL.iter().chain(&labels) {
            self.possibly(|this| this.add_if(Objection::Blanket, Effect::unseen(*capability)));
        }
    }

    /// Says why a part of the call can't be read. What that part might do is for the caller to add.
    pub(crate) fn unread(&mut self, why: String) {
        self.origin = Some(why.clone());
        self.conduct.unread.get_or_insert(why);
    }
}
