//! A provider's reply, through a real gateway on loopback. The first byte chooses the API. No client finds a denied
//! call in what comes out.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;

use pinfold_gateway::serve::{Options, serve};
use pinfold_testkit::Site;
use serde_json::Value;

const ROUTES: [&str; 3] = ["messages", "chat/completions", "responses"];
const REQUEST: &str = r#"{"model": "m", "stream": true, "messages": [], "input": []}"#;

fn start() -> (TcpListener, SocketAddr, Site) {
    let (site, provider) = (Site::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    let policy = format!(
        "default = 'allow'\ndeny = ['file:db/schema']\nlog = {{ max_size = '1MB', keep = 2 }}
         approval.timeout = '1ms'
         providers.model.url = 'http://{}'",
        provider.local_addr().unwrap()
    );
    let (builder, (announce, announced)) = (crate::builder(&site, &policy), mpsc::channel());
    let options = Options { listen: ([127, 0, 0, 1], 0).into(), hosts: Vec::new() };
    std::thread::spawn(move || serve(builder, options, |address| announce.send(address).unwrap()).unwrap());
    (provider, announced.recv().unwrap(), site)
}

pub(crate) fn target(input: &[u8]) -> bool {
    thread_local!(static GATEWAY: (TcpListener, SocketAddr, Site) = start());
    let Some((choice, reply)) = input.split_first() else { return false };
    let (route, mut heard) = (ROUTES[usize::from(*choice) % ROUTES.len()], Vec::new());
    GATEWAY.with(|(provider, gateway, _)| {
        let mut client = TcpStream::connect(gateway).unwrap();
        let head = format!("POST /model/v1/{route} HTTP/1.0\r\nhost: localhost\r\ncontent-length: {}", REQUEST.len());
        client.write_all(format!("{head}\r\n\r\n{REQUEST}").as_bytes()).unwrap();
        let (mut upstream, mut request) = (provider.accept().unwrap().0, [0; 4096]);
        while {
            let count = upstream.read(&mut request).unwrap();
            count > 0 && request[count - 1] != b'}'
        } {}
        let kind = if reply.starts_with(b"{") { "application/json" } else { "text/event-stream" };
        let head = format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n");
        upstream.write_all(&[head.as_bytes(), reply].concat()).unwrap();
        drop(upstream);
        client.read_to_end(&mut heard).unwrap();
    });
    let heard = String::from_utf8_lossy(&heard);
    let calls = calls(route, heard.split_once("\r\n\r\n").unwrap().1);
    let read = calls.values().filter(|(tool, _)| tool == "read_file");
    let paths = read.filter_map(|(_, arguments)| Some(serde_json::from_str::<Value>(arguments).ok()?["path"].take()));
    paths.inspect(|path| assert_ne!(path, "db/schema/users.sql", "{heard}")).count() > 0
}

/// Each call's name and arguments, as a lenient client puts them together.
fn calls(route: &str, body: &str) -> BTreeMap<String, (String, String)> {
    let data = body.split(['\r', '\n']).filter_map(|line| line.strip_prefix("data:")).chain([body]);
    let mut calls = BTreeMap::<String, (String, String)>::new();
    let mut add = |key: String, name: &Value, arguments: &Value| {
        let call = calls.entry(key).or_default();
        call.0 += name.as_str().unwrap_or_default();
        match arguments {
            Value::String(part) => call.1 += part,
            Value::Object(whole) if !whole.is_empty() => call.1 = arguments.to_string(),
            _ => {}
        }
    };
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter().enumerate();
    for (number, event) in data.filter_map(|text| serde_json::from_str::<Value>(text).ok()).enumerate() {
        let (kind, index) = (event["type"].as_str().unwrap_or_default(), event["index"].to_string());
        match (route, kind) {
            ("messages", "content_block_start") if event["content_block"]["type"] == "tool_use" => {
                add(index, &event["content_block"]["name"], &event["content_block"]["input"]);
            }
            ("messages", "content_block_delta") => add(index, &Value::Null, &event["delta"]["partial_json"]),
            ("messages", _) => {
                let blocks = items(&event["content"]).chain(items(&event["message"]["content"]));
                let uses = blocks.filter(|(_, block)| block["type"] == "tool_use");
                uses.for_each(|(at, block)| add(format!("{number}/{at}"), &block["name"], &block["input"]));
            }
            ("responses", "response.function_call_arguments.delta") => {
                add(event["output_index"].to_string(), &Value::Null, &event["delta"]);
            }
            ("responses", _) => {
                let lists = items(&event["output"]).chain(items(&event["response"]["output"]));
                for (at, item) in lists.chain([(0, event["item"].clone())]).filter(|it| it.1["type"] == "function_call")
                {
                    let is_begun = kind == "response.output_item.added";
                    let key = if is_begun { event["output_index"].to_string() } else { format!("{number}/{at}") };
                    add(key, &item["name"], &item["arguments"]);
                }
            }
            _ => {
                for (_, choice) in items(&event["choices"]) {
                    for (_, call) in
                        items(&choice["delta"]["tool_calls"]).chain(items(&choice["message"]["tool_calls"]))
                    {
                        let key = format!("{}/{}", choice["index"], call["index"]);
                        add(key, &call["function"]["name"], &call["function"]["arguments"]);
                    }
                }
            }
        }
    }
    calls
}
