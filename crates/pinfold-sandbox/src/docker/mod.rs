//! The Docker executor. The engine gives a container its root, its namespaces and its cgroup.
//!
//! Its first process is the usher, which reaches the host over a mounted socket. The rules on files and hosts are then
//! held as they are where namespaces are forbidden, and the container ends when that socket closes.

mod engine;
pub(crate) mod image;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use pinfold_policy::{ExecutorName, Reach, SafetyPolicy};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};

use self::engine::Engine;
use crate::executor::{Executor, ExecutorError, Feature, Job, Output, refuse};
use crate::files::Grounds;
use crate::native::ushered::{EXECUTABLE, Means, Venue};
use crate::outcome::{Enforced, Outcome};
use crate::scratch::Scratch;
use crate::shares::{self, Share};

const IMAGE: &str = "python:3.11-slim";
pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LEAST_MEMORY: u64 = 6 << 20;
/// Where a container has the run's own folder.
const OWN: &str = "/.pinfold";
/// How long the usher has to connect, once the engine has started it.
const PATIENCE: Timespec = Timespec { tv_sec: 20, tv_nsec: 0 };

/// Runs programs in containers.
#[derive(Clone, Debug, Default)]
pub struct Docker {
    /// The engine's socket, if it isn't to be looked for.
    pub socket: Option<PathBuf>,
    /// The image where the policy names none, if that isn't the usual one.
    pub image: Option<String>,
}

impl Docker {
    fn image<'a>(&'a self, policy: &'a SafetyPolicy) -> &'a str {
        policy.image.as_deref().or(self.image.as_deref()).unwrap_or(IMAGE)
    }
}

impl Executor for Docker {
    fn run(&self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError> {
        refuse(policy.allow_filesystem.unsettled(), "docker")?;
        if policy.max_memory.is_some_and(|most| most < LEAST_MEMORY) {
            return Err(ExecutorError::Unenforceable("a `max_memory` below 6 MiB on the docker executor".to_owned()));
        }
        let engine = Engine::connect(self.socket.as_deref(), policy.machine())?;
        let image = engine.image(self.image(policy), job.output == Output::Inherit)?;
        let remove =
            |name: &str| drop(engine.request("DELETE", &format!("/containers/pinfold-{name}?force=1&v=1"), None));
        // A run that was killed before it started its container has left that.
        let scratch = Scratch::new(policy.machine(), "d", remove)?;
        let (survey, shares) = shares::find(job, policy)?;
        let kept_home = job.kept_home(policy)?.map(|home| (home, Path::new(OWN).join("home")));
        let listener = lay_out(&scratch)?;

        let own = [(scratch.path.clone(), PathBuf::from(OWN))].into_iter().chain(kept_home.clone());
        let own = own.map(|(source, path)| Share { source, path, is_writable: true });
        let staged = Grounds { copies: job.copies()?, ..Grounds::default() };
        let is_elsewhere = |share: &&Share| staged.stored(&share.path) == share.path;
        let copies = staged.copies.iter().map(|(tree, copy)| Share {
            source: copy.clone(),
            path: tree.clone(),
            is_writable: true,
        });
        let mounts = Vec::from_iter(shares.iter().filter(is_elsewhere).cloned().chain(copies).chain(own));
        let name = scratch.path.file_name().unwrap_or_default().to_string_lossy();
        let settings = settings(&image.id, &mounts, (job, policy), is_rootless(&engine)?)?;
        engine
            .request("POST", &format!("/containers/create?name=pinfold-{name}"), Some(&settings))?
            .checked("create a container")?;
        let started = engine.request("POST", &format!("/containers/pinfold-{name}/start"), None);
        let socket = started.and_then(|it| it.checked("start the container")).and_then(|_| accept(&listener));
        let socket = socket.inspect_err(|_| remove(&name))?;
        fs::remove_file(scratch.path.join("socket"))?;

        let mut environment = image.environment;
        environment.remove(std::ffi::OsStr::new("HOME"));
        environment.extend(policy.portable_env());
        let (path, word) =
            (environment.entry("PATH".into()).or_insert(PATH.into()), job.command.first().cloned().unwrap_or_default());
        let programs = match word.as_encoded_bytes().contains(&b'/') || word.is_empty() {
            true => vec![word.into()],
            false => {
                std::env::split_paths(path).filter(|it| it.is_absolute()).map(|folder| folder.join(&word)).collect()
            }
        };
        let venue = Venue {
            socket,
            grounds: Grounds {
                shared: Some(shares.into_iter().map(|share| share.path).collect()),
                ..Grounds::default()
            },
            survey: &survey,
            scratch: (&scratch, Path::new(OWN)),
            kept_home,
            environment,
            programs,
            ruleset: None,
            capabilities: 0,
            means: Means::Given,
            enforced: Enforced {
                executor: ExecutorName::Docker,
                layers: vec!["container", "seccomp"],
                ..Enforced::default()
            },
        };
        venue.run(job, policy)
    }

    fn probe(&self, policy: &SafetyPolicy) -> Vec<Feature> {
        let about = Engine::connect(self.socket.as_deref(), policy.machine());
        vec![Feature::of(
            "docker",
            false,
            about.map(|engine| format!("{} at {}", engine.about, engine.socket.display())),
        )]
    }
}

/// In such an engine's containers, root is the calling user.
fn is_rootless(engine: &Engine) -> Result<bool, ExecutorError> {
    let owner = std::os::unix::fs::MetadataExt::uid(&engine.socket.metadata()?);
    Ok(owner != 0 && owner == geteuid().as_raw())
}

/// Puts the usher in the run's folder, and a socket for it to connect to.
fn lay_out(scratch: &Scratch) -> io::Result<OwnedFd> {
    File::options().write(true).create_new(true).mode(0o500).open(scratch.path.join("usher"))?.write_all(EXECUTABLE)?;
    scratch.folder("home")?;
    let (folder, listener) = (
        File::open(&scratch.path)?,
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?,
    );
    // The folder's own path may be too long for an address.
    net::bind(&listener, &SocketAddrUnix::new(format!("/proc/self/fd/{}/socket", folder.as_raw_fd()))?)?;
    net::listen(&listener, 1)?;
    Ok(listener)
}

fn accept(listener: &OwnedFd) -> Result<OwnedFd, ExecutorError> {
    let cause = "the container hasn't reached pinfold over its mounted socket. The engine must run on this machine's \
                 kernel and see its files, which one in a virtual machine or outside pinfold's own container doesn't";
    match rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&PATIENCE))) {
        Ok(1) => Ok(net::accept_with(listener, SocketFlags::CLOEXEC).map_err(io::Error::from)?),
        _ => Err(ExecutorError::Unavailable(cause.to_owned())),
    }
}

