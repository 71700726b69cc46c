//! One conversation, as each of the three APIs spells it.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Anthropic,
    Chat,
    Responses,
}

pub const APIS: [Api; 3] = [Api::Anthropic, Api::Chat, Api::Responses];
pub const TEXT: &str = "Let me look 🔎 at the café.";
/// What each reply reports, in all.
pub const TOKENS: u64 = 70;

/// A tool and its arguments.
pub type Call = (&'static str, String);

/// Each API, whole and streamed.
pub fn ways() -> impl Iterator<Item = (Api, bool)> {
    APIS.into_iter().flat_map(|api| [(api, false), (api, true)])
}

pub fn read(path: &str) -> Call {
    ("read_file", json!({ "path": path }).to_string())
}

pub fn bash(command: &str) -> Call {
    ("Bash", json!({ "command": command }).to_string())
}

/// As Anthropic writes them.
pub fn tools() -> Vec<Value> {
    let tool = |name: &str, description: &str, argument: &str| {
        let schema =
            json!({ "type": "object", "properties": { argument: { "type": "string" } }, "required": [argument] });
        json!({ "name": name, "description": description, "input_schema": schema })
    };
    vec![
        tool("read_file", "Read a local file.", "path"),
        tool("Bash", "Run a shell command.", "command"),
        tool("fetch_page", "Fetch a web page from a URL.", "url"),
    ]
}

fn event(data: Value) -> String {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {data}\n\n")
}

fn pieces(text: &str) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(7).map(String::from_iter).collect()
}

/// The data of each event.
pub fn events(stream: &str) -> Vec<Value> {
    stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

impl Api {
    pub fn route(self) -> String {
        format!("POST /model/v1/{}", ["messages", "chat/completions", "responses"][self as usize])
    }

    pub fn tool(self, tool: &Value) -> Value {
        let mut function =
            json!({ "name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"] });
        match self {
            Self::Anthropic => tool.clone(),
            Self::Chat => json!({ "type": "function", "function": function }),
            Self::Responses => {
                function["type"] = "function".into();
                function
            }
        }
    }

    pub fn conversation(self) -> &'static str {
        if self == Self::Responses { "input" } else { "messages" }
    }

    pub fn request(self, streams: bool) -> Value {
        let tools: Vec<_> = tools().iter().map(|tool| self.tool(tool)).collect();
        json!({ "model": "scripted", "stream": streams, "tools": tools, self.conversation(): [{ "role": "user", "content": "go" }] })
    }

    /// A request that brings the result of the first call of a reply.
    pub fn request_after(self, (name, arguments): &Call, result: &str) -> Value {
        let more = match self {
            Self::Anthropic => json!([
                { "role": "assistant", "content": [{ "type": "tool_use", "id": "call_0", "name": name, "input": parsed(arguments) }] },
                { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "call_0", "content": result }] },
            ]),
            Self::Chat => json!([
                { "role": "assistant", "tool_calls": [{ "id": "call_0", "type": "function", "function": { "name": name, "arguments": arguments } }] },
                { "role": "tool", "tool_call_id": "call_0", "content": result },
            ]),
            Self::Responses => json!([
                { "type": "function_call", "call_id": "call_0", "name": name, "arguments": arguments },
                { "type": "function_call_output", "call_id": "call_0", "output": result },
            ]),
        };
        let mut request = self.request(false);
        request[self.conversation()].as_array_mut().unwrap().extend(more.as_array().unwrap().clone());
        request
    }

    /// The model says `TEXT`, and then makes these calls.
    pub fn reply(self, streams: bool, calls: &[Call]) -> String {
        let (whole, stream) = match self {
            Self::Anthropic => anthropic(calls),
            Self::Chat => chat(calls),
            Self::Responses => responses(calls),
        };
        let end = if self == Self::Chat { "data: [DONE]\n\n" } else { "" };
        if streams { stream.into_iter().map(event).collect::<String>() + end } else { whole.to_string() }
    }

    /// The calls in a whole reply.
    pub fn calls(self, reply: &Value) -> Vec<Value> {
        let (list, arguments) = match self {
            Self::Anthropic => (&reply["content"], "/input"),
            Self::Chat => (&reply["choices"][0]["message"]["tool_calls"], "/function/arguments"),
            Self::Responses => (&reply["output"], "/arguments"),
        };
        let found = list.as_array().into_iter().flatten().filter_map(|call| call.pointer(arguments));
        found.map(|it| it.as_str().map_or(it.clone(), parsed)).collect()
    }
}

fn parsed(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into())
}

