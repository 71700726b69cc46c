//! Native sandboxes that are built ahead. Each must be just what would have been built at the time of its call.

use std::sync::Arc;

use pinfold_policy::SafetyPolicy;
use pinfold_sandbox::{Executor, ExecutorError, Feature, Job, Native, Outcome, Spares};
use pinfold_testkit::{assert_has, eventually, is_root, once_there};

use crate::subject::{OPEN, Subject, Text, Tier, WORKSPACE, denying};

/// Has each job run in a spare, which an idle job before it has left.
#[derive(Default)]
pub struct Prepared(Native);

impl Executor for Prepared {
    fn run(&self, job: &Job, policy: &SafetyPolicy) -> Result<Outcome, ExecutorError> {
        let job = Job { spares: Some(Arc::default()), ..job.clone() };
        let idle = Job { command: vec!["true".into()], control: None, observer: None, ..job.clone() };
        let has_left_one =
            job.stage.is_none() && self.0.run(&idle, policy)?.enforced.is_some_and(|it| it.layers[0] == "namespaces");
        let outcome = self.0.run(&job, policy)?;
        assert_eq!(outcome.was_prepared, has_left_one && outcome.enforced.is_some());
        job.spares.iter().for_each(|spares| spares.close());
        Ok(outcome)
    }

    fn probe(&self, policy: &SafetyPolicy) -> Vec<Feature> {
        self.0.probe(policy)
    }
}

struct Host(Subject, Arc<Spares>);

impl Host {
    fn new() -> Option<Self> {
        Subject::new(Native::default(), "/var/tmp").filter(|s| s.tier == Tier::Native).map(|s| Self(s, Arc::default()))
    }

    /// The policy is loaded once, as a host has it.
    fn sh(&self, policy: &SafetyPolicy, script: &str) -> Outcome {
        let job = Job { spares: Some(Arc::clone(&self.1)), ..self.0.job(&["sh", "-ec", script]) };
        self.0.executor.run(&job, policy).unwrap()
    }

    /// Returns when a spare stands, with the id of its process 1.
    fn prepare(&self, policy: &SafetyPolicy) -> String {
        let before = inits();
        self.sh(policy, "true").ok();
        once_there("a spare stands", || inits().into_iter().find(|id| !before.contains(id) && self.is_its_spare(id)))
    }

    /// The process 1 of the run that has just returned may still be exiting, but it has no child.
    fn is_its_spare(&self, init: &str) -> bool {
        let read = |file: &str| std::fs::read_to_string(format!("/proc/{init}/{file}")).unwrap_or_default();
        read("mountinfo").contains(self.0.workspace.to_str().unwrap())
            && !read(&format!("task/{init}/children")).is_empty()
    }
}

/// The processes 1 that are children of this process.
fn inits() -> Vec<String> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let children: String = threads.map(|thread| read(thread.path().join("children"))).collect();
    let is_init = |id: &String| read(format!("/proc/{id}/cmdline").into()) == "pinfold-init\0";
    children.split_whitespace().map(str::to_owned).filter(is_init).collect()
}

/// Runs the calling test again in a process and a mount namespace of its own. Says whether this is that run.
fn is_alone() -> bool {
    pinfold_testkit::is_apart(if is_root() { "-nm" } else { "-rnm" })
}

#[test]
fn a_spare_serves_one_call_and_keeps_nothing_of_the_last() {
    let Some(host) = Host::new() else { return };
    let policy = host.0.safety(WORKSPACE);
    let first = host.sh(&policy, "touch /tmp/left ~/left; sleep 600 & echo $$");
    let second = host.sh(&policy, "test ! -e /tmp/left; test ! -e ~/left; echo /proc/[0-9]*");
    assert_eq!((first.was_prepared, second.was_prepared), (false, true));
    assert_has!(second.ok(), "/proc/2\n");
    assert!(!second.out().contains("/proc/3"));
}

