//! What a sandbox is given beside the user's files: a home with none of the user's secrets, and stand-ins for the
//! files in `/etc` that programs need and that say more about the machine than they need.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pinfold_policy::{Access, Environment, GitConfig, Home, Reach, SafetyPolicy};
use rustix::process::{getegid, geteuid};

use super::slots::{Slot, Slots};
use super::step::{Action, Entry, Need, Place, Step, c_string};
use crate::executor::Job;
use crate::survey::{Kind, Node};

/// The user's git settings that shape a commit and hold no credential.
const GIT_SETTINGS: &str = "user.name user.email author.name author.email committer.name committer.email \
    init.defaultbranch core.autocrlf core.eol core.editor core.quotepath pull.rebase pull.ff merge.conflictstyle \
    push.default safe.directory";

/// Whether a deny names the file, by this spelling or where it leads.
fn is_singled_out(policy: &SafetyPolicy, file: &Path) -> bool {
    let files = &policy.allow_filesystem;
    let denied = |path: &Path| (files.at(path).forbidden - files.root().forbidden).contains(Access::READ);
    denied(file) || file.exists() && file.canonicalize().is_ok_and(|real| denied(&real))
}

/// The caches that a package manager must be able to write: each one's real path, and its name in a home.
pub(super) fn written_caches(policy: &SafetyPolicy, reach: Reach) -> impl Iterator<Item = &(PathBuf, PathBuf)> {
    let toolchains = policy.toolchains();
    toolchains.caches.iter().filter(move |_| reach != Reach::Nothing).chain(&toolchains.scratch)
}

/// The steps that fill a private home. A session's may hold anything by now, so each is tried and none is needed.
pub(super) struct Furniture {
    home: Place,
    folders: BTreeSet<PathBuf>,
    pub steps: Vec<Step>,
}

impl Furniture {
    pub(super) fn new(home: Place, policy: &SafetyPolicy) -> Self {
        let mut furniture = Self { home, folders: BTreeSet::new(), steps: Vec::new() };
        furniture.put(Path::new(".gitconfig"), Entry::File(0o644, git_config(policy).into_bytes()));
        furniture
    }

    pub(super) fn add_toolchains(&mut self, policy: &SafetyPolicy, reach: Reach) {
        let toolchains = policy.toolchains();
        let linked = toolchains.caches.iter().filter(|_| reach == Reach::Nothing).chain(&toolchains.settings);
        linked.for_each(|(real, name)| self.put(name, Entry::Link(c_string(real))));
        written_caches(policy, reach).for_each(|(_, name)| self.put(name, Entry::Folder(0o755)));
    }

    /// Links to what the rules open under the real home, so that `~/notes` means the same inside.
    pub(super) fn add_links(&mut self, policy: &SafetyPolicy, root: &Node) {
        if let Some(home) = policy.machine().home.as_ref().and_then(|home| root.find(home)) {
            home.children.iter().for_each(|node| self.link_named(node, &home.path));
        }
    }

    fn link_named(&mut self, node: &Node, home: &Path) {
        let Ok(name) = node.path.strip_prefix(home) else { return };
        if node.kind != Kind::Absent && node.is_named && !node.access.is_empty() {
            self.put(name, Entry::Link(c_string(&node.path)));
        } else {
            node.children.iter().for_each(|child| self.link_named(child, home));
        }
    }

    fn put(&mut self, name: &Path, entry: Entry) {
        let mut make = |name: &Path, entry| {
            let (folder, name) = self.home.join(name).split();
            self.steps.push(Step(Action::Make { folder, name, entry }, Need::Optional));
        };
        let folders: Vec<&Path> = name.ancestors().skip(1).filter(|folder| *folder != Path::new("")).collect();
        let new = folders.into_iter().rev().filter(|folder| self.folders.insert(folder.to_path_buf()));
        new.for_each(|folder| make(folder, Entry::Folder(0o755)));
        make(name, entry);
    }
}

