//! What the host and the usher say to each other, over a `SOCK_SEQPACKET` socket.

/// A request and its arguments. An answer is an `errno` or 0, and then nothing.
pub(crate) type Message = [u64; 4];

/// The most descriptors that go with one message.
pub(crate) const MAX_DESCRIPTORS: usize = 7;

/// Starts the command. With it go its three streams, the [`Order`], a pipe that holds the command back until a byte
/// comes, a pipe for the farewell, and a Landlock ruleset if there is one. The answer has the command's seccomp
/// listener, its pidfd, and the usher's.
pub(crate) const START: u64 = 1;
/// Answers with the memory of the process that has this id.
pub(crate) const MEMORY: u64 = 2;
/// Answers with a new socket of this domain, type and protocol.
pub(crate) const SOCKET: u64 = 3;
/// Kills every process of the command's. It gets no answer.
pub(crate) const END: u64 = 4;

/// The start of a file that says what to run. Addresses follow it, and then what they point at. Each address is
/// written as an offset into the file, and 0 ends a list.
#[repr(C)]
pub(crate) struct Order {
    /// How many words are addresses, from `folder` on.
    pub addresses: u64,
    /// The capabilities that the command keeps.
    pub capabilities: u64,
    /// After how many seconds it is killed, even if the host has been stopped. 0 is never.
    pub deadline: u64,
    /// Whether its standard output is to be its controlling terminal.
    pub has_terminal: u64,
    pub filter_length: u64,
    pub folder: u64,
    pub filter: u64,
    /// The list of paths at which its program may be.
    pub programs: u64,
    /// The list of its arguments, which has a spare place in front.
    pub arguments: u64,
    pub environment: u64,
}
