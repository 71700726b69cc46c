//! From the model's chances to the capabilities, the doubts and the confidence.

use pinfold_policy::Capability::{self, *};
use serde_json::Value;

use crate::concept::Concepts;
use crate::reading::Reading;

/// The model also says whether a tool has any capability of each of these families.
const FAMILIES: [&str; 6] = ["file", "repo", "db", "message", "system", "service"];

/// The chance from which a capability is given.
const LIKELY: f32 = 0.45;

/// The same for those that a sandbox enforces, and for `exec`, where a miss costs more.
const LIKELY_IF_GRAVE: f32 = 0.35;

/// The same for one that an annotation speaks for.
const LIKELY_IF_HINTED: f32 = 0.2;

/// The chance from which a capability that is not given is doubted.
const POSSIBLE: f32 = 0.25;

/// What is feared of a tool that can't be read.
const FEARED: [Capability; 5] = [FileRead, FileWrite, FileDelete, Exec, Network];

/// The most confidence in a tool that can't be read.
const GUESS: f32 = 0.1;

pub(crate) struct Choice {
    pub(crate) capabilities: Vec<Capability>,
    /// Those of the capabilities that rest on an annotation.
    pub(crate) hinted: Vec<Capability>,
    pub(crate) doubts: Vec<Capability>,
    pub(crate) confidence: f32,
    pub(crate) remark: Option<&'static str>,
}

/// The capabilities that the model judges, in the order of its outputs.
fn judged() -> impl Iterator<Item = Capability> + Clone {
    Capability::ALL.iter().copied().filter(|capability| *capability != Tool)
}

/// The names of the model's outputs: the capabilities, then their families.
pub fn outputs() -> Vec<&'static str> {
    judged().map(Capability::name).chain(FAMILIES).collect()
}

pub(crate) fn family(capability: Capability) -> &'static str {
    capability.name().split('.').next().unwrap_or_default()
}

pub(crate) fn choose(tool: &Reading, chances: &[f32], annotations: &Value) -> Choice {
    let scored: Vec<(Capability, f32)> = judged().zip(chances.iter().copied()).collect();
    let mut capabilities = those(&scored, |capability, chance| chance >= threshold(family(capability)));
    // The model may be sure that files are touched, yet split on how.
    for (name, chance) in FAMILIES.into_iter().zip(chances.iter().skip(scored.len())) {
        if *chance >= threshold(name).max(0.5) && !capabilities.iter().any(|capability| family(*capability) == name) {
            capabilities.extend(likeliest(&scored, |capability, _| family(capability) == name));
        }
    }
    let hinted = hinted(annotations, &scored, &capabilities);
    capabilities.extend(&hinted);
    capabilities.sort();

    let is_given = |capability| capabilities.contains(&capability);
    let (doubts, ceiling, remark) = match unreadable(tool) {
        Some(why) => {
            (those(&scored, |c, chance| !is_given(c) && (FEARED.contains(&c) || chance >= POSSIBLE)), GUESS, Some(why))
        }
        None => {
            let remark =
                capabilities.is_empty().then_some("nothing says that it touches a file, a service or the machine");
            (those(&scored, |capability, chance| !is_given(capability) && chance >= POSSIBLE), 0.99, remark)
        }
    };
    let all_right: f32 = scored.iter().map(|(c, chance)| if is_given(*c) { *chance } else { 1.0 - chance }).product();
    Choice { confidence: (all_right.min(ceiling) * 100.0).round() / 100.0, capabilities, hinted, doubts, remark }
}

fn threshold(family: &str) -> f32 {
    if matches!(family, "file" | "exec" | "network") { LIKELY_IF_GRAVE } else { LIKELY }
}

/// What MCP's annotations add. The model never sees them, so they can remove nothing.
fn hinted(annotations: &Value, scored: &[(Capability, f32)], given: &[Capability]) -> Vec<Capability> {
    let hint = |name| annotations.get(name).and_then(Value::as_bool);
    let mut hinted = Vec::new();
    if hint("openWorldHint") == Some(true) && !given.contains(&Network) {
        hinted.extend(likeliest(scored, |capability, chance| capability == Network && chance >= LIKELY_IF_HINTED));
    }
    // Many servers send `readOnlyHint: false` and `destructiveHint: true` for every tool, as those are the defaults.
    let changes = |capability: Capability| capability != Network && !capability.name().ends_with(".read");
    let says_changes = hint("readOnlyHint").map_or(hint("destructiveHint") == Some(true), |read_only| !read_only);
    if says_changes && !given.iter().copied().any(changes) {
        hinted.extend(likeliest(scored, |capability, chance| changes(capability) && chance >= LIKELY_IF_HINTED));
    }
    hinted
}

/// Why the model's answer is only a guess, if it is.
fn unreadable(tool: &Reading) -> Option<&'static str> {
    if tool.is_partial {
        return Some("its schema is too large to read in full, so it might do more");
    }
    let arguments: Concepts = tool.parameters.iter().map(|parameter| parameter.concepts()).collect();
    let telling = Concepts::TOPICS | Concepts::PATH | Concepts::URL | Concepts::COMMAND | Concepts::CODE;
    let telling_verbs = Concepts::COMPUTE | Concepts::WAIT | Concepts::SEND | Concepts::INTERACT | Concepts::SCRAPE;
    let says = tool.gist() | tool.details.concepts | tool.server.concepts | arguments;
    let is_described = tool.summary.len() > 1 && tool.summary.has(Concepts::VERBS);
    (!is_described && !says.intersects(telling | telling_verbs)).then_some("its definition does not say what it does")
}

fn those(scored: &[(Capability, f32)], holds: impl Fn(Capability, f32) -> bool) -> Vec<Capability> {
    scored
        .iter()
        .filter(|(capability, chance)| holds(*capability, *chance))
        .map(|(capability, _)| *capability)
        .collect()
}

fn likeliest(scored: &[(Capability, f32)], holds: impl Fn(Capability, f32) -> bool) -> Option<Capability> {
    let eligible = scored.iter().filter(|(capability, chance)| holds(*capability, *chance));
    eligible.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(capability, _)| *capability)
}
