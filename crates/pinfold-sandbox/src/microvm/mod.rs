//! The microVM executor: a guest with a kernel of its own, no disk and no network device, on Firecracker or QEMU.
//!
//! Each run is a clone of a snapshot. Its one connection carries its streams, its use of files and its connections, and
//! the host judges each as it would for a kernel that has been taken over.

mod files;
mod firecracker;
mod guest;
mod initramfs;
mod kernel;
mod monitor;
mod network;
mod order;
mod qemu;
mod session;
mod snapshot;
mod streams;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinfold_policy::{ExecutorName, GUEST_MEMORY, Machine, SafetyPolicy};
use rustix::io::Errno;

pub(crate) use self::files::View;
use self::guest::Guest;
use self::snapshot::Shape;
use crate::executor::{Executor, ExecutorError, Feature, GuestRecipe, Job, refuse};
use crate::native::{failed_start, find_program};
use crate::outcome::{Enforced, Outcome, Status};
use crate::report::{Report, lock};
use crate::scratch::Scratch;

/// How long a guest has to come up on KVM, and under emulation.
const PATIENCE: Duration = Duration::from_secs(20);
const EMULATED_PATIENCE: Duration = Duration::from_mins(2);

const NOTES: [&str; 3] = [
    crate::files::UNDELETABLE,
    "its changes reach the host when it exits, all or none",
    "it has no network device, so only TCP is forwarded",
];

/// The program that runs a guest.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Launcher {
    /// `firecracker`, which needs KVM.
    Firecracker,
    /// `qemu-system-x86_64`.
    Qemu,
}

/// Runs programs in microVMs.
#[derive(Clone, Debug)]
pub struct MicroVm {
    /// What runs them.
    pub launcher: Launcher,
    /// Its binary, if that isn't to be looked for on the `PATH`.
    pub program: Option<PathBuf>,
    /// Where the guest and its snapshots are kept, if not in the state folder. No sandbox may be able to write there.
    pub folder: Option<PathBuf>,
    /// How long a guest has to come up, if not the usual time.
    pub patience: Option<Duration>,
    /// Gives the command the guest's whole kernel, and no limits but the guest's size. The rules hold all the same.
    pub as_the_guests_root: bool,
}

impl Launcher {
    fn name(self) -> &'static str {
        if self == Self::Qemu { "qemu" } else { "firecracker" }
    }
}

impl MicroVm {
    /// With the usual places.
    pub fn new(launcher: Launcher) -> Self {
        Self { launcher, program: None, folder: None, patience: None, as_the_guests_root: false }
    }

    /// Builds the guest, which both launchers share, and says on standard error what it is doing. Gives where that is.
    ///
    /// It takes an earlier one's place only if it `boots`.
    pub fn set_up(
        &self,
        recipe: &GuestRecipe,
        machine: &Machine,
        boots: impl FnOnce() -> bool,
    ) -> Result<PathBuf, String> {
        let folder = self.folder(machine).map_err(|error| error.to_string())?;
        Guest::build(&folder, recipe, machine, boots).map(|()| folder)
    }

    pub(crate) fn has_the_hosts_system(machine: &Machine) -> bool {
        !Self::new(Launcher::Qemu)
            .folder(machine)
            .and_then(|it| Guest::open(&it))
            .is_ok_and(|guest| guest.system.is_some())
    }

    fn folder(&self, machine: &Machine) -> Result<PathBuf, ExecutorError> {
        let unavailable = |why: &str| ExecutorError::Unavailable(why.to_owned());
        cfg!(target_arch = "x86_64").then_some(()).ok_or(unavailable("a microVM needs an x86-64 machine"))?;
        let usual = || machine.state.as_ref().map(|state| state.join("microvm"));
        self.folder.clone().or_else(usual).ok_or(unavailable("there is no state folder; set PINFOLD_STATE_DIR"))
    }

