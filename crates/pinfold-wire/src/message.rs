//! The messages, and what a stream may be opened for.

use std::net::SocketAddr;
use std::time::Duration;

use crate::fields::{Fields, Record};

/// What one end tells the other outside of any stream.
#[derive(Debug, PartialEq)]
pub enum Message {
    /// Asks whether the guest is up, and says that it is.
    Hello,
    /// To the guest, once the standard streams are open.
    Start(Box<Order>),
    /// To the guest, for the command's process group.
    Signal(u32),
    /// A request of the guest's kernel in FUSE's protocol, or the reply.
    File(Vec<u8>),
    /// To the host: a process was not let to start another.
    Forked,
    /// To the host, after all of the output.
    End(Farewell),
    /// To the host: why the guest can't go on.
    Failure(String),
}

/// All that makes a clone of a snapshot one run's own.
#[derive(Debug, Default, PartialEq)]
pub struct Order {
    /// Fresh randomness.
    pub seed: Vec<u8>,
    /// The time since 1970.
    pub now: Duration,
    /// The machine's name.
    pub hostname: Vec<u8>,
    /// Each file of the command's cgroup that is to be written, as `NAME=VALUE`.
    pub cgroup: Vec<Vec<u8>>,
    /// Its seccomp filter. Without one it is the guest's root, with every capability.
    pub filter: Vec<u8>,
    /// What is run.
    pub command: Command,
}

/// A program, and what it starts with.
#[derive(Debug, Default, PartialEq)]
pub struct Command {
    /// A path, or a name to look for on its `PATH`.
    pub program: Vec<u8>,
    /// Its name, and its arguments.
    pub words: Vec<Vec<u8>>,
    /// Each as `NAME=VALUE`.
    pub environment: Vec<Vec<u8>>,
    /// Where it starts.
    pub folder: Vec<u8>,
    /// Its user, its group and its umask.
    pub identity: [u32; 3],
    /// The largest file that it may write.
    pub max_file_size: u64,
    /// The rows and columns of the terminal that its output is, or zeros.
    pub terminal: [u32; 2],
    /// Whether its standard error is its standard output.
    pub shares_output: bool,
}

/// How the command has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Farewell {
    /// As `wait` gives it.
    pub status: u32,
    /// The number of the error that kept it from starting, or zero.
    pub failure: u32,
    /// Microseconds of processor time.
    pub cpu: u64,
    /// The most memory that its processes held, in bytes.
    pub peak_memory: u64,
    /// How many were killed for their memory.
    pub starved: u64,
    /// How many were refused for their number.
    pub refused: u64,
}

/// What a stream is for. The host answers `Dial`, `Socket` and `Publish` with one byte first: zero or an error's number.
#[derive(Debug, PartialEq)]
pub enum Purpose {
    /// From the host: the command's descriptor of that number.
    Standard(u32),
    /// From the host: a connection to this published port.
    Visit(u16),
    /// A client of the egress proxy.
    Proxy,
    /// The answer to this DNS query.
    Resolve(Vec<u8>),
    /// A TCP connection.
    Dial(SocketAddr),
    /// A connection to the host's Unix socket: a path, or a NUL and an abstract name.
    Socket(Vec<u8>),
    /// The command listens on this port.
    Publish(u16),
}

fn tagged(tag: u32) -> Record {
    Record::default().u32s(&[tag])
}

impl Message {
    pub(crate) fn encode(&self) -> Record {
        match self {
            Self::Hello => tagged(0),
            Self::Start(order) => order.encode(tagged(1)),
            Self::Signal(number) => tagged(2).u32s(&[*number]),
            Self::File(bytes) => tagged(3).bytes(bytes),
            Self::Forked => tagged(4),
            Self::End(it) => {
                tagged(5).u32s(&[it.status, it.failure]).u64s(&[it.cpu, it.peak_memory, it.starved, it.refused])
            }
            Self::Failure(why) => tagged(6).bytes(why.as_bytes()),
        }
    }

    pub(crate) fn decode(mut it: Fields<'_>) -> Option<Self> {
        Some(match it.u32()? {
            0 => Self::Hello,
            1 => Self::Start(Order::decode(it)?.into()),
            2 => Self::Signal(it.u32()?),
            3 => Self::File(it.0.to_vec()),
            4 => Self::Forked,
            5 => Self::End(Farewell {
                status: it.u32()?,
                failure: it.u32()?,
                cpu: it.u64()?,
                peak_memory: it.u64()?,
                starved: it.u64()?,
                refused: it.u64()?,
            }),
            6 => Self::Failure(String::from_utf8_lossy(it.0).chars().take(300).collect()),
            _ => return None,
        })
    }
}

impl Order {
    fn encode(&self, record: Record) -> Record {
        let it = &self.command;
        let record = record.counted(&self.seed).u64s(&[self.now.as_nanos() as u64]).counted(&self.hostname);
        let record = record.list(&self.cgroup).counted(&self.filter);
        let record = record.counted(&it.program).list(&it.words).list(&it.environment).counted(&it.folder);
        record.u32s(&it.identity).u64s(&[it.max_file_size]).u32s(&it.terminal).u32s(&[it.shares_output.into()])
    }

    fn decode(mut it: Fields<'_>) -> Option<Self> {
        Some(Self {
            seed: it.counted()?.to_vec(),
            now: Duration::from_nanos(it.u64()?),
            hostname: it.counted()?.to_vec(),
            cgroup: it.list()?,
            filter: it.counted()?.to_vec(),
            command: Command {
                program: it.counted()?.to_vec(),
                words: it.list()?,
                environment: it.list()?,
                folder: it.counted()?.to_vec(),
                identity: [it.u32()?, it.u32()?, it.u32()?],
                max_file_size: it.u64()?,
                terminal: [it.u32()?, it.u32()?],
                shares_output: it.u32()? != 0,
            },
        })
    }
}

impl Purpose {
    pub(crate) fn encode(&self) -> Record {
        match self {
            Self::Standard(number) => tagged(0).u32s(&[*number]),
            Self::Visit(port) => tagged(1).u32s(&[(*port).into()]),
            Self::Proxy => tagged(2),
            Self::Resolve(query) => tagged(3).bytes(query),
            Self::Dial(address) => tagged(4).bytes(address.to_string().as_bytes()),
            Self::Socket(address) => tagged(5).bytes(address),
            Self::Publish(port) => tagged(6).u32s(&[(*port).into()]),
        }
    }

    pub(crate) fn decode(mut it: Fields<'_>) -> Option<Self> {
        Some(match it.u32()? {
            0 => Self::Standard(it.u32()?),
            1 => Self::Visit(it.u32()?.try_into().ok()?),
            2 => Self::Proxy,
            3 => Self::Resolve(it.0.to_vec()),
            4 => Self::Dial(str::from_utf8(it.0).ok()?.parse().ok()?),
            5 => Self::Socket(it.0.to_vec()),
            6 => Self::Publish(it.u32()?.try_into().ok()?),
            _ => return None,
        })
    }
}
