//! The WASM executor: a WASI module or component, or CPython, on wasmtime inside this process.
//!
//! A guest has only the calls that it is linked to. Those on files go through the warden, and those on hosts through
//! the egress checks.

mod cache;
mod filesystem;
mod guest;
mod module;
mod network;
mod python;
mod streams;
mod watchdog;
mod writer;

use std::future::poll_fn;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use pinfold_policy::{Capability, Effect, ExecutorName, Machine, SafetyPolicy, Verdict, Work, printable};
use rustix::time::{ClockId, clock_gettime};
use wasmtime_wasi::I32Exit;

use self::cache::Cache;
use self::guest::Guest;
use self::streams::Streams;
use self::watchdog::Ending;
use crate::executor::{Executor, ExecutorError, Feature, Job, refuse};
use crate::meter::Meter;
use crate::outcome::{Enforced, Outcome, Status, Usage};
use crate::report::Report;
use crate::scratch::Scratch;

/// What a process that aborts exits with.
const ABORTED: i32 = 134;

/// Runs WebAssembly.
#[derive(Clone, Debug, Default)]
pub struct Wasm {
    /// Where compiled code and CPython are kept, if not in the state folder. No sandbox may be able to write there.
    pub cache: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
enum Program {
    Python,
    File(PathBuf),
}

fn processor_time() -> std::time::Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// What the command's first word stands for, or the outcome of its being unable to start.
fn find_program(job: &Job, policy: &SafetyPolicy) -> Result<Program, Box<Outcome>> {
    let word = job.command.first().map(Path::new).unwrap_or(Path::new(""));
    let (path, shown) = (job.folder.join(word), word.display());
    let reading = Effect::file(Capability::FileRead, &job.folder, word).map(|effect| policy.decide(effect));
    let (status, why) = match reading {
        _ if word == Path::new("python3") || word == Path::new("python") => return Ok(Program::Python),
        Ok(decision) if path.is_file() && decision.verdict == Verdict::Allow => return Ok(Program::File(path)),
        Ok(decision) if path.is_file() => (Status::Denied, format!("`{shown}` can't start: {}", decision.reason)),
        _ => (
            Status::NotFound,
            format!("`{shown}`: no such program; the wasm executor runs `python3` and `.wasm` files"),
        ),
    };
    Err(Outcome::imposed(status, &why).into())
}

/// Wasmtime's registries of code and types are the whole process's, and their locks mustn't be carried into a child.
fn between_forks<T>(work: impl FnOnce() -> T) -> T {
    let _work = Work::start();
    work()
}

impl Wasm {
    /// Builds CPython into the cache, and says on standard error what it is doing. Gives where that is.
    pub fn set_up_python(&self, machine: &Machine) -> Result<PathBuf, String> {
        python::build(&self.cache(machine).map_err(|error| error.to_string())?, machine)
    }

