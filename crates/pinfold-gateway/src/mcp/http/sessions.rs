//! The gateway's MCP sessions. Each is one agent's, and has its own process of a server that isn't `shared`.
//!
//! A client that starts with `initialize` has one of its own. The requests that stand alone share one for each agent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use pinfold::entry::{Entry, Served, digest};
use pinfold::{Error, Guard};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::streams::Streams;
use crate::mcp::proxy::{self, Backend, Client, News, Proxy};
use crate::mcp::upstream::Commons;
use crate::serve::{Failure, Gateway};
use crate::{blocking, lock, remark};

/// How many sessions there may be, for one agent and in all. Past the first, the agent's longest idle one ends.
const MAX_SESSIONS: (usize, usize) = (32, 512);
const IDLE_TIME: Duration = Duration::from_mins(30);
/// How often approvals and deadlines are looked at, while there are any.
const TICK: Duration = Duration::from_millis(50);
/// How long a server has to exit by itself, and then to be killed.
const EXIT_TIMES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

pub(super) struct Session {
    pub id: String,
    agent: Arc<str>,
    server: String,
    pub proxy: Arc<Mutex<Proxy>>,
    pub streams: Arc<Mutex<Streams>>,
    used: Mutex<Instant>,
    wake: Arc<Notify>,
}

#[derive(Default)]
pub(crate) struct Sessions {
    all: Mutex<HashMap<String, Arc<Session>>>,
    /// The shared processes under the policy in force, by their servers' names. It is held while a session is started.
    commons: Mutex<HashMap<String, Arc<Commons>>>,
}

fn served(guard: &Guard, agent: &str, server: &str) -> Result<Served, Error> {
    Served::new(Entry(guard).for_agent(agent), Entry(guard).server(server)?).map(Served::among_agents)
}

impl Sessions {
    /// Another agent's is as unknown as one that has ended.
    pub(super) fn find(&self, id: &str, agent: &str, server: &str) -> Option<Arc<Session>> {
        let session = lock(&self.all).get(id).filter(|it| *it.agent == *agent && it.server == server).cloned()?;
        *lock(&session.used) = Instant::now();
        Some(session)
    }

    /// A new session, or if it `is_shared` the agent's one.
    pub(super) fn open(
        gateway: &Arc<Gateway>,
        agent: &Arc<str>,
        server: &str,
        is_shared: bool,
    ) -> Result<Arc<Session>, Failure> {
        let (sessions, mut random) = (&gateway.sessions, [0; 32]);
        getrandom::fill(&mut random).map_err(|error| Error::State(format!("there is no randomness: {error}")))?;
        // No header can hold this one.
        let id = if is_shared { format!("\n{}", digest([agent, server])) } else { digest([random]) };
        let mut commons = lock(&sessions.commons);
        if let Some(session) = sessions.find(&id, agent, server).filter(|it| proxy::lock(&it.proxy).failure.is_none()) {
            return Ok(session);
        }
        sessions.make_room(agent)?;
        let (streams, wake) = (Arc::new(Mutex::new(Streams::default())), Arc::new(Notify::new()));
        lock(&streams).is_shared = is_shared;
        let (its_streams, bell, watcher) = (Arc::clone(&streams), Arc::clone(&wake), Arc::clone(gateway));
        let client = Client {
            send: Box::new(move |text| lock(&its_streams).deliver(text)),
            wake: Box::new(move || bell.notify_one()),
            watch: Box::new(move |news| match news {
                News::Decided(verdict) => watcher.metrics.decided("mcp", verdict),
                News::Listed(served, tools) => {
                    let tools = served.classify(tools).unwrap_or_default();
                    watcher.note_tools(served.guard(), "mcp", &tools.iter().collect::<Vec<_>>());
                }
            }),
        };
        let served = served(&gateway.loaded().guard, agent, server)?;
        let place = Arc::clone(commons.entry(server.to_owned()).or_default());
        let (proxy, used) = (Proxy::start(Backend::Served(served.into()), client, place)?, Instant::now().into());
        let session =
            Arc::new(Session { id, agent: Arc::clone(agent), server: server.to_owned(), proxy, streams, used, wake });
        lock(&sessions.all).insert(session.id.clone(), Arc::clone(&session));
        tokio::spawn(attend(Arc::clone(gateway), Arc::clone(&session)));
        Ok(session)
    }

