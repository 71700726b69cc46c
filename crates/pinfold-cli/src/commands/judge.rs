//! `can` and `check`.

use std::io::{self, BufRead, Read};

use pinfold::{Call, Decision, Verdict};

use super::Exit;
use crate::arguments::{Can, Check, Options};
use crate::print;

/// The longest call, in bytes.
const MAX_LINE: u64 = 16 << 20;

pub(super) fn can(options: &Options, can: &Can) -> Exit {
    let guard = options.builder().build()?;
    print::if_observed(&guard);
    let decision = guard.can_as(&can.effect, can.tool.as_deref(), can.sandboxed)?;
    show(options, &decision)?;
    Ok(code(decision.verdict))
}

/// Each call gets its line at once, even one that can't be read, so that answers stay in step with calls.
pub(super) fn check(options: &Options, asked: &Check) -> Exit {
    let mut guard = options.builder().build()?;
    print::if_observed(&guard);
    for file in &asked.tools {
        if file.as_os_str() == "-" {
            return Err("--tools takes a file, since the calls come from standard input".into());
        }
        guard.define(&super::classify::read_tools(file)?);
    }
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    let (mut strictest, mut has_failed) = (Verdict::Allow, false);
    for number in 1_u64.. {
        line.clear();
        if input.by_ref().take(MAX_LINE + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let is_cut = line.len() as u64 > MAX_LINE && !line.ends_with(b"\n");
        let call = match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii() {
            _ if is_cut => Err(format!("it is longer than {} MiB", MAX_LINE >> 20)),
            [] => continue,
            text @ [b'{', ..] => {
                serde_json::from_slice::<Call>(text).map_err(|error| error.to_string().replace("line 1 ", ""))
            }
            _ => Err(r#"expected one {"tool": …, "arguments": {…}} a line, in UTF-8"#.to_owned()),
        };
        has_failed |= call.is_err();
        let decision = call.map_or_else(|cause| unreadable(number, &cause), |call| guard.check(&call));
        strictest = strictest.max(decision.verdict);
        show(options, &decision)?;
        if is_cut {
            input.skip_until(b'\n')?;
        }
    }
    Ok(if has_failed { crate::FAILED } else { code(strictest) })
}

fn unreadable(number: u64, cause: &str) -> Decision {
    let decision = Decision::refusal(&format!("line {number} isn't a call: {cause}"));
    print::remark(&decision.reason);
    decision
}

fn show(options: &Options, decision: &Decision) -> io::Result<()> {
    print::result(options.json, decision, format_args!("{}: {}", decision.verdict, decision.reason))
}

fn code(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Allow => 0,
        Verdict::Deny => 1,
        Verdict::Ask => 3,
    }
}
