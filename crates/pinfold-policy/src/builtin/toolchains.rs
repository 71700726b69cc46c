//! Finds the toolchains on `PATH`, and leaves out the credentials that are kept beside them.

use std::fs;
use std::path::{Path, PathBuf};

use super::is_system;
use crate::machine::Machine;
use crate::path::ResolvedPath;

/// What an installation keeps beside its `bin`. The folder that holds them is never opened whole.
const BESIDE_BIN: &str = "lib lib32 lib64 libexec include share pyvenv.cfg conf/security conf/logging.properties \
    conf/net.properties jmods release boot ssl/cacert.pem ssl/openssl.cnf x86_64-conda-linux-gnu \
    aarch64-conda-linux-gnu Cellar opt";

/// What a folder on `PATH` needs besides, by how its path ends. The entries start at the folder that holds it.
const LAYOUTS: &[(&str, &str)] = &[
    ("shims", "bin libexec versions version plugins pyenv.d rbenv.d installs"),
    (".local/bin", "lib include pipx/venvs pipx/shared share/pipx share/uv/python share/uv/tools share/mise/installs"),
    (".asdf/shims", "lib ../.tool-versions"),
    (".volta/bin", "tools layout.v3 layout.v4"),
    (".bun/bin", "install/global"),
    (".ghcup/bin", "ghc"),
    (".elan/bin", "toolchains settings.toml"),
    ("condabin", "bin lib"),
];

/// What a Go installation needs. These names are too common to open beside any other `bin`.
const GO_ROOT: &str = "src pkg api go.env VERSION";

/// Downloaded packages that a build needs even offline: the program, a variable, and the path under home.
const CACHES: &[(&str, Option<&str>, &str)] = &[
    ("cargo", Some("CARGO_HOME"), ".cargo/registry"),
    ("cargo", Some("CARGO_HOME"), ".cargo/git"),
    ("go", None, "go/pkg/mod"),
    ("mvn", None, ".m2/repository"),
];

/// Programs whose first file is the script that they run.
const INTERPRETERS: [&str; 8] = ["node", "python", "sh", "bash", "deno", "bun", "ruby", "perl"];

/// A program that fetches a package and runs it.
#[derive(Debug)]
pub struct Launcher {
    programs: &'static [&'static str],
    /// Its cache under the home folder, and the parts of that which hold packages.
    cache: &'static str,
    parts: &'static [&'static str],
    /// The variables that move its cache, each with the rest of the path.
    pub variables: &'static [(&'static str, &'static str)],
    /// The variables that say where it fetches from. It finds a package in its cache only under the same ones.
    pub sources: &'static [&'static str],
    /// The variables that keep it to its cache, with their values.
    pub offline: &'static [(&'static str, &'static str)],
}

const LAUNCHERS: &[Launcher] = &[
    Launcher {
        programs: &["npx", "npm"],
        cache: ".npm",
        parts: &["_npx", "_cacache"],
        variables: &[("npm_config_cache", ""), ("NPM_CONFIG_CACHE", "")],
        sources: &["npm_config_registry", "NPM_CONFIG_REGISTRY"],
        offline: &[("npm_config_offline", "true"), ("npm_config_update_notifier", "false")],
    },
    Launcher {
        programs: &["uvx", "uv"],
        cache: ".cache/uv",
        parts: &[""],
        variables: &[("UV_CACHE_DIR", ""), ("XDG_CACHE_HOME", "uv")],
        sources: &["UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"],
        offline: &[("UV_OFFLINE", "true")],
    },
];

/// Variables that name certificates to trust.
const CERTIFICATES: [&str; 6] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"];

/// The parts of the user's toolchains that every process may read.
#[derive(Clone, Debug, Default)]
pub struct Toolchains {
    programs: Vec<PathBuf>,
    /// Package caches: where each is, and where its toolchain looks for it under a home folder.
    pub caches: Vec<(PathBuf, PathBuf)>,
    /// Settings files that hold no credentials, likewise.
    pub settings: Vec<(PathBuf, PathBuf)>,
    /// Caches that their program writes even when it fetches nothing, likewise.
    pub scratch: Vec<(PathBuf, PathBuf)>,
    /// What starts the server, if that is a package's.
    pub launcher: Option<&'static Launcher>,
}

