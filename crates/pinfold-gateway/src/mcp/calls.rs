//! A `tools/call` or a `resources/read`, from the decision to its outcome.

use std::time::{Duration, Instant};

use pinfold::entry::{Ended, Loan, Pass, Subject, digest};
use pinfold::{Decision, Verdict, Violation};

use super::links::LinkId;
use super::message::{self, CALL, INTERNAL_ERROR, INVALID_PARAMS, Request};
use super::proxy::{Backend, News, Proxy, Stage};
use super::{arguments, upstream};
use crate::remark;

/// How many calls may be waiting to go on, and how long a client has to bring what the server has asked for.
const MAX_PARKED: usize = 1024;
const RETRY_TIME: Duration = Duration::from_mins(15);

/// A call that has been allowed.
pub(super) struct Running {
    pub pass: Pass,
    pub deadline: Option<Instant>,
    started: Instant,
    /// What the sandbox has refused meanwhile.
    pub violations: Vec<Violation>,
    _loan: Option<Loan>,
}

/// A call that has been answered with a task, or with a request for input. It is charged once for all of its requests.
pub(super) struct Parked {
    pub link: LinkId,
    pub running: Box<Running>,
}

pub(super) fn task_key(task: &str) -> String {
    format!("task {task}")
}

/// What the same call is known by when it comes again with `state`.
pub(super) fn retry_key(request: &Request, state: Option<&str>) -> String {
    let subject = request.param(if request.method == CALL { "name" } else { "uri" }).unwrap_or_default();
    digest([&request.method, subject, &request.arguments().to_string(), state.unwrap_or_default()])
}

impl Proxy {
    pub(super) fn hear_call(&mut self, mut request: Request) {
        let needed = if request.method == CALL { "name" } else { "uri" };
        if request.param(needed).is_none() {
            let why = format!("`{}` needs `{needed}`, as a string", request.method);
            return self.answer(request.batch, Some(message::error(&request.id, INVALID_PARAMS, &why)));
        }
        let may_elicit = self.take_own_state(&mut request);
        self.judge(request, may_elicit);
    }

    pub(super) fn judge(&mut self, mut request: Request, may_elicit: bool) {
        if let Some(served) = self.backend.served().filter(|_| request.method == CALL) {
            if !self.listing.is_current {
                return self.list_for(request);
            }
            if let Err(why) = arguments::prepare(served, &mut request) {
                return self.fail(request, INVALID_PARAMS, &why);
            }
        }
        let is_retry = ["requestState", "inputResponses"].iter().any(|key| request.params.get(key).is_some());
        let key = is_retry.then(|| retry_key(&request, request.param("requestState")));
        if let Some(Parked { link, running }) = key.and_then(|key| self.parked.shift_remove(&key)) {
            match running.started.elapsed() < RETRY_TIME {
                true => return self.forward(link, request, Some(running)),
                false => self.finish(link, *running, Ended::Cancelled),
            }
        }
        let admitted = self.admit(&request);
        (self.client.watch)(News::Decided(
            admitted.as_ref().map_or_else(|refusal| refusal.verdict, |_| Verdict::Allow),
        ));
        match admitted {
            Ok(pass) => self.dispatch(request, pass),
            Err(decision) => self.ask_or_refuse(request, &decision, may_elicit),
        }
    }

    /// pinfold's own tools get no pass, since each is charged when it runs.
    fn admit(&mut self, request: &Request) -> Result<Option<Pass>, Box<Decision>> {
        let subject = match request.method == CALL {
            true => Subject::Tool(request.param("name").unwrap_or_default(), request.arguments()),
            false => Subject::Resource(request.param("uri").unwrap_or_default()),
        };
        match &mut self.backend {
            Backend::Served(served) => served.admit(subject).map(Some),
            Backend::Own(guard) => match upstream::rehearse(guard, request) {
                Some(decision) if decision.verdict != Verdict::Allow => Err(decision.into()),
                _ => Ok(None),
            },
        }
    }

    fn dispatch(&mut self, request: Request, pass: Option<Pass>) {
        let link = match &pass {
            Some(pass) => self.link_for(pass),
            None => self.main_link(),
        };
        let started = Instant::now();
        let running = pass.map(|pass| {
            let deadline = pass.timeout.and_then(|(timeout, _)| started.checked_add(timeout));
            let loan = link.as_ref().ok().and_then(|link| pass.lend(self.links.cell(*link)?));
            Box::new(Running { pass, deadline, started, violations: Vec::new(), _loan: loan })
        });
        match link {
            Ok(link) => self.forward(link, request, running),
            Err(error) => {
                running.into_iter().for_each(|running| self.finish(LinkId::MAX, *running, Ended::Lost));
                self.fail(request, INTERNAL_ERROR, &error.to_string());
            }
        }
    }

    /// Adds what the sandbox has refused since the call started. Of calls that overlap, the first to end takes it.
    pub(super) fn gather_violations(&self, link: LinkId, running: &mut Running) {
        for violation in self.links.take_violations(link, running.started) {
            running.violations.extend(Some(violation).filter(|new| !running.violations.contains(new)));
        }
    }

    pub(super) fn finish(&self, link: LinkId, mut running: Running, how: Ended) {
        self.gather_violations(link, &mut running);
        if let Some(Err(error)) = self.backend.served().map(|it| it.finish(running.pass, how, &running.violations)) {
            remark(&format!("a call has run, but its outcome couldn't be recorded: {error}"));
        }
    }

    pub(super) fn park(&mut self, key: String, parked: Parked) {
        let oldest = (self.parked.len() >= MAX_PARKED).then(|| self.parked.shift_remove_index(0)).flatten();
        for Parked { link, running } in self.parked.insert(key, parked).into_iter().chain(oldest.map(|(_, it)| it)) {
            self.finish(link, *running, Ended::Cancelled);
        }
    }

    pub(super) fn drop_parked(&mut self, is_wanted: impl Fn(&Parked) -> bool, how: Ended) {
        let dropped: Vec<_> = self.parked.extract_if(.., |_, parked| is_wanted(parked)).collect();
        dropped.into_iter().for_each(|(_, Parked { link, running })| self.finish(link, *running, how));
    }

    pub(super) fn link_of_task(&self, task: &str) -> Option<LinkId> {
        self.parked.get(&task_key(task)).map(|parked| parked.link)
    }

    /// Ends each call that is past its deadline. A server may ignore a cancellation, so a process of the
    /// session's own is replaced too.
    pub(super) fn time_out(&mut self, now: Instant) {
        let is_late = |running: &Running| running.deadline.is_some_and(|deadline| deadline <= now);
        for (request, stage) in self.take_open(|_, stage| matches!(stage, Stage::Sent(_, Some(it)) if is_late(it))) {
            let Stage::Sent(link, Some(running)) = &stage else { continue };
            let (limit, key) = running.pass.timeout.unwrap_or_default();
            let why = format!("the call was stopped after {limit:?}, which is all that `{key}` gives it");
            if self.links.cell(*link).is_some_and(|cell| !cell.is_shared) {
                self.retire(*link);
            }
            self.abandon(stage, message::cancellation(&request.id, &why), Ended::Timeout);
            self.fail(request, INTERNAL_ERROR, &why);
        }
    }
}
