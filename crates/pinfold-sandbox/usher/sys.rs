//! The system calls, and what else a program without a C library must bring.

use core::arch::{asm, global_asm};

use crate::protocol::{MAX_DESCRIPTORS, Message};

/// A call's result, or its `errno`.
pub(crate) type Result<T = u64> = core::result::Result<T, u64>;

/// Each call's number on x86-64 and on AArch64.
macro_rules! numbers {
    ($($name:ident $x86:literal $arm:literal)*) => {
        $(pub(crate) const $name: u64 = if cfg!(target_arch = "x86_64") { $x86 } else { $arm };)*
    };
}

numbers! {
    READ 0 63  WRITE 1 64  CLOSE 3 57  LSEEK 8 62  MMAP 9 222  SIGACTION 13 134  SIGPROCMASK 14 135  IOCTL 16 29
    SETITIMER 38 103  GETPID 39 172  NEW_SOCKET 41 198  CONNECT 42 203  SENDMSG 46 211  RECVMSG 47 212  CLONE 56 220
    EXECVE 59 221  WAIT4 61 260  KILL 62 129  CHDIR 80 49  GETRUSAGE 98 165  SETSID 112 157  CAPSET 126 91
    PRCTL 157 167  EXIT 231 94  OPENAT 257 56  PPOLL 271 73  SIGNALFD 289 74  DUP3 292 24  PRLIMIT 302 261
    SECCOMP 317 277  PIDFD_OPEN 434 434  CLOSE_RANGE 436 436  LANDLOCK_RESTRICT 446 446
}

pub(crate) const CLOEXEC: u64 = 0o2_000_000;

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start: mov rdi, rsp", "call {}", sym crate::start);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start: mov x0, sp", "bl {}", sym crate::start);

/// Makes a system call. Arguments that are left out are 0.
macro_rules! call {
    ($number:expr $(, $argument:expr)*) => {
        match ($number, [$($argument as u64),*]) {
            // SAFETY: Every address that this program passes is of a value that outlives the call, and has the size
            // and the layout that the call takes.
            (number, arguments) => unsafe { $crate::sys::raw(number, arguments) },
        }
    };
}
pub(crate) use call;

/// # Safety
///
/// The arguments are valid for the call.
pub(crate) unsafe fn raw<const N: usize>(number: u64, arguments: [u64; N]) -> Result {
    let (at, result): (_, u64);
    at = |at: usize| arguments.get(at).copied().unwrap_or(0);
    // SAFETY: The caller's promise.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") at(0), in("rsi") at(1), in("rdx") at(2),
            in("r10") at(3), in("r8") at(4), in("r9") at(5), lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") at(0) => result, in("x1") at(1), in("x2") at(2),
            in("x3") at(3), in("x4") at(4), in("x5") at(5), options(nostack));
    }
    if result > 4096_u64.wrapping_neg() { Err(result.wrapping_neg()) } else { Ok(result) }
}

pub(crate) fn exit(code: u64) -> ! {
    loop {
        call!(EXIT, code).ok();
    }
}

/// A `cmsghdr` of `SCM_RIGHTS`, with its descriptors.
#[repr(C)]
struct Rights {
    length: usize,
    kind: [i32; 2],
    descriptors: [i32; MAX_DESCRIPTORS + 1],
}

/// Sends or receives. Gives the number of bytes.
fn transfer(number: u64, flags: u64, socket: u64, message: &mut Message, rights: &mut Rights) -> Result {
    let vector = [message.as_mut_ptr() as usize, size_of::<Message>()];
    let room = if rights.length > 16 { rights.length } else { 0 };
    let mut header = [0, 0, vector.as_ptr() as usize, 1, &raw mut *rights as usize, room, 0];
    call!(number, socket, header.as_mut_ptr(), flags)
}

pub(crate) fn answer<const N: usize>(socket: u64, descriptors: Result<[u64; N]>) {
    const NO_SIGNAL: u64 = 0x4000;
    let mut rights = Rights { length: 16, kind: [1, 1], descriptors: [-1; _] };
    for (place, descriptor) in rights.descriptors.iter_mut().zip(descriptors.iter().flatten()) {
        (*place, rights.length) = (*descriptor as i32, rights.length + 4);
    }
    transfer(SENDMSG, NO_SIGNAL, socket, &mut [descriptors.err().unwrap_or(0), 0, 0, 0], &mut rights).ok();
}

/// `None` once the host has gone. A descriptor that hasn't come is -1.
pub(crate) fn receive(socket: u64) -> Option<(Message, [i32; MAX_DESCRIPTORS + 1])> {
    const NEW_ONES_CLOEXEC: u64 = 0x4000_0000;
    let (mut message, mut rights) =
        ([0; 4], Rights { length: size_of::<Rights>(), kind: [0; 2], descriptors: [-1; _] });
    transfer(RECVMSG, NEW_ONES_CLOEXEC, socket, &mut message, &mut rights).ok().filter(|count| *count > 0)?;
    Some((message, rights.descriptors))
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    exit(125)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, count: usize) -> *mut u8 {
    // SAFETY: C's contract. A write that isn't volatile would be compiled to a call of this function.
    (0..count).for_each(|at| unsafe { to.add(at).write_volatile(byte as u8) });
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, count: usize) -> *mut u8 {
    // SAFETY: As in `memset`.
    (0..count).for_each(|at| unsafe { to.add(at).write_volatile(from.add(at).read()) });
    to
}

/// The standard library's objects name it, and nothing unwinds.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}