fn anthropic(calls: &[Call]) -> (Value, Vec<Value>) {
    let stop = if calls.is_empty() { "end_turn" } else { "tool_use" };
    let message = |content: &[Value], stop: Option<&str>, output: u64| {
        let usage = json!({ "input_tokens": 30, "cache_read_input_tokens": 20, "output_tokens": output });
        json!({ "id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "content": content,
                "stop_reason": stop, "stop_sequence": null, "usage": usage, "novel": [1e30] })
    };
    let (mut blocks, mut stream) =
        (Vec::new(), vec![json!({ "type": "message_start", "message": message(&[], None, 1) })]);
    let text = (json!({ "type": "text", "text": "" }), "text", TEXT, "text_delta", "text");
    let tools = calls.iter().enumerate().map(|(at, (name, arguments))| {
        let block = json!({ "type": "tool_use", "id": format!("call_{at}"), "name": name, "input": {} });
        (block, "input", arguments.as_str(), "input_json_delta", "partial_json")
    });
    for (index, (mut block, key, whole, kind, part)) in [text].into_iter().chain(tools).enumerate() {
        stream.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        let delta =
            |piece| json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, part: piece } });
        stream.extend(pieces(whole).into_iter().map(delta));
        stream.push(json!({ "type": "content_block_stop", "index": index }));
        block[key] = parsed(whole);
        blocks.push(block);
    }
    let end = json!({ "stop_reason": stop, "stop_sequence": null });
    stream.extend([
        json!({ "type": "message_delta", "delta": end, "usage": { "output_tokens": 20 } }),
        json!({ "type": "message_stop" }),
    ]);
    (message(&blocks, Some(stop), 20), stream)
}

fn chat(calls: &[Call]) -> (Value, Vec<Value>) {
    let stop = if calls.is_empty() { "stop" } else { "tool_calls" };
    let usage = json!({ "prompt_tokens": 50, "completion_tokens": 20, "total_tokens": 70 });
    let envelope = |object: &str, choices: Value, usage: &Value| json!({ "id": "chat_1", "object": object, "created": 1, "model": "scripted", "choices": choices, "usage": usage });
    let chunk = |delta: Value, stop: Option<&str>| {
        envelope("chat.completion.chunk", json!([{ "index": 0, "delta": delta, "finish_reason": stop }]), &Value::Null)
    };
    let mut stream = vec![chunk(json!({ "role": "assistant", "content": "" }), None)];
    stream.extend(pieces(TEXT).iter().map(|piece| chunk(json!({ "content": piece }), None)));
    let mut message = json!({ "role": "assistant", "content": TEXT });
    for (at, (name, arguments)) in calls.iter().enumerate() {
        let call = |arguments| json!({ "index": at, "id": format!("call_{at}"), "type": "function", "function": { "name": name, "arguments": arguments } });
        let rest =
            pieces(arguments).into_iter().map(|piece| json!({ "index": at, "function": { "arguments": piece } }));
        stream.extend([call("")].into_iter().chain(rest).map(|part| chunk(json!({ "tool_calls": [part] }), None)));
        message["tool_calls"] =
            message["tool_calls"].as_array().into_iter().flatten().cloned().chain([call(arguments)]).collect();
    }
    stream.extend([chunk(json!({}), Some(stop)), envelope("chat.completion.chunk", json!([]), &usage)]);
    (envelope("chat.completion", json!([{ "index": 0, "message": message, "finish_reason": stop }]), &usage), stream)
}

fn responses(calls: &[Call]) -> (Value, Vec<Value>) {
    let response = |status: &str, output: &[Value], usage: Value| {
        json!({ "id": "resp_1", "object": "response", "created_at": 1, "model": "scripted", "status": status, "output": output,
                "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "usage": usage })
    };
    let part = |text| json!({ "type": "output_text", "text": text, "annotations": [] });
    let message = |status, content: Value| json!({ "id": "msg_1", "type": "message", "role": "assistant", "status": status, "content": content });
    let mut items = vec![message("completed", json!([part(TEXT)]))];
    let of_text = |kind: &str, key: &str, value: Value| json!({ "type": format!("response.{kind}"), "item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": [], key: value });
    let of_item = |kind: &str, at: usize, item: &Value| json!({ "type": format!("response.output_item.{kind}"), "output_index": at, "item": item });
    let mut stream = vec![
        json!({ "type": "response.created", "response": response("in_progress", &[], Value::Null) }),
        of_item("added", 0, &message("in_progress", json!([]))),
        of_text("content_part.added", "part", part("")),
    ];
    stream.extend(pieces(TEXT).into_iter().map(|piece| of_text("output_text.delta", "delta", piece.into())));
    stream.extend([of_text("output_text.done", "text", TEXT.into()), of_item("done", 0, &items[0])]);
    for (at, (name, arguments)) in calls.iter().enumerate() {
        let id = format!("fc_{at}");
        let item = |arguments| json!({ "id": id, "type": "function_call", "call_id": format!("call_{at}"), "name": name, "arguments": arguments });
        let of_call = |kind: &str, key: &str, text: &str| json!({ "type": format!("response.function_call_arguments.{kind}"), "item_id": id, "output_index": at + 1, key: text });
        stream.push(of_item("added", at + 1, &item("")));
        stream.extend(pieces(arguments).iter().map(|piece| of_call("delta", "delta", piece)));
        stream.extend([of_call("done", "arguments", arguments), of_item("done", at + 1, &item(arguments))]);
        items.push(item(arguments));
    }
    let usage = json!({ "input_tokens": 50, "output_tokens": 20, "total_tokens": 70,
                        "input_tokens_details": { "cached_tokens": 0, "cache_write_tokens": 0 }, "output_tokens_details": { "reasoning_tokens": 0 } });
    let whole = response("completed", &items, usage);
    stream.push(json!({ "type": "response.completed", "response": whole }));
    stream.iter_mut().enumerate().for_each(|(at, event)| event["sequence_number"] = at.into());
    (whole, stream)
}
