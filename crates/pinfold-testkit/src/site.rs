//! A temporary folder with a workspace, a home, a state folder and something outside all three.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pinfold_policy::{Machine, Policy, PolicyError};
use tempfile::TempDir;

use crate::SYSTEM_PATH;

pub struct Site {
    folder: TempDir,
    pub workspace: PathBuf,
    pub variables: Vec<(OsString, OsString)>,
}

impl Default for Site {
    /// Not under `/tmp`, which a sandbox treats apart.
    fn default() -> Self {
        Self::under("/var/tmp")
    }
}

impl Site {
    pub fn under(parent: &str) -> Self {
        let folder =
            tempfile::Builder::new().prefix("pinfold-test-").tempdir_in(fs::canonicalize(parent).unwrap()).unwrap();
        let root = folder.path().to_owned();
        fs::set_permissions(&root, PermissionsExt::from_mode(0o755)).unwrap();
        let mut site = Self { folder, workspace: root.join("work"), variables: Vec::new() };
        site.set("PATH", SYSTEM_PATH).set("HOME", root.join("home")).set("PINFOLD_STATE_DIR", root.join("state"));
        site.write("README.md", "readme\n").write("src/main.py", "print(1)\n").write("db/schema/users.sql", "SECRET\n");
        site.write("../home/notes.txt", "notes\n").write("../outside/notes.txt", "OUTSIDE\n");
        site
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn set(&mut self, variable: &str, value: impl Into<OsString>) -> &mut Self {
        self.variables.retain(|(name, _)| name != variable);
        self.variables.push((variable.into(), value.into()));
        self
    }

    /// A path from the workspace. It may start with `../`.
    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("../").map_or_else(|| self.workspace.join(name), |name| self.root().join(name))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Writes a program through another process. Were it open for writing here, a thread that forks could keep it busy.
    pub fn program(&self, name: &str, content: &str) -> &Self {
        let draft = format!("{name}.draft");
        self.write(&draft, content);
        assert!(Command::new("install").arg(self.path(&draft)).arg(self.path(name)).status().unwrap().success());
        fs::remove_file(self.path(&draft)).unwrap();
        self
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).symlink_metadata().is_ok()
    }

    /// Every path in the workspace, in order.
    pub fn listing(&self) -> Vec<PathBuf> {
        let (mut found, mut pending) = (Vec::new(), vec![self.workspace.clone()]);
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                pending.extend(entry.file_type().unwrap().is_dir().then(|| entry.path()));
                found.push(entry.path());
            }
        }
        found.sort();
        found
    }

    pub fn machine(&self) -> Machine {
        Machine::new(self.variables.clone())
    }

    /// Saves `text` as the workspace's policy, and loads it.
    pub fn load(&self, text: impl AsRef<[u8]>) -> Result<Policy, PolicyError> {
        self.write("pinfold.toml", text);
        Policy::load(&self.path("pinfold.toml"), self.machine())
    }

    /// A command in the workspace, with the site's variables and no others.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.clone()).current_dir(&self.workspace);
        command
    }

    /// Runs a script outside any sandbox, and gives its output. It must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let done = self.command("sh").args(["-ec", script]).output().unwrap();
        assert!(done.status.success(), "{script}\n{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    /// Makes the workspace a git repository, with everything in it committed.
    pub fn commit_all(&self) {
        self.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
        self.shell("git init -q -b main . && git add -A && git commit -qm first");
    }
}
