//! A PostgreSQL server of a test's own, on loopback.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::{NOBODY, Site, eventually, free_port, is_root, missing};

pub struct Database {
    pub site: Site,
    pub port: u16,
    bin: PathBuf,
    server: Option<Child>,
}

impl Database {
    /// `None` if PostgreSQL's server isn't installed.
    pub fn new() -> Option<Self> {
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let Some(bin) = versions.map(|version| version.path().join("bin")).find(|bin| bin.join("initdb").exists())
        else {
            missing("PostgreSQL's server");
            return None;
        };
        let mut database = Self { site: Site::default(), port: free_port(), bin, server: None };
        database.site.shell("chmod 777 .");
        let init =
            database.command("initdb").args(["--no-sync", "-U", "test", "-A", "trust", "-E", "UTF8", "data"]).output();
        assert!(init.as_ref().unwrap().status.success(), "{init:?}");
        database.start();
        Some(database)
    }

    /// The server refuses to run as root.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.site.command(self.bin.join(program));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string()).env("PGUSER", "test");
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://test@127.0.0.1:{}/postgres", self.port)
    }

    pub fn start(&mut self) {
        let mut server = self.command("postgres");
        self.server = server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-F"]).stderr(Stdio::null()).spawn().ok();
        eventually("PostgreSQL is up", || self.command("pg_isready").output().unwrap().status.success());
    }

    /// Killed outright, it would leave its shared memory behind.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            self.command("pg_ctl").args(["-D", "data", "-m", "fast", "-W", "stop"]).output().unwrap();
            server.wait().unwrap();
        }
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let done = self.command("psql").args(["-XAt", "postgres", "-c", statement]).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.stop();
    }
}
