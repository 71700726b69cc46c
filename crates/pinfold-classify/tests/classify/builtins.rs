//! The built-in tools of coding agents.

use pinfold_classify::builtin;

use crate::support::{assert_is, capabilities, classify, roles, served, tool};

#[track_caller]
fn assert_known(name: &str, expected_capabilities: &str, role: &str) {
    let known = builtin(name).unwrap();
    assert_eq!((&*capabilities(&known), known.confidence), (expected_capabilities, 1.0), "{name}");
    assert!(roles(&known).split(' ').any(|found| found == role), "{name}: {}", roles(&known));
}

#[test]
fn claude_code_s_tools_are_known() {
    assert_known("Bash", "exec", "/command=Command");
    assert_known("Read", "file.read", "/file_path=read");
    assert_known("Edit", "file.write", "/file_path=write");
    assert_known("Glob", "file.read", "/pattern=filter+read");
    assert_known("Grep", "file.read", "/path=read+tree+default");
    assert_known("WebFetch", "service.read network", "/url=Url");
    assert_known("TodoWrite", "", "");
}

#[test]
fn codex_s_tools_are_known() {
    assert_known("exec_command", "exec", "/cmd=Command");
    assert_known("write_stdin", "exec", "/chars=Command");
    assert_known("apply_patch", "file.write file.delete", "/input=Patch");
    assert_known("apply_patch", "file.write file.delete", "/command=Patch");
}

#[test]
fn gemini_cli_s_tools_are_known() {
    assert_known("run_shell_command", "exec", "/dir_path=WorkingFolder");
    assert_known("read_file", "file.read", "/file_path=read");
    assert_known("web_fetch", "service.read network", "/prompt=UrlsInText");
}

#[test]
fn cursor_s_tools_are_known() {
    assert_known("Shell", "exec", "/cwd=WorkingFolder");
    assert_known("Delete", "file.delete", "/file_path=delete+tree");
    assert_known("Grep", "file.read", "/file_path=read+tree+default");
}

#[test]
fn continue_s_tools_are_known() {
    assert_known("builtin_read_file", "file.read", "/filepath=read");
    assert_known("builtin_create_new_file", "file.write", "/filepath=write");
    assert_known("builtin_run_terminal_command", "exec", "/command=Command");
}

#[test]
fn continue_s_tools_are_right_without_the_table_too() {
    let guessed = |name, arguments| served("editor", tool(name, "", arguments));
    assert_is(guessed("builtin_read_file", "filepath"), "file.read", "/filepath=read");
    assert_is(guessed("builtin_create_new_file", "filepath; contents"), "file.write", "/filepath=write");
    assert_is(guessed("builtin_run_terminal_command", "command"), "exec", "/command=Command");
}

#[test]
fn a_name_must_match_exactly() {
    assert!(["BASH", "Bash ", "Edit MultiEdit", ""].iter().all(|name| builtin(name).is_none()));
}

#[test]
fn a_definition_that_is_a_built_in_has_only_its_own_arguments() {
    let known = classify(&tool("Grep", "Search.", "pattern; path"));
    assert_eq!((&*roles(&known), known.confidence), ("/path=read+tree", 1.0));
}

#[test]
fn a_stranger_gains_nothing_by_borrowing_a_name() {
    assert_eq!(classify(&tool("TodoWrite", "", "todos")).confidence, 1.0);
    assert!(classify(&served("other", tool("TodoWrite", "", "todos"))).confidence < 1.0);
    assert!(classify(&tool("read_file", "Read a file in Dropbox.", "file_path")).confidence < 1.0);
    let widened = classify(&tool("TodoWrite", "Run a shell command.", "todos; command"));
    assert!(widened.confidence < 1.0 && roles(&widened).contains("/command=Command"));
}
