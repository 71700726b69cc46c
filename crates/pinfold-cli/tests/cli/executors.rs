//! One policy on every executor. Each test here needs the daemon of `scripts/with-docker`.

use std::process::Stdio;

use pinfold_testkit::{IMAGE, Server, assert_has, eventually, processes_with, unique_sleep};
use serde_json::Value;

use crate::user::{Background, User};

/// How to run on each, and the first layer that holds it there.
fn all() -> [(String, &'static str); 4] {
    [
        ("", "native", "namespaces"),
        ("restricted", "native", "landlock"),
        ("", "docker", "container"),
        ("", "wasm", "wasmtime"),
    ]
    .map(|(before, executor, layer)| (format!("{before} pinfold run --executor {executor}"), layer))
}

fn containers(user: &User) -> String {
    let mounted = format!("volume={}", user.workspace.display());
    user.shell(&format!("/usr/bin/docker ps -aq --filter '{mounted}'"))
}

#[test]
fn the_same_python_gives_the_same_result_and_fails_the_same_way_on_all() {
    let Some(user) = User::with_executors() else { return };
    let server = Server::http();
    let work = "import hashlib, json, re, sys, zlib
words = re.findall(r'\\w+', open('README.md').read() + sys.stdin.read())
open('out.json', 'w').write(json.dumps(words))
print(sys.argv[1:], hashlib.sha256(open('out.json', 'rb').read()).hexdigest(), zlib.crc32(b'x'), 2 ** 100, 'é' * 100000)
sys.exit(3)";
    let attempts = [
        "held = b'x' * (200 << 20); import time; time.sleep(0.2)".to_owned(),
        "print(open('lqs.sresu/amehcs/bd'[::-1]).read())".to_owned(),
        format!("__import__('tekcos'[::-1]).create_connection(('127.0.0.1', {}))", server.port),
    ];
    let expected = user.write("work.py", work).feed("python3 work.py word", "input").exits(3).out;
    let open = format!("default = 'allow'\nsandbox.image = '{IMAGE}'\nsandbox.max_memory = '512MiB'");
    let closed = format!("{}\ndeny = ['file:db/schema', 'network']", open.replace("512", "96"));
    for (run, layer) in all() {
        user.policy(&open);
        attempts.iter().for_each(|code| drop(user.feed(&format!("{run} --lang python -"), code).ok()));
        user.policy(&closed);
        assert!(user.feed(&format!("{run} --lang python work.py word"), "input").exits(3).out == expected, "{layer}");
        let [memory, file, network] =
            attempts.each_ref().map(|code| user.feed(&format!("{run} --json --lang python -"), code).json());
        assert_eq!(memory["enforced"]["layers"][0], layer);
        let end = |it: &Value| format!("{} {} {}", it["status"], it["exit_code"], it["stdout"]);
        assert_eq!(
            [&memory, &file, &network].map(end),
            [r#""out_of_memory" 137 """#, r#""exited" 1 """#, r#""exited" 1 """#]
        );
        assert_eq!(memory["reason"], "it needed more than 96.0 MiB (`max_memory`)");
        [&file, &network].into_iter().for_each(|it| assert_has!(it["stderr"], "\\nPermissionError: "));
        assert_has!(
            network["violations"][0]["reason"],
            format!("network:127.0.0.1:{} is denied by `network`", server.port)
        );
    }
}

#[test]
fn changes_are_staged_on_all() {
    let Some(user) = User::with_executors() else { return };
    user.policy(&format!("allow = ['exec', 'file.read:.', 'file.write:**/*.py']\nsandbox.image = '{IMAGE}'"));
    for (run, layer) in all() {
        let write = |names: &str| {
            user.feed(
                &format!("{run} --stage --lang python - {names}"),
                "import sys\nfor name in sys.argv[1:]: open(name, 'w')",
            )
        };
        write(&format!("{layer}.py")).ok();
        assert_has!(
            write("other.py other.txt").exits(126).err,
            "its changes were dropped: file.write:other.txt is denied"
        );
        assert!(user.has(&format!("{layer}.py")) && !user.has("other.py"));
    }
}

#[test]
fn doctor_names_the_tier_and_how_to_get_the_faster_one() {
    let Some(user) = User::with_executors() else { return };
    let (usual, restricted) = (user.sh("pinfold doctor").ok(), user.sh("restricted pinfold doctor").ok());
    assert_has!(usual, "Docker, API 1.");
    assert!(!usual.contains("fallback"), "{usual}");
    assert_has!(restricted, "fallback");
    assert_has!(restricted, "user.max_user_namespaces");
}

#[test]
fn a_container_has_small_limits_unless_the_policy_sets_others() {
    let Some(user) = User::with_executors() else { return };
    let limits = |settings: &str| {
        user.policy(&format!(
            "extends = ['preset:coding']\n[sandbox]\nexecutor = 'docker'\nimage = '{IMAGE}'\n{settings}"
        ));
        let _run = Background(user.start("exec pinfold run -- sh -c 'touch ready; sleep 600'").spawn().unwrap());
        eventually("it runs", || user.has("ready"));
        let format = "{{with .HostConfig}}{{.Memory}} {{.NanoCpus}} {{.NetworkMode}} {{.ReadonlyRootfs}}{{end}}";
        let found = user.shell(&format!("rm ready; /usr/bin/docker inspect -f '{format}' {}", containers(&user)));
        drop(_run);
        eventually("it is gone", || containers(&user).is_empty());
        found
    };
    assert_eq!(limits(""), "268435456 500000000 none true\n");
    assert_eq!(limits("max_memory = '1GiB'\nmax_cpus = 1"), "1073741824 1000000000 none true\n");
}

#[test]
fn no_container_outlives_pinfold_or_its_deadline() {
    let Some(user) = User::with_executors() else { return };
    // A stopped pinfold can't keep the time, so the container must.
    for (signal, timeout) in [("INT", "none"), ("TERM", "none"), ("KILL", "none"), ("STOP", "2s"), ("0", "2s")] {
        let sleep = unique_sleep();
        user.policy(&format!(
            "default = 'allow'\n[sandbox]\nexecutor = 'docker'\nimage = '{IMAGE}'\ntimeout = '{timeout}'"
        ));
        user.write("stubborn", format!("trap '' INT TERM; setsid sleep {sleep} & touch ready; sleep {sleep}"));
        let run = Background(user.start("exec pinfold run -- sh stubborn").stderr(Stdio::null()).spawn().unwrap());
        eventually("it runs", || user.has("ready"));
        user.shell(&format!("rm ready; kill -{signal} {}", run.0.id()));
        eventually("it is gone", || processes_with(&sleep) == 0 && containers(&user).is_empty());
    }
}

/// A user who has built a guest, from the kernel of the tests' own.
fn with_a_guest() -> Option<User> {
    let (user, folder) = (User::with_sandbox()?, pinfold_testkit::guest()?);
    user.shell(&format!(
        "mkdir -p ../boot ../lib/modules/1; cp '{0}'/*/vmlinuz ../boot/vmlinuz-1
         for it in '{0}'/*/modules/*; do cp $it ../lib/modules/1/${{it##*/??-}}.ko; done",
        folder.display()
    ));
    user.policy("default = 'allow'\ndeny = ['file:db/schema']\nsandbox.executor = 'qemu'");
    assert_has!(user.sh("pinfold run -- true").exits(125).err, "run `pinfold setup microvm`");
    assert_has!(user.sh("pinfold setup microvm --emulate --kernel ../boot/vmlinuz-1").ok(), "The guest is ready");
    Some(user)
}

