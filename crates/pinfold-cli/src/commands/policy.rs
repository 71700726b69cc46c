//! `init`, `adopt` and `validate`.

use std::fmt::Write;

use pinfold::{Guard, printable};
use serde_json::json;

use super::Exit;
use crate::arguments::Options;
use crate::print;

pub(super) fn init(options: &Options) -> Exit {
    adopted(options, &options.builder().init()?, "Wrote and adopted")
}

pub(super) fn adopt(options: &Options) -> Exit {
    let mut guard = options.builder().build()?;
    guard.adopt()?;
    adopted(options, &guard, "Adopted")
}

fn adopted(options: &Options, guard: &Guard, verb: &str) -> Exit {
    let file = guard.policy_file().map(|file| file.to_string_lossy()).unwrap_or_default();
    let text = format!("{verb} {}. `pinfold run -- COMMAND` now runs under it.", printable(&file));
    print::result(options.json, &json!({ "policy": file, "adopted": true }), text)?;
    Ok(0)
}

pub(super) fn validate(options: &Options) -> Exit {
    let found = options.builder().build()?.validate();
    let mut text = String::new();
    for warning in &found.warnings {
        writeln!(text, "warning: {warning}\n")?;
    }
    let failed: Vec<_> = found.tests.iter().filter(|test| !test.passed).collect();
    for test in &failed {
        writeln!(text, "failed: the test {} expects {}, but {}\n", test.test, test.expect, test.decision.reason)?;
    }
    let tests = format!("{} of {} passed", found.tests.len() - failed.len(), count(found.tests.len(), "test"));
    let (policies, state) = (found.policies.join(" with "), if found.valid { "is valid" } else { "fails its tests" });
    let (rules, warnings) = (count(found.rules, "rule"), count(found.warnings.len(), "warning"));
    write!(text, "{} {state}: {rules}, {tests}, {warnings}", printable(&policies))?;
    print::result(options.json, &found, text)?;
    Ok(u8::from(!found.valid))
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
