//! What the benchmarks share.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::turns::{self, Contender};
use crate::user::{Background, User};
use crate::{eventually, free_port};

pub const POLICIES: [(&str, &str); 3] = [
    ("one writable folder", "allow = ['exec', 'file.read', 'file:.']"),
    ("the README's policy", "default = 'allow'\ndeny = ['file:db/schema', 'network']"),
    ("`preset:coding`", "extends = ['preset:coding']"),
];

/// The most memory that the process of this id has held, and what it holds now, in MiB.
pub fn memory_of(id: u32) -> [f64; 2] {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let number = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap();
    ["VmHWM:", "VmRSS:"].map(|name| number(name) / 1024.0)
}

impl User {
    /// One in a git repository under this policy, with a copy of the binary, as a package installs it. A file that the
    /// linker has just written is slower to map.
    pub fn installed(policy: &str) -> Self {
        let user = Self::new();
        user.shell("install ../bin/pinfold ../bin/copy; mv ../bin/copy ../bin/pinfold");
        user.policy(policy).commit_all();
        user
    }

    /// Words with spaces between them, which no shell reads.
    pub fn words(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let first = words.next().unwrap();
        let mut command = self.command(crate::find(first).unwrap_or_else(|| self.path("../bin").join(first)));
        command.args(words);
        command
    }

    pub fn running(&self, line: &str) -> Contender<'static> {
        turns::running(self.words(line))
    }

    /// The most memory that a command holds, in MiB. It takes GNU `time`.
    pub fn peak_memory(&self, command: &str) -> f64 {
        self.shell(&format!("/usr/bin/time -qf %M -o ../peak {command} > /dev/null"));
        self.read("../peak").trim().parse::<f64>().unwrap() / 1024.0
    }

    /// Fills the workspace with so many files, twenty to a folder, and a `.env` in each tenth of the tree.
    pub fn fill(&self, files: usize) {
        for folder in 0..files / 20 {
            let path = self.path(&format!("p{}/m{}/d{folder}", folder % 10, folder / 10 % 25));
            std::fs::create_dir_all(&path).unwrap();
            (0..20).for_each(|file| std::fs::write(path.join(format!("file{file}.rs")), "").unwrap());
        }
        (0..10).for_each(|top| _ = self.write(&format!("p{top}/m{top}/.env"), "SECRET"));
        self.shell("sync");
    }

    /// Starts a server, and waits until it listens.
    pub fn serve(&self, command: &str, port: u16) -> Background {
        let process = Background(self.start(&format!("exec {command}")).stdout(Stdio::null()).spawn().unwrap());
        eventually("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        process
    }

    /// A gateway, and a way to connect to it as an agent.
    pub fn gateway(&self) -> (Background, impl Fn() -> Connection + use<>) {
        let (port, token) = (free_port(), self.sh("pinfold token create agent").ok().trim().to_owned());
        let connect =
            move || Connection(BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap()), token.clone());
        (self.serve(&format!("pinfold serve --listen {port} 2> ../journal"), port), connect)
    }
}

/// A connection to the HTTP API that is kept alive.
pub struct Connection(BufReader<TcpStream>, String);

impl Connection {
    pub fn post(&mut self, route: &str, body: &str) {
        let head = format!("host: localhost\r\nauthorization: Bearer {}\r\ncontent-length: {}", self.1, body.len());
        self.0.get_ref().write_all(format!("POST {route} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes()).unwrap();
    }

    /// Reads an answer, which must hold `expected`.
    pub fn expect(&mut self, expected: &str) {
        let head = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let length = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
        let mut body = String::new();
        (&mut self.0).take(length.unwrap()).read_to_string(&mut body).unwrap();
        assert!(body.contains(expected), "{body}");
    }
}
