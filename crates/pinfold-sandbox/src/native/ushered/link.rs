//! The host's side of the usher.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::process::Pid;

use super::protocol::{END, MAX_DESCRIPTORS, MEMORY, Message, Order, SOCKET, START};
use crate::native::seccomp::Filter;
use crate::native::slots::id_of;
use crate::report::lock;

pub(crate) const EXECUTABLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/usher"));

pub(crate) struct Usher {
    socket: OwnedFd,
    /// Held from a request to its answer.
    turn: Mutex<()>,
    /// Its id, as the host knows it.
    pub id: Pid,
    is_apart: bool,
}

/// What the usher is to run.
pub(super) struct Command {
    pub programs: Vec<CString>,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    pub folder: CString,
    pub filter: Filter,
    pub capabilities: u64,
    pub deadline: u64,
    pub has_terminal: bool,
}

impl Command {
    /// As an [`Order`], in a file.
    pub(super) fn write(&self) -> io::Result<File> {
        let lists = [(0, &self.programs), (1, &self.arguments), (0, &self.environment)];
        let head = size_of::<Order>() / 8;
        let end = head + lists.iter().map(|(spare, list)| spare + list.len() + 1).sum::<usize>();
        let filter: Vec<u64> = self.filter.instructions().collect();
        let mut text = self.folder.clone().into_bytes_with_nul();
        let (mut addresses, mut starts, start_of_text) = (Vec::new(), Vec::new(), 8 * (end + filter.len()));
        for (spare, list) in lists {
            starts.push(8 * (head + addresses.len()));
            addresses.extend(std::iter::repeat_n(0, spare));
            for string in list {
                addresses.push(start_of_text + text.len());
                text.extend(string.as_bytes_with_nul());
            }
            addresses.push(0);
        }
        let fixed = std::mem::offset_of!(Order, folder) / 8;
        let numbers =
            [(end - fixed) as u64, self.capabilities, self.deadline, self.has_terminal.into(), filter.len() as u64];
        let offsets = [start_of_text, 8 * end].into_iter().chain(starts).chain(addresses).map(|offset| offset as u64);
        let words = numbers.into_iter().chain(offsets).chain(filter).flat_map(u64::to_ne_bytes);
        let mut file = File::from(memfd_create(c"order", MemfdFlags::CLOEXEC)?);
        file.write_all(&words.chain(text).collect::<Vec<_>>()).map(|()| file)
    }
}

fn send(socket: &OwnedFd, message: Message, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let (mut rights, bytes) = (SendAncillaryBuffer::new(&mut room), message.map(u64::to_ne_bytes));
    (!descriptors.is_empty()).then(|| rights.push(SendAncillaryMessage::ScmRights(descriptors)));
    retry_on_intr(|| net::sendmsg(socket, &[IoSlice::new(bytes.as_flattened())], &mut rights, SendFlags::NOSIGNAL))
        .map(drop)
}

fn ask<const N: usize>(socket: &OwnedFd, message: Message, descriptors: &[BorrowedFd<'_>]) -> Result<[OwnedFd; N]> {
    send(socket, message, descriptors)?;
    let (mut room, mut errno) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))], [0; 8]);
    let mut rights = RecvAncillaryBuffer::new(&mut room);
    retry_on_intr(|| net::recvmsg(socket, &mut [IoSliceMut::new(&mut errno)], &mut rights, RecvFlags::CMSG_CLOEXEC))?;
    let given =
        rights.drain().filter_map(|it| if let RecvAncillaryMessage::ScmRights(all) = it { Some(all) } else { None });
    let errno = Some(u64::from_ne_bytes(errno)).filter(|errno| (1..4096).contains(errno));
    Vec::from_iter(given.flatten())
        .try_into()
        .map_err(|_| errno.map_or(Errno::PIPE, |it| Errno::from_raw_os_error(it as i32)))
}

impl Usher {
    /// Sends [`START`]. Also gives what that is answered with.
    pub(super) fn start(
        socket: OwnedFd,
        descriptors: &[BorrowedFd<'_>],
        is_apart: bool,
    ) -> Result<(Self, [OwnedFd; 3])> {
        let [notices, command, own] = ask(&socket, [START, 0, 0, 0], descriptors)?;
        let id = id_of(own.as_fd()).ok_or(Errno::SRCH)?;
        Ok((Self { socket, turn: Mutex::default(), id, is_apart }, [notices, command, own]))
    }

    /// Whether it is in a container. Yama may then keep the host from the memory of its processes, and not it.
    pub(crate) fn is_apart(&self) -> bool {
        self.is_apart
    }

    fn open(&self, message: Message) -> Result<OwnedFd> {
        let _turn = lock(&self.turn);
        ask(&self.socket, message, &[]).map(|[opened]| opened)
    }

    pub(crate) fn memory(&self, process: u32) -> Result<OwnedFd> {
        self.open([MEMORY, process.into(), 0, 0])
    }

    /// A socket in the sandbox's network.
    pub(crate) fn socket(&self, domain: i32, kind: i32, protocol: i32) -> Result<OwnedFd> {
        self.open([SOCKET, domain as u64, kind as u64, protocol as u64])
    }

    pub(crate) fn end(&self) {
        send(&self.socket, [END, 0, 0, 0], &[]).ok();
    }

    /// Lets it exit.
    pub(super) fn dismiss(&self) {
        net::shutdown(&self.socket, net::Shutdown::Both).ok();
    }
}
