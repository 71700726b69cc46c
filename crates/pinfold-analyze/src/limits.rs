//! How much of a call is read. Past these a call is denied, except where a limit says otherwise.

/// Bytes in one command, piece of code or SQL text.
pub const SOURCE: usize = 1 << 20;
/// Bytes of source in one call, counting again each time that a nested script is read.
pub(crate) const READING: usize = 16 * SOURCE;
/// Bytes of variables, expansions and paths that following one call handles.
pub(crate) const HANDLING: usize = 128 << 20;
/// Constructs, wrappers and scripts inside one another.
pub(crate) const DEPTH: usize = 64;
/// Commands, words and effects in one call.
pub(crate) const STEPS: usize = 100_000;
/// Values of one argument.
pub(crate) const VALUES: usize = 2000;
/// Entries of folders that one call's trees and globs look at. Past it, what is left is an unseen target.
pub(crate) const ENTRIES: usize = 250_000;
/// Words that one glob or brace gives. Past it, they are an unseen target.
pub(crate) const EXPANSION: usize = 5000;

/// Runs `work` on a stack that fits a parser or a tree that recurses `levels` deep. Untouched pages cost nothing.
pub(crate) fn with_room<T>(levels: usize, bytes_each: usize, work: impl FnOnce() -> T) -> T {
    let needed = (1 << 20) + levels * bytes_each;
    stacker::maybe_grow(needed, 2 * needed, work)
}
