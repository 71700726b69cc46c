//! Sandboxes that are built ahead of their calls, for a host that makes many.
//!
//! A spare serves one call, and only one that would have built the very same: its design, made from the disk at that
//! moment, is equal, and the spare's premises still hold. Each has a thread, which clears the last sandbox away, builds
//! the spare, and stays for as long as that lives.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::broker::network_steps;
use super::design::Design;
use super::limits::Limits;
use super::premises::Premises;
use super::spawn::Hull;
use crate::report::lock;

const MAX_SPARES: usize = 8;
/// A spare keeps the host's file systems in use, so it doesn't wait for ever.
const SHELF_LIFE: Duration = Duration::from_mins(1);

/// What is left of a sandbox. Dropping it takes a while, and nobody need wait for that.
pub(super) type Remains = Vec<Box<dyn Send>>;

/// The native sandboxes that wait for a call.
pub struct Spares {
    /// A process that forks has none of the threads, and must leave its parent's sandboxes alone.
    owner: u32,
    /// From the oldest on. `None` once it is closed.
    shelf: Mutex<Option<Vec<Order>>>,
}

struct Order {
    design: Arc<Design>,
    built: Receiver<(Spare, Premises)>,
    keeper: JoinHandle<()>,
}

pub(super) struct Spare {
    pub hull: Hull,
    pub limits: Limits,
    /// Keeps the thread alive, with which the sandbox would die.
    pub lease: Sender<()>,
}

/// A thread that builds a spare once the current run is over.
pub(super) struct Successor(Arc<Spares>, Order, Sender<Remains>);

impl Default for Spares {
    fn default() -> Self {
        Self { owner: std::process::id(), shelf: Mutex::new(Some(Vec::new())) }
    }
}

impl Spares {
    /// Ends those that wait, and builds no more.
    pub fn close(&self) {
        for Order { built, keeper, .. } in self.shelf().and_then(|mut shelf| shelf.take()).into_iter().flatten() {
            drop(built);
            keeper.join().ok();
        }
    }

    fn shelf(&self) -> Option<MutexGuard<'_, Option<Vec<Order>>>> {
        (self.owner == std::process::id()).then(|| lock(&self.shelf))
    }

    fn remove(&self, is_it: impl Fn(&Order) -> bool) -> Option<Order> {
        let mut shelf = self.shelf()?;
        shelf.as_mut().and_then(|orders| Some(orders.remove(orders.iter().position(is_it)?)))
    }

    /// It waits for one that is still being built, which is sooner done than a new one.
    pub(super) fn take(&self, design: &Design, remains: &mut Remains) -> Option<Spare> {
        let (spare, premises) = self.remove(|order| *order.design == *design)?.built.recv().ok()?;
        if premises.hold() && spare.hull.stands() {
            return Some(spare);
        }
        remains.push(Box::new(spare));
        None
    }

    pub(super) fn order(self: &Arc<Self>, design: Arc<Design>) -> Option<Successor> {
        self.shelf()?.as_ref()?;
        let ((hand_over, remains), (offer, built)) = (mpsc::channel(), mpsc::channel());
        let (spares, its) = (Arc::downgrade(self), Arc::clone(&design));
        let keep = move || {
            // Without a word, the run has failed or there is no room.
            drop(remains.recv().ok()?);
            let (premises, (lease, leased)) = (Premises::of(&its).ok()?, mpsc::channel());
            let mut hull = Hull::start(network_steps(its.reach)).ok()?;
            offer.send((Spare { limits: hull.build(&its).ok()?, hull, lease }, premises)).ok()?;
            if leased.recv_timeout(SHELF_LIFE) == Err(RecvTimeoutError::Timeout) {
                drop(
                    spares.upgrade().map(|it| it.remove(|order| order.keeper.thread().id() == thread::current().id())),
                );
            }
            leased.recv().ok()
        };
        let keeper = thread::Builder::new().name("pinfold-spare".to_owned()).spawn(move || _ = keep()).ok()?;
        Some(Successor(Arc::clone(self), Order { design, built, keeper }, hand_over))
    }
}

impl Successor {
    /// Puts it on the shelf, in place of the oldest of another design if that is full.
    pub(super) fn follow(self, mut remains: Remains) {
        let Self(spares, order, hand_over) = self;
        let mut shelf = lock(&spares.shelf);
        let Some(orders) = shelf.as_mut() else { return };
        if orders.len() == MAX_SPARES {
            let Some(oldest) = orders.iter().position(|other| other.design != order.design) else { return };
            remains.push(Box::new(orders.remove(oldest)));
        }
        orders.push(order);
        hand_over.send(remains).ok();
    }
}
