//! One process of a server for all agents. Each session has a tap on it, and hears only what is meant for that session.

mod switchboard;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Instant, SystemTime};
use std::{io, thread};

use pinfold::Violation;
use pinfold::entry::Cell;
use serde_json::Value;

use self::switchboard::{Mail, Switchboard, TapId};
use super::process::Process;
use super::{Ear, Event, Upstream};
use crate::lock;

/// Where a server's shared process is kept, whether or not a session uses it.
#[derive(Default)]
pub(in crate::mcp) struct Commons(Mutex<Option<Arc<Hub>>>);

struct Hub {
    process: Mutex<Process>,
    board: Arc<Mutex<Switchboard>>,
    cell: Cell,
    started: SystemTime,
    /// It takes no new call, and ends with its last tap.
    is_retired: AtomicBool,
}

pub(in crate::mcp) struct Tap {
    hub: Arc<Hub>,
    id: TapId,
}

impl Commons {
    /// Starts the process in `cell`, unless one is there that was started after `outdated`.
    pub(in crate::mcp) fn tap(&self, cell: &Cell, outdated: Option<SystemTime>, ear: Ear) -> io::Result<Tap> {
        let mut current = lock(&self.0);
        let old = current.take_if(|hub| !hub.is_sound() || outdated.is_some_and(|at| at >= hub.started));
        old.inspect(|hub| hub.is_retired.store(true, SeqCst));
        let hub = current.take().map_or_else(|| Hub::start(cell), Ok)?;
        let id = lock(&hub.board).join(ear);
        Ok(Tap { hub: Arc::clone(current.insert(hub)), id })
    }

    /// Lets the process end by itself, and says whether it has.
    pub(in crate::mcp) fn close(&self) -> bool {
        lock(&self.0).as_ref().is_none_or(|hub| {
            lock(&hub.process).close();
            lock(&hub.board).has_ended()
        })
    }

    /// Ends the process.
    pub(in crate::mcp) fn stop(&self) {
        lock(&self.0).as_ref().inspect(|hub| lock(&hub.process).stop());
    }
}

impl Hub {
    fn start(cell: &Cell) -> io::Result<Arc<Self>> {
        let (board, started) = (Arc::<Mutex<Switchboard>>::default(), SystemTime::now());
        let (its_board, me) = (Arc::clone(&board), Arc::new(Mutex::new(Weak::<Self>::new())));
        let (its_hub, mut known) = (Arc::clone(&me), lock(&me));
        let ear = Arc::new(move |event: Event<'_>| {
            let hub = lock(&its_hub).upgrade();
            let mail = {
                let mut board = lock(&its_board);
                let mail = board.hear_server(&event);
                hub.as_ref().inspect(|hub| hub.post(&mut board));
                mail
            };
            hub.filter(|_| matches!(event, Event::Lost(_))).inspect(|hub| hub.is_retired.store(true, SeqCst));
            mail.into_iter().for_each(Mail::deliver);
        });
        let process = Mutex::new(Process::start(cell.clone(), ear)?);
        let hub = Arc::new(Self { process, board, cell: cell.clone(), started, is_retired: false.into() });
        *known = Arc::downgrade(&hub);
        lock(&hub.board).greet();
        hub.post(&mut lock(&hub.board));
        Ok(hub)
    }

    fn post(&self, board: &mut Switchboard) {
        board.outbox.drain(..).for_each(|text| lock(&self.process).send(text, None));
    }

    fn is_sound(&self) -> bool {
        !self.is_retired.load(SeqCst) && !lock(&self.board).has_ended() && lock(&self.process).is_sound()
    }
}

impl Tap {
    /// The process's sandbox, and when that started.
    pub(in crate::mcp) fn origin(&self) -> (Cell, SystemTime) {
        (self.hub.cell.clone(), self.hub.started)
    }

    /// The session is locked while it speaks, so it hears an answer from another thread.
    fn act(&self, act: impl FnOnce(&mut Switchboard) -> Option<Mail>) {
        let mut board = lock(&self.hub.board);
        act(&mut board).map(|mail| thread::Builder::new().spawn(move || mail.deliver()));
        self.hub.post(&mut board);
    }
}

impl Upstream for Tap {
    fn send(&mut self, text: String, _: Option<&Value>) {
        self.act(|board| board.hear_tap(self.id, &text));
    }

    fn close(&mut self) {
        self.act(|board| board.leave(self.id));
    }

    fn is_sound(&self) -> bool {
        // As with a process of its own, one that has failed to start isn't replaced.
        self.hub.is_sound() || lock(&self.hub.board).has_failed()
    }

    /// None if another session's request may have caused them.
    fn take_violations(&self, since: Instant) -> Vec<Violation> {
        let is_alone = lock(&self.hub.board).has_been_alone(self.id, since);
        if is_alone { lock(&self.hub.process).take_violations(since) } else { Vec::new() }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.close();
    }
}
