//! `run --lang`, and what `run` reads in a command before it starts it.

use pinfold_testkit::{assert_has, need};

use crate::user::{CODING, User};

/// Each language's program prints its first argument and its input, and exits with 3.
const ECHOES: [(&str, &str, &str); 3] = [
    ("python", "#", "import sys\nprint(sys.argv[1], sys.stdin.read())\nsys.exit(3)\n"),
    ("sh", "#", "echo \"$1\" \"$(cat)\"\nexit 3\n"),
    ("javascript", "//", "console.log(process.argv[2], require('fs').readFileSync(0, 'utf8'));\nprocess.exit(3);\n"),
];

#[test]
fn code_runs_from_the_workspace_from_elsewhere_and_from_standard_input() {
    need!("python3", "node");
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).write("code", "");
    let before = user.listing();
    for (language, comment, code) in ECHOES {
        let windows = format!("\u{feff}{}", code.replace('\n', "\r\n"));
        for (file, text) in
            [("code", code), ("../outside/code", code), ("code", &windows), ("../outside/code", &windows)]
        {
            let ran = user.write(file, text).feed(&format!("pinfold run --lang {language} {file} --flag"), "input");
            assert_eq!(ran.exits(3).out, "--flag input\n", "{language} {file}");
        }
        for text in [code.to_owned(), format!("{comment} {}\n{code}", "long ".repeat(100_000))] {
            assert_eq!(user.feed(&format!("pinfold run --lang {language} - word"), text).exits(3).out, "word \n");
        }
        assert_eq!(user.feed(&format!("pinfold run --lang {language} -"), "").ok(), "");
    }
    assert_eq!(user.listing(), before);
}

#[test]
fn a_file_finds_its_neighbours() {
    need!("python3");
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).write("src/uses.py", "import main");
    assert_eq!(user.sh("pinfold run --lang python src/uses.py").ok(), "1\n");
}

#[test]
fn code_is_refused_for_what_it_shows_and_held_to_the_rules_for_what_it_hides() {
    need!("python3");
    let Some(user) = User::with_sandbox() else { return };
    let (shown, hidden) = (
        "print('started')\nprint(open('db/schema/users.sql').read())",
        "print(open('lqs.sresu/amehcs/bd'[::-1]).read())",
    );
    user.policy("default = 'allow'");
    for code in [shown, hidden] {
        assert_has!(user.feed("pinfold run --lang python -", code).ok(), "SECRET");
    }
    user.policy("default = 'allow'\ndeny = ['file:db/schema']");
    let refused = user.feed("pinfold run --lang python -", shown).exits(126);
    assert_has!(refused.err, "denied by `file:db/schema` (pinfold.toml:2). It comes from line 2");
    assert_eq!(refused.out, "");
    assert_has!(user.feed("pinfold run --lang python -", hidden).failed(), "PermissionError");
    let refused = user.sh("pinfold run --json --lang sh db/schema/users.sql").exits(126).out;
    assert!(refused.contains("`file:db/schema`") && !refused.contains("SECRET"), "{refused}");
}

#[test]
fn the_strict_preset_refuses_python_with_the_line_and_the_rule() {
    need!("python3");
    let Some(user) = User::with_sandbox() else { return };
    user.policy(CODING).feed("pinfold run --lang python -", "import math\nimport os").ok();
    user.policy("extends = ['preset:coding', 'preset:strict-python']");
    assert_eq!(user.feed("pinfold run --lang python -", "import math\nprint(math.floor(2.5))").ok(), "2\n");
    let refused = user.feed("pinfold run --lang python -", "import math\nimport os").exits(126).err;
    assert_has!(refused, "python.import:os is denied by `python.import:os` (preset:strict-python:");
    assert_has!(refused, "line 2");
    assert_has!(user.feed("pinfold run --lang python -", "a = 1\nif a\n").exits(126).err, "syntax error on line 2");
}

#[test]
fn a_tools_settings_see_the_code() {
    let Some(user) = User::with_sandbox() else { return };
    user.policy(&format!("{CODING}\ntools.small.require = 'size(args.code) < 10'"));
    user.feed("pinfold run --tool small --lang sh -", "true").ok();
    user.feed("pinfold run --tool small --lang sh -", "true; true; true").exits(126);
}

#[test]
fn code_that_cannot_be_run_gets_an_error_that_names_the_cause() {
    let user = User::new();
    assert_has!(user.sh("pinfold run --lang cobol a").exits(125).err, "python, sh and javascript");
    assert_has!(user.sh("pinfold run --lang sh missing").exits(125).err, "missing: No such file");
    assert_has!(user.sh("pinfold run --lang sh /dev/zero").exits(125).err, "1 MiB at most");
    assert_has!(user.feed("pinfold run --lang sh -", b"\xff\xfel\0s\0").exits(125).err, "save it as UTF-8");
    assert_has!(user.feed("pinfold run --lang sh -", b"l\0s\0").exits(125).err, "NUL");
}

#[test]
fn run_finds_a_denied_command_behind_a_shell_and_starts_nothing() {
    need!("git");
    let Some(user) = User::with_sandbox() else { return };
    let command = "pinfold run -- sh -c 'touch ran; env git -C . version'";
    user.policy(&format!("{CODING}\ndeny = ['exec:git version']")).sh(command).exits(126);
    assert!(!user.has("ran"));
    assert_has!(user.policy(CODING).sh(command).ok(), "git version");
}
