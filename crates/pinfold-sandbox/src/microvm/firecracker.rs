//! Firecracker, through its API. Its connection is vsock, which it serves on a Unix socket.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use pinfold_wire::PORT;
use rustix::fs::{FallocateFlags, fallocate};
use serde_json::{Value, json};

use super::kernel::ELF;
use super::monitor::Monitor;
use super::snapshot::Shape;

pub(super) fn arguments() -> Vec<OsString> {
    ["--api-sock", "api", "--level", "Warning"].map(OsString::from).into()
}

fn call(monitor: &Monitor, request: &str, body: &Value) -> io::Result<()> {
    let (mut api, body) = (BufReader::new(monitor.connect("api")?), body.to_string());
    api.get_ref()
        .write_all(format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    let lines = (&mut api).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    if lines.collect::<io::Result<Vec<_>>>()?.first().is_some_and(|status| status.contains(" 204")) {
        return Ok(());
    }
    let fault = serde_json::Deserializer::from_reader(api)
        .into_iter::<Value>()
        .next()
        .ok_or(io::ErrorKind::UnexpectedEof)??;
    Err(io::Error::other(fault.get("fault_message").and_then(Value::as_str).unwrap_or(request)))
}

fn connect(monitor: &Monitor) -> io::Result<UnixStream> {
    monitor.retry(|| {
        let connection = monitor.connect("link")?;
        (&connection).write_all(format!("CONNECT {PORT}\n").as_bytes())?;
        // It hangs up if the guest doesn't listen yet. The guest says nothing until it is asked.
        monitor.retry(|| Ok(crate::executor::is_readable(&connection).then_some(())))?;
        let is_accepted =
            BufReader::new(&connection).lines().next().is_some_and(|line| line.is_ok_and(|it| it.starts_with("OK ")));
        Ok(is_accepted.then_some(connection))
    })
}

pub(super) fn save(monitor: &Monitor, shape: &Shape<'_>, folder: &Path) -> io::Result<()> {
    let (kernel, line) =
        (shape.guest.folder.join(ELF), "console=ttyS0 quiet reboot=k panic=-1 pci=off i8042.noaux i8042.nokbd");
    for (request, body) in [
        ("PUT /machine-config", json!({ "vcpu_count": shape.cpus, "mem_size_mib": shape.mebibytes })),
        (
            "PUT /boot-source",
            json!({ "kernel_image_path": kernel.to_str(), "initrd_path": "initramfs", "boot_args": line }),
        ),
        ("PUT /vsock", json!({ "guest_cid": 3, "uds_path": "link" })),
        ("PUT /actions", json!({ "action_type": "InstanceStart" })),
    ] {
        call(monitor, request, &body)?;
    }
    let connection = connect(monitor)?;
    monitor.greet(&connection)?;
    call(monitor, "PATCH /vm", &json!({ "state": "Paused" }))?;
    call(monitor, "PUT /snapshot/create", &json!({ "snapshot_path": "state", "mem_file_path": "memory" }))?;
    make_sparse(&File::options().read(true).write(true).open(folder.join("memory"))?)
}

/// Most of a guest's memory has never been used.
fn make_sparse(mut file: &File) -> io::Result<()> {
    const BLOCK: usize = 1 << 20;
    let (mut block, zeros) = (vec![0; BLOCK], vec![0; BLOCK]);
    for offset in (0..file.metadata()?.len()).step_by(BLOCK) {
        file.read_exact(&mut block)?;
        (block == zeros)
            .then(|| fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, BLOCK as u64));
    }
    file.sync_all()
}

pub(super) fn restore(monitor: &Monitor, snapshot: &Path) -> io::Result<UnixStream> {
    let (state, memory) = (snapshot.join("state"), snapshot.join("memory"));
    let memory = json!({ "backend_type": "File", "backend_path": memory.to_str() });
    call(
        monitor,
        "PUT /snapshot/load",
        &json!({ "snapshot_path": state.to_str(), "mem_backend": memory, "resume_vm": true }),
    )?;
    connect(monitor)
}
