//! `approvals`, `approve` and `reject`.

use std::collections::HashSet;
use std::error::Error;
use std::thread;
use std::time::Duration;

use pinfold::{Answer, Guard, printable};
use serde_json::json;

use super::Exit;
use crate::arguments::{Approvals, Options};
use crate::{print, prompt};

/// How often a watcher says that it is there, and how long that holds.
const BEAT: Duration = Duration::from_secs(1);
const PRESENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

pub(super) fn list(options: &Options, asked: &Approvals) -> Exit {
    let guard = options.builder().build()?;
    if asked.watch {
        return watch(options, &guard);
    }
    let requests = if asked.remembered { guard.remembered()? } else { guard.approvals()? };
    for request in &requests {
        print::result(options.json, request, prompt::describe(request))?;
    }
    if requests.is_empty() && !options.json {
        print::line(if asked.remembered {
            "Nothing has been approved for always here."
        } else {
            "No call waits for approval."
        })?;
    }
    Ok(0)
}

/// Ends only by a signal or an error. Calls stop waiting a few seconds later.
fn watch(options: &Options, guard: &Guard) -> Exit {
    guard.attend(PRESENCE)?;
    let beating = guard.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(BEAT);
            beating.attend(PRESENCE).ok();
        }
    });
    print::remark("calls that need approval now wait for you; Ctrl-C ends that");
    let (is_asked, mut shown) = (prompt::is_possible() && !options.json, HashSet::new());
    loop {
        let requests = guard.approvals()?;
        shown.retain(|id| requests.iter().any(|request| request.id == *id));
        match requests.iter().find(|request| shown.insert(request.id.clone())) {
            // It may have been answered elsewhere meanwhile.
            Some(request) if is_asked => match prompt::ask(request, Duration::MAX) {
                Some(answer) => {
                    give(options, guard, &request.id, answer).unwrap_or_else(|error| print::remark(&error.to_string()))
                }
                None => return Ok(0),
            },
            Some(request) => print::result(options.json, request, prompt::describe(request))?,
            None => thread::sleep(POLL),
        }
    }
}

pub(super) fn answer(options: &Options, id: &str, answer: Answer) -> Exit {
    give(options, &options.builder().build()?, id, answer).map(|()| 0)
}

fn give(options: &Options, guard: &Guard, id: &str, answer: Answer) -> Result<(), Box<dyn Error>> {
    let request = guard.answer(id.trim(), answer)?;
    let (word, text) = match answer {
        Answer::Once => ("approved", "Approved, for one call"),
        Answer::Always => ("remembered", "Approved for always, until `pinfold reject` takes it back"),
        _ => ("rejected", "Rejected"),
    };
    let subject = if request.asked.is_empty() { request.tool.clone() } else { request.asked.join(", ") };
    Ok(print::result(
        options.json,
        &json!({ "answer": word, "request": request }),
        format_args!("{text}: {}", printable(&subject)),
    )?)
}
