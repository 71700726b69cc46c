//! The HTTP proxy, for clients that honour `HTTP_PROXY`. Tunnels and plain requests pass the same check.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use pinfold_policy::Endpoint;
use url::{Position, Url};

use super::{DialError, Egress};

/// The longest head of a request, in bytes.
const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 200;
const HEAD_TIME: Duration = Duration::from_secs(30);

/// A request, as it goes on.
pub(crate) struct Request {
    pub endpoint: Endpoint,
    pub is_tunnel: bool,
    /// What the server is sent first: the new head unless it is a tunnel, and whatever followed the old one.
    pub opening: Vec<u8>,
}

impl Egress {
    /// Serves one client to the end of its connection.
    pub(crate) fn proxy(&self, mut client: TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(HEAD_TIME))?;
        let request = match read_request(&mut client) {
            Ok(request) => request,
            Err(cause) => return decline(client, "400 Bad Request", &cause),
        };
        let mut server = match self.dial(&request.endpoint) {
            Ok(server) => server,
            Err(DialError::Refused(reason)) => return decline(client, "403 Forbidden", &reason),
            Err(DialError::Failed(error)) => {
                return decline(client, "502 Bad Gateway", &format!("can't reach {}: {error}", request.endpoint));
            }
        };
        if request.is_tunnel {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        }
        server.write_all(&request.opening)?;
        client.set_read_timeout(None)?;
        self.relays.join(client, server)
    }
}

pub(crate) fn read_request(client: &mut impl Read) -> Result<Request, String> {
    let (mut received, mut chunk) = (Vec::new(), [0; 8192]);
    loop {
        let count = client.read(&mut chunk).map_err(|error| error.to_string())?;
        received.extend(chunk.iter().take(count));
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(&received).map_err(|error| format!("this isn't an HTTP request: {error}"))? {
            httparse::Status::Complete(length) => return forward(&head, received.get(length..).unwrap_or_default()),
            httparse::Status::Partial if count == 0 || received.len() > MAX_HEAD => {
                return Err(format!("the request's head doesn't end within {MAX_HEAD} bytes"));
            }
            httparse::Status::Partial => {}
        }
    }
}

fn forward(head: &httparse::Request<'_, '_>, rest: &[u8]) -> Result<Request, String> {
    let (method, target) = (head.method.unwrap_or_default(), head.path.unwrap_or_default());
    if method == "CONNECT" {
        let endpoint: Endpoint = target.parse()?;
        let endpoint = Endpoint { port: endpoint.port.or(Some(443)), ..endpoint };
        return Ok(Request { endpoint, is_tunnel: true, opening: rest.to_vec() });
    }
    let url = Url::parse(target).ok().filter(|url| url.scheme() == "http");
    let url = url.ok_or("a proxy takes a whole `http://` URL, or CONNECT")?;
    // The Host header is the URL's, so that it can't name another site on the same server.
    let (host, path) =
        (&url[Position::BeforeHost..Position::AfterPort], &url[Position::BeforePath..Position::AfterQuery]);
    let version = head.version.unwrap_or(1);
    let mut opening = format!("{method} {path} HTTP/1.{version}\r\nHost: {host}\r\n").into_bytes();
    let ours = ["host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"];
    for header in head.headers.iter().filter(|header| !ours.iter().any(|name| header.name.eq_ignore_ascii_case(name))) {
        opening.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    // One request a connection, since a client would send its next one, for any host, down the same.
    let upgrades = head.headers.iter().any(|header| header.name.eq_ignore_ascii_case("upgrade"));
    opening.extend(format!("Connection: {}\r\n\r\n", if upgrades { "upgrade, close" } else { "close" }).as_bytes());
    opening.extend(rest);
    Ok(Request { endpoint: url.as_str().parse()?, is_tunnel: false, opening })
}

fn decline(mut client: TcpStream, status: &str, cause: &str) -> io::Result<()> {
    let body = format!("pinfold: {}\n", pinfold_policy::printable(cause));
    let headers = "Content-Type: text/plain; charset=utf-8\r\nConnection: close";
    client.write_all(
        format!("HTTP/1.1 {status}\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
    )?;
    client.shutdown(Shutdown::Write)?;
    // Closing with a request's body unread would reset the connection, and lose the answer.
    io::copy(&mut client, &mut io::sink()).map(drop)
}
