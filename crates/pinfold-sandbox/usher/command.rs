//! The usher's child, from its start until it is the command.

use crate::protocol::Order;
use crate::sys::{self, Result, call};

const ENOENT: u64 = 2;
const ENOEXEC: u64 = 8;
const EACCES: u64 = 13;
const ENOTDIR: u64 = 20;

/// Gives the listener of its seccomp filter, and its own pidfd.
pub(crate) fn confine(order: &Order, output: i32, ruleset: i32) -> Result<[u64; 2]> {
    const TIOCSCTTY: u64 = 0x540e;
    const RLIMIT_CORE: u64 = 4;
    const SET_NO_NEW_PRIVS: u64 = 38;
    const CAPABILITY_VERSION: u64 = 0x2008_0522;
    const NEW_LISTENER_AND_WAIT_KILLABLE: u64 = 1 << 3 | 1 << 5;
    call!(sys::SETSID)?;
    if order.has_terminal != 0 {
        call!(sys::IOCTL, output, TIOCSCTTY)?;
    }
    call!(sys::CHDIR, order.folder)?;
    // The kernel would write a core file by itself, past the broker.
    call!(sys::PRLIMIT, 0, RLIMIT_CORE, [0_u64; 2].as_ptr())?;
    call!(sys::PRCTL, SET_NO_NEW_PRIVS, 1)?;
    let (mut header, kept) = (CAPABILITY_VERSION, order.capabilities as u32);
    call!(sys::CAPSET, &raw mut header, [kept, kept, 0, 0, 0, 0].as_ptr())?;
    if ruleset >= 0 {
        call!(sys::LANDLOCK_RESTRICT, ruleset)?;
    }
    let itself = call!(sys::PIDFD_OPEN, call!(sys::GETPID)?)?;
    let program = [order.filter_length, order.filter];
    Ok([call!(sys::SECCOMP, 1, NEW_LISTENER_AND_WAIT_KILLABLE, program.as_ptr())?, itself])
}

/// Returns only with the `errno` of a failure.
pub(crate) fn execute(order: &Order, streams: [i32; 3], gate: i32) -> u64 {
    const CLOSE_ON_EXEC: u64 = 4;
    let prepare = || {
        let mut byte = 0_u8;
        (call!(sys::READ, gate, &raw mut byte, 1)? == 1).then_some(()).ok_or(EACCES)?;
        streams.into_iter().zip(0_u64..).try_for_each(|(stream, number)| call!(sys::DUP3, stream, number).map(drop))?;
        call!(sys::CLOSE_RANGE, 3, u32::MAX, CLOSE_ON_EXEC)?;
        call!(sys::SIGPROCMASK, 2, [0_u64].as_ptr(), 0, 8)
    };
    if let Err(errno) = prepare() {
        return errno;
    }
    let (mut failure, arguments) = (ENOENT, order.arguments as *mut u64);
    // SAFETY: The list ends in 0.
    let programs = (0..).map(|at| unsafe { *(order.programs as *const u64).add(at) });
    for program in programs.take_while(|program| *program != 0) {
        match call!(sys::EXECVE, program, arguments.wrapping_add(1), order.environment) {
            // A script without a `#!` line.
            Err(ENOEXEC) => {
                // SAFETY: The list has a spare place, and then the program's name.
                unsafe { arguments.cast::<[u64; 2]>().write([c"sh".as_ptr() as u64, program]) };
                return call!(sys::EXECVE, c"/bin/sh".as_ptr(), arguments, order.environment).err().unwrap_or(ENOEXEC);
            }
            Err(ENOENT | ENOTDIR) | Ok(_) => {}
            Err(errno) => failure = errno,
        }
    }
    failure
}
