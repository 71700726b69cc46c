//! What a guest is given, and its start.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use pinfold_policy::SafetyPolicy;
use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Engine, ResourceLimiter, Result, Store, UpdateDeadline, bail};
use wasmtime_wasi::p2::bindings::Command;
use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use super::watchdog::Ending;
use super::{Program, filesystem, network, processor_time, python};
use crate::egress::Egress;
use crate::executor::{ExecutorError, Job};
use crate::files::{Files, Grounds};
use crate::native::furniture::fill_home;
use crate::outcome::{Outcome, Status, Violation, starved};
use crate::report::Report;
use crate::scratch::Scratch;
use crate::shares;
use crate::survey::survey;

/// How many files, sockets and streams it may have open.
const MAX_RESOURCES: usize = 768;

pub(super) struct Guest {
    context: WasiCtx,
    table: ResourceTable,
    pub files: Files,
    /// `None` if it may reach every host.
    pub egress: Option<Arc<Egress>>,
    pub max_file_size: Option<u64>,
    pub report: Arc<Report>,
    pub memory: Memory,
    pub has_started: bool,
}

/// All of its memories and tables together.
pub(super) struct Memory {
    pub used: u64,
    limit: Option<u64>,
    report: Arc<Report>,
    ending: Arc<Ending>,
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.context, table: &mut self.table }
    }
}

impl Memory {
    /// Past the limit it is ended, as a process would be.
    fn grow(&mut self, bytes: usize) -> Result<bool> {
        let wanted = self.used.saturating_add(bytes as u64);
        if let Some(why) = self.limit.filter(|limit| wanted > *limit).map(starved) {
            self.report.add(Violation::new("max_memory", &why));
            self.ending.impose(Outcome::imposed(Status::OutOfMemory, &why));
            bail!(why);
        }
        self.used = wanted;
        Ok(true)
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    /// Each reserves gigabytes of this process's address space.
    fn memories(&self) -> usize {
        32
    }
}

/// The folders that it knows of, each with its name. Any other is reached from one of these.
fn preopens(
    job: &Job,
    policy: &SafetyPolicy,
    program: &Program,
    own: &[PathBuf],
) -> Result<Vec<(PathBuf, PathBuf)>, ExecutorError> {
    if *program == Program::Python {
        return Ok(vec![("/".into(), "/".into())]);
    }
    // To WASI's C library a relative path is one from `/`, unless the program changes its folder.
    let is_hidden = |tree: &PathBuf| job.folder.join(tree.strip_prefix("/").unwrap_or(tree)).exists();
    let shared = shares::find(job, policy)?.1.into_iter().map(|share| share.path);
    let mut trees = Vec::from_iter(shared.chain(own.iter().cloned()).chain(["/tmp".into(), "/dev".into()]));
    trees.retain(|tree| !is_hidden(tree) && File::open(tree).is_ok() && tree.is_dir());
    Ok(trees.into_iter().map(|tree| (tree.clone(), tree)).chain([(job.folder.clone(), ".".into())]).collect())
}

impl Guest {
    /// Closes its files, sockets and streams.
    pub(super) fn close(&mut self) {
        (self.table, self.context) = (ResourceTable::new(), WasiCtxBuilder::new().build());
    }

    pub(super) fn new(
        engine: &Engine,
        mut context: WasiCtxBuilder,
        (job, policy, program): (&Job, &SafetyPolicy, &Program),
        (scratch, report, ending): (&Scratch, &Arc<Report>, &Arc<Ending>),
    ) -> Result<Store<Self>, ExecutorError> {
        let text = |word: &std::ffi::OsStr| {
            let why = || {
                format!(
                    "`{}` on the wasm executor: WASI takes only UTF-8",
                    pinfold_policy::printable(&word.to_string_lossy())
                )
            };
            word.to_str().map(str::to_owned).ok_or_else(|| ExecutorError::Unenforceable(why()))
        };
        let (kept, tmp) = (job.kept_home(policy)?, scratch.folder("tmp")?);
        let own = Vec::from_iter([scratch.path.clone()].into_iter().chain(kept.clone()));
        let home = policy.real_home().map(Path::to_owned).or(kept).map_or_else(|| scratch.folder("home"), Ok)?;
        if policy.real_home().is_none() {
            let thorough = Vec::from_iter(policy.machine().home.as_deref());
            fill_home(&home, policy, &survey(&policy.allow_filesystem.without_the_baseline(), &[], &thorough)?, false)?;
        }
        let mut environment = policy.portable_env();
        for (name, value) in [("HOME", &home), ("PWD", &job.folder), ("TMPDIR", &tmp), ("TMP", &tmp), ("TEMP", &tmp)] {
            environment.entry(name.into()).or_insert(value.into());
        }
        for (name, value) in &environment {
            context.env(text(name)?, value.to_string_lossy());
        }
        context
            .args(&job.command.iter().map(|word| text(word)).collect::<Result<Vec<_>, _>>()?)
            .allow_blocking_current_thread(true);
        for (folder, name) in preopens(job, policy, program, &own)? {
            let opened = context.preopened_dir(&folder, text(name.as_os_str())?, FsPerms::ReadOnly);
            opened
                .map_err(|error| ExecutorError::Unavailable(format!("can't open {}: {error}", policy.show(&folder))))?;
        }
        let egress = network::arrange(&mut context, policy, report);
        let files = Files::new(policy, report, Grounds::on_the_host(own, job.copies()?), File::open("/")?.into());
        let memory =
            Memory { used: 0, limit: policy.max_memory, report: Arc::clone(report), ending: Arc::clone(ending) };
        let (mut table, max_file_size, report) = (ResourceTable::new(), policy.max_file_size, Arc::clone(report));
        table.set_max_capacity(MAX_RESOURCES);
        let mut store = Store::new(
            engine,
            Self { context: context.build(), table, files, egress, max_file_size, report, memory, has_started: false },
        );
        store.limiter(|guest| &mut guest.memory);

        // Each yield lets an imposed end be seen. Under `max_cpus` it lasts until the guest has earned more time.
        let (share, started, spent) = (policy.max_cpus.filter(|cpus| *cpus < 1.0), Instant::now(), processor_time());
        store.epoch_deadline_callback(move |_| {
            let earned = share.map(|share| started + (processor_time() - spent).div_f64(share));
            Ok(UpdateDeadline::YieldCustom(
                1,
                Box::pin(async move {
                    match earned {
                        Some(earned) if earned > Instant::now() => tokio::time::sleep_until(earned.into()).await,
                        _ => tokio::task::yield_now().await,
                    }
                }),
            ))
        });
        store.set_epoch_deadline(1);
        Ok(store)
    }
}

pub(super) fn linker(engine: &Engine) -> Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    linker.allow_shadowing(true);
    filesystem::link(&mut linker)?;
    network::link(&mut linker)?;
    python::link(&mut linker).map(|()| linker)
}

/// Gives the exit code, unless the guest leaves by a call or a trap.
pub(super) async fn run(
    store: &mut Store<Guest>,
    linker: &Linker<Guest>,
    component: &Component,
    is_python: bool,
) -> Result<i32> {
    let instance = linker.instantiate_async(&mut *store, component).await?;
    if is_python {
        store.data_mut().has_started = true;
        return python::run(store, instance).await;
    }
    let command = Command::new(&mut *store, &instance)?;
    store.data_mut().has_started = true;
    Ok(command.wasi_cli_run().call_run(store).await?.map_or(1, |()| 0))
}