/// Where a path leads, if it exists and can be trusted to lead there.
type Follow<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

/// Whether `path` is in a workspace other than the home folder, which holds the toolchains themselves.
fn is_inside(path: &Path, workspace: &Path, machine: &Machine) -> bool {
    path.starts_with(workspace) && machine.home.as_deref() != Some(workspace)
}

fn follow(path: &Path, machine: &Machine, workspace: &Path, may_be_written: &dyn Fn(&Path) -> bool) -> Option<PathBuf> {
    let resolved = ResolvedPath::resolve(Path::new("/"), path).ok()?;
    // A sandbox could have made a link in such a place lead anywhere.
    let is_planted = resolved.aliases().any(|link| may_be_written(link) || is_inside(link, workspace, machine));
    (!is_planted && resolved.as_path().exists()).then(|| resolved.as_path().to_owned())
}

impl Toolchains {
    pub(crate) fn find(machine: &Machine, workspace: &Path, may_be_written: &dyn Fn(&Path) -> bool) -> Self {
        let follow = |path: &Path| follow(path, machine, workspace, may_be_written);
        let mut found = Self::default();
        let mut folders: Vec<PathBuf> = machine.path().filter(|folder| !is_system(folder)).collect();
        folders.sort();
        folders.dedup();
        for folder in folders {
            let Some(real) = follow(&folder) else { continue };
            let shared = |path: &Path| workspace.starts_with(path) || machine.home.as_deref() == Some(path);
            // A folder inside the workspace is the rules' to open.
            if !is_system(&real) && !shared(&real) && !is_inside(&real, workspace, machine) {
                found.add_installation(&real, &shared, &follow);
            }
        }
        let on_path = |program: &str| machine.find_program(program.as_ref()).is_some();
        if on_path("cargo") {
            found.programs.extend(machine.folder_or("RUSTUP_HOME", ".rustup").and_then(|home| follow(&home)));
            found.add_cargo_settings(machine, &follow);
        }
        for (program, variable, under_home) in CACHES {
            let moved = variable.and_then(|name| Some(machine.folder(name)?.join(Path::new(under_home).file_name()?)));
            let cache = moved.or_else(|| Some(machine.home.as_ref()?.join(under_home)));
            let cache = cache.filter(|cache| cache.exists() && on_path(program)).and_then(|cache| follow(&cache));
            found.caches.extend(cache.map(|cache| (cache, under_home.into())));
        }
        let certificates = CERTIFICATES.iter().filter_map(|name| machine.folder(name));
        found
            .programs
            .extend(certificates.filter(|path| !path.starts_with("/etc/ssl/certs")).filter_map(|path| follow(&path)));
        found
    }

    /// These, with what a server's `command` needs: its program, its script, their packages, or its launcher's cache.
    pub(crate) fn with_server(
        &self,
        command: &[String],
        folder: &Path,
        machine: &Machine,
        workspace: &Path,
        may_be_written: &dyn Fn(&Path) -> bool,
    ) -> Self {
        let follow = |path: &Path| follow(path, machine, workspace, may_be_written);
        let shared = |path: &Path| workspace.starts_with(path) || machine.home.as_deref() == Some(path);
        let (mut found, Some((word, arguments))) = (self.clone(), command.split_first()) else { return self.clone() };
        let program = if word.contains('/') { Some(folder.join(word)) } else { machine.find_program(word.as_ref()) };
        let name = crate::command::base_name(word);
        let is_interpreter = INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
        let script = arguments.iter().map(|word| folder.join(word)).find(|path| is_interpreter && path.is_file());
        // A virtual environment's `python` is a link out of it.
        let bin = program.as_deref().and_then(Path::parent).and_then(follow);
        if let Some(bin) = bin.filter(|bin| bin.with_file_name("pyvenv.cfg").is_file()) {
            found.add_installation(&bin, &shared, &follow);
        }
        for file in program.iter().chain(&script).filter_map(|file| follow(file)).filter(|file| !is_system(file)) {
            let packages = file.ancestors().filter(|above| above.ends_with("node_modules")).last();
            match file.parent().filter(|bin| bin.with_file_name("pyvenv.cfg").is_file()) {
                Some(bin) => found.add_installation(bin, &shared, &follow),
                None => found.programs.push(packages.unwrap_or(&file).to_owned()),
            }
        }
        let Some(launcher) = LAUNCHERS.iter().find(|launcher| launcher.programs.contains(&name)) else { return found };
        let named = launcher.variables.iter().find_map(|(name, below)| Some(machine.folder(name)?.join(below)));
        let cache = named.or_else(|| Some(machine.home.as_ref()?.join(launcher.cache)));
        for part in launcher.parts {
            let real = cache.as_ref().and_then(|cache| follow(&cache.join(part)));
            found.scratch.extend(real.map(|real| (real, Path::new(launcher.cache).join(part).components().collect())));
        }
        let pythons = machine.folder_or("XDG_DATA_HOME", ".local/share").map(|data| data.join("uv/python"));
        let pythons = pythons.filter(|_| name.starts_with("uv")).and_then(|pythons| follow(&pythons));
        found.settings.extend(pythons.map(|real| (real, ".local/share/uv/python".into())));
        Self { launcher: Some(launcher), ..found }
    }

