//! Passes the signals that pinfold gets on to the command.

use std::{fs, io, thread};

use pinfold::Control;

#[cfg(unix)]
pub(crate) fn forward() -> io::Result<Control> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};

    // `nohup` works by having a signal ignored, which a handler would undo.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let hangup = ignored.is_none_or(|ignored| ignored & 1 << (SIGHUP - 1) == 0).then_some(SIGHUP);
    let wanted = [SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH].into_iter().chain(hangup);
    let (mut signals, control) = (signal_hook::iterator::Signals::new(wanted)?, Control::new()?);
    let sender = control.clone();
    thread::Builder::new().spawn(move || signals.forever().try_for_each(|signal| sender.signal(signal)))?;
    Ok(control)
}

#[cfg(not(unix))]
pub(crate) fn forward() -> io::Result<Control> {
    Control::new()
}
