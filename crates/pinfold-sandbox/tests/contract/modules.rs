//! What only the WASM executor has: modules, components and their cache.

use pinfold_sandbox::{Executor, Status, Wasm};
use pinfold_testkit::{Site, assert_has, need, wasm_cache};

use crate::subject::{Subject, Text, WORKSPACE, denying};

pub fn executor() -> Option<Wasm> {
    static BUILT: std::sync::Once = std::sync::Once::new();
    let wasm = Wasm { cache: Some(wasm_cache()) };
    BUILT.call_once(|| {
        let (site, mut variables) = (Site::default(), Vec::from_iter(std::env::vars_os()));
        variables.retain(|(name, _)| !site.variables.iter().any(|(own, _)| own == name));
        wasm.set_up_python(&pinfold_policy::Machine::new([variables, site.variables.clone()].concat())).unwrap();
    });
    Some(wasm)
}

const TOOL: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **words) {
    if (!strcmp(words[1], "exit")) exit(atoi(words[2]));
    if (!strcmp(words[1], "trap")) abort();
    if (!strcmp(words[1], "sleep")) sleep(600);
    if (!strcmp(words[1], "grow")) return !memset(malloc(200 << 20), 1, 200 << 20);
    FILE *file = fopen(words[2], words[1]);
    if (!file) return perror(words[2]), 1;
    if (words[1][0] == 'w') return fputs("written", file) < 0;
    for (int byte; (byte = fgetc(file)) != EOF;) putchar(byte);
}
"#;

/// A subject with a cache of its own and `tool.wasm`.
fn with_a_tool() -> Option<Subject> {
    let mut s = Subject::new(executor()?, "/var/tmp")?;
    s.executor = std::sync::Arc::new(Wasm::default());
    s.write("tool.c", TOOL).shell("clang --target=wasm32-wasi tool.c -o tool.wasm");
    Some(s)
}

#[test]
fn a_module_is_held_to_the_rules_and_the_limits() {
    need!("clang");
    let Some(s) = with_a_tool() else { return };
    let tool = |policy: &str, words: &[&str]| s.run(policy, &s.job(&[&["./tool.wasm"], words].concat()));
    let (denied, absolute) = (&denying("'file:db/schema'")[1], s.path("db/schema/users.sql").display().to_string());
    for path in ["db/schema/users.sql", "src/../db/schema/users.sql", &absolute] {
        assert_has!(tool(denied, &["r", path]).failed(), "Permission denied");
        assert_eq!(tool(WORKSPACE, &["r", path]).ok(), "SECRET\n");
    }
    tool(denied, &["w", "db/schema/new"]).failed();
    tool(denied, &["w", "db/new"]).ok();
    assert_eq!(s.read("db/new"), "written");
    assert_eq!([0, 1, 42, 255].map(|code| tool(WORKSPACE, &["exit", &code.to_string()]).exit_code), [0, 1, 42, 255]);
    assert_eq!(tool(WORKSPACE, &["trap"]).exit_code, 134);
    assert_eq!(tool(&format!("{WORKSPACE}\n[sandbox]\ntimeout = '1s'"), &["sleep"]).status, Status::Timeout);
    assert_eq!(tool(&format!("{WORKSPACE}\n[sandbox]\nmax_memory = '64MiB'"), &["grow"]).status, Status::OutOfMemory);
    tool(WORKSPACE, &["grow"]).ok();
}

#[test]
fn a_component_runs_as_a_module_does() {
    need!("clang");
    let Some(s) = with_a_tool() else { return };
    let adapter = wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER;
    let encoder = wit_component::ComponentEncoder::default().module(&std::fs::read(s.path("tool.wasm")).unwrap());
    s.write("tool.wasm", encoder.unwrap().adapter("wasi_snapshot_preview1", adapter).unwrap().encode().unwrap());
    let job = s.job(&["./tool.wasm", "r", "db/schema/users.sql"]);
    assert_has!(s.run(&denying("'file:db/schema'")[1], &job).failed(), "Permission denied");
    assert_eq!(s.run(WORKSPACE, &job).ok(), "SECRET\n");
}

#[test]
fn a_module_is_compiled_once_and_again_if_it_or_its_cache_changes() {
    need!("clang");
    let Some(s) = with_a_tool() else { return };
    let cached = |code| {
        assert_eq!(s.run(WORKSPACE, &s.job(&["./tool.wasm", "exit", "3"])).exit_code, code);
        s.shell("ls -i ../state/wasm")
    };
    let first = cached(3);
    assert_eq!((first.lines().count(), cached(3)), (1, first));
    s.shell("truncate -s 100 ../state/wasm/*");
    assert_eq!(cached(3).lines().count(), 1);
    s.write("tool.c", "int main() { return 4; }").shell("clang --target=wasm32-wasi tool.c -o tool.wasm");
    assert_eq!(cached(4).lines().count(), 2);
}

#[test]
fn python_that_isnt_built_yet_names_the_command_that_builds_it() {
    let Some(s) = executor().and_then(|it| Subject::new(it, "/var/tmp")) else { return };
    let error = Wasm::default().run(&s.job(&["python3"]), &s.safety(WORKSPACE)).unwrap_err();
    assert_has!(error, "run `pinfold setup wasm-python`");
}

pub fn what_is_no_wasi_command_says_why(s: Subject) {
    s.write("empty.wasm", b"\0asm\x01\0\0\0").write("torn.wasm", b"\0asm\x01\0\0\0\x02\x7f").write("db/tool.wasm", "");
    for (program, code, why) in [
        ("./absent.wasm", 127, "no such program; the wasm executor runs `python3` and `.wasm` files"),
        ("./README.md", 126, "it isn't WebAssembly"),
        ("./empty.wasm", 126, "it isn't a WASI command"),
        ("./torn.wasm", 126, "unexpected end-of-file"),
        ("db/tool.wasm", 126, "is denied by `file:db`"),
    ] {
        let outcome = s.run(&denying("'file:db'")[1], &s.job(&[program]));
        assert_eq!(outcome.exit_code, code, "{program}");
        assert_has!(outcome.reason.unwrap(), why);
    }
}
