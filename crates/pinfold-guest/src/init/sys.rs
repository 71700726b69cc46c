//! The system calls that the standard library lacks, with the numbers that they have on x86-64.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_long};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

pub const CONNECT: u64 = 42;
pub const LISTEN: u64 = 50;
pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
const AF_VSOCK: u16 = 40;
const STREAM: usize = 1;
const CLOEXEC: usize = 0o2_000_000;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// # Safety
///
/// Each argument that the call takes for a pointer must be good for all that it reads and writes there.
unsafe fn call(number: c_long, arguments: &[usize]) -> io::Result<usize> {
    let [a, b, c, d, e] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: The caller vouches for the arguments.
    usize::try_from(unsafe { syscall(number, a, b, c, d, e, 0_usize) }).map_err(|_| io::Error::last_os_error())
}

/// Defines each function as one call, which must meet `call`'s condition by the types of its parameters.
macro_rules! calls {
    ($($visible:vis fn $name:ident($($parameter:ident: $kind:ty),*) = $number:literal($($argument:expr),*);)*) => {$(
        $visible fn $name($($parameter: $kind),*) -> io::Result<usize> {
            let arguments = [$($argument as usize),*];
            // SAFETY: Each pointer is to a parameter that outlives the call: a string, an array of the size that the
            // call expects, or a slice that is given with its length. Only those that are `&mut` are written.
            unsafe { call($number, &arguments) }
        }
    )*};
}

calls! {
    pub fn mount(source: &CStr, at: &CStr, kind: &CStr, flags: u32, options: &CStr) =
        165(source.as_ptr(), at.as_ptr(), kind.as_ptr(), flags, options.as_ptr());
    pub fn make_device(path: &CStr, number: u32) = 133(path.as_ptr(), 0o20_666, number);
    pub fn load_module(file: &File) = 313(file.as_raw_fd(), c"".as_ptr(), 0);
    pub fn unshare_root() = 272(0x200);
    pub fn set_umask(mask: u32) = 95(mask);
    pub fn set_hostname(name: &[u8]) = 170(name.as_ptr(), name.len());
    fn set_time(time: &[u64; 2]) = 227(0, time.as_ptr());
    pub fn kill(process: i32, signal: u32) = 62(process, signal);
    fn wait_for_any(status: &mut [u32; 1]) = 61(-1_i32, status.as_mut_ptr(), 0x4000_0000, 0);
    pub fn new_session() = 112(0);
    pub fn limit_file_size(most: &[u64; 2]) = 160(1, most.as_ptr());
    pub fn drop_bounding(capability: u32) = 157(24, capability);
    pub fn forbid_new_privileges() = 157(38, 1);
    pub fn set_group(id: u32) = 106(id);
    pub fn set_user(id: u32) = 105(id);
    fn socket(family: u16) = 41(family, STREAM | CLOEXEC, 0);
    fn bind(socket: &OwnedFd, address: &[u32; 4]) = 49(socket.as_raw_fd(), address.as_ptr(), 16);
    fn accept_raw(socket: &OwnedFd) = 288(socket.as_raw_fd(), 0, 0, CLOEXEC);
    pub fn listen(socket: &OwnedFd, backlog: u64) = 50(socket.as_raw_fd(), backlog);
    pub fn connect(socket: &OwnedFd, address: &[u8]) = 42(socket.as_raw_fd(), address.as_ptr(), address.len());
    fn socket_type(socket: &OwnedFd, value: &mut [u32; 1], length: &mut [u32; 1]) =
        55(socket.as_raw_fd(), 1, 3, value.as_mut_ptr(), length.as_mut_ptr());
    fn open_process(id: u32) = 434(id, 0);
    fn copy_descriptor(process: &OwnedFd, number: u64) = 438(process.as_raw_fd(), number, 0);
    pub fn thread_id() = 186(0);
    fn add_entropy(random: &File, pool: &[u8; 72]) = 16(random.as_raw_fd(), 0x4008_5203, pool.as_ptr());
    fn reseed(random: &File) = 16(random.as_raw_fd(), 0x5207);
    fn configure(socket: &OwnedFd, request: u16, interface: &[u8; 40]) = 16(socket.as_raw_fd(), request, interface.as_ptr());
    fn unlock_terminal(master: &File, no: &[u32; 1]) = 16(master.as_raw_fd(), 0x4004_5431, no.as_ptr());
    fn open_terminal(master: &File) = 16(master.as_raw_fd(), 0x5441, 0o402 | CLOEXEC);
    fn set_window(terminal: &File, size: &[u16; 4]) = 16(terminal.as_raw_fd(), 0x5414, size.as_ptr());
    fn get_modes(terminal: &File, modes: &mut [u32; 9]) = 16(terminal.as_raw_fd(), 0x5401, modes.as_mut_ptr());
    fn set_modes(terminal: &File, modes: &[u32; 9]) = 16(terminal.as_raw_fd(), 0x5402, modes.as_ptr());
    pub fn receive_notice(listener: &OwnedFd, zeros: &mut [u64; 10]) = 16(listener.as_raw_fd(), 0xc050_2100_u32, zeros.as_mut_ptr());
    pub fn answer_notice(listener: &OwnedFd, answer: &mut [u64; 3]) = 16(listener.as_raw_fd(), 0xc018_2101_u32, answer.as_mut_ptr());
}

