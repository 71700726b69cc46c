use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use pinfold_testkit::{Server, assert_has, eventually, free_port, need, unique_sleep};

use crate::subject::{OPEN, Subject, Text, Tier, WORKSPACE};

const OFF: &str = "default = 'allow'\ndeny = ['network']";

/// Python that fetches from a host and port with no help from a proxy.
fn fetch(host: &str, port: u16) -> String {
    format!(
        r"import socket; c = socket.create_connection(('{host}', {port})); c.sendall(b'GET / HTTP/1.0\r\n\r\n')
print(c.makefile().read().split('\n\n')[1])"
    )
}

fn connect_unix(address: &str) -> String {
    format!("import socket; socket.socket(socket.AF_UNIX).connect('{address}')")
}

pub fn off_means_no_tcp(s: Subject) {
    need!("python3");
    let server = Server::http();
    for policy in [OFF, WORKSPACE, "default = 'allow'\n[sandbox]\nallow_network = false"] {
        s.python(policy, &fetch("127.0.0.1", server.port)).failed();
    }
    let outcome = s.python(OFF, &fetch("127.0.0.1", server.port));
    let violation = &outcome.violations[0];
    assert_eq!(violation.effect, format!("network:127.0.0.1:{}", server.port));
    assert_eq!(violation.rule.as_ref().unwrap().to_string(), "`network` (pinfold.toml:2)");
    assert!(server.heard().is_empty());
    assert_eq!(s.python(OPEN, &fetch("127.0.0.1", server.port)).ok(), "hello\n");
}

pub fn off_means_no_udp(s: Subject) {
    need!("python3");
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let send =
        |text| format!("import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'{text}', ('127.0.0.1', {port}))");
    s.python(OFF, &send("blocked"));
    s.python(OPEN, &send("control")).ok();
    let mut first = [0; 7];
    server.recv(&mut first).unwrap();
    assert_eq!(&first, b"control");
}

pub fn off_means_no_dns(s: Subject) {
    need!("python3");
    let look_up = "import socket; print(socket.getaddrinfo('data.example.invalid', 80))";
    let outcome = s.python(OFF, look_up);
    assert_has!(outcome.failed(), "gaierror");
    assert_has!(outcome.refused(), "network:data.example.invalid is denied by `network` (pinfold.toml:2)");
    if matches!(s.tier, Tier::Native | Tier::Docker | Tier::MicroVm) {
        let devices = "tail -n +3 /proc/net/dev | cut -d: -f1 | grep -vE 'tunl|sit|gre|erspan|ip6|vti'";
        assert_eq!(s.sh(OFF, devices).ok().trim(), "lo");
    }
    // The answer comes from the sandbox, since no such name exists.
    assert_has!(s.python("allow = ['network:data.example.invalid']", look_up).ok(), "198.18.");
}

pub fn off_means_no_outside_unix_socket(s: Subject) {
    need!("python3");
    let name = format!("pinfold-test-{}", unique_sleep());
    let by_path = UnixListener::bind(s.path("app.sock")).unwrap();
    let by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let datagrams = UnixDatagram::bind(s.path("log.sock")).unwrap();
    let hard =
        "import os; os.link('app.sock', 'hard'); os.symlink('app.sock', 'soft')\n".to_owned() + &connect_unix("hard");
    let send = "import socket; socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'log.sock')";
    for attempt in [&connect_unix("app.sock"), &hard, &connect_unix("soft"), &connect_unix(&format!("\\0{name}"))] {
        s.python(OFF, attempt).failed();
    }
    s.python(OFF, send);
    assert_has!(s.python(OFF, &connect_unix("app.sock")).refused(), "network:unix:app.sock is denied by `network`");
    by_path.set_nonblocking(true).and(by_name.set_nonblocking(true)).and(datagrams.set_nonblocking(true)).unwrap();
    assert!(by_path.accept().is_err() && by_name.accept().is_err() && datagrams.recv(&mut [0]).is_err());

    let named = format!("allow = ['file:.', 'network:unix:app.sock', 'network:unix:@{name}']");
    s.python(&named, &connect_unix("app.sock")).ok();
    s.python(&named, &connect_unix(&format!("\\0{name}"))).ok();
    s.write("send.py", send).shell("python3 send.py");
    assert!(by_path.accept().is_ok() && by_name.accept().is_ok() && datagrams.recv(&mut [0]).is_ok());
}

