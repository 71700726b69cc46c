//! A client's JSON-RPC messages, and pinfold's own answers to them.

use serde_json::{Value, json};

use crate::json::{self, fold};

pub(super) const CALL: &str = "tools/call";
pub(super) const READ: &str = "resources/read";
pub(super) const LIST: &str = "tools/list";
pub(super) const CANCELLED: &str = "notifications/cancelled";
pub(super) const INITIALIZED: &str = "notifications/initialized";
pub(super) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub(super) const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
/// Where a notification says which `subscriptions/listen` it is for.
pub(super) const SUBSCRIPTION: [&str; 3] = ["params", "_meta", "io.modelcontextprotocol/subscriptionId"];

pub(super) const PARSE_ERROR: i64 = -32700;
pub(super) const INVALID_REQUEST: i64 = -32600;
pub(super) const NO_SUCH_METHOD: i64 = -32601;
pub(super) const INVALID_PARAMS: i64 = -32602;
pub(super) const INTERNAL_ERROR: i64 = -32603;
/// pinfold's own code, for a resource that may not be read.
pub(super) const DENIED: i64 = 403;

pub(super) enum Message {
    Request(Request),
    Notification { method: String, params: Value, text: String },
    Response { key: String, body: Value, text: String },
}

pub(super) struct Request {
    pub id: Value,
    pub method: String,
    pub params: Value,
    /// What is sent on, which always says the same as `params`.
    pub text: String,
    /// The batch that it came in.
    pub batch: Option<u64>,
}

/// An id as a peer may give it back: JavaScript has one kind of number.
pub(super) fn key(id: &Value) -> String {
    id.as_f64().map_or_else(|| id.to_string(), |number| number.to_string())
}

pub(super) fn error(id: &Value, code: i64, message: &str) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": format!("pinfold: {message}") } })
        .to_string()
}

pub(super) fn request(id: &str, method: &str, params: &Value) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string()
}

pub(super) fn cancellation(id: &Value, reason: &str) -> String {
    json!({ "jsonrpc": "2.0", "method": CANCELLED, "params": { "requestId": id, "reason": reason } }).to_string()
}

pub(super) fn initialized() -> String {
    json!({ "jsonrpc": "2.0", "method": INITIALIZED }).to_string()
}

/// The key of `object` that a parser could take for one of `known`, though it isn't.
pub(super) fn lookalike<'a>(object: &'a Value, known: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let mut others = object.as_object()?.keys().filter(|key| !known.contains(&key.as_str())).peekable();
    others.peek()?;
    let folded: Vec<String> = known.iter().map(|known| fold(known)).collect();
    others.find_map(|key| {
        let key_folded = fold(key);
        Some((key.as_str(), *known.get(folded.iter().position(|known| *known == key_folded)?)?))
    })
}

impl Message {
    /// If it isn't one that every server would read alike, gives the answer to it, unless it takes none.
    pub(super) fn read(text: &str) -> Result<Self, (String, Option<String>)> {
        let refuse = |code, why: String| {
            let fields = json::fields(text);
            let is_request = fields.as_ref().is_none_or(|it| it.contains_key("id") && !it.contains_key("result"));
            let id = fields.map(|fields| json::value(&fields, "id")).filter(|id| id.is_string() || id.is_number());
            let answer = is_request.then(|| error(&id.unwrap_or_default(), code, &why));
            Err((why, answer))
        };
        let mut body = match json::parse(text) {
            Ok(body) => body,
            Err(cause) if cause.is_data() => return refuse(INVALID_REQUEST, cause.to_string()),
            Err(cause) => return refuse(PARSE_ERROR, format!("this isn't JSON that pinfold reads: {cause}")),
        };
        let mut take = |key: &str| body.as_object_mut()?.remove(key);
        let (id, method, params) = (take("id"), take("method"), take("params").unwrap_or_default());
        let is_judged = method.as_ref().is_some_and(|method| method == CALL || method == READ);
        let inner = lookalike(&params, &["name", "arguments", "uri"]).filter(|_| is_judged);
        if let Some((key, known)) = lookalike(&body, &["id", "method", "params"]).or(inner) {
            return refuse(INVALID_REQUEST, format!("a server could take `{key}` for `{known}`"));
        }
        // To some readers a carriage return ends a line. In valid JSON it can only be blank space.
        let text = text.replace(['\r', '\n'], " ");
        let is_alike =
            |method: &str| [CALL, READ, LIST].iter().any(|known| *known != method && *known == fold(method.trim()));
        match (id, method) {
            (_, Some(Value::String(method))) if is_alike(&method) => {
                refuse(NO_SUCH_METHOD, format!("there is no `{method}`"))
            }
            (Some(id @ (Value::String(_) | Value::Number(_))), Some(Value::String(method))) => {
                Ok(Self::Request(Request { id, method, params, text, batch: None }))
            }
            (None, Some(Value::String(method))) if !is_judged => Ok(Self::Notification { method, params, text }),
            (_, Some(Value::String(_))) => {
                refuse(INVALID_REQUEST, "a request's `id` is a string or a number".to_owned())
            }
            (Some(id), None) => Ok(Self::Response { key: key(&id), body, text }),
            _ => refuse(INVALID_REQUEST, "a message is an object with a `method` or an `id`".to_owned()),
        }
    }
}

impl Request {
    pub(super) fn key(&self) -> String {
        key(&self.id)
    }

    pub(super) fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name)?.as_str()
    }

    pub(super) fn meta(&self, key: &str) -> Option<&Value> {
        self.params.get("_meta")?.get(key)
    }

    /// Whether it is of the revision in which each request stands alone.
    pub(super) fn is_modern(&self) -> bool {
        self.meta(VERSION_KEY).is_some()
    }

    pub(super) fn arguments(&self) -> &Value {
        static NONE: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| json!({}));
        self.params.get("arguments").filter(|arguments| !arguments.is_null()).unwrap_or(&NONE)
    }

    /// Sets or removes what is at this path in its `params`.
    pub(super) fn set(&mut self, path: &[&str], new: Option<&Value>) {
        let changed = json::with(&self.text, &[&["params"], path].concat(), new.map(Value::to_string).as_deref());
        if let Some(Ok(Message::Request(changed))) = changed.as_deref().map(Message::read) {
            (self.params, self.text) = (changed.params, changed.text);
        }
    }

    pub(super) fn result(&self, mut result: Value) -> String {
        if let Some(fields) = result.as_object_mut().filter(|_| self.is_modern()) {
            fields.entry("resultType").or_insert("complete".into());
        }
        json!({ "jsonrpc": "2.0", "id": self.id, "result": result }).to_string()
    }

    pub(super) fn tool_result(&self, text: &str, is_error: bool) -> String {
        self.result(json!({ "content": [{ "type": "text", "text": text }], "isError": is_error }))
    }

    /// Why it has no result. For a tool that is a result all the same, which the model reads.
    pub(super) fn failure(&self, code: i64, why: &str) -> String {
        if self.method == CALL {
            self.tool_result(&format!("pinfold: {why}"), true)
        } else {
            error(&self.id, code, why)
        }
    }
}
