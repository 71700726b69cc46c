//! Variables and settings that change what a later program runs or contacts.

use glob::{MatchOptions, Pattern};
use pinfold_policy::Capability;

use super::{Process, Rank};
use crate::findings::{Findings, Mode};
use crate::{shell, text};

#[derive(Clone, Copy)]
enum Meaning {
    /// A command, to which the program adds the name of a file or a host.
    Command,
    /// A command that gets only text.
    Filter,
    /// A subcommand of git's, or `!` and a command.
    Alias,
    /// Code is loaded from there.
    Loader,
    /// A file that is read.
    File,
    /// Connections go through there.
    Proxy,
    /// Connections go elsewhere than the call says.
    Detour,
    /// It can make any of the above.
    Anything,
}

const VARIABLES: [(&str, Meaning); 7] = [
    ("PAGER GIT_PAGER MANPAGER PROMPT_COMMAND", Meaning::Filter),
    (
        "EDITOR VISUAL GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_SSH GIT_SSH_COMMAND GIT_ASKPASS SSH_ASKPASS GIT_EXTERNAL_DIFF \
         GIT_PROXY_COMMAND RSYNC_RSH BROWSER",
        Meaning::Command,
    ),
    (
        "LD_PRELOAD LD_AUDIT LD_LIBRARY_PATH DYLD_* BASH_ENV ENV ZDOTDIR NODE_OPTIONS PERL5OPT PERL5LIB RUBYOPT \
         PYTHONPATH PYTHONHOME PYTHONSTARTUP GIT_EXEC_PATH GIT_TEMPLATE_DIR GCONV_PATH",
        Meaning::Loader,
    ),
    ("GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE", Meaning::File),
    ("http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY DOCKER_HOST", Meaning::Proxy),
    ("CURL_HOME WGETRC PGHOST PGHOSTADDR MYSQL_HOST", Meaning::Detour),
    (
        "GIT_CONFIG GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM GIT_CONFIG_PARAMETERS GIT_CONFIG_KEY_* BASH_FUNC_* BASH_ALIASES \
         BASH_CMDS LESSOPEN LESSCLOSE TAR_OPTIONS RIPGREP_CONFIG_PATH",
        Meaning::Anything,
    ),
];

/// git's `-c` and ssh's `-o`.
const SETTINGS: [(&str, Meaning); 7] = [
    ("alias.*", Meaning::Alias),
    ("core.pager pager.* ProxyCommand LocalCommand KnownHostsCommand", Meaning::Filter),
    (
        "*.editor core.sshCommand core.askPass core.fsmonitor core.gitProxy diff.external *.textconv *.command *.cmd \
         *.driver filter.*.clean filter.*.smudge filter.*.process *.program *.uploadPack *.receivePack",
        Meaning::Command,
    ),
    ("core.hooksPath credential*.helper init.templateDir PKCS11Provider", Meaning::Loader),
    ("*.proxy ProxyJump HostName", Meaning::Proxy),
    ("url.* remote.*url http.curloptResolve", Meaning::Detour),
    ("include.path includeIf.* help.autoCorrect", Meaning::Anything),
];

pub(crate) fn note_variable(findings: &mut Findings<'_>, name: &str, value: &str, process: &Process) {
    findings.disk.has_wide_globs |= text::is_among(name, "GLOBIGNORE BASHOPTS");
    // A prompt is expanded when it is shown, as under `set -x`.
    let is_prompt =
        text::is_among(name, "PS0 PS1 PS2 PS4") && (value.contains(['`', '\\', text::UNKNOWN]) || value.contains("$("));
    let meaning =
        if is_prompt || !text::is_known(name) { Some(Meaning::Anything) } else { meaning(&VARIABLES, name, true) };
    // `ENV=production` names no file for a shell to load.
    let is_mode = name == "ENV" && text::is_name(value);
    meaning.into_iter().filter(|_| !is_mode).for_each(|meaning| note(findings, meaning, name, value, process));
}

pub(super) fn note_setting(findings: &mut Findings<'_>, setting: &str, process: &Process) {
    let (key, value) = setting.trim_start().split_once(['=', ' ']).unwrap_or((setting, ""));
    let meaning = if text::is_known(key) { meaning(&SETTINGS, key, false) } else { Some(Meaning::Anything) };
    meaning.into_iter().for_each(|meaning| note(findings, meaning, key, value.trim_start_matches(['=', ' ']), process));
}

pub(crate) fn note_shell_options(findings: &mut Findings<'_>, options: &[String]) {
    let widens = |option: &String| {
        !text::is_known(option) || ["dot", "case"].iter().any(|part| option.to_lowercase().contains(part))
    };
    findings.disk.has_wide_globs |= options.iter().any(widens);
    // A word that isn't a folder becomes one to `cd`, or a folder becomes a command.
    if options.iter().any(|option| text::is_among(option, "cdable_vars autocd")) {
        findings.anything();
    }
}

fn meaning(table: &[(&str, Meaning)], name: &str, case_sensitive: bool) -> Option<Meaning> {
    let options = MatchOptions { case_sensitive, ..MatchOptions::new() };
    let fits = |glob: &str| match glob.contains('*') || !case_sensitive {
        true => Pattern::new(glob).is_ok_and(|pattern| pattern.matches_with(name, options)),
        false => glob == name,
    };
    table.iter().find(|(globs, _)| globs.split_ascii_whitespace().any(fits)).map(|(_, meaning)| *meaning)
}

fn note(findings: &mut Findings<'_>, meaning: Meaning, name: &str, value: &str, process: &Process) {
    let (process, unknown) = (Process { input: super::Input::File, ..process.clone() }, [text::unknown()]);
    // These turn a feature off, as `GIT_PAGER=cat` and `-c core.fsmonitor=false` do.
    if text::is_among(value, "cat true false : none /dev/null") || value.is_empty() {
        return;
    }
    findings.inside(Mode::TENTATIVE, |findings| match (meaning, value.strip_prefix('!')) {
        (Meaning::Filter, _) => drop(shell::read(findings, value, &[], &process)),
        // The host that git adds is judged as git's own.
        (Meaning::Command, _) if name.to_lowercase().contains("ssh") => {
            drop(shell::read(findings, value, &[], &process))
        }
        (Meaning::Command, _) => drop(shell::read(findings, &format!("{value} \"$@\""), &unknown, &process)),
        (Meaning::Alias, Some(script)) => drop(shell::read(findings, &format!("{script} \"$@\""), &unknown, &process)),
        (Meaning::Alias, None) => {
            let words = ["git".to_owned()].into_iter().chain(shlex::split(value).unwrap_or_default()).chain(unknown);
            super::run(findings, &words.collect::<Vec<_>>(), &process, Rank::Subordinate);
        }
        (Meaning::Loader, Some(script)) => drop(shell::read(findings, script, &[], &process)),
        (Meaning::Loader, None) if value.contains(['`', '$']) => findings.anything(),
        (Meaning::Loader, None) => findings.opaque(name),
        (Meaning::File, _) => findings.file(Capability::FileRead, process.folder.as_deref(), value),
        (Meaning::Proxy, _) => findings.url(value, Capability::FileRead),
        (Meaning::Detour, _) => findings.contact(None),
        (Meaning::Anything, _) => findings.anything(),
    });
}
