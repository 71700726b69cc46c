//! Starts the command, and sees it to its end.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{process, thread};

use pinfold_wire::{Command, Farewell, Order, Stream};

use super::network::Network;
use super::{GROUP, background, notice, sys, usage};

const SIGKILL: u32 = 9;

/// `streams` are its standard input, output and error.
pub fn run(order: Order, cgroup: File, streams: Vec<Stream>, network: &Arc<Network>) -> io::Result<Farewell> {
    let Ok([input, output, error]) = <[Stream; 3]>::try_from(streams) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let (Order { command, filter, .. }, network) = (order, Arc::clone(network));
    let pipe = || io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)));
    let ((its_input, feed), (errors, its_error)) = (pipe()?, pipe()?);
    let (outputs, its_output) = if command.terminal == [0; 2] { pipe() } else { sys::terminal(command.terminal) }?;
    let its_error = Some(its_error).filter(|_| !command.shares_output).map_or_else(|| its_output.try_clone(), Ok)?;
    // Or it couldn't open them anew, as `/dev/stdout`.
    let [user, group, _] = command.identity;
    [&its_input, &its_output, &its_error].into_iter().try_for_each(|end| fchown(end, Some(user), Some(group)))?;
    let mut child = prepare(command, cgroup, !filter.is_empty());
    child.stdin(its_input).stdout(its_output).stderr(its_error);

    background(|| {
        usage::wait_for_thrashing();
        sys::kill(-1, SIGKILL)
    });
    background(move || input.receive_all(File::from(feed)));
    thread::scope(|scope| {
        for (stream, end) in [(output, outputs), (error, errors)] {
            thread::Builder::new().spawn_scoped(scope, move || stream.send_all(File::from(end)))?;
        }
        let farewell = match notice::start_under(filter, network, move || child.spawn().map(|child| child.id()))? {
            Ok(id) => Farewell { status: attend(id)?, ..usage::total() },
            Err(error) => Farewell { failure: error.raw_os_error().unwrap_or(22) as u32, ..Farewell::default() },
        };
        Ok(farewell)
    })
}

fn prepare(command: Command, cgroup: File, is_confined: bool) -> process::Command {
    let mut child = process::Command::new(OsStr::from_bytes(&command.program));
    let mut words = command.words.iter().map(|word| OsStr::from_bytes(word));
    child
        .arg0(words.next().unwrap_or_default())
        .args(words)
        .current_dir(OsStr::from_bytes(&command.folder))
        .env_clear();
    for variable in &command.environment {
        let mut parts = variable.splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        child.envs(parts.next().zip(parts.next()));
    }
    let ([user, group, umask], most) = (command.identity, command.max_file_size);
    sys::before_exec(&mut child, move || {
        sys::new_session().and(sys::set_umask(umask)).and(sys::limit_file_size(&[most; 2]))?;
        if is_confined {
            (&cgroup).write_all(b"0")?;
            // Root gets no capability that this set lacks. The first that the kernel doesn't know ends it.
            (0..64)
                .try_for_each(|capability| sys::drop_bounding(capability).map(drop))
                .or_else(|error| if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) })?;
            sys::set_group(group).and_then(|_| sys::set_user(user)).and_then(|_| sys::forbid_new_privileges())?;
        }
        Ok(())
    });
    child
}

/// The command's status, once no process is left.
fn attend(command: u32) -> io::Result<u32> {
    GROUP.store(command as i32, Ordering::Relaxed);
    loop {
        if let (child, status) = sys::wait()?
            && child == command
        {
            sys::kill(-1, SIGKILL).ok();
            while sys::wait().is_ok() {}
            return Ok(status);
        }
    }
}