/// Takes what one of the calls above has just returned as a new descriptor.
fn own(descriptor: usize) -> OwnedFd {
    // SAFETY: The kernel has made it for this caller alone.
    unsafe { OwnedFd::from_raw_fd(descriptor as i32) }
}

/// `bytes`, with zeros after them.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

pub fn set_clock(now: Duration) -> io::Result<usize> {
    set_time(&[now.as_secs(), now.subsec_nanos().into()])
}

/// Has the kernel's generator start anew from 64 more bytes.
pub fn seed(random: &File, bytes: &[u8]) -> io::Result<usize> {
    add_entropy(random, &padded(&[&512_u32.to_le_bytes(), &64_u32.to_le_bytes(), bytes].concat()))
        .and_then(|_| reseed(random))
}

/// A child that has ended, and its status.
pub fn wait() -> io::Result<(u32, u32)> {
    let mut status = [0];
    wait_for_any(&mut status).map(|child| (child as u32, status[0]))
}

pub fn listen_on_vsock(port: u32) -> io::Result<OwnedFd> {
    let listener = socket(AF_VSOCK).map(own)?;
    bind(&listener, &[AF_VSOCK.into(), port, u32::MAX, 0]).and_then(|_| listen(&listener, 4)).map(|_| listener)
}

pub fn accept(listener: &OwnedFd) -> io::Result<OwnedFd> {
    accept_raw(listener).map(own)
}

pub fn is_a_stream(socket: &OwnedFd) -> io::Result<bool> {
    let mut kind = [0];
    socket_type(socket, &mut kind, &mut [4]).map(|_| kind == [STREAM as u32])
}

pub fn descriptor_of(process: u32, number: u64) -> io::Result<OwnedFd> {
    copy_descriptor(&open_process(process).map(own)?, number).map(own)
}

/// Brings the loopback up, with a second address.
pub fn raise_loopback(alias: [u8; 4]) -> io::Result<usize> {
    let socket = socket(AF_INET).map(own)?;
    let set = |request, name: &[u8], value: &[u8]| {
        configure(&socket, request, &padded(&[&padded::<16>(name), value].concat()))
    };
    set(0x8914, b"lo", &[1])?;
    set(0x8916, b"lo:1", &[[AF_INET as u8, 0, 0, 0], alias].concat())?;
    set(0x891c, b"lo:1", &[AF_INET as u8, 0, 0, 0, 255, 255, 255, 255])
}

/// A terminal's two ends. It passes output on as it is, since the user's own terminal comes after it.
pub fn terminal([rows, columns]: [u32; 2]) -> io::Result<(OwnedFd, OwnedFd)> {
    let (master, mut modes) = (File::options().read(true).write(true).open("/dev/ptmx")?, [0; 9]);
    unlock_terminal(&master, &[0])?;
    set_window(&master, &[rows as u16, columns as u16, 0, 0])?;
    get_modes(&master, &mut modes)?;
    modes[1] = 0;
    set_modes(&master, &modes)?;
    open_terminal(&master).map(|terminal| (master.into(), own(terminal)))
}

/// Puts this thread, and what it starts, under a seccomp filter. Gives the descriptor on which its notices come.
pub fn install_filter(instructions: &[u8]) -> io::Result<OwnedFd> {
    const NEW_LISTENER_AND_WAIT_KILLABLE: usize = 8 | 32;
    let program = [instructions.len() / 8, instructions.as_ptr() as usize];
    // SAFETY: The kernel reads `program`, and no more instructions than the slice has.
    unsafe { call(317, &[1, NEW_LISTENER_AND_WAIT_KILLABLE, program.as_ptr() as usize]) }.map(own)
}

/// `steps` may only make the calls of this module: they run in the child, where no lock can be taken.
pub fn before_exec(command: &mut Command, steps: impl FnMut() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: Its one caller keeps to that.
    unsafe { command.pre_exec(steps) };
}
