//! QEMU's `microvm` machine.
//!
//! Its connection is a virtio serial port. QEMU's vsock takes a module of the host's kernel or a further process, and a
//! guest that has the latter can't be saved.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::kernel::IMAGE;
use super::monitor::Monitor;
use super::snapshot::Shape;

fn machine(shape: &Shape<'_>, more: &str) -> Vec<OsString> {
    let processor = if shape.is_emulated { "tcg,tb-size=256 -cpu max" } else { "kvm -cpu host" };
    let words = format!(
        "-machine microvm -accel {processor} -m {} -smp {} -nodefaults -no-user-config -nic none -display none -no-reboot \
         -serial stdio -global virtio-mmio.force-legacy=false -device virtio-serial-device,max_ports=2 \
         -chardev socket,id=link,path=link,server=on,wait=on -device virtserialport,chardev=link {more}",
        shape.mebibytes, shape.cpus
    );
    words.split_whitespace().map(OsString::from).collect()
}

/// An emulated guest has the host's counter, and often hangs if it must time that by itself.
fn counter_khz() -> u128 {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: Every x86-64 processor has the instruction, and it touches no memory.
    let counter = || unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    let counter = || 0_u64;
    let (before, since) = (counter(), Instant::now());
    std::thread::sleep(Duration::from_millis(100));
    u128::from(counter() - before) * 1000 / since.elapsed().as_micros()
}

pub(super) fn to_boot(shape: &Shape<'_>) -> Vec<OsString> {
    let clock = if shape.is_emulated {
        format!("tsc_early_khz={} tsc=reliable mitigations=off", counter_khz())
    } else {
        String::new()
    };
    let mut arguments = machine(shape, "-qmp unix:api,server=on,wait=off -initrd initramfs -kernel");
    // A page of zeros takes no room in the snapshot, which every run must load.
    let line = format!("console=ttyS0 quiet reboot=t panic=-1 init_on_free=1 {clock} -- serial");
    arguments.extend([shape.guest.folder.join(IMAGE).into(), "-append".into(), line.into()]);
    arguments
}

pub(super) fn save(monitor: &Monitor) -> io::Result<()> {
    let connection = monitor.connect("link")?;
    monitor.greet(&connection)?;
    let api = monitor.connect("api")?;
    let mut lines = BufReader::new(&api).lines();
    let mut call = |command: &str, arguments: Value| {
        writeln!(&api, "{}", json!({ "execute": command, "arguments": arguments }))?;
        loop {
            let said: Value = serde_json::from_str(&lines.next().ok_or(io::ErrorKind::UnexpectedEof)??)?;
            match (said.get("return"), said.pointer("/error/desc")) {
                (Some(answer), _) => return Ok(answer.clone()),
                (_, Some(error)) => return Err(io::Error::other(error.to_string())),
                _ => {}
            }
        }
    };
    call("qmp_capabilities", json!({}))?;
    call("migrate-set-parameters", json!({ "max-bandwidth": 1_u64 << 40 }))?;
    call("migrate", json!({ "uri": "exec:cat > state && touch saved" }))?;
    monitor.retry(|| match call("query-migrate", json!({}))?.get("status").and_then(Value::as_str) {
        Some("failed") => Err(io::Error::other("it couldn't be saved")),
        status => Ok((status == Some("completed") && monitor.has("saved")).then_some(())),
    })
}

pub(super) fn to_restore(shape: &Shape<'_>) -> Vec<OsString> {
    machine(shape, "-incoming unix:state")
}

pub(super) fn restore(monitor: &Monitor, snapshot: &Path) -> io::Result<UnixStream> {
    let connection = monitor.connect("link")?;
    io::copy(&mut File::open(snapshot.join("state"))?, &mut monitor.connect("state")?).map(|_| connection)
}
