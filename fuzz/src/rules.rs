//! Rule strings and policy files. The first line is an effect, and the rest are rules, or a whole file if it has a `=`.

use std::sync::Arc;

use pinfold_policy::{Access, Caller, Effect, FileAccess, Policy, Target, Verdict};
use pinfold_testkit::Site;

pub(crate) fn target(input: &[u8]) -> bool {
    thread_local!(static SITE: Site = Site::default());
    let Some((effect, rest)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else { return false };
    SITE.with(|site| {
        let load = |text: &str| site.load(text).map(Arc::new).map_err(|error| error.to_string()).ok();
        let Ok(effect) = Effect::parse(effect, &site.workspace, &site.machine()) else { return false };
        if rest.contains('=') {
            return load(rest).map(|policy| verdict(&policy, &effect)).is_some();
        }
        let (first, others) = rest.split_once('\n').unwrap_or((rest, ""));
        let list = |rules: &str| serde_json::to_string(&Vec::from_iter(rules.lines())).unwrap();
        let Some(without) = load(&format!("allow = {}", list(others))) else { return false };
        let Some(with) = load(&format!("allow = {}\ndeny = {}", list(others), list(first))) else { return false };
        assert!(verdict(&with, &effect) >= verdict(&without, &effect), "a deny has opened something");
        true
    })
}

/// Also asserts that an executor is told to open what the decision allows.
fn verdict(policy: &Arc<Policy>, effect: &Effect) -> Verdict {
    let caller = Caller::agent("default");
    let decision = policy.judge(caller).decide(std::slice::from_ref(effect));
    assert!(!decision.reason.contains(char::is_control), "{decision:?}");
    let (files, wanted) = (FileAccess::of(policy, caller), Access::from(effect.capability));
    if let Target::File(path) = &effect.target
        && files.unsettled().is_none()
        && decision.verdict == Verdict::Allow
    {
        assert!(files.at(path.as_path()).access.contains(wanted), "{decision:?}");
    }
    decision.verdict
}