    fn cache(&self, machine: &Machine) -> io::Result<Cache> {
        let usual = || machine.state.as_ref().map(|state| state.join("wasm"));
        self.cache
            .clone()
            .or_else(usual)
            .map(Cache)
            .ok_or(io::Error::other("there is no state folder; set PINFOLD_STATE_DIR"))
    }
}

impl Executor for Wasm {
    fn run(&self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError> {
        refuse(policy.allow_filesystem.unsettled(), "wasm")?;
        let (cache, program) = match find_program(job, policy) {
            Ok(program) => (self.cache(policy.machine())?, program),
            Err(outcome) => return Ok(*outcome),
        };
        (program == Program::Python).then(|| python::find(&cache)).transpose()?;
        let (engine, its) = (cache::engine()?, program.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // Compiling can't be interrupted, so a run that ends meanwhile leaves that behind.
        let (loaded, component) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let component = cache.load(engine, &its);
            between_forks(|| loaded.send(component).is_ok())
        })?;
        let scratch = Scratch::new(policy.machine(), "w", |_| ())?;
        let (report, ending) = (Arc::new(Report::new(job)), Arc::new(Ending::default()));
        let stopped = Arc::clone(&ending);
        let meter = Arc::new(Meter::new(job, policy, &report, move |why| {
            stopped.impose(Outcome::imposed(Status::Stopped, why))
        }));
        let inside = runtime.enter();
        let (streams, mut context) = (Streams::new(job, &meter, &ending)?, wasmtime_wasi::WasiCtx::builder());
        streams.attach(job, &mut context)?;
        let mut store =
            between_forks(|| Guest::new(engine, context, (job, policy, &program), (&scratch, &report, &ending)))?;

        let (started, spent) = (Instant::now(), processor_time());
        let watchdog = watchdog::start(engine, job, policy, &ending)?;
        let run = async {
            let linker = guest::linker(engine)?;
            guest::run(&mut store, &linker, &component.await??, program == Program::Python).await
        };
        // The guest yields at each of the watchdog's ticks, so a fork waits no longer.
        let ran = runtime.block_on(async {
            let mut race = pin!(ending.race(run));
            poll_fn(|waker| between_forks(|| race.as_mut().poll(waker))).await
        });
        let (wall_ms, cpu_ms) = (started.elapsed().as_millis() as u64, (processor_time() - spent).as_millis() as u64);
        let (usage, has_started) = (
            Usage { wall_ms, cpu_ms, peak_memory_bytes: Some(store.data().memory.used), output_bytes: 0 },
            store.data().has_started,
        );
        store.data_mut().files.warden.clear();
        store.data_mut().close();
        // Unmapping its memory takes a while.
        std::thread::Builder::new().spawn(move || between_forks(|| drop(store))).ok();
        drop(inside);
        runtime.shutdown_background();
        streams.flush(&ending);
        drop(watchdog);

        let exited = |exit_code| Outcome { status: Status::Exited, exit_code, ..Outcome::default() };
        let ended = match (ending.imposed(), ran) {
            (Some(imposed), _) => Outcome { truncated: true, ..imposed },
            (_, Some(Err(error))) => match error.downcast_ref::<I32Exit>() {
                Some(I32Exit(code)) => exited(*code),
                None if has_started => {
                    let reason = Some(printable(&format!("it trapped: {}", error.root_cause())).into_owned());
                    Outcome { status: Status::Signaled, exit_code: ABORTED, reason, ..Outcome::default() }
                }
                None => Outcome::imposed(Status::Denied, &format!("it can't start: {error:#}")),
            },
            (_, ran) => exited(ran.and_then(Result::ok).unwrap_or(0)),
        };
        Ok(Outcome {
            violations: report.violations(),
            enforced: Some(enforced(policy)),
            ..meter.finish(Outcome { usage, ..ended })
        })
    }

    fn probe(&self, policy: &SafetyPolicy) -> Vec<Feature> {
        let python = self.cache(policy.machine()).map_err(Into::into).and_then(|cache| python::find(&cache));
        vec![
            Feature::of("wasm", false, cache::engine().map(|_| "WASI modules and components".to_owned())),
            Feature::of("wasm-python", false, python.map(|path| path.display().to_string())),
        ]
    }
}

fn enforced(policy: &SafetyPolicy) -> Enforced {
    let limits = [
        policy.max_memory.map(|_| ("max_memory", "wasmtime")),
        policy.max_cpus.map(|_| ("max_cpus", "pinfold")),
        policy.max_file_size.map(|_| ("max_file_size", "pinfold")),
        policy.max_processes.map(|_| ("max_processes", "wasmtime")),
        (!policy.allow_subprocess).then_some(("allow_subprocess", "wasmtime")),
    ];
    let notes = [
        crate::files::UNDELETABLE,
        "it has one thread and starts no process, and has no Unix sockets",
        "the private folders are on disk, and what it makes in /tmp or /dev/shm is the host's until the run ends",
    ];
    let (limits, notes) = (limits.into_iter().flatten().collect(), notes.map(str::to_owned).into());
    Enforced { executor: ExecutorName::Wasm, layers: vec!["wasmtime"], limits, notes, ..Enforced::default() }
        .under(policy)
}
