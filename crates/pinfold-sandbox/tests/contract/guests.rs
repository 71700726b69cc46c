//! What only a microVM has to show, and the tests that need a guest to run in.

use std::env::{current_exe, var_os};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, UNIX_EPOCH};

use pinfold_sandbox::{Channel, Executor, GuestRecipe, Job, Launcher, MicroVm, Output, Status};
use pinfold_testkit::{IMAGE, Site, again_unprivileged_with, assert_has, engine, guest, skipped, slowness};

use crate::subject::{OPEN, Subject, Text, WORKSPACE, denying};

const CHOSEN: &str = "PINFOLD_TEST_ON_FIRECRACKER";

pub fn executor() -> Option<MicroVm> {
    let (program, folder) = (var_os(CHOSEN).map(PathBuf::from), var_os("PINFOLD_TEST_GUEST").map(PathBuf::from));
    let launcher = if program.is_some() { Launcher::Firecracker } else { Launcher::Qemu };
    let patience = Some(Duration::from_mins(2) * slowness());
    Some(MicroVm { program, folder: Some(folder.or_else(guest)?), patience, ..MicroVm::new(launcher) })
}

fn subject(as_the_guests_root: bool) -> Option<Subject> {
    Subject::new(MicroVm { as_the_guests_root, ..executor()? }, "/var/tmp")
}