    fn shape<'a>(&self, guest: &'a Guest, policy: &SafetyPolicy) -> Result<Shape<'a>, ExecutorError> {
        let (name, fix) = match self.launcher {
            Launcher::Qemu => ("qemu-system-x86_64", "install QEMU, which Debian and Ubuntu call `qemu-system-x86`"),
            Launcher::Firecracker => ("firecracker", "put a release of Firecracker there"),
        };
        let found = self.program.clone().or_else(|| policy.machine().find_program(name.as_ref()));
        let program = found.ok_or_else(|| ExecutorError::Unavailable(format!("`{name}` isn't on the PATH; {fix}")))?;
        let is_emulated = guest.emulate && self.launcher == Launcher::Qemu;
        // The kernel needs some for itself. Few sizes mean few snapshots.
        let wanted = policy.max_memory.unwrap_or(GUEST_MEMORY) >> 20;
        let most_cpus = std::thread::available_parallelism().map_or(1, usize::from).min(32);
        Ok(Shape {
            guest,
            launcher: self.launcher,
            program: program.canonicalize()?,
            is_emulated,
            mebibytes: (wanted + wanted / 32 + 128).next_multiple_of(256),
            cpus: policy.max_cpus.map_or(1, |cpus| cpus.ceil() as usize).clamp(1, most_cpus),
            patience: self.patience.unwrap_or(if is_emulated { EMULATED_PATIENCE } else { PATIENCE }),
        })
    }

    fn enforced(&self, shape: &Shape<'_>, policy: &SafetyPolicy) -> Enforced {
        let limits = [
            policy.max_memory.map(|_| ("max_memory", "cgroup v2 in the guest")),
            policy.max_cpus.map(|_| ("max_cpus", "cgroup v2 in the guest")),
            policy.max_processes.map(|_| ("max_processes", "cgroup v2 in the guest")),
            policy.max_file_size.map(|_| ("max_file_size", "pinfold")),
            (!policy.allow_subprocess).then_some(("allow_subprocess", "seccomp in the guest")),
        ];
        Enforced {
            executor: if self.launcher == Launcher::Qemu { ExecutorName::Qemu } else { ExecutorName::Firecracker },
            layers: vec!["microvm", if shape.is_emulated { "emulation" } else { "kvm" }],
            limits: limits.into_iter().flatten().collect(),
            notes: NOTES.map(str::to_owned).into(),
            ..Enforced::default()
        }
        .under(policy)
    }
}

impl Executor for MicroVm {
    fn run(&self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError> {
        refuse(policy.allow_filesystem.unsettled(), self.launcher.name())?;
        let guest = Guest::open(&self.folder(policy.machine())?)?;
        let shape = self.shape(&guest, policy)?;
        let program = match guest.system {
            Some(_) => job.command.first().map(PathBuf::from),
            None => find_program(job, policy),
        };
        let Some(program) = program else { return Ok(failed_start(job, Errno::NOENT, policy)) };
        let (scratch, report) = (Scratch::new(policy.machine(), "v", |_| ())?, Arc::new(Report::new(job)));
        let place = scratch.folder("monitor")?;
        let (view, environment) = View::new((job, policy), guest.system.as_ref(), scratch, &report)?;
        let Some(monitor) = shape.start(&place, job.control.as_ref())? else {
            return Ok(Outcome::imposed(Status::Stopped, "it was stopped while the guest booted"));
        };

        let order = order::new((job, policy), (&program, environment), !self.as_the_guests_root)?;
        let view = Arc::new(Mutex::new(view));
        let mut outcome = session::attend(monitor, order, (job, policy), (&view, &report))?;
        lock(&view).finish(job.stage.as_deref(), &mut outcome);
        Ok(Outcome { violations: report.violations(), enforced: Some(self.enforced(&shape, policy)), ..outcome })
    }

    fn probe(&self, policy: &SafetyPolicy) -> Vec<Feature> {
        let boot = || {
            let guest = Guest::open(&self.folder(policy.machine())?)?;
            let (shape, scratch) = (self.shape(&guest, policy)?, Scratch::new(policy.machine(), "v", |_| ())?);
            shape.start(&scratch.path, None)?;
            let how = if shape.is_emulated { "under software emulation, which is slow" } else { "on KVM" };
            Ok(format!("{} has started a guest {how}", shape.program.display()))
        };
        vec![Feature::of(self.launcher.name(), false, boot())]
    }
}