const OWN_SOCKETS: &str = r#"
import asyncio, os, socket, threading
for kind in [socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET]:
    a, b = socket.socketpair(type=kind)
    a.send(b"x"); assert b.recv(9) == b"x"
unix = [os.environ["TMPDIR"] + "/s", "own.sock", "\0own-" + os.getcwd()]
for family, address in [(socket.AF_UNIX, path) for path in unix] + [(socket.AF_INET, ("127.0.0.1", 0))]:
    server, client = socket.socket(family), socket.socket(family)
    server.bind(address); server.listen()
    thread = threading.Thread(target=client.connect, args=[server.getsockname()])
    thread.start(); thread.join()
    client.send(b"x"); assert server.accept()[0].recv(9) == b"x"
os.remove("own.sock")
asyncio.run(asyncio.sleep(0))
"#;

pub fn off_leaves_a_programs_own_sockets(s: Subject) {
    need!("python3");
    for policy in [OFF, WORKSPACE, OPEN, "allow = ['file:.', 'network:example.invalid']"] {
        let outcome = s.python(policy, OWN_SOCKETS);
        assert_eq!(outcome.ok() + &outcome.refused(), "");
    }
}

pub fn an_open_network_still_has_its_unix_sockets_named(s: Subject) {
    need!("python3");
    let name = format!("pinfold-test-{}", unique_sleep());
    let _by_path = UnixListener::bind(s.path("../outside/app.sock")).unwrap();
    let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    // A program that listens on a link to the socket doesn't make it its own.
    let claim = "import os, socket
own = socket.socket(socket.AF_UNIX); own.bind('mine'); os.remove('mine'); os.symlink('../outside/app.sock', 'mine'); own.listen()
try: socket.socket(socket.AF_UNIX).connect('mine')
finally: os.remove('mine')";
    for attempt in [&connect_unix("../outside/app.sock"), &connect_unix(&format!("\\0{name}")), claim] {
        let outcome = s.python(OPEN, attempt);
        assert_has!(outcome.failed(), "PermissionError");
        assert_has!(outcome.refused(), "opens only if `allow` names it");
        s.python(&format!("{OPEN}\nallow = ['network:unix:../outside/app.sock', 'network:unix:@{name}']"), attempt)
            .ok();
    }
}

pub fn a_named_local_service_is_reached_and_no_other(s: Subject) {
    need!("python3");
    let (named, other) = (Server::http(), Server::http());
    for host in ["localhost", "127.0.0.1"] {
        let policy = format!("allow = ['network:{host}:{}']", named.port);
        for spelling in ["localhost", "127.0.0.1"] {
            assert_eq!(s.python(&policy, &fetch(spelling, named.port)).ok(), "hello\n");
            s.python(&policy, &fetch(spelling, other.port)).failed();
        }
    }
    assert!(other.heard().is_empty());
    // A rule without a port opens them all.
    assert_eq!(s.python("allow = ['network:localhost']", &fetch("localhost", other.port)).ok(), "hello\n");
}

pub fn the_proxy_judges_plain_requests_and_tunnels_alike(s: Subject) {
    need!("curl");
    let server = Server::http();
    let (port, policy) = (server.port, format!("allow = ['network:good.localhost:{}']", server.port));
    for how in ["", "--proxytunnel"] {
        let curl = |host| {
            s.sh(&policy, &format!("curl -sS --fail --noproxy '' {how} -H 'Host: other' http://{host}:{port}/a?b"))
        };
        assert_eq!(curl("good.localhost").ok(), "hello");
        let refused = curl("bad.localhost");
        assert_has!(refused.failed(), "403");
        assert_has!(refused.refused(), format!("network:bad.localhost:{port} is denied"));
    }
    eventually("both requests are heard", || server.heard().iter().all(|head| !head.is_empty()));
    assert_eq!(server.heard().len(), 2);
    assert_has!(server.heard()[0], format!("GET /a?b HTTP/1.1\nHost: good.localhost:{port}\n"));
    // A second request can't ride on the first one's connection.
    let both = format!("curl -s --noproxy '' http://good.localhost:{port}/ http://bad.localhost:{port}/");
    assert_has!(s.sh(&policy, &both).ok(), "hellopinfold: network:bad.localhost");
}

