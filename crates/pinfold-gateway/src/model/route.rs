//! Which of a provider's routes a request is for. One that isn't listed could carry a tool call, and is refused.

use hyper::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Api {
    Anthropic,
    Chat,
    Responses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// A model's turn.
    Turn(Api),
    /// It takes a turn's request, and its reply has no new call.
    Prompt(Api),
    /// It has no tools, and its reply may have a usage.
    Metered,
    /// It has neither.
    Plain,
}

/// `*` is any one name.
const ROUTES: [(&str, &str, Route); 10] = [
    ("POST", "messages", Route::Turn(Api::Anthropic)),
    ("POST", "chat/completions completions", Route::Turn(Api::Chat)),
    ("POST", "responses", Route::Turn(Api::Responses)),
    ("POST", "messages/count_tokens", Route::Prompt(Api::Anthropic)),
    ("POST", "responses/input_tokens responses/compact conversations", Route::Prompt(Api::Responses)),
    ("POST", "embeddings audio/* images/*", Route::Metered),
    ("POST", "moderations files uploads uploads/*/*", Route::Plain),
    ("GET", "models models/* models/*/* files files/* conversations/*", Route::Plain),
    ("DELETE", "files/* responses/* conversations/*", Route::Plain),
    ("HEAD", "", Route::Plain),
];

/// `path` is what follows the provider's name. A provider may decode or fold one that isn't plain into another route.
pub(super) fn find(method: &Method, path: &str) -> Option<Route> {
    let path = path.trim_start_matches('/');
    let names: Vec<&str> = path.strip_suffix('/').unwrap_or(path).split('/').collect();
    let is_plain = |name: &&str| {
        let decoded = if name.contains('%') { &name.replace("%3A", ":").replace("%40", "@") } else { *name };
        !matches!(*name, "." | "..")
            && decoded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:@".contains(&byte))
    };
    if !names.iter().all(is_plain) || names.len() > 1 && names.contains(&"") {
        return None;
    }
    // Before the route stand a version, as in `api/v1`, and on Azure a deployment.
    let is_version =
        |name: &&str| name.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let start = match names.as_slice() {
        ["openai", "deployments", _, ..] => 3,
        ["deployments", _, ..] => 2,
        _ => names.iter().take(3).position(is_version).map_or(0, |at| at + 1),
    };
    let rest = names.get(start..)?;
    let rest = rest.strip_prefix(&["openai"]).unwrap_or(rest);
    let fits = |pattern: &str| {
        pattern.split('/').count() == rest.len()
            && pattern.split('/').zip(rest).all(|(it, name)| it == "*" || it == *name)
    };
    ROUTES.iter().find(|(its, patterns, _)| method == its && patterns.split(' ').any(fits)).map(|(.., route)| *route)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_is_found_behind_a_version_and_nowhere_else() {
        let post = |path| find(&Method::POST, path);
        for path in [
            "/chat/completions",
            "/v1/chat/completions/",
            "/api/v1/chat/completions",
            "/v1beta/openai/chat/completions",
        ] {
            assert_eq!(post(path), Some(Route::Turn(Api::Chat)), "{path}");
        }
        assert_eq!(post("/openai/deployments/mine/chat/completions"), Some(Route::Turn(Api::Chat)));
        assert_eq!(find(&Method::GET, "/v1/models/ft%3Agpt%3Amine"), Some(Route::Plain));
        let others = "/v1/threads/t/messages /v1/messages/batches /v1/batches /v1/responses/r/cancel /v1/Messages \
                      /v1/audio/..%2Fmessages /v1/audio/.. /v1//messages /v1/messages;a /v1/realtime/calls";
        assert_eq!(others.split(' ').find(|path| post(path).is_some()), None);
        assert!(
            ["/v1/responses", "/v1/responses/r", "/v1/files/f/content"]
                .iter()
                .all(|it| find(&Method::GET, it).is_none())
        );
    }
}
