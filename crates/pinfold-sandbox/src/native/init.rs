//! The sandbox's process 1: a few instructions in an executable of their own, so that it keeps none of the host's
//! memory and needs no file on disk.
//!
//! It reaps orphans. When the command, which is process 2, has ended, it kills whatever is left, writes a
//! [`Farewell`] to descriptor 0 and exits.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

/// The wait status, then a `struct rusage`, in words.
const FAREWELL_WORDS: usize = 19;
/// The instructions are padded to this many bytes.
const CODE_SIZE: usize = 192;

#[cfg(target_arch = "x86_64")]
const MACHINE: u16 = libc::EM_X86_64;
#[cfg(target_arch = "x86_64")]
macro_rules! instructions {
    () => {
        "   sub rsp, 256
         2: mov eax, {wait4}; mov rdi, -1; lea rsi, [rsp + 8]; mov edx, {all}; xor r10d, r10d; syscall
            cmp rax, 2; jne 3f
            mov eax, [rsp + 8]; mov [rsp], rax
            mov eax, {kill}; mov esi, {sigkill}; syscall
            jmp 2b
         3: cmp rax, -{echild}; jne 2b
            mov eax, {getrusage}; syscall
            mov eax, {write}; xor edi, edi; mov rsi, rsp; mov edx, {size}; syscall
            mov eax, {exit}; syscall"
    };
}

#[cfg(target_arch = "aarch64")]
const MACHINE: u16 = libc::EM_AARCH64;
#[cfg(target_arch = "aarch64")]
macro_rules! instructions {
    () => {
        "   sub sp, sp, #256
         2: mov x8, #{wait4}; mov x0, #-1; add x1, sp, #8; mov x2, #{all}; mov x3, #0; svc #0
            cmp x0, #2; b.ne 3f
            ldr w9, [sp, #8]; str x9, [sp]
            mov x8, #{kill}; mov x0, #-1; mov x1, #{sigkill}; svc #0
            b 2b
         3: cmn x0, #{echild}; b.ne 2b
            mov x8, #{getrusage}; mov x0, #-1; svc #0
            mov x8, #{write}; mov x0, #0; mov x1, sp; mov x2, #{size}; svc #0
            mov x8, #{exit}; mov x0, #0; svc #0"
    };
}

std::arch::global_asm!(
    ".pushsection .rodata.pinfold_init, \"a\"",
    ".balign 16",
    ".globl pinfold_init_code",
    ".hidden pinfold_init_code",
    "pinfold_init_code:",
    instructions!(),
    ".org pinfold_init_code + {code_size}",
    ".popsection",
    wait4 = const libc::SYS_wait4,
    kill = const libc::SYS_kill,
    getrusage = const libc::SYS_getrusage,
    write = const libc::SYS_write,
    exit = const libc::SYS_exit,
    all = const libc::__WALL,
    sigkill = const libc::SIGKILL,
    echild = const libc::ECHILD,
    size = const FAREWELL_WORDS * 8,
    code_size = const CODE_SIZE,
);

// SAFETY: The assembly above defines this many constant bytes under this name.
unsafe extern "C" {
    safe static pinfold_init_code: [u8; CODE_SIZE];
}

/// The executable, in memory.
pub(super) fn executable() -> io::Result<OwnedFd> {
    const HEADERS: u64 = 64 + 56;
    const SIZE: u64 = HEADERS + CODE_SIZE as u64;
    let mut image = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    image.extend([libc::ET_DYN, MACHINE, 1, 0].map(u16::to_le_bytes).concat());
    // The entry point, the program header, and no sections.
    image.extend([HEADERS, 64, 0].map(u64::to_le_bytes).concat());
    image.extend([0, 0, 64, 56, 1, 0, 0, 0].map(u16::to_le_bytes).concat());
    // One segment, which maps the whole file.
    image.extend([libc::PT_LOAD, libc::PF_R | libc::PF_X].map(u32::to_le_bytes).concat());
    image.extend([0, 0, 0, SIZE, SIZE, 0x10000].map(u64::to_le_bytes).concat());
    image.extend(pinfold_init_code);
    in_memory(&image)
}

pub(super) fn in_memory(executable: &[u8]) -> io::Result<OwnedFd> {
    // Kernels before 6.3 don't know the flag, and make every such file executable.
    let create = |flags| memfd_create(c"pinfold-init", MemfdFlags::CLOEXEC | flags);
    let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    file.write_all(executable)?;
    Ok(file.into())
}

/// How the command ended, and what all of the sandbox's processes used.
pub(super) struct Farewell {
    pub status: ExitStatus,
    /// Why its program didn't start, if an usher has tried that in vain.
    pub failure: Option<Errno>,
    pub cpu: Duration,
    /// The most that one process held, in KiB.
    pub peak_memory: u64,
}

impl Farewell {
    /// `None` if process 1 died first.
    pub(super) fn read(mut pipe: impl Read) -> Option<Self> {
        let mut words = [[0; 8]; FAREWELL_WORDS];
        pipe.read_exact(words.as_flattened_mut()).ok()?;
        let [status, user_s, user_us, system_s, system_us, peak_memory, ..] = words.map(u64::from_ne_bytes);
        let cpu = Duration::from_secs(user_s + system_s) + Duration::from_micros(user_us + system_us);
        let failure = (status >> 32 != 0).then(|| Errno::from_raw_os_error((status >> 32).min(4095) as i32));
        Some(Self { status: ExitStatus::from_raw(status as i32), failure, cpu, peak_memory })
    }
}