/// Fills a private home that is a folder of the host's. It gets the toolchains' caches if it `has_the_hosts` programs.
pub(crate) fn fill_home(home: &Path, policy: &SafetyPolicy, survey: &Node, has_the_hosts: bool) -> io::Result<()> {
    let (mut furniture, slots) = (Furniture::new(Place::stage(""), policy), Slots::new());
    has_the_hosts.then(|| furniture.add_toolchains(policy, policy.allow_network.reach()));
    furniture.add_links(policy, survey);
    slots.put(Slot::Stage, fs::File::open(home)?.into())?;
    Ok(furniture.steps.iter().try_for_each(|step| step.run(&slots))?)
}

/// Has pip install into the session's `home`, and has what it installs found there, if the job asks for that.
pub(super) fn keep_packages(job: &Job, policy: &SafetyPolicy, home: &Path, environment: &mut Environment) {
    if job.keeps_packages && policy.home == Some(Home::Session) {
        let folder = home.join(".python");
        for (name, own) in [("PYTHONPATH", folder.clone()), ("PATH", folder.join("bin"))] {
            let rest = environment.remove(OsStr::new(name)).filter(|rest| !rest.is_empty());
            environment.insert(name.into(), Vec::from_iter([own.into()].into_iter().chain(rest)).join(OsStr::new(":")));
        }
        environment.entry("PIP_TARGET".into()).or_insert(folder.into());
        // Without this it leaves a package that is there already as it is, whatever version is asked for.
        environment.entry("PIP_UPGRADE".into()).or_insert("1".into());
    }
}

fn closed_in<'a>(node: &'a Node, is_inside: bool, found: &mut Vec<&'a PathBuf>) {
    let is_open = node.access.contains(Access::READ);
    found.extend(
        (is_inside && !is_open && node.kind != Kind::Absent && !node.any(&|it| it.access.contains(Access::READ)))
            .then_some(&node.path),
    );
    node.children.iter().for_each(|child| closed_in(child, is_open, found));
}

/// Where a sandbox that has no masks finds its own files.
pub(crate) struct Places<'a> {
    pub home: &'a Path,
    pub folder: &'a Path,
    pub tmp: &'a Path,
    pub git_ignore: &'a Path,
}

impl Places<'_> {
    /// Sets the variables that lead to them. Gives what must then be in `git_ignore`.
    pub(crate) fn announce(
        &self,
        (job, policy): (&Job, &SafetyPolicy),
        survey: &Node,
        to: &mut Environment,
    ) -> Option<Vec<u8>> {
        let Self { home, folder, tmp, .. } = *self;
        for (name, value) in [("HOME", home), ("PWD", folder), ("TMPDIR", tmp), ("TMP", tmp), ("TEMP", tmp)] {
            to.entry(name.into()).or_insert(value.into());
        }
        keep_packages(job, policy, home, to);
        let mut closed = Vec::new();
        closed_in(survey, false, &mut closed);
        git_ignore(policy, closed.into_iter(), (to, self.git_ignore))
    }
}

