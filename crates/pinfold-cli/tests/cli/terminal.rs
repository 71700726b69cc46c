use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use pinfold_testkit::{eventually, need, processes_with, unique_sleep};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};

use crate::user::{Background, User};

/// A shell script on a terminal, as a terminal emulator would run it.
struct Session {
    master: File,
    screen: Arc<Mutex<Vec<u8>>>,
    child: Background,
}

impl Session {
    fn open(user: &User, script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        tcsetwinsize(&master, size(24, 80)).unwrap();
        let end = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        user.write("../session.sh", script);
        let child = user
            .start("exec setsid --ctty env --default-signal sh ../session.sh")
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn();
        let (screen, mut reader) = (Arc::<Mutex<Vec<u8>>>::default(), master.try_clone().unwrap());
        let shown = Arc::clone(&screen);
        std::thread::spawn(move || {
            let mut chunk = [0; 1024];
            while let Ok(count @ 1..) = reader.read(&mut chunk) {
                shown.lock().unwrap().extend(&chunk[..count]);
            }
        });
        Self { master, screen, child: Background(child.unwrap()) }
    }

    fn keys(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        eventually(&format!("the screen shows {text:?}"), || self.text().contains(text));
        self
    }
}

fn size(ws_row: u16, ws_col: u16) -> Winsize {
    Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
}

#[test]
fn an_interactive_shell_works_with_job_control_and_leaves_the_terminal_as_it_was() {
    need!("bash");
    let Some(user) = User::with_sandbox() else { return };
    let mut session = Session::open(&user, "read go; pinfold run -- bash --norc; echo exit=$?; read done");
    let before = tcgetattr(&session.master).unwrap().local_modes;
    session.keys("\n").shows("bash-").keys("stty size; echo typed$((1 + 1)) > /dev/tty\r").shows("24 80\r\ntyped2\r\n");
    tcsetwinsize(&session.master, size(30, 100)).unwrap();
    session.keys("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.01; done; echo resized$?\r").shows("resized0");

    // Ctrl-C is for the shell's foreground job, not for the shell.
    let sleep = unique_sleep();
    session.keys(&format!("sleep {sleep}\r"));
    eventually("the job runs", || processes_with(&sleep) == 1);
    session.keys("\x03");
    eventually("the job has ended", || processes_with(&sleep) == 0);
    session.keys("echo status=$?; exit 7\r").shows("status=130").shows("exit=7");
    assert_eq!(tcgetattr(&session.master).unwrap().local_modes, before);
    session.keys("\n");
    assert!(session.child.0.wait().unwrap().success());
}

#[test]
fn ctrl_c_ends_the_tree_with_or_without_a_terminal_inside() {
    let Some(user) = User::with_sandbox() else { return };
    for redirect in ["", "< /dev/null", "| cat"] {
        let sleep = unique_sleep();
        let session =
            Session::open(&user, &format!("pinfold run -- sh -c 'setsid sleep {sleep} & sleep {sleep}' {redirect}"));
        eventually("the tree is up", || processes_with(&sleep) == 2);
        session.keys("\x03");
        eventually("the tree is gone", || processes_with(&sleep) == 0);
    }
}

#[test]
fn piped_input_leaves_the_output_a_terminal() {
    let Some(user) = User::with_sandbox() else { return };
    Session::open(&user, "echo piped | pinfold run -- sh -c 'test -t 1 && cat'; echo end; read done")
        .shows("piped\r\nend\r\n");
}

#[test]
fn a_pager_gets_its_keys_though_its_input_is_a_pipe() {
    let Some(user) = User::with_sandbox() else { return };
    user.write(
        "pager.sh",
        "cat; read line < /dev/tty; echo line=$line; stty raw < /dev/tty; echo waiting; echo key=$(head -c 1 /dev/tty)",
    );
    let session = Session::open(&user, "echo piped | pinfold run -- sh pager.sh; echo over; read done");
    let before = tcgetattr(&session.master).unwrap().local_modes;
    session.shows("piped").keys("one\n").shows("line=one").shows("waiting").keys("q").shows("key=q").shows("over");
    assert_eq!(tcgetattr(&session.master).unwrap().local_modes, before);
}

#[test]
fn a_terminal_that_is_only_the_input_is_read_and_not_written() {
    let Some(user) = User::with_sandbox() else { return };
    user.write("both.sh", "read line; echo got=$line; echo through-$line >&0");
    let session = Session::open(&user, "pinfold run -- sh both.sh 2>&1 | cat; echo over; sh both.sh | cat; read done");
    session.keys("one\n").shows("got=one").shows("over").keys("two\n").shows("through-two");
    assert!(!session.text().contains("through-one"));
}

#[test]
fn a_program_cannot_type_into_the_users_terminal() {
    need!("python3");
    let Some(user) = User::with_sandbox() else { return };
    user.write(
        "type.py",
        "import fcntl, termios\nfor key in b'typed\\n': fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))",
    );
    let session = Session::open(
        &user,
        "pinfold run -- python3 type.py 2>&1 | cat; echo over; read line; echo \"got=$line\"; read done",
    );
    session.shows("Operation not permitted").shows("over").keys("mine\n").shows("got=mine");
    // Newer kernels keep this from everyone but root by themselves.
    if pinfold_testkit::is_root() {
        Session::open(&user, "python3 type.py; read line; echo \"got=$line\"; read done").shows("got=typed");
    }
}

#[test]
fn an_ask_prompts_on_the_terminal_and_only_a_fresh_yes_approves() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy("extends = ['preset:coding']").write("../outside/a\u{1b}[2J", "OUTSIDE\n");
    let script = "read go; sleep 0.2; pinfold run -- cat ../outside/a*; echo exit=$?; read done";
    for (keys, code) in [("y\n", 0), ("\n", 126), ("\x04", 126), ("always\n", 0)] {
        let session = Session::open(&user, script);
        session.keys("go\ny\n").shows("asks  file.read:").shows("[N]o: ").keys(keys).shows(&format!("exit={code}"));
        assert_eq!((session.text().contains("OUTSIDE"), session.text().contains('\u{1b}')), (code == 0, false));
    }
    assert_eq!(user.sh("pinfold run -- cat ../outside/a*").ok(), "OUTSIDE\n");
}

#[test]
fn a_prompt_ends_on_ctrl_c_or_when_its_time_is_up() {
    let Some(user) = User::with_sandbox() else { return };
    let script = "trap : INT; pinfold run -- touch ran; echo exit=$?; read done";
    user.policy("default = 'allow'\nask = ['exec']");
    Session::open(&user, script).shows("[N]o: ").keys("\x03").shows("exit=130");
    user.policy("default = 'allow'\nask = ['exec']\napproval.timeout = '1s'");
    Session::open(&user, script).shows("pinfold approve").shows("exit=126");
    assert!(!user.has("ran"));
}

#[test]
fn a_watcher_on_a_terminal_answers_calls_that_are_made_elsewhere() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy("default = 'allow'\nask = ['exec']");
    let watcher = Session::open(&user, "exec pinfold approvals --watch");
    watcher.shows("now wait for you");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| user.sh("pinfold run -- echo ran"));
        watcher.shows("asks  exec:echo ran").shows("[N]o: ").keys("y\n");
        assert_eq!(waiting.join().unwrap().ok(), "ran\n");
    });
}
