//! Both ends of HTTP, as plain as they can be, so that a test says every byte.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pinfold_testkit::Server;
use serde_json::Value;

/// A request or a response, whose body is read as far as it is wanted.
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
    rest: Option<BufReader<TcpStream>>,
}

impl Message {
    fn start(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut rest = BufReader::new(stream);
        let head: Vec<_> = (&mut rest).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        Self { head: head.join("\n"), body: Vec::new(), rest: Some(rest) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|it| it.0.eq_ignore_ascii_case(name))
            .map(|it| it.1)
    }

    pub fn status(&self) -> u16 {
        self.head.split(' ').nth(1).unwrap_or_else(|| panic!("no response: {}", self.head)).parse().unwrap()
    }

    /// Says whether there was more.
    fn read_more(&mut self) -> bool {
        let (is_chunked, length) =
            (self.header("transfer-encoding").is_some(), self.header("content-length").map(str::to_owned));
        let Some(mut rest) = self.rest.take() else { return false };
        let mut line = String::new();
        is_chunked.then(|| rest.read_line(&mut line));
        let length = length.map_or_else(|| u64::from_str_radix(line.trim(), 16).unwrap_or(0), |it| it.parse().unwrap());
        (&mut rest).take(length).read_to_end(&mut self.body).unwrap();
        self.rest = (is_chunked && length > 0).then(|| rest.read_line(&mut line).map(|_| rest).unwrap());
        length > 0
    }

    #[track_caller]
    pub fn until(&mut self, part: &str) -> &mut Self {
        while !self.text().contains(part) {
            assert!(self.read_more(), "expected {part:?} in:\n{}\n\n{}", self.head, self.text());
        }
        self
    }

    pub fn whole(mut self) -> Self {
        while self.read_more() {}
        self
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        let whole = self.whole();
        assert_eq!(whole.status(), status, "{}", whole.text());
        whole
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{}", self.text()))
    }
}

/// `line` is a method and a path. A header replaces the usual one of its name.
pub fn send(port: u16, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> TcpStream {
    let usual = [format!("host: 127.0.0.1:{port}"), format!("content-length: {}", body.as_ref().len())];
    let is_replaced = |own: &&str| headers.iter().any(|header| header.split(':').next() == own.split(':').next());
    let all: Vec<&str> =
        usual.iter().map(String::as_str).filter(|own| !is_replaced(own)).chain(headers.iter().copied()).collect();
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream
        .write_all(&[format!("{line} HTTP/1.1\r\n{}\r\n\r\n", all.join("\r\n")).as_bytes(), body.as_ref()].concat())
        .unwrap();
    stream
}

pub fn response(stream: TcpStream) -> Message {
    Message::start(stream)
}

pub fn request(port: u16, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
    response(send(port, line, headers, body))
}

/// What the provider does for one request.
pub struct Reply {
    pub head: String,
    pub chunks: Vec<Vec<u8>>,
    /// It waits for this after its first chunk, and breaks the connection if that is dropped.
    pub gate: Option<Receiver<()>>,
}

impl Reply {
    pub fn new(body: impl AsRef<[u8]>) -> Self {
        let kind = if body.as_ref().starts_with(b"{") { "application/json" } else { "text/event-stream" };
        Self { head: format!("200 OK\r\ncontent-type: {kind}"), chunks: vec![body.as_ref().to_vec()], gate: None }
    }

    pub fn with(self, header: &str) -> Self {
        Self { head: format!("{}\r\n{header}", self.head), ..self }
    }
}

pub struct Provider {
    pub server: Server,
    replies: Arc<Mutex<VecDeque<Reply>>>,
    requests: Arc<Mutex<Vec<Message>>>,
}

impl Provider {
    pub fn new() -> Self {
        let (replies, requests) = (Arc::<Mutex<VecDeque<Reply>>>::default(), Arc::<Mutex<Vec<Message>>>::default());
        let (next, heard) = (Arc::clone(&replies), Arc::clone(&requests));
        let server = Server::new(move |mut client| {
            let request = Message::start(client.try_clone().unwrap()).whole();
            heard.lock().unwrap().push(request);
            let mut reply = next.lock().unwrap().pop_front().unwrap_or_else(|| Reply::new("{}"));
            let mut play = || {
                client.set_nodelay(true)?;
                write!(client, "HTTP/1.1 {}\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n", reply.head)?;
                for chunk in reply.chunks.iter().filter(|chunk| !chunk.is_empty()) {
                    client.write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())?;
                    reply.gate.take().map_or(Ok(()), |gate| gate.recv()).map_err(std::io::Error::other)?;
                }
                client.write_all(b"0\r\n\r\n")
            };
            play().ok();
            String::new()
        });
        Self { server, replies, requests }
    }

    pub fn will(&self, reply: Reply) {
        self.replies.lock().unwrap().push_back(reply);
    }

    /// The requests since this was last asked.
    pub fn heard(&self) -> Vec<Message> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
