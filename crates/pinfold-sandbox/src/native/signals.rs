//! Passes the signals that this process gets on to a command.

#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::{io, mem, ptr};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};

/// From now on each of these signals only writes its number to `pipe`.
pub(crate) fn forward(pipe: OwnedFd) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&pipe, true)?;
    let pipe = Arc::new(pipe);
    // `nohup` works by having a signal ignored, which a handler would undo.
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    // Suspended, pinfold could hold the sandbox to no time limit and watch no mask.
    signal_hook::flag::register(libc::SIGTSTP, Arc::default())?;
    for signal in [SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH].into_iter().chain(hangup) {
        let pipe = Arc::clone(&pipe);
        let pass = move || _ = rustix::io::write(&pipe, &[signal as u8]);
        // SAFETY: The handler makes one `write`, which is safe in a signal handler and doesn't block.
        unsafe { signal_hook::low_level::register(signal, pass) }?;
    }
    Ok(())
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: The struct is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