fn settings(
    image: &str,
    mounts: &[Share],
    (job, policy): (&Job, &SafetyPolicy),
    is_rootless: bool,
) -> Result<Value, ExecutorError> {
    let text = |path: &Path| {
        let refusal = || {
            ExecutorError::Unenforceable(format!(
                "the rules on {}: the engine takes only UTF-8 paths",
                policy.show(path)
            ))
        };
        path.to_str().map(str::to_owned).ok_or_else(refusal)
    };
    let mount = |it: &Share| {
        Ok(
            json!({ "Type": "bind", "Source": text(&it.source)?, "Target": text(&it.path)?, "ReadOnly": !it.is_writable }),
        )
    };
    let has_tmp = mounts.iter().any(|mount| mount.path == Path::new("/tmp"));
    let is_open = policy.allow_network.reach() == Reach::Everything;
    Ok(json!({
        "Image": image,
        "Entrypoint": [format!("{OWN}/usher")],
        "Cmd": [format!("{OWN}/socket")],
        "User": if is_rootless { "0:0".to_owned() } else { format!("{}:{}", geteuid().as_raw(), getegid().as_raw()) },
        "WorkingDir": text(&job.folder)?,
        "Hostname": (!is_open).then(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
        // It still gets a namespace with a loopback. For `none` alone, Docker would start its own daemon's binary once
        // more to register that.
        "NetworkDisabled": !is_open,
        "Labels": { "pinfold": "run" },
        "Healthcheck": { "Test": ["NONE"] },
        "HostConfig": {
            "AutoRemove": true,
            "Init": false,
            "Mounts": mounts.iter().map(mount).collect::<Result<Value, ExecutorError>>()?,
            "Tmpfs": (!has_tmp).then(|| json!({ "/tmp": "rw,exec,mode=1777" })),
            "ReadonlyRootfs": true,
            "CapDrop": ["ALL"],
            // A label would keep it from the mounted folders, unless those were relabelled for good.
            "SecurityOpt": ["no-new-privileges", "label=disable"],
            "UsernsMode": "host",
            "NetworkMode": if is_open { "host" } else { "none" },
            // For its DNS.
            "Sysctls": (!is_open).then(|| json!({ "net.ipv4.ip_unprivileged_port_start": "0" })),
            "LogConfig": { "Type": "none" },
            "Memory": policy.max_memory,
            "MemorySwap": policy.max_memory,
            "ShmSize": policy.max_memory,
            "NanoCpus": policy.max_cpus.map(|cpus| (cpus.min(available_cpus()) * 1e9) as u64),
            "PidsLimit": policy.max_processes.map(|most| u64::from(most) + 1),
        },
    }))
}

/// The engine refuses a limit above this.
fn available_cpus() -> f64 {
    rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count()).into()
}