    /// A copy, so that the table isn't locked while a session is.
    fn snapshot(&self) -> Vec<Arc<Session>> {
        lock(&self.all).values().cloned().collect()
    }

    fn make_room(&self, agent: &str) -> Result<(), Failure> {
        let all = self.snapshot();
        let own = all.iter().filter(|session| *session.agent == *agent);
        if own.clone().count() < MAX_SESSIONS.0 && all.len() < MAX_SESSIONS.1 {
            return Ok(());
        }
        let idle = own.filter(|session| lock(&session.streams).is_idle()).min_by_key(|session| *lock(&session.used));
        let why =
            format!("an agent may have {} MCP sessions in use, and all of them {}", MAX_SESSIONS.0, MAX_SESSIONS.1);
        idle.map(|session| self.end(session)).ok_or_else(|| Failure::new(StatusCode::TOO_MANY_REQUESTS, why))
    }

    pub(super) fn end(&self, session: &Arc<Session>) {
        lock(&self.all).retain(|_, known| !Arc::ptr_eq(known, session));
        session.wake.notify_one();
    }

    /// Puts every session under a new policy. One whose server is gone from it, or denied by it, ends.
    pub(crate) fn reload(&self, guard: &Guard) {
        let mut commons = lock(&self.commons);
        commons.clear();
        for session in self.snapshot() {
            match served(guard, &session.agent, &session.server) {
                Ok(served) => proxy::lock(&session.proxy)
                    .reload(served, Arc::clone(commons.entry(session.server.clone()).or_default())),
                Err(_) => self.end(&session),
            }
        }
    }

    /// Refuses the calls that wait for approval.
    pub(crate) fn give_up(&self) {
        self.snapshot().iter().for_each(|session| proxy::lock(&session.proxy).look_for_answers(None));
    }

    pub(crate) async fn end_all(&self) {
        let all: Vec<_> = lock(&self.all).drain().collect();
        futures_util::future::join_all(all.iter().map(|(_, session)| session.close())).await;
        let commons: Vec<_> = lock(&self.commons).drain().map(|(_, place)| place).collect();
        let has_ended = || commons.iter().filter(|place| !place.close()).count() == 0;
        wind_up(has_ended, || commons.iter().for_each(|place| place.stop())).await;
    }
}

impl Session {
    /// Ends its work and its server's processes.
    async fn close(&self) {
        blocking(|| proxy::lock(&self.proxy).close());
        lock(&self.streams).close_all();
        wind_up(|| proxy::lock(&self.proxy).links.alive == 0, || proxy::lock(&self.proxy).links.clear()).await;
    }
}

/// Waits for processes to exit by themselves, then stops them and waits for that.
async fn wind_up(have_ended: impl Fn() -> bool, stop: impl Fn()) {
    for time in EXIT_TIMES {
        let deadline = Instant::now() + time;
        while !blocking(&have_ended) && Instant::now() < deadline {
            sleep(TICK).await;
        }
        blocking(&stop);
    }
}

/// Looks after a session's deadlines until it is over.
async fn attend(gateway: Arc<Gateway>, session: Arc<Session>) {
    loop {
        let (is_timed, failure) = blocking(|| {
            let mut proxy = proxy::lock(&session.proxy);
            (proxy.tick(), proxy.failure.clone())
        });
        let is_idle = lock(&session.streams).is_idle() && lock(&session.used).elapsed() > IDLE_TIME;
        let is_listed = lock(&gateway.sessions.all).get(&session.id).is_some_and(|known| Arc::ptr_eq(known, &session));
        if failure.inspect(|(_, why)| remark(&format!("`{}`: {why}", session.server))).is_some()
            || is_idle
            || !is_listed
        {
            gateway.sessions.end(&session);
            return session.close().await;
        }
        timeout(if is_timed { TICK } else { Duration::from_mins(1) }, session.wake.notified()).await.ok();
    }
}
