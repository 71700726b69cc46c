//! The rules that every policy has: the baseline that programs need, and what guards the guard.

mod toolchains;

use std::path::{Path, PathBuf};

pub use self::toolchains::Toolchains;
use crate::capability::{Capabilities, Capability};
use crate::decision::Verdict;
use crate::error::PolicyError;
use crate::git::Repository;
use crate::remote::Roots;
use crate::rule::{Group, Rule, Standing};
use crate::scope::{Anchors, PathPattern, Scope};

/// The devices under `/dev` that every process may read and write.
pub const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const STREAMS: [&str; 4] = ["stdin", "stdout", "stderr", "fd"];

/// The system's programs and libraries.
const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store", "/snap"];

/// What those programs read in order to start, none of it secret, by folder.
const SUPPORT: &[(&str, &str)] = &[
    (
        "/etc",
        "ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload ld-musl-*.path alternatives localtime timezone locale.alias \
         nsswitch.conf host.conf gai.conf services protocols os-release debian_version lsb-release mime.types magic \
         terminfo inputrc profile profile.d bash.bashrc bashrc zsh vim fonts gitconfig gitattributes crypto-policies \
         ca-certificates python3* perl java* maven/{m2.conf,logging} php R texmf ImageMagick-* papersize",
    ),
    ("/etc/ssl", "certs cert.pem ca-bundle.pem openssl.cnf"),
    ("/etc/pki", "ca-trust java tls/{certs,cert.pem,openssl.cnf}"),
    ("/etc/ssh", "ssh_config ssh_config.d ssh_known_hosts"),
    ("/sys", "devices/system/{cpu,node} fs/cgroup kernel/mm/transparent_hugepage"),
];

/// The files in which coding agents keep their hooks, under the workspace and under the home folder.
const HOOK_SETTINGS: [&str; 6] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
];

/// Whether a sandbox has files of its own at `path`, whatever the rules say.
pub fn is_own_to_a_sandbox(path: &Path) -> bool {
    let places = ["/tmp", "/dev", "/proc", "/etc/passwd", "/etc/group", "/etc/hosts", "/etc/resolv.conf"];
    places.iter().any(|own| path.starts_with(own))
}

pub(crate) struct Builtin {
    pub rules: Vec<Rule>,
    /// Guarded files that something outside would obey if a run created them.
    pub obeyed: Vec<PathBuf>,
}

pub(crate) fn rules(
    anchors: Anchors<'_>,
    repository: Option<&Repository>,
    toolchains: &Toolchains,
    policy_files: &[PathBuf],
) -> Result<Builtin, PolicyError> {
    let machine = anchors.machine;
    let mut rules = baseline(anchors, toolchains);
    let guard = |standing, capabilities, paths: &[PathBuf], what: &str| {
        let scope = Scope::Paths(paths.iter().flat_map(|path| PathPattern::with_links(path, anchors)).collect());
        Rule { text: what.to_owned(), ..Rule::new(Verdict::Deny, capabilities, scope, standing) }
    };

    let hooks = anchors.folders.iter().chain(&machine.home).flat_map(|folder| HOOK_SETTINGS.map(|f| folder.join(f)));
    let codex = machine.folder_or("CODEX_HOME", ".codex");
    let of_codex = codex.iter().flat_map(|home| ["config.toml", "hooks.json", "rules"].map(|name| home.join(name)));
    let moved = [("GEMINI_CLI_HOME", ".gemini/settings.json"), ("CLAUDE_CONFIG_DIR", "settings.json")];
    let moved = moved.into_iter().filter_map(|(variable, file)| Some(machine.folder(variable)?.join(file)));
    let mut obeyed: Vec<PathBuf> = hooks.chain(of_codex).chain(moved).collect();
    obeyed.sort();
    obeyed.dedup();
    rules.push(guard(Standing::Sealed, Capabilities::CHANGE, &obeyed, "an agent's hook settings"));
    let mut own: Vec<PathBuf> = policy_files.iter().chain(&machine.user_policy).cloned().collect();
    own.extend(anchors.folders.iter().skip(1).map(|folder| folder.join("pinfold.toml")));
    rules.push(guard(Standing::Sealed, Capabilities::CHANGE, &own, "a policy"));
    obeyed.extend(machine.user_policy.iter().chain(&machine.sealed).cloned());
    // These were recorded without symlinks, and there may be many.
    let sealed = Scope::Paths(machine.sealed.iter().map(|path| PathPattern::literal(path)).collect());
    let rule = Rule::new(Verdict::Deny, Capabilities::CHANGE, sealed, Standing::Sealed);
    rules.push(Rule { text: "pinfold's binary or an adopted policy".to_owned(), ..rule });
    rules.push(guard(Standing::Sealed, Capabilities::FILE, machine.state.as_slice(), "pinfold's state"));

    if let Some(repository) = repository {
        let controls = repository.controls(machine)?;
        rules.push(guard(Standing::GitControl, Capabilities::CHANGE, &controls, "git's configuration or hooks"));
        obeyed.extend(controls);
        let markers = [repository.common.clone(), repository.top.join(".git")];
        let folder = || Scope::Paths(markers.iter().map(|path| PathPattern::literal(path)).collect());
        for (group, capabilities) in [(Group::GIT_READ, Capabilities::READ), (Group::GIT_WRITE, Capabilities::FILE)] {
            rules.push(Rule { group, ..Rule::new(Verdict::Allow, capabilities, folder(), Standing::GitFolder) });
        }
    }
    Ok(Builtin { rules, obeyed })
}

/// What stands in for looking at the disk, where the workspace is on other machines.
pub(crate) fn for_remote(roots: &Roots) -> [Rule; 2] {
    let controls = [".git/config", ".git/hooks"].map(|name| PathPattern::literal(&roots.workspace().join(name)));
    let guard = Rule::new(Verdict::Deny, Capabilities::CHANGE, Scope::Paths(controls.into()), Standing::GitControl);
    [roots.rule(), Rule { text: "git's configuration or hooks".to_owned(), ..guard }]
}

fn baseline(anchors: Anchors<'_>, toolchains: &Toolchains) -> Vec<Rule> {
    let allow =
        |capabilities, patterns| Rule::new(Verdict::Allow, capabilities, Scope::Paths(patterns), Standing::Baseline);
    let devices = DEVICES.iter().chain(&STREAMS).map(|name| PathPattern::literal(&Path::new("/dev").join(name)));
    let mut readable: Vec<PathPattern> = SYSTEM.iter().map(|path| PathPattern::literal(Path::new(path))).collect();
    for (folder, names) in SUPPORT {
        let globs =
            names.split_whitespace().map(|name| PathPattern::parse(&format!("{folder}/{name}"), false, anchors));
        readable.extend(globs.flatten().flatten());
    }
    readable.extend(toolchains.paths().map(PathPattern::literal));
    // A workspace such as /usr/src/app is the rules' to open, not the baseline's.
    let inside = anchors.folders.iter().map(|folder| PathPattern::literal(folder));
    let inside = inside.filter(|folder| readable.iter().any(|open| open != folder && open.covers(folder))).collect();
    vec![
        allow(Capabilities::READ.and(Capability::FileWrite), devices.collect()),
        Rule { except: vec![Scope::Paths(inside)], ..allow(Capabilities::READ, readable) },
    ]
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}