/// Runs a script that ends in some of these tests as the root of an emulated guest, where `$0` is their binary.
fn inside(memory: &str, script: &str, arguments: &[&Path]) {
    let Some(s) = subject(true) else { return };
    // Their files are to be in the guest's memory, and a checkout under /var/tmp must stay in sight.
    let start = r#"mkdir /dev/shm/host; mount --bind /var/tmp /dev/shm/host; mount -t tmpfs -o size=100% tmpfs /var/tmp
        cd /var/tmp; export PINFOLD_TEST_STRICT=1 PATH=$PATH:/sbin; top=${0#/var/tmp/}; top=${top%%/*}
        if [ "$top" ]; then mkdir "$top"; mount --bind "/dev/shm/host/$top" "$top"; fi"#;
    let mut job = Job { output: Output::Inherit, ..s.job(&["sh", "-ec", &format!("{start}\n{script}")]) };
    job.command.extend([&*current_exe().unwrap()].iter().chain(arguments).map(Into::into));
    s.run(&format!("{OPEN}\n[sandbox]\nmax_memory = '{memory}'\ntimeout = '12h'"), &job).ok();
}

#[test]
fn limits_hold_under_cgroup_v2() {
    // As root, and as a user to whom a tree is delegated.
    let script = "export PINFOLD_TEST_SLOWNESS=3 PINFOLD_TEST_MEANS='cgroup v2'
        tests='--exact native::memory_is_limited_for_the_whole_tree native::processes_are_limited native::cpu_is_limited'
        $0 $tests | tee report; grep -q 'ok. 3 passed' report
        own=/sys/fs/cgroup/user; mkdir -p $own/shell; echo +memory +pids +cpu > $own/cgroup.subtree_control
        chown -R 65534 $own; echo $$ > $own/shell/cgroup.procs
        setpriv --reuid 65534 --regid 65534 --clear-groups $0 $tests | tee report; grep -q 'ok. 3 passed' report";
    inside("1GiB", script, &[]);
}

/// `PINFOLD_TEST_ONLY` narrows it to some tests, since under emulation all of them take about an hour.
#[test]
fn the_contract_holds_on_firecracker() {
    let Some(program) = var_os("PINFOLD_TEST_FIRECRACKER").map(PathBuf::from) else {
        return skipped("PINFOLD_TEST_FIRECRACKER");
    };
    let Some((s, folder)) = subject(false).zip(guest()) else { return };
    let tests = std::env::var("PINFOLD_TEST_ONLY").unwrap_or("microvm:: a_guest".to_owned());
    let direct =
        MicroVm { program: Some(program.clone()), folder: Some(folder.clone()), ..MicroVm::new(Launcher::Firecracker) };
    if direct.probe(&s.safety(OPEN))[0].works {
        let mut again = std::process::Command::new(current_exe().unwrap());
        return assert!(again.args(tests.split(' ')).env(CHOSEN, program).status().unwrap().success());
    }
    let script = format!(
        "for name in irqbypass ccp kvm kvm-amd; do find $3 -name \"$name.ko*\" -exec insmod {{}} ';'; done; mknod /dev/kvm c 10 232
         cp $1 firecracker; mkdir guest; tar -C $2 --exclude snapshots -c . | tar -C guest -x
         {CHOSEN}=$PWD/firecracker PINFOLD_TEST_GUEST=$PWD/guest PINFOLD_TEST_SLOWNESS=10 PINFOLD_TEST_CASES=12 $0 {tests}"
    );
    inside("6GiB", &script, &[&program, &folder, &folder.join("../../kernel")]);
}

#[test]
fn a_guest_is_a_clone_with_fresh_randomness_and_the_right_time() {
    let Some(s) = subject(true) else { return };
    let look = "cut -d' ' -f28 /proc/1/stat; od -An -N16 -tx8 /dev/urandom; date +%s; ls /sys/class/net /sys/block";
    let [one, other] = [(); 2].map(|()| {
        let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
        let (before, lines, after) =
            (now(), Vec::from_iter(s.sh(WORKSPACE, look).ok().lines().map(str::to_owned)), now());
        assert!((before - 1..=after + 1).contains(&lines[2].parse().unwrap()), "{lines:?}");
        assert_eq!(lines[3..].join(" "), "/sys/block:  /sys/class/net: lo");
        lines
    });
    // Each boot puts the stack of its init elsewhere.
    assert!(one[0] == other[0] && one[0] != "0" && one[1] != other[1], "{one:?} {other:?}");
}

#[test]
fn a_guests_root_gets_nothing_that_is_closed() {
    let Some(s) = subject(true) else { return };
    let policy = &denying("'file:db/schema'")[0];
    for attempt in ["cat db/schema/users.sql", "mount --bind db /dev/shm; cat /dev/shm/schema/users.sql"] {
        assert_has!(s.sh(policy, attempt).failed(), "Permission denied");
        assert_eq!(s.sh(OPEN, attempt).ok(), "SECRET\n");
    }
    assert_eq!(s.sh(OPEN, "umount -l /dev /sys /proc; ls -A /dev /proc /sys").ok(), "/dev:\n\n/proc:\n\n/sys:\n");
}

#[test]
fn a_guest_may_stream_files_close_to_its_memory_limit() {
    let Some(s) = subject(false) else { return };
    let code = "import mmap, time
def used(*keys): return sum(int(line.split()[1]) for line in open('/sys/fs/cgroup/run/memory.stat') if line.split()[0] in keys)
held, big = b'x' * ((89 << 20) - used('anon', 'kernel')), open('big', 'rb')
mapped, until = mmap.mmap(big.fileno(), 0, prot=mmap.PROT_READ), time.monotonic() + 8
while time.monotonic() < until:
    for at in range(0, len(mapped), 1 << 16): mapped[at:at + (1 << 16)]
print(used('active_file', 'inactive_file') < 8 << 20)";
    s.write("big", vec![1; 16 << 20]);
    assert_eq!(s.python(&format!("{WORKSPACE}\n[sandbox]\nmax_memory = '96MiB'"), code).ok(), "True\n");
}

#[test]
fn a_guest_that_crashes_is_reported_and_changes_nothing() {
    let Some(s) = subject(true) else { return };
    let outcome = s.sh(WORKSPACE, "touch lost; echo c > /proc/sysrq-trigger");
    assert_eq!((outcome.status, s.has("lost")), (Status::Stopped, false));
    assert_has!(outcome.reason.unwrap(), "the guest has failed");
}

#[test]
fn a_guest_that_is_a_server_has_its_changes_applied_before_each_answer() {
    let Some(s) = subject(false) else { return };
    let ((input, mut requests), (answers, heard)) = (std::io::pipe().unwrap(), mpsc::channel());
    let channel = Some(Arc::new(Channel::new(input, move |_| _ = answers.send(()))));
    let job = Job {
        channel,
        ..s.job(&["sh", "-ec", "exec 3> log; while read -r line; do echo $line >&3; echo $line >> a; echo; done"])
    };
    std::thread::scope(|scope| {
        let running = scope.spawn(|| s.run(WORKSPACE, &job));
        for (line, log) in [("one", "one\n"), ("two", "one\ntwo\n")] {
            writeln!(requests, "{line}").unwrap();
            heard.recv_timeout(Duration::from_mins(1) * slowness()).ok();
            assert_eq!((s.read("log"), s.read("a")), (log.to_owned(), log.to_owned()));
        }
        drop(requests);
        running.join().unwrap().ok();
    });
}

#[test]
fn a_guest_does_ordinary_work_on_files() {
    let Some(s) = subject(false) else { return };
    s.commit_all();
    let script = "git mv db/schema db/tables; sed -i s/1/2/ src/main.py; chmod +x src/main.py; git commit -qam moved
        tar -cf /tmp/a.tar src db; mkdir copy; tar -C copy -xf /tmp/a.tar; mv copy/src copy/lib; rm -r copy/db
        mkfifo pipe; echo x > pipe & cat pipe; rm pipe; exec 3<> gone; rm gone; echo y >&3; cat /dev/fd/3
        ln -s a cur; ln -s b new; mv -T new cur; chmod -R g+w db; before=$(stat -c %i README.md); echo >> README.md
        test $(stat -c %i README.md) = $before; echo 1 > h; ln h h2; cat h2; echo 2 >> h; echo 3 >> h2; stat -c %h h; rm h; cat h2
        truncate -s 3 README.md; truncate -s 4G sparse; git status --short";
    let (plain, describe) =
        (s.afresh(), "git fsck; git ls-files; find . -name .git -prune -o -printf '%p %y %m %s\n' | sort");
    plain.write("pinfold.toml", WORKSPACE).commit_all();
    let who = "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.org GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.org";
    let outside = plain.shell(&format!("{who}; {}", script.replace("/tmp/a.tar", "../a.tar")));
    assert_eq!(s.sh(WORKSPACE, &format!("{who}; {script}")).ok(), outside);
    assert_eq!(s.shell(describe), plain.shell(describe));
    assert_eq!(s.shell("du -k sparse"), "0\tsparse\n");
}

#[test]
fn a_guest_removes_nothing_that_it_has_not_seen() {
    let Some(s) = subject(false) else { return };
    for (script, place, is_dropped) in [("mkdir out; touch out/a", "out", false), ("rm -r db", "db/moved", true)] {
        s.write("kept/notes", "");
        let job = s.job(&["sh", "-ec", &format!("{script}; touch ready; until [ -e go ]; do sleep 0.01; done")]);
        let outcome = s.during(WORKSPACE, &job, || drop(s.shell(&format!("mv kept {place}; touch go"))));
        assert!(s.has(&format!("{place}/notes")) && s.has("out/a") && (outcome.exit_code == 126) == is_dropped);
    }
}

/// A guest of its own, from the kernel of the usual one.
fn built(s: &Subject, recipe: GuestRecipe) -> Option<MicroVm> {
    let usual = executor()?.folder?.read_dir().unwrap().flatten().map(|it| it.path()).find(|it| it.is_dir())?;
    s.shell(&format!(
        "mkdir -p ../modules; cd '{}/modules'; for it in *; do cp $it $OLDPWD/../modules/${{it#*-}}.ko; done",
        usual.display()
    ));
    let (kernel, modules) = (recipe.kernel.clone().or(Some(usual.join("vmlinuz"))), Some(s.path("../modules")));
    let executor = MicroVm::new(Launcher::Qemu);
    executor.set_up(&GuestRecipe { kernel, modules, ..recipe }, &s.machine(), || true).unwrap();
    Some(executor)
}

#[test]
fn a_microvm_can_have_an_images_system_or_a_folders() {
    let Some((mut s, socket)) = subject(false).zip(engine()) else { return };
    s.set("DOCKER_HOST", format!("unix://{}", socket.display()));
    let script = "cat README.md; echo x > /tmp/a; cp /tmp/a ~/a; cp ~/a made; ! command -v dpkg; ! touch /usr/a; ! cat db/schema/users.sql";
    let mut recipe = GuestRecipe { image: Some(IMAGE.to_owned()), emulate: true, ..GuestRecipe::default() };
    for _ in 0..2 {
        let (executor, job) = (built(&s, recipe).unwrap(), s.job(&["sh", "-ec", &script.replace("; ! ", " && ! ")]));
        for policy in denying("'file:db/schema'") {
            assert_eq!(executor.run(&job, &s.safety(&policy)).unwrap().ok(), "readme\n");
            s.shell("rm made");
        }
        let root = PathBuf::from(s.shell("echo -n $PWD/../state/microvm/*/root"));
        recipe = GuestRecipe { root: Some(root), emulate: true, ..GuestRecipe::default() };
    }
    assert_eq!(s.shell("ls ../state/microvm | wc -l"), "2\n");
    assert_has!(s.sh(WORKSPACE, "command -v dpkg").ok(), "dpkg");
}

#[test]
fn a_microvm_is_said_to_work_only_if_it_has_booted_and_is_never_emulated_unasked() {
    let Some(s) = subject(false) else { return };
    let probe = |executor: &MicroVm| executor.probe(&s.safety(OPEN)).remove(0);
    assert_has!(probe(&MicroVm::new(Launcher::Qemu)).detail, "run `pinfold setup microvm`");
    assert_has!(probe(&executor().unwrap()).detail, "has started a guest under software emulation");
    let error = MicroVm::new(Launcher::Qemu).set_up(
        &GuestRecipe { kernel: Some(s.path("README.md")), ..GuestRecipe::default() },
        &s.machine(),
        || true,
    );
    assert_has!(error.unwrap_err(), "README.md is no Linux kernel");

    let kernel = Some(s.shell(&format!("ls '{}'/*/vmlinuz", guest().unwrap().display())).trim().into());
    let error =
        MicroVm::new(Launcher::Qemu).set_up(&GuestRecipe { kernel, ..GuestRecipe::default() }, &s.machine(), || true);
    assert_has!(error.unwrap_err(), "it lacks fuse, ");

    let on_kvm = MicroVm { patience: Some(Duration::from_secs(5)), ..built(&s, GuestRecipe::default()).unwrap() };
    let found = probe(&on_kvm);
    assert_has!(found.detail, if found.works { "on KVM" } else { "--emulate" });
    s.program("../idle", "#!/bin/sh\nexec sleep 600");
    let idle =
        MicroVm { program: Some(s.path("../idle")), patience: Some(Duration::from_secs(1)), ..executor().unwrap() };
    assert_has!(probe(&idle).detail, "the guest didn't answer in time");
}

#[test]
fn a_microvm_works_for_an_unprivileged_user() {
    if pinfold_testkit::is_root() {
        let (site, Some(folder)) = (Site::default(), guest()) else { return };
        site.shell(&format!(
            "tar -C '{}' --exclude snapshots --exclude vmlinux -c . | tar -x; chmod -R a+rX ..",
            folder.display()
        ));
        site.shell("rm -r db src");
        let copy = Some(("PINFOLD_TEST_GUEST", site.workspace.clone()));
        return again_unprivileged_with("guests::a_microvm_works_for_an_unprivileged_user", copy);
    }
    let Some(mut s) = Subject::new(pinfold_sandbox::Native::default(), "/var/tmp") else { return };
    let Some(executor) = built(&s, GuestRecipe { emulate: true, ..GuestRecipe::default() }) else { return };
    s.executor = Arc::new(executor);
    assert_eq!(s.sh(WORKSPACE, "id -u > /dev/stdout; touch made").ok(), s.shell("id -u; rm made"));
    assert_has!(s.sh(WORKSPACE, "chmod 400 README.md; echo x > README.md").failed(), "Permission denied");
    s.shell("chmod 555 src db");
    s.sh(WORKSPACE, "echo x >> src/main.py; chmod u+w db; touch db/new; chmod u-w db").ok();
    assert_eq!(
        s.shell("ls -A src db; stat -c %a src db; chmod u+w src db"),
        "db:\nnew\nschema\n\nsrc:\nmain.py\n555\n555\n"
    );
    crate::files::a_denied_folder_hides_its_entries(s);
}
