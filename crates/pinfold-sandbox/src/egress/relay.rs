//! Copies bytes between a connection inside a sandbox and one outside.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use crate::report::lock;

/// How long the bytes that a program sent just before its end get to go out.
const DRAIN_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Relays {
    state: Mutex<State>,
    drained: Condvar,
}

#[derive(Default)]
struct State {
    open: HashMap<u64, Arc<[TcpStream; 2]>>,
    next_id: u64,
    /// How many connections may still have bytes on their way out.
    sending: usize,
    is_closed: bool,
}

impl Relays {
    /// Copies both ways until both ends are done.
    pub(crate) fn join(&self, inner: TcpStream, outer: TcpStream) -> io::Result<()> {
        // Either may be a Unix socket, which has no delay.
        [&inner, &outer].into_iter().for_each(|end| drop(end.set_nodelay(true)));
        let pair = Arc::new([inner, outer]);
        let id = {
            let mut state = lock(&self.state);
            if state.is_closed {
                return Ok(());
            }
            let id = state.next_id;
            state.open.insert(id, Arc::clone(&pair));
            (state.next_id, state.sending) = (id + 1, state.sending + 1);
            id
        };
        let [inner, outer] = &*pair;
        let result = thread::scope(|scope| {
            let receiving = thread::Builder::new().spawn_scoped(scope, || pump(outer, inner));
            if receiving.is_ok() {
                pump(inner, outer);
            }
            lock(&self.state).sending -= 1;
            self.drained.notify_all();
            receiving.map(drop)
        });
        lock(&self.state).open.remove(&id);
        result
    }

    /// Ends every connection, once the sandbox's processes are gone.
    pub(crate) fn close(&self) {
        let waited = self.drained.wait_timeout_while(lock(&self.state), DRAIN_TIME, |state| state.sending > 0);
        let (mut state, _) = waited.unwrap_or_else(std::sync::PoisonError::into_inner);
        state.is_closed = true;
        for stream in state.open.values().flat_map(|pair| pair.iter()) {
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}

fn pump(mut from: &TcpStream, mut to: &TcpStream) {
    // An orderly end is passed on as one, and leaves the other direction open.
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    to.shutdown(how).ok();
}
