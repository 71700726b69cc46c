//! The first process of a microVM. It boots, waits while a snapshot is taken, and in each clone runs one command.
//!
//! Nothing here holds a rule on files or hosts. It passes each request on, and the host judges it.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod init;

fn main() -> std::io::Result<()> {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    if std::process::id() == 1 {
        return init::serve();
    }
    Err(std::io::Error::other("this is the first process of a microVM, and runs nowhere else"))
}
