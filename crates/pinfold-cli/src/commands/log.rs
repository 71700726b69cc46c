//! `log`, `log verify` and `suggest`.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use pinfold::entry::Entry;
use pinfold::{Guard, Records, printable};
use serde_json::Value;

use super::Exit;
use crate::arguments::{Log, LogAction, Options};
use crate::print;

const POLL: Duration = Duration::from_millis(100);

pub(super) fn log(options: &Options, asked: &Log) -> Exit {
    let guard = options.builder().build()?;
    if let Some(LogAction::Verify) = asked.action {
        return verify(options, &guard);
    }
    let start = asked.last.and_then(|count| before_the_last(Entry(&guard), count, |it| is_wanted(it, options, asked)));
    let mut records = Entry(&guard).records_after(start.unwrap_or(0))?;
    let (mut held, mut last, mut code) = (VecDeque::new(), asked.last, 0);
    let mut next = None;
    loop {
        for record in records.by_ref() {
            let number = record.as_ref().ok().and_then(|record| record.get("seq")?.as_u64());
            if let Some(missed @ 1..) = number.zip(next).map(|(number, next)| number.saturating_sub(next)) {
                print::remark(&format!("{missed} records are missing here: rotation may have dropped them unread"));
            }
            next = number.map(|number| number.saturating_add(1));
            match record {
                Ok(record) if is_wanted(&record, options, asked) => held.push_back(record),
                Ok(_) => {}
                Err(error) => {
                    print::remark(&error.to_string());
                    code = crate::FAILED;
                }
            }
            match last {
                Some(count) => drop(held.drain(..held.len().saturating_sub(count))),
                None => held.drain(..).try_for_each(|record| show(options, &record))?,
            }
        }
        held.drain(..).try_for_each(|record| show(options, &record))?;
        if !asked.follow {
            return Ok(code);
        }
        last = None;
        std::thread::sleep(POLL);
    }
}

/// A `seq` near the end, past which there are `count` wanted records. `None` if it takes most of the log to find them.
fn before_the_last(log: Entry<'_>, count: usize, is_wanted: impl Fn(&Value) -> bool) -> Option<u64> {
    let last = log.last_record().ok()?;
    let spans = std::iter::successors(Some(count.max(1) as u64), |span| span.checked_mul(8));
    let has_enough = |records: Records| records.map_while(Result::ok).filter(&is_wanted).take(count).count() == count;
    let mut starts = spans.take_while(|span| *span < last / 2).map(|span| last - span);
    starts.find(|start| log.records_after(*start).is_ok_and(has_enough))
}

fn text<'a>(record: &'a Value, name: &str) -> &'a str {
    record.get(name).and_then(Value::as_str).unwrap_or_default()
}

fn list<'a>(record: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    record.get(name).and_then(Value::as_array).into_iter().flatten()
}

fn is_wanted(record: &Value, options: &Options, asked: &Log) -> bool {
    let fits = |name, wanted: &Option<String>| wanted.as_ref().is_none_or(|wanted| text(record, name) == wanted);
    let refusals = || list(record, "violations").chain(list(record, "observed"));
    let mut effects = ["effects", "seen", "asked"]
        .into_iter()
        .flat_map(|name| list(record, name))
        .filter_map(Value::as_str)
        .chain(refusals().map(|it| text(it, "effect")));
    let is_refusal = asked.verdict.as_deref() == Some("deny") && refusals().next().is_some();
    [("agent", &options.agent), ("session", &options.session), ("tool", &asked.tool)]
        .into_iter()
        .all(|(name, wanted)| fits(name, wanted))
        && (fits("verdict", &asked.verdict) || fits("observed", &asked.verdict) || is_refusal)
        && asked.effect.as_ref().is_none_or(|wanted| effects.any(|effect| effect.contains(wanted)))
        && asked.since.as_ref().is_none_or(|since| text(record, "time") >= since.as_str())
}

fn show(options: &Options, record: &Value) -> io::Result<()> {
    let [time, kind, agent, tool, reason] = ["time", "type", "agent", "tool", "reason"].map(|name| text(record, name));
    let tool = if kind == "server" { text(record, "server") } else { tool };
    let joined = |name| {
        list(record, name)
            .map(|item| item.as_str().unwrap_or_else(|| text(item, "reason")))
            .collect::<Vec<_>>()
            .join("; ")
    };
    let (word, detail) = match (kind, text(record, "verdict")) {
        ("decision", "allow") if record.get("observed").is_some() => {
            (format!("({})", text(record, "observed")), reason.to_owned())
        }
        ("decision", "allow") => ("allow".to_owned(), joined("effects")),
        ("decision", verdict) => (verdict.to_owned(), reason.to_owned()),
        ("outcome" | "server", _) => {
            let code = record.get("exit_code").map(|code| format!("exit code {code}")).unwrap_or_default();
            let parts = [code, reason.to_owned(), joined("violations"), joined("observed")]
                .into_iter()
                .filter(|part| !part.is_empty());
            (text(record, "status").to_owned(), parts.collect::<Vec<_>>().join("; "))
        }
        ("approval", _) => {
            (text(record, "answer").to_owned(), format!("{}: {}", text(record, "approval"), joined("asked")))
        }
        _ => (kind.to_owned(), record.get("usage").map(Value::to_string).unwrap_or_default()),
    };
    print::result(options.json, record, printable(format!("{time}  {word:10} {agent}  {tool}  {detail}").trim_end()))
}

fn verify(options: &Options, guard: &Guard) -> Exit {
    let found = guard.verify_log()?;
    let summary = match (&found.fault, &found.hash) {
        (Some(fault), _) => {
            let line = fault.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("The log is not whole. {}{line}: {}", fault.file.display(), fault.reason)
        }
        (None, Some(hash)) => format!(
            "The log in {} is whole: {} records, the last with the hash {hash}",
            found.folder.display(),
            found.records
        ),
        (None, None) => format!("There are no records in {}", found.folder.display()),
    };
    print::result(options.json, &found, printable(&summary))?;
    Ok(u8::from(!found.valid))
}

pub(super) fn suggest(options: &Options) -> Exit {
    let suggestion = options.builder().build()?.suggest(options.agent.as_deref())?;
    if suggestion.calls == 0 {
        return Err("the log shows no call that has run here; run the agent under `mode = \"observe\"` first".into());
    }
    print::result(options.json, &suggestion, suggestion.policy.trim_end())?;
    Ok(0)
}