    /// These, with the interpreter that pinfold is running in. Its links are trusted, since it has been started by them.
    pub(crate) fn with_interpreter(
        &self,
        prefixes: &[PathBuf],
        packages: &[PathBuf],
        machine: &Machine,
        workspace: &Path,
    ) -> Self {
        let (mut found, follow) = (self.clone(), |path: &Path| path.canonicalize().ok());
        let shared = |path: &Path| workspace.starts_with(path) || machine.home.as_deref() == Some(path);
        let is_new = |path: &PathBuf| !is_system(path) && !shared(path);
        for bin in prefixes.iter().filter_map(|prefix| follow(&prefix.join("bin"))).filter(is_new) {
            found.add_installation(&bin, &shared, &follow);
        }
        found.programs.extend(packages.iter().filter_map(|folder| follow(folder)).filter(is_new));
        found
    }

    fn add_installation(&mut self, bin: &Path, shared: &impl Fn(&Path) -> bool, follow: Follow<'_>) {
        self.programs.push(bin.to_owned());
        let Some(root) = bin.parent().filter(|root| !shared(root)) else { return };
        let mut lists: Vec<&str> =
            LAYOUTS.iter().filter(|(end, _)| bin.ends_with(end)).map(|(_, list)| *list).collect();
        if bin.ends_with("bin") && !bin.ends_with(".local/bin") {
            lists.push(BESIDE_BIN);
        }
        if root.join("go.env").is_file() {
            lists.push(GO_ROOT);
        }
        let beside = lists.into_iter().flat_map(str::split_whitespace).map(|name| root.join(name));
        self.programs.extend(beside.filter(|path| path.exists()).map(|path| crate::path::normalize(&path)));
        // A virtual environment's interpreter belongs to another installation.
        let base = root.join("pyvenv.cfg").is_file().then(|| follow(&bin.join("python"))).flatten();
        let base = base.as_deref().and_then(Path::parent).filter(|base| base.ends_with("bin") && !is_system(base));
        if let Some(base) = base.filter(|base| !shared(base) && !self.programs.iter().any(|known| known == base)) {
            self.add_installation(base, shared, follow);
        }
    }

    /// Cargo's settings name mirrors and linkers, but may also hold a token or a password in a URL.
    fn add_cargo_settings(&mut self, machine: &Machine, follow: Follow<'_>) {
        let Some(home) = machine.folder_or("CARGO_HOME", ".cargo") else { return };
        let file = home.join("config.toml");
        let secret =
            |text: String| ["token", "password", "secret", "@"].iter().any(|word| text.to_lowercase().contains(word));
        if file.is_file() && !fs::read_to_string(&file).map_or(true, secret) {
            self.settings.extend(follow(&file).map(|file| (file, ".cargo/config.toml".into())));
        }
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        let placed = self.caches.iter().chain(&self.settings).chain(&self.scratch).map(|(path, _)| path);
        self.programs.iter().chain(placed).map(PathBuf::as_path)
    }
}
