//! A reply of OpenAI's Chat Completions API. A denied call is taken out, and its denial is added to the content.

mod stream;

use std::sync::LazyLock;

use memchr::memmem::Finder;

pub(super) use self::stream::Stream;
use super::tools::full_name;
use super::turn::{Ruling, Turn};
use crate::json::{self, Fate, Object};

/// What has become of one choice's calls.
#[derive(Default)]
struct Tally {
    passed: usize,
    denials: Vec<String>,
    /// The `extra_content` of a first call that is denied. Gemini wants its signature back on the first that is left.
    signature: Option<String>,
}

impl Tally {
    /// Judges an entry of `tool_calls`.
    async fn tool_call(&mut self, text: &str, turn: &mut Turn) -> Fate {
        let mut call = Object::inner(text).unwrap_or_default();
        let id = call.text("id").unwrap_or_default().into_owned();
        let (key, inner) = match (call.get("function"), call.get("custom")) {
            (Some(function), None) if call.kind() != "custom" => ("function", function),
            (None, Some(custom)) => ("custom", custom),
            _ => ("function", "{}"),
        };
        match self.function(&id, inner, key == "custom", turn).await {
            Fate::Goes => {
                self.signature = self.signature.take().or(call.get("extra_content").map(Into::into));
                return Fate::Goes;
            }
            Fate::Becomes(inner) => call.set(key, inner),
            Fate::Stays => {}
        }
        if let Some(signature) =
            self.signature.take().filter(|_| self.passed == 1 && call.get("extra_content").is_none())
        {
            call.set("extra_content", signature);
        }
        call.changed().into()
    }

    /// Judges a name with its arguments, or with the free text of a custom tool.
    async fn function(&mut self, id: &str, text: &str, is_custom: bool, turn: &mut Turn) -> Fate {
        let mut function = Object::inner(text).unwrap_or_default();
        let name = full_name("", &function.text("name").unwrap_or_default());
        let given = function.get("arguments").unwrap_or_default();
        let arguments = match is_custom {
            true => format!(r#"{{"input":{}}}"#, function.get("input").unwrap_or("\"\"")).into(),
            // Some providers send them as an object.
            false => json::string(given).unwrap_or(given.into()),
        };
        match turn.rule(id, &name, Ok(&arguments)).await {
            Ruling::Denied(text) => {
                self.denials.push(text);
                return Fate::Goes;
            }
            Ruling::Passes => {}
            Ruling::Rewritten(new) if is_custom => {
                function
                    .set("input", Object::parse(&new).unwrap_or_default().get("input").unwrap_or("\"\"").to_owned());
            }
            Ruling::Rewritten(new) if given.starts_with('{') => function.set("arguments", new),
            Ruling::Rewritten(new) => function.set("arguments", json::quote(&new)),
        }
        self.passed += 1;
        function.changed().into()
    }

    /// The denials, to follow the model's own text if it `has_spoken`.
    fn explanation(&self, has_spoken: bool) -> String {
        [if has_spoken { "\n\n" } else { "" }, &self.denials.join("\n")].concat()
    }

    fn mend_finish_reason(&self, choice: &mut Object<'_>) {
        let wants_tools = matches!(choice.text("finish_reason").as_deref(), Some("tool_calls" | "function_call"));
        if wants_tools && self.passed == 0 && !self.denials.is_empty() {
            choice.set("finish_reason", "\"stop\"");
        }
    }
}

/// Most replies needn't be parsed: a call needs one of two keys, as they are or with an escape in them.
fn may_have_a_call(json: &str) -> bool {
    static ENDING: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("_call"));
    let is_null = |at| {
        json.get(at..)
            .is_some_and(|rest: &str| rest.starts_with(r#"_calls":null"#) || rest.starts_with(r#"_call":null"#))
    };
    json::may_escape_ascii(json) || !ENDING.find_iter(json.as_bytes()).all(is_null)
}

/// Judges a whole completion.
pub(super) async fn completion(completion: &mut Object<'_>, turn: &mut Turn) {
    turn.count(completion);
    if !completion.get("choices").is_some_and(may_have_a_call) {
        return;
    }
    let (choices, mut fates) =
        (json::inner_items(completion.get("choices").unwrap_or_default()).unwrap_or_default(), Vec::new());
    for text in &choices {
        let Some(mut choice) = Object::inner(text) else {
            fates.push(Fate::Goes);
            continue;
        };
        let (mut message, mut tally) = (choice.object("message"), Tally::default());
        if let Some(message) = &mut message {
            judge(message, &mut tally, turn).await;
        }
        match message.map(|message| message.changed()) {
            Some(changed) => changed.into_iter().for_each(|message| choice.set("message", message)),
            None => choice.remove("message"),
        }
        tally.mend_finish_reason(&mut choice);
        fates.push(choice.changed().into());
    }
    json::revise(&choices, fates).into_iter().for_each(|choices| completion.set("choices", choices));
}

async fn judge(message: &mut Object<'_>, tally: &mut Tally, turn: &mut Turn) {
    if let Some(listed) = message.get("tool_calls") {
        let (calls, mut fates) = (json::inner_items(listed).unwrap_or(vec![listed]), Vec::new());
        for call in &calls {
            fates.push(tally.tool_call(call, turn).await);
        }
        match json::revise(&calls, fates) {
            Some(calls) if calls == "[]" => message.remove("tool_calls"),
            calls => calls.into_iter().for_each(|calls| message.set("tool_calls", calls)),
        }
    }
    if let Some(function) = message.get("function_call") {
        match tally.function("", function, false, turn).await {
            Fate::Stays => {}
            Fate::Goes => message.remove("function_call"),
            Fate::Becomes(function) => message.set("function_call", function),
        }
    }
    if !tally.denials.is_empty() && turn.wants_json {
        message.set("refusal", json::quote(&tally.explanation(false)));
    } else if !tally.denials.is_empty() {
        let said = message.text("content").unwrap_or_default();
        let text = json::quote(&[&*said, &tally.explanation(!said.is_empty())].concat());
        let part = format!(r#"{{"type":"text","text":{text}}}"#);
        let parts =
            message.get("content").and_then(json::inner_items).map(|parts| json::list([parts, vec![&part]].concat()));
        message.set("content", parts.unwrap_or(text));
    }
}