#[test]
fn a_spare_is_not_used_under_other_rules_or_limits() {
    let Some(host) = Host::new() else { return };
    let open = host.0.safety(WORKSPACE);
    for other in ["deny = ['file:db']", "sandbox.max_memory = '64MiB'", "sandbox.allow_subprocess = false"] {
        let other = host.0.safety(&format!("{WORKSPACE}\n{other}"));
        host.sh(&open, "true").ok();
        assert!(!host.sh(&other, "true").was_prepared && host.sh(&open, "true").was_prepared);
    }
}

#[test]
fn what_changes_on_the_disk_after_a_spare_was_built_is_held_to_the_rules() {
    let changes = [
        ("mkdir -p src/new; echo SECRET > src/new/.env", "src/new/.env"),
        ("echo SECRET > draft; mv draft .env", ".env"),
        ("rm .env; echo SECRET > .env", ".env"),
        ("ln .env alias; rm .env; mv alias .env", ".env"),
        ("rm -r db/schema; mkdir db/schema; echo SECRET > db/schema/users.sql", "db/schema/users.sql"),
        ("mv db old; cp -r old db; rm -r old", "db/schema/users.sql"),
        ("mv ../work ../old; cp -r ../old ../work", ".env"),
    ];
    for rules in denying("'file:**/.env', 'file:db/schema'") {
        for (change, secret) in changes {
            let Some(host) = Host::new() else { return };
            host.0.write(".env", "SECRET\n");
            let policy = host.0.safety(&rules);
            host.prepare(&policy);
            host.0.shell(change);
            let outcome = host.sh(&policy, &format!("cat README.md > copy; cat {secret} >> copy"));
            assert_has!(outcome.failed(), "Permission denied");
            assert_eq!((outcome.was_prepared, host.0.read("copy").as_str()), (false, "readme\n"), "{change}");
            assert_eq!(host.0.sh(OPEN, &format!("cat {secret}")).ok(), "SECRET\n");
        }
    }
}

#[test]
fn ordinary_changes_leave_a_spare_good() {
    let Some(host) = Host::new() else { return };
    let policy = host.0.safety(&denying("'file:**/.env'")[1]);
    host.prepare(&policy);
    host.0.shell("mkdir new; echo fresh > new/file; echo edited > README.md; rm -r src");
    let outcome = host.sh(&policy, "cat new/file README.md; test ! -e src");
    assert_eq!((outcome.ok().as_str(), outcome.was_prepared), ("fresh\nedited\n", true));
}

#[test]
fn a_call_gets_the_mounts_umask_and_limits_that_the_host_has_by_then() {
    use rustix::process::{Resource, Rlimit, setrlimit, umask};
    let Some(host) = is_alone().then(Host::new).flatten() else { return };
    let policy = host.0.safety(WORKSPACE);
    host.prepare(&policy);
    umask(rustix::fs::Mode::from_raw_mode(0o077));
    assert_eq!(host.sh(&policy, "umask").ok(), "0077\n");
    host.prepare(&policy);
    setrlimit(Resource::Nofile, Rlimit { current: Some(500), maximum: Some(500) }).unwrap();
    assert_eq!(host.sh(&policy, "ulimit -n").ok(), "500\n");
    host.prepare(&policy);
    host.0.shell("mount -t tmpfs tmpfs src; touch src/mounted");
    let listed = host.sh(&policy, "ls src");
    host.0.shell("umount src");
    assert_eq!(listed.ok(), "mounted\n");
}

#[test]
fn a_spare_that_was_killed_is_passed_over_and_closing_ends_the_rest() {
    let Some(host) = Host::new() else { return };
    let policy = host.0.safety(WORKSPACE);
    let killed = host.prepare(&policy);
    host.0.shell(&format!("kill -9 {killed}"));
    eventually("it has died", || std::fs::read_to_string(format!("/proc/{killed}/stat")).unwrap().contains(") Z "));
    assert_eq!(host.sh(&policy, "echo ran").ok(), "ran\n");
    let last = host.prepare(&policy);
    host.1.close();
    assert!([killed, last].iter().all(|id| !std::path::Path::new("/proc").join(id).exists()));
    assert!((0..2).all(|_| !host.sh(&policy, "true").was_prepared));
}
