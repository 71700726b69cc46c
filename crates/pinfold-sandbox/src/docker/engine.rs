//! The Engine API, as Docker and Podman serve it on a Unix socket.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pinfold_policy::{Machine, printable};
use serde_json::Value;

use crate::executor::ExecutorError;

/// The oldest version that has all that is used. A later engine may have dropped it, and is then asked in its own.
const VERSION: (u32, u32) = (1, 41);
/// How long the engine may be silent.
const PATIENCE: Duration = Duration::from_mins(2);

pub(super) struct Engine {
    pub socket: PathBuf,
    prefix: String,
    /// Its name and version.
    pub about: String,
}

pub(super) struct Response {
    pub status: u16,
    pub body: BufReader<UnixStream>,
}

fn unavailable(cause: String) -> ExecutorError {
    ExecutorError::Unavailable(printable(&cause).into_owned())
}

/// `DOCKER_HOST`, or else the first of the usual places that has a socket.
fn find(machine: &Machine) -> Result<PathBuf, ExecutorError> {
    if let Some(host) =
        machine.variable("DOCKER_HOST").map(|host| host.to_string_lossy()).filter(|host| !host.is_empty())
    {
        let cause =
            "DOCKER_HOST must be a `unix://` socket, since the engine has to share this machine's files and kernel";
        return host.strip_prefix("unix://").map(PathBuf::from).ok_or_else(|| unavailable(cause.to_owned()));
    }
    let own = |name| machine.folder("XDG_RUNTIME_DIR").map(|folder| folder.join(name));
    let usual = [
        own("docker.sock"),
        Some("/var/run/docker.sock".into()),
        own("podman/podman.sock"),
        Some("/run/podman/podman.sock".into()),
    ];
    usual.into_iter().flatten().find(|socket| socket.exists()).ok_or_else(|| {
        let fix = "install and start Docker, or run `systemctl --user start podman.socket`, or set DOCKER_HOST; \
                   or use the `native` executor, which needs none";
        unavailable(format!("no container engine is running; {fix}"))
    })
}

impl Engine {
    pub(super) fn connect(socket: Option<&Path>, machine: &Machine) -> Result<Self, ExecutorError> {
        let socket = socket.map_or_else(|| find(machine), |socket| Ok(socket.to_owned()))?;
        let mut engine = Self { socket, prefix: String::new(), about: String::new() };
        let (head, _) = engine.exchange("GET", "/_ping", None)?;
        let header = |name: &str| {
            head.iter().find_map(|line| line.split_once(':').filter(|(its, _)| its.eq_ignore_ascii_case(name)))
        };
        let version = header("api-version").map(|(_, version)| version.trim()).unwrap_or("of no known version");
        let numbers = version.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        if numbers.is_none_or(|numbers| numbers < VERSION) {
            let (socket, (major, minor)) = (engine.socket.display(), VERSION);
            return Err(unavailable(format!(
                "the API at {socket} is {version}, and {major}.{minor} is needed; upgrade the engine"
            )));
        }
        let name = if header("libpod-api-version").is_some() { "Podman" } else { "Docker" };
        (engine.prefix, engine.about) = (format!("/v{version}"), format!("{name}, API {version}"));
        Ok(engine)
    }

    /// HTTP/1.0, so that a body is whatever comes before the end.
    fn exchange(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(Vec<String>, BufReader<UnixStream>), ExecutorError> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let exchange = || {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            let headers = format!("Host: engine\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
            stream
                .write_all(format!("{method} {}{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}", self.prefix).as_bytes())?;
            let mut reader = BufReader::new(stream);
            let lines = (&mut reader).lines().take(200).take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
            io::Result::Ok((lines.collect::<io::Result<_>>()?, reader))
        };
        exchange().map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    "; join its group, which is usually `docker`, or use a rootless engine"
                }
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => "; start it, or correct DOCKER_HOST",
                _ => "",
            };
            unavailable(format!("the container engine at {} doesn't answer ({error}){fix}", self.socket.display()))
        })
    }

    pub(super) fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Response, ExecutorError> {
        let (head, body) = self.exchange(method, path, body)?;
        Ok(Response { status: head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok()).unwrap_or(500), body })
    }
}

impl Response {
    /// Itself, unless it is an error. `what` says what couldn't be done then.
    pub(super) fn checked(self, what: &str) -> Result<Self, ExecutorError> {
        if self.status < 300 { Ok(self) } else { Err(failure(what, self.json().get("message"))) }
    }

    pub(super) fn json(self) -> Value {
        serde_json::from_reader(self.body).unwrap_or_default()
    }
}

pub(super) fn failure(what: &str, message: Option<&Value>) -> ExecutorError {
    unavailable(format!("can't {what}: {}", message.and_then(Value::as_str).unwrap_or("the engine gave no reason")))
}
