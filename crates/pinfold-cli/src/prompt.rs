//! Asks the person at the terminal about a call.

use std::fmt::Write as _;
use std::time::Duration;

use pinfold::{Answer, Request, printable};

/// How many effects are shown. Those that need approval come first.
const MAX_SHOWN: usize = 20;

/// A call as a person sees it. Each of the agent's texts is one line, with no control character in it.
pub(crate) fn describe(request: &Request) -> String {
    let Request { id, agent, tool, workspace, reason, arguments, .. } = request;
    let mut text = format!("{}\n", printable(&format!("{id}: the agent `{agent}` calls `{tool}` in {workspace}")));
    let is_asked = |effect: &&String| request.asked.iter().any(|asked| asked.trim_end_matches("/**") == *effect);
    let others = request.effects.iter().filter(|effect| !is_asked(effect)).map(|effect| ("also", effect));
    let effects: Vec<_> = request.asked.iter().map(|effect| ("asks", effect)).chain(others).collect();
    let hidden = effects
        .len()
        .checked_sub(MAX_SHOWN + 1)
        .map(|more| ("and", format!("{} more, which `pinfold approvals --json` shows", more + 1)));
    let lines = effects.iter().take(MAX_SHOWN).map(|(label, effect)| (*label, (*effect).clone())).chain(hidden);
    for (label, line) in lines.chain([("with", arguments.to_string()), ("why", reason.clone())]) {
        writeln!(text, "  {label:4}  {}", printable(&line)).ok();
    }
    text
}

#[cfg(unix)]
pub(crate) use unix::{ask, is_possible};

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io::{self, IsTerminal, Read, Write};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};

    use super::{Answer, Duration, Request, describe};

    /// Whether messages go to a terminal, and this process may read from it.
    pub(crate) fn is_possible() -> bool {
        io::stderr().is_terminal() && tcgetpgrp(io::stderr()) == Ok(rustix::process::getpgrp())
    }

    /// Anything but a yes is a no. `None` if no line comes in time.
    pub(crate) fn ask(request: &Request, patience: Duration) -> Option<Answer> {
        let mut terminal = File::options().read(true).write(true).open("/dev/tty").ok()?;
        // What was typed before the question is no answer to it.
        tcflush(&terminal, QueueSelector::IFlush).ok()?;
        write!(terminal, "pinfold: approval {}Allow it? [y]es, [a]lways in this workspace, [N]o: ", describe(request))
            .ok()?;
        let is_ready =
            poll(&mut [PollFd::new(&terminal, PollFlags::IN)], Timespec::try_from(patience).ok().as_ref()).ok()? > 0;
        let mut line = [0; 256];
        let length = if is_ready { terminal.read(&mut line).ok()? } else { 0 };
        match line.get(..length)?.trim_ascii().to_ascii_lowercase().as_slice() {
            _ if length == 0 => writeln!(terminal).ok().and(None),
            b"y" | b"yes" => Some(Answer::Once),
            b"a" | b"always" => Some(Answer::Always),
            _ => Some(Answer::Reject),
        }
    }
}

#[cfg(not(unix))]
pub(crate) fn is_possible() -> bool {
    false
}

#[cfg(not(unix))]
pub(crate) fn ask(_: &Request, _: Duration) -> Option<Answer> {
    None
}
