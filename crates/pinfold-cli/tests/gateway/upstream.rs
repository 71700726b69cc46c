//! The connections to a provider that keeps them open.

use std::io::{BufRead, BufReader, Read, Write};

use pinfold_testkit::user::User;
use pinfold_testkit::{Server, assert_has, eventually};

use crate::gateway::{Gateway, OPEN};
use crate::http::{response, send};

/// Answers with each request's head, in the manner that its query names. Of a connection it keeps how many it has had.
fn provider() -> Server {
    Server::new(|mut client| {
        let (mut reader, mut count) = (BufReader::new(client.try_clone().unwrap()), 0);
        loop {
            let head = Vec::from_iter((&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let Some(line) = head.first() else { return count.to_string() };
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            let (text, manner) =
                (serde_json::json!({ "head": head }).to_string(), line.split(['?', ' ']).nth(2).unwrap());
            let chunk = format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n{text}\r\n", text.len());
            let rest = match manner {
                "chunked" => chunk + "0\r\n\r\n",
                "trailers" => chunk + "0\r\nx-late: 1\r\n\r\n",
                "endless" => chunk,
                "empty" => "content-length: 0\r\n\r\n".to_owned(),
                _ => format!("content-length: {}\r\n\r\n{text}", text.len()),
            };
            count += 1;
            if manner != "unanswered" {
                client.write_all(format!("HTTP/1.1 200 OK\r\n{rest}").as_bytes()).unwrap();
            }
            if ["unanswered", "last"].contains(&manner) {
                client.shutdown(std::net::Shutdown::Both).unwrap();
                return count.to_string();
            }
        }
    })
}

/// With one core it has one set of connections.
fn gateway_to(provider: &Server) -> Gateway {
    let user = User::new();
    user.shell("mv ../bin/pinfold ../bin/itself");
    let core = "$(taskset -pc $$ | grep -o '[0-9]*$')";
    user.program("../bin/pinfold", &format!("#!/bin/sh\nexec taskset -c {core} itself \"$@\"\n"));
    Gateway::of(user, &format!("{OPEN}[providers.open]\nurl = 'http://127.0.0.1:{}/base'\n", provider.port), "")
}

#[test]
fn one_connection_serves_request_after_request() {
    let provider = provider();
    let gateway = gateway_to(&provider);
    for manner in ["sized", "chunked", "trailers", "sized"] {
        for line in [format!("POST /open/v1/messages?{manner}"), format!("GET /open/v1/models?{manner}")] {
            let head = gateway.request(&line, "", "{}").is(200).json()["head"].take();
            assert_eq!(head[0], line.replace("/open", "/base") + " HTTP/1.1");
            assert_has!(head.to_string(), &format!("\"host: 127.0.0.1:{}\"", provider.port));
        }
        gateway.request("GET /open/v1/models?empty", "", "").is(200);
    }
    assert_eq!(provider.heard().len(), 1);
}

#[test]
fn a_connection_that_has_been_closed_or_left_halfway_is_not_used_again_and_no_request_is_repeated() {
    let provider = provider();
    let gateway = gateway_to(&provider);
    let ask = |manner: &str| gateway.request(&format!("POST /open/v1/messages?{manner}"), "", "{}");
    ask("last").is(200);
    eventually("it is closed", || provider.heard() == ["1"]);
    ask("sized").is(200);
    response(send(gateway.port, "GET /open/v1/models?endless", &[], "")).until("endless");
    eventually("the gateway closes it", || provider.heard() == ["1", "2"]);
    assert_has!(ask("chunked").is(200).text(), "?chunked");
    assert_has!(ask("unanswered").is(502).text(), "the provider can't be reached");
    ask("last").is(200);
    eventually("each was sent once", || provider.heard() == ["1", "2", "2", "1"]);
}
