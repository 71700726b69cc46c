//! Serves one client on this process's standard input and output.

use std::io::{self, BufRead, PipeReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pinfold::entry::{Entry, Served, Server};
use pinfold::{Error, Guard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::lines::Lines;
use super::message::{self, PARSE_ERROR};
use super::proxy::{Backend, Client, Proxy, lock};
use super::upstream::system;
use crate::remark;

/// How often approvals and deadlines are looked at, while there are any.
const TICK: Duration = Duration::from_millis(50);
/// Once the input has ended: how long the open requests have, and then the servers to exit by themselves.
const DRAIN_TIME: Duration = Duration::from_secs(5);
const EXIT_TIME: Duration = Duration::from_secs(1);
/// A sandbox kills what outlives its signal by two seconds.
const KILL_TIME: Duration = Duration::from_secs(4);

/// Guards `server`, or offers pinfold's own tools, until the client goes. No process of a server's outlives it.
///
/// Gives the exit code: 0, or that of a server that couldn't start.
pub fn serve(guard: Guard, server: Option<Server>) -> Result<u8, Error> {
    Entry(&guard).ensure_adopted()?;
    let backend = match server {
        Some(server) => Backend::Served(Served::new(guard, server)?.into()),
        None => Backend::Own(guard.into()),
    };
    let (alarm, bell) = io::pipe().map_err(system)?;
    let [is_signalled, has_input_ended] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let (mut last_call, knell) = io::pipe().map_err(system)?;
    // A client that has stopped reading holds up the orderly way. The sandboxes end with this process.
    std::thread::spawn(move || {
        if last_call.read_exact(&mut [0]).is_ok() {
            std::thread::sleep(KILL_TIME + EXIT_TIME);
            std::process::exit(0);
        }
    });
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, knell.try_clone().map_err(system)?).map_err(system)?;
        signal_hook::flag::register(signal, Arc::clone(&is_signalled)).map_err(system)?;
        signal_hook::low_level::pipe::register(signal, bell.try_clone().map_err(system)?).map_err(system)?;
    }
    // A client that has gone shows when the output is polled.
    let send = Box::new(|text: String| drop(io::stdout().write_all((text + "\n").as_bytes())));
    let wake = Box::new(move || drop((&bell).write(&[0])));
    let proxy = Proxy::start(backend, Client { send, wake, watch: Box::new(|_| ()) }, Default::default())?;
    let (shared, has_ended) = (Arc::clone(&proxy), Arc::clone(&has_input_ended));
    std::thread::spawn(move || {
        listen(&shared);
        has_ended.store(true, Ordering::SeqCst);
        (lock(&shared).client.wake)();
    });

    let mut last_moment = None;
    loop {
        let mut proxy = lock(&proxy);
        let is_timed = proxy.tick();
        if has_input_ended.load(Ordering::SeqCst) {
            last_moment.get_or_insert(Instant::now() + DRAIN_TIME);
        }
        let is_done = last_moment.is_some_and(|last| last <= Instant::now() || !proxy.is_busy());
        let is_over = is_done || proxy.failure.is_some() || is_signalled.load(Ordering::SeqCst);
        drop(proxy);
        if is_over || !sleep(&alarm, (is_timed || last_moment.is_some()).then_some(TICK), true) {
            break;
        }
    }
    let failure = lock(&proxy).failure.take();
    let wait_for_the_servers = |time| {
        let deadline = Instant::now() + time;
        while lock(&proxy).links.alive > 0 && Instant::now() < deadline {
            sleep(&alarm, Some(TICK), false);
        }
    };
    lock(&proxy).close();
    wait_for_the_servers(if is_signalled.load(Ordering::SeqCst) { Duration::ZERO } else { EXIT_TIME });
    lock(&proxy).links.clear();
    wait_for_the_servers(KILL_TIME);
    Ok(failure.inspect(|(_, why)| remark(why)).map_or(0, |(code, _)| code))
}

fn listen(proxy: &Mutex<Proxy>) {
    let (mut input, mut lines) = (io::stdin().lock(), Lines::default());
    let mut hear = |chunk: &[u8]| {
        lines.push(chunk, |line| {
            let text = line.map_err(|limit| limit.to_string());
            match text
                .and_then(|line| str::from_utf8(line).map_err(|error| format!("a message must be UTF-8: {error}")))
            {
                Ok(text) => lock(proxy).hear_client(text),
                Err(why) => lock(proxy).answer(None, Some(message::error(&Value::Null, PARSE_ERROR, &why))),
            }
        });
    };
    while let Ok(chunk @ [_, ..]) = input.fill_buf() {
        let length = chunk.len();
        hear(chunk);
        input.consume(length);
    }
    hear(b"\n");
}

/// Waits for the alarm. Says whether the client is still there, if it `watches` for that.
fn sleep(mut alarm: &PipeReader, time: Option<Duration>, watches: bool) -> bool {
    let output = io::stdout();
    let mut fds = [PollFd::new(alarm, PollFlags::IN), PollFd::new(&output, PollFlags::empty())];
    let watched = fds.get_mut(..=usize::from(watches)).unwrap_or_default();
    poll(watched, time.and_then(|time| Timespec::try_from(time).ok()).as_ref()).ok();
    let [has_rung, has_gone] = fds.map(|fd| !fd.revents().is_empty());
    has_rung.then(|| alarm.read(&mut [0; 64]));
    !has_gone
}
