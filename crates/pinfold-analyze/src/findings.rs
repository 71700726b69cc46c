//! What has been found in a call so far, and how much a finding counts where it is made.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use pinfold_policy::{
    Caller, Capability, Conduct, Effect, FileAccess, Judge, Machine, Objection, Policy, ResolvedPath, Target, Verdict,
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
    effects: IndexMap<Effect, Option<String>>,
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
            effects: IndexMap::new(),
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

    /// Whether effects of this kind are for the sandbox or another machine to judge, unless they are certain.
    pub(crate) fn is_delegated(&self, capability: Capability) -> bool {
        let is_held = self.is_sandboxed() && self.mode.contains(Mode::PROGRAM);
        capability.is_enforced() && (is_held || self.mode.contains(Mode::ELSEWHERE))
    }

    /// Something that the call does.
    pub(crate) fn add(&mut self, effect: Effect) {
        if self.mode.contains(Mode::ELSEWHERE) {
            self.add_if(Objection::Blanket, effect);
        } else if !self.is_delegated(effect.capability) || self.is_certain_in_sandbox(&effect) {
            self.record(effect);
        } else if effect == Effect::unseen(Capability::Network) {
            self.may_listen = true;
        }
    }

    /// A sandbox has its own temporary folder, home and loopback, and a branch that isn't taken does no harm.
    fn is_certain_in_sandbox(&self, effect: &Effect) -> bool {
        // A person can then open it to the sandbox.
        let is_asked = || self.judge.verdict(effect) == Verdict::Ask;
        let is_shared = match &effect.target {
            Target::File(path) => {
                path.as_path().starts_with(self.policy.workspace())
                    || self.judge.objection_to(effect) >= Some(Objection::Named)
                    || self.means_the_hosts(effect.capability, path.as_path()) && is_asked()
            }
            Target::Endpoint(endpoint) => {
                !endpoint.host.known_address().is_some_and(|address| address.is_loopback())
                    || !self.may_listen && self.conduct.opaque.is_none() && is_asked()
            }
            _ => false,
        };
        is_shared && !self.mode.contains(Mode::TENTATIVE)
    }

    /// Whether a path outside the workspace is meant as this machine's, so that a sandbox's own wouldn't do.
    fn means_the_hosts(&self, capability: Capability, path: &Path) -> bool {
        let is_there =
            if capability == Capability::FileWrite { path.parent().is_some_and(Path::exists) } else { path.exists() };
        let mut private = self.machine().home.as_deref().into_iter().chain([Path::new("/tmp")]);
        match private.find_map(|folder| path.strip_prefix(folder).ok()) {
            Some(inside) if capability == Capability::FileWrite => {
                is_there && inside.iter().count() > 1 && !inside.to_string_lossy().starts_with('.')
            }
            Some(inside) => is_there && inside != Path::new(""),
            None => is_there && !pinfold_policy::is_own_to_a_sandbox(path),
        }
    }

    /// Something that the call may do, or does in passing. It counts only against an objection of this weight.
    pub(crate) fn add_if(&mut self, weight: Objection, effect: Effect) {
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

    pub(crate) fn refuse(&mut self, why: String) {
        self.refusal.get_or_insert(why);
    }

    /// Counts a step. `false` once the call is refused, so that the reading can stop.
    pub(crate) fn step(&mut self) -> bool {
        self.steps += 1;
        if self.steps == limits::STEPS {
            self.refuse(format!("it has more than {} commands, words and effects", limits::STEPS));
        }
        self.refusal.is_none()
    }

    /// Whether there are steps to spare for following a loop round by round.
    pub(crate) fn has_time(&self) -> bool {
        self.steps < limits::STEPS / 4
    }

    /// Counts source that is about to be read. `false` if the call is refused.
    pub(crate) fn admits(&mut self, source: &str) -> bool {
        self.bytes += source.len();
        if source.len() > limits::SOURCE {
            self.refuse(format!("a command, code or SQL may be {} MiB at most", limits::SOURCE >> 20));
        } else if self.bytes > limits::READING {
            self.refuse(format!("its scripts come to more than {} MiB as they are read", limits::READING >> 20));
        }
        self.step()
    }

    /// Counts text that is built or copied. `false` if the call is refused.
    pub(crate) fn spend(&mut self, bytes: usize) -> bool {
        self.handled += bytes;
        if self.handled > limits::HANDLING {
            self.refuse(format!(
                "following its variables and paths takes more than {} MiB of text",
                limits::HANDLING >> 20
            ));
        }
        self.refusal.is_none()
    }

    /// Reads something one level further in. `None` if the call is refused.
    pub(crate) fn inside<T>(&mut self, mode: Mode, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let outer = self.enter(mode)?;
        let result = limits::with_room(0, 0, || read(self));
        self.leave(outer);
        Some(result)
    }

    /// Goes one level in, and gives what [`leave`](Self::leave) restores. `None` if the call is refused.
    pub(crate) fn enter(&mut self, mode: Mode) -> Option<(Mode, Option<String>)> {
        if self.depth == limits::DEPTH {
            self.refuse(format!("it is nested more than {} deep", limits::DEPTH));
        }
        self.step().then_some(())?;
        self.depth += 1;
        let outer = self.mode;
        self.mode |= mode;
        Some((outer, self.origin.clone()))
    }

    pub(crate) fn leave(&mut self, outer: (Mode, Option<String>)) {
        (self.mode, self.origin) = outer;
        self.depth -= 1;
    }
}
