//! The usher: the first process of a container, or of a sandbox that has no namespaces.
//!
//! It starts the command under the host's seccomp filter, reaps orphans, and kills them all when the command ends or
//! the host goes. It decides nothing. The host is on its standard input, or at the socket that its argument names.

#![no_std]
#![no_main]

mod command;
mod protocol;
mod sys;

use self::protocol::{END, MEMORY, Order, SOCKET, START};
use self::sys::{CLOEXEC, Result, answer, call, exit, receive};

const ANY: u64 = -1_i64 as u64;
const SIGKILL: u64 = 9;
const SIGALRM: u32 = 14;
const SIGCHLD: u64 = 17;
const WNOHANG: u64 = 1;
const EVERY_KIND: u64 = 0x4000_0000;

/// `stack` is where the kernel has put `argc` and `argv`.
unsafe extern "C" fn start(stack: *const [*const u8; 3]) -> ! {
    // SAFETY: With no argument, the third word is the null pointer that ends them.
    let [_, _, address] = unsafe { *stack };
    exit(serve(address).map_or(125, |()| 0))
}

fn connect(path: *const u8) -> Result {
    const UNIX: u8 = 1;
    const SEQPACKET: u64 = 5;
    let mut address = [0_u8; 110];
    address[0] = UNIX;
    // SAFETY: It is a C string, and is read to its end.
    let bytes = (0..107).map(|at| unsafe { *path.add(at) }).take_while(|byte| *byte != 0);
    address.iter_mut().skip(2).zip(bytes).for_each(|(place, byte)| *place = byte);
    let socket = call!(sys::NEW_SOCKET, UNIX, SEQPACKET | CLOEXEC)?;
    call!(sys::CONNECT, socket, address.as_ptr(), address.len()).map(|_| socket)
}

fn serve(address: *const u8) -> Result<()> {
    const SET_DUMPABLE: u64 = 4;
    const SET_CHILD_SUBREAPER: u64 = 36;
    call!(sys::CLOSE_RANGE, 3, u32::MAX)?;
    call!(sys::SIGPROCMASK, 2, &raw const ALL_SIGNALS, 0, 8)?;
    for signal in 1..=64 {
        call!(sys::SIGACTION, signal, [0_u64; 4].as_ptr(), 0, 8).ok();
    }
    // What ends the host's process group must leave it to clear up.
    call!(sys::SETSID).ok();
    call!(sys::PRCTL, SET_CHILD_SUBREAPER, 1)?;
    let host = if address.is_null() { 0 } else { connect(address)? };
    let signals = call!(sys::SIGNALFD, ANY, &raw const ALL_SIGNALS, 8, CLOEXEC)?;
    let (_, given) = receive(host).filter(|([request, ..], _)| *request == START).ok_or(0_u64)?;
    let [input, output, error, order, gate, farewell, ruleset, _] = given;
    let (order, own) = (read_order(order)?, call!(sys::PIDFD_OPEN, call!(sys::GETPID)?)?);
    // The command leaves its `errno` here if its program doesn't start.
    let failure = call!(sys::MMAP, 0, 8, 3, 0x21, ANY)? as *mut u64;

    // It stays outside the filter, so nothing that is under the filter may trace it.
    call!(sys::PRCTL, SET_DUMPABLE, 0)?;
    let command = call!(sys::CLONE, SIGCHLD)?;
    if command == 0 {
        call!(sys::PRCTL, SET_DUMPABLE, 1)?;
        let confined = command::confine(order, output, ruleset);
        answer(host, confined.map(|[listener, itself]| [listener, itself, own]));
        confined?;
        // SAFETY: It is mapped.
        unsafe { failure.write_volatile(command::execute(order, [input, output, error], gate)) };
        exit(127);
    }
    for descriptor in [input, output, error, gate] {
        call!(sys::CLOSE, descriptor).ok();
    }
    call!(sys::SETITIMER, 0, [0, 0, order.deadline, 0].as_ptr()).ok();

    let mut usher = Usher { host, signals, command, status: 0, is_overdue: false };
    while usher.wait() == Some(true) {}
    usher.kill_all();
    let mut words = [0_u64; 19];
    call!(sys::GETRUSAGE, ANY, &raw mut words[1]).ok();
    // SAFETY: It is mapped, and no other process is left.
    words[0] = u64::from(usher.status) | unsafe { failure.read_volatile() } << 32;
    call!(sys::WRITE, farewell, words.as_ptr(), size_of_val(&words)).ok();
    call!(sys::CLOSE, farewell).ok();
    // A container's cgroup goes with its first process, and the host has yet to read it.
    while !usher.is_overdue && usher.wait().is_some() {}
    Ok(())
}

