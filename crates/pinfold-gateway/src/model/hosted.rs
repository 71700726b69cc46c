//! The tools that a provider runs itself, and what each can do.

use pinfold::entry::Hosted;
use serde_json::Value;

use crate::json;

/// The name that a policy knows it by, the starts of its types and of its calls' names, and its effects.
const HOSTED: [(&str, &str, &str); 10] = [
    ("web_search", "web_search", "network service.read"),
    ("web_fetch", "web_fetch", "network service.read"),
    ("code_execution", "code_execution bash_code_execution text_editor_code_execution", "exec network"),
    ("code_interpreter", "code_interpreter", "exec network"),
    ("hosted_shell", "shell", "exec network"),
    ("file_search", "file_search", "db.read network"),
    ("image_generation", "image_generation", "service.write network"),
    ("video_read", "video_read video_metadata", "service.read network"),
    ("tool_search", "tool_search", ""),
    ("", "advisor clock programmatic_tool_calling wait", ""),
];
/// The types that the client runs, unless their `execution` or `environment` says otherwise.
const CLIENTS: &str =
    "function object custom namespace bash text_editor memory computer browser local_shell shell apply_patch";
/// What is taken to be done by a remote server's tools, and by a type that isn't known.
const ANYTHING: &str = "service.read service.write service.delete";

fn is_among(kind: &str, starts: &str) -> bool {
    starts.split(' ').any(|start| kind.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with('_')))
}

fn tool(name: &str, effects: &str) -> Hosted {
    Hosted { name: name.to_owned(), effects: effects.split_whitespace().map(str::to_owned).collect() }
}

/// The tool of this type, or whose call has this name.
pub(super) fn named(kind: &str) -> Hosted {
    match HOSTED.iter().find(|(_, starts, _)| is_among(kind, starts)) {
        Some(("", starts, effects)) => tool(starts.split(' ').find(|it| is_among(kind, it)).unwrap_or(kind), effects),
        Some((name, _, effects)) => tool(name, effects),
        None => tool(kind, &format!("exec network {ANYTHING}")),
    }
}

/// An MCP server that the provider calls. The policy knows it as the one tool `SERVER/*`.
pub(super) fn server(name: &str, url: Option<&str>) -> Hosted {
    let host = url.and_then(|url| url::Url::parse(url).ok());
    let host = host.and_then(|url| Some(format!(":{}:{}", url.host_str()?, url.port_or_known_default()?)));
    tool(&format!("{name}/*"), &format!("network{} {ANYTHING}", host.unwrap_or_default()))
}

/// Whether a definition or a call of this type is the provider's to run.
pub(super) fn is_hosted(kind: &str, execution: Option<&str>, environment: Option<&str>) -> bool {
    match (execution, environment) {
        (Some(place), _) => place != "client",
        (_, Some(place)) if is_among(kind, "shell") => place != "local",
        _ => !kind.is_empty() && !is_among(kind, CLIENTS),
    }
}

/// Whether a call of this type is known to be one that the provider has run.
pub(super) fn is_known(kind: &str) -> bool {
    kind == "mcp_call" || HOSTED.iter().any(|(_, starts, _)| is_among(kind, starts))
}

/// `None` if the client runs the tool that this defines.
pub(super) fn defined_by(definition: &Value) -> Option<Hosted> {
    let text = |pointer| json::text(definition, pointer);
    let kind = text("/type").unwrap_or_default();
    match kind {
        "mcp" => Some(server(text("/server_label").unwrap_or(kind), text("/server_url"))),
        "url" => Some(server(text("/name").unwrap_or(kind), text("/url"))),
        // It stands or falls with its entry in `mcp_servers`.
        "mcp_toolset" => None,
        _ => is_hosted(kind, text("/execution"), text("/environment/type")).then(|| named(kind)),
    }
}

/// The shortest definition that is judged as this one is, if it is of a hosted tool.
pub(super) fn outline(definition: &Value) -> Option<Value> {
    let text = |pointer| json::text(definition, pointer);
    let origin = |pointer| Some(url::Url::parse(text(pointer)?).ok()?.origin().ascii_serialization());
    defined_by(definition).map(|_| {
        serde_json::json!({
            "type": text("/type"), "name": text("/name"), "server_label": text("/server_label"),
            "server_url": origin("/server_url"), "url": origin("/url"),
            "execution": text("/execution"), "environment": { "type": text("/environment/type") },
        })
    })
}
