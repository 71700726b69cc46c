//! Where an executor differs from the others. Each case shows what the manual's table says of it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use pinfold_sandbox::{Control, Job, Status};
use pinfold_testkit::assert_has;

use crate::files::BY_GLOB;
use crate::subject::{OPEN, Subject, Text, WORKSPACE, denying};

pub fn a_denied_files_size_shows(s: Subject) {
    let outcome = s.sh(&denying("'file:db/schema'")[1], "stat -c %s db/schema/users.sql");
    assert_eq!(outcome.ok(), "7\n");
    assert_has!(outcome.notes(), "a denied path's size and times can be seen");
}

pub fn no_mode_can_be_changed(s: Subject) {
    let before = s.shell("stat -c %a README.md");
    s.python(OPEN, "import os; os.chmod('README.md', 0)");
    assert_eq!(s.shell("stat -c %a README.md"), before);
}

pub fn a_replaced_file_ends_the_run(s: Subject) {
    let by_rename = || fs::rename(s.write("draft", "SECRET").path("draft"), s.path(".env")).unwrap();
    let after_a_backup = || {
        fs::rename(s.path(".env"), s.path("../backup")).unwrap();
        s.write(".env", "SECRET");
    };
    for replace in [&by_rename as &dyn Fn(), &after_a_backup] {
        for pause in ["", "sleep 0.1;"] {
            s.write(".env", "SECRET");
            let script = format!("{pause} touch ready; until cat .env 2> /dev/null; do :; done; sleep 600");
            let outcome = s.during(&denying(r#""file:.env""#)[1], &s.job(&["sh", "-c", &script]), replace);
            assert_eq!((outcome.status, outcome.out().as_str()), (Status::Stopped, ""));
            assert_has!(outcome.reason.unwrap(), ".env was replaced from outside");
        }
    }
    let control = s.during(WORKSPACE, &s.paused("cat .env"), || {
        by_rename();
        s.write("go", "");
    });
    assert_eq!(control.ok(), "SECRET");
}

pub fn an_allow_by_glob_is_refused(s: Subject) {
    let error = s.executor.run(&s.job(&["touch", "a.py", "a.txt"]), &s.safety(BY_GLOB)).unwrap_err();
    assert_has!(error, "`file.write:**/*.py` (pinfold.toml:2)");
    assert_has!(error, "--stage");
    assert!(!s.has("a.py"));
    // Where another rule takes a part of the glob back, it may run all the same. Then it says what stays closed.
    let outcome = s.sh("allow = ['file.read:.', 'file.write:src/**/a.py']\ndeny = ['file:src/a.py']", "true");
    assert_has!(outcome.notes(), "only a glob allows can't be made in a folder that is closed to writing: src");
}

pub fn new_hook_settings_are_set_aside(s: Subject) {
    s.write(".claude/settings.json", "{}");
    s.sh(OPEN, "echo x > .claude/settings.json").failed();
    s.sh(OPEN, "mv .claude moved").failed();
    let script =
        "mkdir .cursor .codex real; echo x | tee .cursor/hooks.json .codex/hooks.json real/settings.json .claude/notes
                  ln -s real .gemini; chmod 000 .codex .claude";
    let outcome = s.sh(OPEN, script);
    outcome.ok();
    s.shell("chmod 700 .codex .claude");
    assert_has!(outcome.refused(), "it was set aside as .cursor/hooks.json.set-aside-");
    assert!(!s.has(".cursor/hooks.json") && !s.has(".codex/hooks.json") && !s.has(".gemini/settings.json"));
    assert_eq!(s.shell("cat .cursor/hooks.json.set-aside-* .claude/notes"), "x\nx\n");
}

pub fn only_a_published_port_is_listened_on(s: Subject) {
    let serve = "import socket; socket.create_server(('127.0.0.1', 0))";
    assert_has!(s.python(WORKSPACE, serve).failed(), "PermissionError");
    s.python(OPEN, serve).ok();
}

pub fn there_are_no_unix_sockets(s: Subject) {
    let _listener = std::os::unix::net::UnixListener::bind(s.path("app.sock")).unwrap();
    let connect = "import socket; socket.socket(1).connect('app.sock')";
    s.python("allow = ['file:.', 'network:unix:app.sock']", connect).failed();
    s.write("connect.py", connect).shell("python3 connect.py");
}

pub fn there_is_no_other_process(s: Subject) {
    for code in [
        "import os; os.fork()",
        "import os; os.kill(os.getppid(), 0)",
        "import subprocess; subprocess.run(['true'])",
        "import threading; threading.Thread().start()",
        "import ctypes",
    ] {
        s.python(OPEN, code).failed();
        s.write("attempt.py", code).shell("python3 attempt.py");
    }
}

pub fn temporary_files_are_on_disk(s: Subject) {
    let code =
        "import tempfile\nwith tempfile.TemporaryFile() as file: [file.write(bytes(1 << 20)) for _ in range(150)]";
    let outcome = s.python("[sandbox]\nmax_memory = '96MiB'", code);
    outcome.ok();
    assert_has!(outcome.notes(), "the private folders are on disk");
}

pub fn the_hosts_toolchains_are_not_there(mut s: Subject) {
    s.program("../home/.tool/bin/tool", "#!/bin/sh\necho ran");
    let path = format!("{}:/usr/bin:/bin", s.path("../home/.tool/bin").display());
    s.set("PATH", path);
    let outcome = s.run(WORKSPACE, &Job { command: vec!["tool".into()], ..s.job(&["true"]) });
    assert_has!(outcome.reason.unwrap(), "`tool`: no such program");
    assert_eq!(s.shell("tool"), "ran\n");
}

pub fn arguments_are_text(s: Subject) {
    let mut job = s.job(&["printf", "%s|", "", "a b", "it's \"$HOME\" é", "line\nbreak", "--json"]);
    assert_eq!(s.run(WORKSPACE, &job).ok(), "|a b|it's \"$HOME\" é|line\nbreak|--json|");
    job.command.push(OsString::from_vec(b"\xff".to_vec()));
    assert_has!(s.executor.run(&job, &s.safety(WORKSPACE)).unwrap_err(), "WASI takes only UTF-8");
}

pub fn a_signal_ends_it(s: Subject) {
    for rest in ["while True: pass", "import time; time.sleep(600)"] {
        let control = Control::new().unwrap();
        let job = s.job(&["python3", "-c", &format!("open('ready', 'w')\n{rest}")]);
        let outcome =
            s.during(WORKSPACE, &Job { control: Some(control.clone()), ..job }, || control.signal(2).unwrap());
        assert_eq!((outcome.status, outcome.exit_code), (Status::Signaled, 130));
    }
}

pub fn the_streams_have_no_paths(s: Subject) {
    assert_has!(s.sh(OPEN, "echo x > /dev/stdout").failed(), "Permission denied");
    s.sh(OPEN, "echo x > /dev/null; head -c 1 /dev/urandom").ok();
}

pub fn no_datagram_leaves(s: Subject) {
    let server = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let send =
        |text| format!("import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'{text}', ('127.0.0.1', {port}))");
    assert_has!(s.python(OPEN, &send("blocked")).notes(), "only TCP is forwarded");
    s.write("send.py", send("control")).shell("python3 send.py");
    let mut first = [0; 7];
    server.recv(&mut first).unwrap();
    assert_eq!(&first, b"control");
}

pub fn every_run_is_staged(s: Subject) {
    let outcome =
        s.during(WORKSPACE, &s.paused("touch made"), || assert!(!s.has("ready") && s.write("go", "").has("go")));
    assert!(s.has("made") && outcome.staged.unwrap().applied);
    let dropped = s.sh(WORKSPACE, "touch lost; ln -s ../outside out");
    assert_eq!(dropped.exit_code, 126);
    assert_has!(dropped.reason.unwrap(), "its changes were dropped: out is a link to what is neither staged nor open");
    assert_eq!(s.sh(WORKSPACE, "touch lost; kill -9 $$").hints, ["it was cut short, so its changes were dropped"]);
    assert!(!s.has("lost"));
}

pub fn a_denied_entrys_size_shows(s: Subject) {
    assert_eq!(s.sh(&denying("'file:README.md'")[1], "stat -c %s README.md").ok(), "7\n");
    crate::files::a_denied_folder_hides_its_entries(s);
}