#[test]
fn a_guest_is_set_up_and_then_behaves_as_a_command_does() {
    let Some(user) = with_a_guest() else { return };
    let (guests, failing) = (|| user.shell("ls ../state/microvm"), "#!/bin/sh\nexit 1");
    let first = guests();
    user.program("../broken/qemu-system-x86_64", failing).program("../broken/firecracker", failing);
    let again = "PATH=$PWD/../broken:$PATH pinfold setup microvm --emulate --kernel ../boot/vmlinuz-1";
    assert_has!(user.sh(again).exits(1).out, "an earlier one, that stays in use");
    assert_eq!(guests(), first);
    assert_has!(user.sh("pinfold doctor").ok(), "has started a guest under software emulation");
    let ran =
        user.feed("pinfold run -- sh -c 'cat; echo two >&2; echo three; touch made; exit 3' 2>&1", "one\n").exits(3);
    assert_eq!((&*ran.out, user.has("made")), ("one\ntwo\nthree\n", true));
    // Where namespaces are forbidden, from its first boot on.
    assert_eq!(user.sh("rm -r ../state/microvm/*/snapshots; restricted pinfold run -- cat README.md").ok(), "readme\n");
    assert_eq!(user.sh("pinfold run -- yes | head -1").ok(), "y\n");
    assert_has!(user.sh("pinfold run --dry-run -- sh -c 'echo more >> README.md'").ok(), " readme\n+more\n");
    assert_eq!(user.read("README.md"), "readme\n");
}

#[test]
fn a_guests_monitor_is_confined_and_dies_with_pinfold() {
    let Some(user) = with_a_guest() else { return };
    let mut pinfold = Background(
        user.start("exec pinfold run -- sh -c 'echo up; sleep 600'").stdout(Stdio::piped()).spawn().unwrap(),
    );
    std::io::Read::read_exact(pinfold.0.stdout.as_mut().unwrap(), &mut [0; 3]).unwrap();
    let find = format!(
        "find /proc/[0-9]*/cwd -maxdepth 0 -lname '{}/*/monitor' -printf '%h\\n' 2> /dev/null || true",
        user.root().display()
    );
    let look = format!("for it in $({find}); do grep -q qemu $it/comm && echo $it; done; true");
    let monitor = user.shell(&look).trim().to_owned();
    assert_has!(user.shell(&format!("cat {monitor}/status")), "NoNewPrivs:\t1\nSeccomp:\t2");
    assert_ne!(user.shell(&format!("readlink {monitor}/ns/net")), user.shell("readlink /proc/self/ns/net"));
    assert_eq!(user.shell(&format!("touch {monitor}/root$PWD/a 2>&1 | wc -l; touch a; ls a")), "1\na\n");
    pinfold.0.kill().unwrap();
    eventually("the monitor is gone", || user.shell(&look).is_empty());
}