fn user_git_config(policy: &SafetyPolicy) -> impl Iterator<Item = GitConfig> {
    let machine = policy.machine();
    let xdg = machine.folder_or("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("git/config"));
    let files = xdg.into_iter().chain(machine.home.as_ref().map(|home| home.join(".gitconfig")));
    files.filter(|file| !is_singled_out(policy, file)).map(|file| GitConfig::read(&file, machine))
}

fn git_config(policy: &SafetyPolicy) -> String {
    let entries = user_git_config(policy).flat_map(|config| config.entries);
    let is_safe = |section: &str, key: &str| {
        GIT_SETTINGS.split_whitespace().any(|safe| safe.split_once('.') == Some((section, key)))
    };
    // An alias that runs a shell command could spell out a token.
    let safe =
        entries.filter(|(section, key, value)| is_safe(section, key) || section == "alias" && !value.contains('!'));
    safe.map(|(section, key, value)| format!("[{section}]\n\t{key} = {value}\n")).collect()
}

/// Has git ignore the `closed` files besides what the user ignores, since `git add -A` fails on one that it can't read.
/// Gives what must then be in the file at `place`.
pub(super) fn git_ignore<'a>(
    policy: &SafetyPolicy,
    closed: impl Iterator<Item = &'a PathBuf>,
    (environment, place): (&mut Environment, &Path),
) -> Option<Vec<u8>> {
    let (machine, repository) = (policy.machine(), policy.repository()?);
    let named =
        user_git_config(policy).filter_map(|config| config.get("core", "excludesfile").map(PathBuf::from)).last();
    let usual = || machine.folder_or("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("git/ignore"));
    let file = named.map(|file| machine.expand_home(&file)).or_else(usual).filter(|file| !is_singled_out(policy, file));
    let mut patterns = file.and_then(|file| fs::read(file).ok()).unwrap_or_default();
    for path in closed.filter_map(|path| path.strip_prefix(&repository.top).ok()) {
        patterns.extend(b"\n/");
        for byte in path.as_os_str().as_bytes() {
            match byte {
                b'\n' | b'\r' => patterns.push(b'?'),
                b'*' | b'?' | b'[' | b'\\' | b' ' => patterns.extend([b'\\', *byte]),
                _ => patterns.push(*byte),
            }
        }
    }
    (!patterns.is_empty() && !environment.contains_key(OsStr::new("GIT_CONFIG_COUNT"))).then(|| {
        let variables = [("COUNT", Path::new("1")), ("KEY_0", Path::new("core.excludesFile")), ("VALUE_0", place)];
        environment.extend(variables.map(|(name, value)| (format!("GIT_CONFIG_{name}").into(), value.into())));
        patterns
    })
}

/// The stand-ins, by their names in `/etc`. A deny on a file leaves it without one. So does an allow, if the sandbox
/// `has_the_hosts` own `/etc`, unless its names must be judged.
pub(crate) fn stand_ins(
    policy: &SafetyPolicy,
    (home, reach): (&Path, Reach),
    has_the_hosts: bool,
) -> Vec<(&'static str, String)> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let named = policy.machine().variable("USER").and_then(|name| name.to_str());
    let name = || name_of("/etc/passwd", user).or(named.map(str::to_owned)).unwrap_or_else(|| "user".to_owned());
    let is_judged = reach != Reach::Everything;
    let content = |file| match file {
        // With the home folder in HOME, since ssh and Java look here instead.
        "passwd" => format!("{}:x:{user}:{group}::{}:/bin/sh\n", name(), home.display()),
        "group" => format!("{}:x:{group}:\n", name_of("/etc/group", group).unwrap_or_else(name)),
        // Every other name must reach the sandbox's DNS, to be judged as a name.
        "hosts" if is_judged => {
            let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
            format!("127.0.0.1 localhost {machine}\n::1 localhost {machine}\n")
        }
        "resolv.conf" if is_judged => "nameserver 127.0.0.1\n".to_owned(),
        _ => fs::read_to_string(Path::new("/etc").join(file)).unwrap_or_default(),
    };
    let is_needed = |(file, always): &(&str, bool)| {
        let (path, files) = (Path::new("/etc").join(file), &policy.allow_filesystem);
        let is_open = || path.canonicalize().is_ok_and(|real| files.at(&real).access.contains(Access::READ));
        !is_singled_out(policy, &path) && (*always || !has_the_hosts || !is_open())
    };
    let files = [("passwd", false), ("group", false), ("hosts", is_judged), ("resolv.conf", is_judged)];
    files.into_iter().filter(is_needed).map(|(file, _)| (file, content(file))).collect()
}

/// The name that `/etc/passwd` or `/etc/group` gives an id.
fn name_of(table: &str, id: u32) -> Option<String> {
    let (table, id) = (fs::read_to_string(table).ok()?, id.to_string());
    table.lines().find(|line| line.split(':').nth(2) == Some(&id))?.split(':').next().map(str::to_owned)
}