pub fn a_client_that_ignores_the_proxy_is_judged_by_name(s: Subject) {
    need!("python3");
    let (named, other) = (Server::http(), Server::http());
    let policy = format!("allow = ['network:good.localhost:{}']", named.port);
    assert_eq!(s.python(&policy, &fetch("good.localhost", named.port)).ok(), "hello\n");
    let wrong_port = s.python(&policy, &fetch("good.localhost", other.port));
    assert_has!(wrong_port.refused(), format!("network:good.localhost:{} is denied", other.port));
    s.python(&policy, &fetch("bad.localhost", named.port)).failed();
    assert_eq!((named.heard().len(), other.heard().len()), (1, 0));
}

pub fn a_narrower_deny_beats_a_wildcard(s: Subject) {
    need!("python3");
    let server = Server::http();
    let wide = "allow = ['network:*.app.localhost']";
    let narrowed = format!("{wide}\ndeny = ['network:relay.app.localhost']");
    assert_eq!(s.python(&narrowed, &fetch("api.app.localhost", server.port)).ok(), "hello\n");
    s.python(&narrowed, &fetch("relay.app.localhost", server.port)).failed();
    assert_eq!(s.python(wide, &fetch("relay.app.localhost", server.port)).ok(), "hello\n");
}

pub fn a_closed_port_is_refused_as_outside(s: Subject) {
    need!("python3");
    let outcome = s.python("allow = ['network:localhost']", &fetch("127.0.0.1", free_port()));
    // On a busy machine the refusal can come too late for `connect`, and then it is a reset.
    assert_has!(outcome.failed(), "Connection");
    assert_eq!(outcome.refused(), "");
}

pub fn a_large_transfer_arrives_whole(s: Subject) {
    need!("python3");
    let server = Server::new(|mut client| {
        let mut all = Vec::new();
        client.read_to_end(&mut all).unwrap();
        client.write_all(&all).ok();
        all.len().to_string()
    });
    let send = format!(
        "import socket; c = socket.create_connection(('127.0.0.1', {})); c.sendall(b'x' * 5000000)",
        server.port
    );
    let echo = format!("{send}; c.shutdown(socket.SHUT_WR); print(len(c.makefile('rb').read()))");
    assert_eq!(s.python("allow = ['network:localhost']", &echo).ok(), "5000000\n");
    // Also when the program exits the moment that it has written.
    s.python("allow = ['network:localhost']", &send).ok();
    eventually("the upload is heard", || server.heard() == ["5000000"; 2]);
}

pub fn a_listen_rule_publishes_a_port(s: Subject) {
    need!("python3");
    let port = free_port();
    let code = format!(
        "import os, socket, time
server = socket.create_server(('127.0.0.1', {port})); server.settimeout(0.01); open('ready', 'w')
while not os.path.exists('go'):
    try: server.accept()[0].sendall(b'served')
    except OSError: pass"
    );
    let visit = |policy: &str| {
        let mut answer = None;
        let outcome = s.during(policy, &s.job(&["python3", "-c", &code]), || {
            answer = TcpStream::connect(("127.0.0.1", port)).and_then(std::io::read_to_string).ok();
            s.write("go", "");
        });
        // On WASM it can't listen at all on a port that isn't published.
        (answer.is_some() || s.tier != Tier::Wasm).then(|| outcome.ok());
        answer
    };
    assert_eq!(visit(WORKSPACE), None);
    assert_eq!(visit(&format!("allow = ['file:.', 'network:listen:{port}']")).as_deref(), Some("served"));
    eventually("the port is free again", || TcpStream::connect(("127.0.0.1", port)).is_err());
}

pub fn its_own_names_can_be_served_on(s: Subject) {
    need!("python3");
    let code = "import asyncio, socket
socket.gethostbyname(socket.gethostname())
asyncio.run(asyncio.start_server(print, 'localhost', 0))";
    let outcome = s.python(WORKSPACE, code);
    assert_eq!(outcome.ok() + &outcome.refused(), "");
}
