//! Collects a run's violations from all of its threads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pinfold_policy::Effect;

use crate::executor::Job;
use crate::outcome::Violation;

/// How many different violations one run keeps.
const MAX_VIOLATIONS: usize = 100;

/// Hears of violations while the program still runs.
pub trait Observer: Send + Sync {
    /// Called once for each effect that is refused, from any thread.
    fn violation(&self, violation: &Violation);
}

impl<F: Fn(&Violation) + Send + Sync> Observer for F {
    fn violation(&self, violation: &Violation) {
        self(violation);
    }
}

/// Hears of each effect that a program has, from any thread, and maybe more than once.
pub type Witness = Arc<dyn Fn(Effect) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Report {
    pub witness: Option<Witness>,
    violations: Mutex<Vec<Violation>>,
    observer: Option<Arc<dyn Observer>>,
}

impl Report {
    pub(crate) fn new(job: &Job) -> Self {
        Self { violations: Mutex::default(), observer: job.observer.clone(), witness: job.witness.clone() }
    }

    pub(crate) fn saw(&self, effect: Effect) {
        if let Some(witness) = &self.witness {
            witness(effect);
        }
    }

    pub(crate) fn add(&self, violation: impl Into<Violation>) {
        let violation = violation.into();
        {
            let mut known = lock(&self.violations);
            if known.len() == MAX_VIOLATIONS || known.iter().any(|known| known.effect == violation.effect) {
                return;
            }
            known.push(violation.clone());
        }
        if let Some(observer) = &self.observer {
            observer.violation(&violation);
        }
    }

    pub(crate) fn violations(&self) -> Vec<Violation> {
        lock(&self.violations).clone()
    }
}

/// Nothing in this crate leaves shared data half changed, so another thread's panic doesn't spoil it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