static ALL_SIGNALS: u64 = u64::MAX;

fn read_order(file: i32) -> Result<&'static Order> {
    let order = call!(sys::MMAP, 0, call!(sys::LSEEK, file, 0, 2)?, 3, 2, file)? as *mut Order;
    // SAFETY: The host has written an order there, with that many addresses, and it is never unmapped.
    unsafe {
        let addresses = core::slice::from_raw_parts_mut(&raw mut (*order).folder, (*order).addresses as usize);
        addresses.iter_mut().filter(|offset| **offset != 0).for_each(|offset| *offset += order as u64);
        Ok(&*order)
    }
}

struct Usher {
    host: u64,
    signals: u64,
    command: u64,
    /// The command's wait status.
    status: u32,
    is_overdue: bool,
}

impl Usher {
    /// Deals with one event, and says whether the command may go on. `None` once the host has gone.
    fn wait(&mut self) -> Option<bool> {
        let mut both = [self.host | 1 << 32, self.signals | 1 << 32];
        call!(sys::PPOLL, both.as_mut_ptr(), 2).ok();
        let [is_asked, is_signalled] = both.map(|polled| polled >> 48 != 0);
        if is_signalled {
            let mut about = [0_u32; 32];
            call!(sys::READ, self.signals, about.as_mut_ptr(), size_of_val(&about)).ok()?;
            let [signal, _, _, sender, ..] = about;
            self.is_overdue |= signal == SIGALRM && sender == 0;
            while self.reap(WNOHANG).is_ok_and(|child| child != 0) {}
            return Some(self.command != 0 && !self.is_overdue);
        } else if !is_asked {
            return Some(true);
        }
        let opened = match receive(self.host)?.0 {
            [MEMORY, process, ..] => open_memory(process),
            [SOCKET, domain, kind, protocol] => call!(sys::NEW_SOCKET, domain, kind, protocol),
            [request, ..] => return Some(request != END),
        };
        answer(self.host, opened.map(|descriptor| [descriptor]));
        opened.and_then(|descriptor| call!(sys::CLOSE, descriptor)).ok();
        Some(true)
    }

    fn reap(&mut self, flags: u64) -> Result {
        let mut status = 0_u32;
        let child = call!(sys::WAIT4, ANY, &raw mut status, flags | EVERY_KIND)?;
        if child == self.command && child != 0 {
            (self.command, self.status) = (0, status);
        }
        Ok(child)
    }

    /// Each child's children become its own as that dies, so this reaches the whole tree.
    fn kill_all(&mut self) {
        loop {
            if call!(sys::GETPID) == Ok(1) {
                call!(sys::KILL, ANY, SIGKILL).ok();
            } else {
                kill_children();
            }
            if self.reap(0).is_err() {
                return;
            }
            while self.reap(WNOHANG).is_ok_and(|child| child != 0) {}
        }
    }
}

fn kill_children() -> Option<()> {
    let mut list = [0_u8; 4096];
    let file = call!(sys::OPENAT, 0, c"/proc/thread-self/children".as_ptr()).ok()?;
    call!(sys::READ, file, list.as_mut_ptr(), list.len()).ok();
    let mut child = 0_u64;
    for byte in list.into_iter().take_while(|byte| *byte != 0) {
        if byte.is_ascii_digit() {
            child = child * 10 + u64::from(byte - b'0');
        } else if child > 1 {
            // A group that has its id is one that it has made.
            call!(sys::KILL, child.wrapping_neg(), SIGKILL).ok();
            call!(sys::KILL, core::mem::take(&mut child), SIGKILL).ok();
        }
    }
    call!(sys::CLOSE, file).ok().map(drop)
}

fn open_memory(mut process: u64) -> Result {
    let (mut path, mut start) = (*b"/proc////////////mem\0", 16);
    while let Some(place) = path.get_mut(start - 1).filter(|_| process > 0 && start > 6) {
        (*place, process, start) = (b'0' + (process % 10) as u8, process / 10, start - 1);
    }
    call!(sys::OPENAT, 0, path.as_ptr(), 2 | CLOEXEC)
}
