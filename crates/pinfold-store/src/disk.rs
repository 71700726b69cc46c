//! Private files, and locks on them.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use pinfold_policy::slowly;
use sha2::{Digest, Sha256};

/// How long another process may hold the state or the log. One that has been stopped mustn't hang the rest.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// Makes a folder, and those above it, for this user alone.
pub fn private_folder(path: &Path) -> io::Result<()> {
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(true).create(path)
}

/// Opens a file to read and write, and makes it and its folder if they aren't there.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.read(true).write(true).create(true).truncate(false).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            private_folder(path.parent().unwrap_or(path))?;
            options.open(path)
        }
        result => result,
    }
}

/// A file that no other process or thread has locked.
pub(crate) struct Locked(pub File);

impl Locked {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(50));
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if start.elapsed() > PATIENCE => {
                    return Err(io::Error::other(format!(
                        "another process has held it for {} seconds",
                        PATIENCE.as_secs()
                    )));
                }
                Err(TryLockError::WouldBlock) => slowly(|| std::thread::sleep(pause)),
            }
            pause = (pause * 2).min(Duration::from_millis(5));
        }
    }
}

/// Closing isn't enough: a process that another thread has just started shares the descriptor.
impl Drop for Locked {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let (mut text, digits) = (String::with_capacity(2 * bytes.len()), bytes.iter().flat_map(|it| [it >> 4, it & 15]));
    text.extend(digits.filter_map(|digit| char::from_digit(digit.into(), 16)));
    text
}

/// 32 hexadecimal digits that stand for these parts, in this order.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let all = parts.into_iter().fold(Sha256::new(), |all, part| all.chain_update(Sha256::digest(part))).finalize();
    hex(all.get(..16).unwrap_or_default())
}
