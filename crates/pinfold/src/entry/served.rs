//! One MCP server under a guard: its tools, the decision on each call, and the process that may serve it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pinfold_analyze::{AnalysisError, Context, Definition};
use pinfold_policy::{
    Bounds, Caller, Capability, Conduct, Effect, Loan, Location, NetworkAccess, Past, Policy, Resource, SafetyPolicy,
    Server, Target,
};
use serde_json::{Value, json};

use super::{Cell, Screen, closed_in, first_read};
use crate::account::Ending;
use crate::admit::{Admission, Ticket, unrecorded};
use crate::footprint::Snapshot;
use crate::review::{Case, Manner, Review};
use crate::running::ending;
use crate::{Classification, Decision, Error, Guard, Tool, Verdict, Violation};

/// The tool whose call the reading of a resource is.
const READ_RESOURCE: &str = "resources/read";

/// A server, with the guard that judges its calls.
pub struct Served {
    guard: Guard,
    /// The same, before it knew any tool.
    blank: Guard,
    server: Server,
    /// By each tool's own name: its definition, and whether that is known to be pinned.
    tools: HashMap<String, (Value, bool)>,
    /// The policy of its main process, if all agents share that.
    shared: Option<Arc<Policy>>,
}

/// What a request is for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A tool, by its own name, with these arguments.
    Tool(&'a str, &'a Value),
    /// The resource at this URI.
    Resource(&'a str),
}

/// A call that has been allowed and charged.
pub struct Pass {
    /// How long it may take, and the setting that says so.
    pub timeout: Option<(Duration, &'static str)>,
    /// What the model may see of its result.
    pub screen: Screen,
    /// The bounds that the server's main process must now have.
    pub main: Bounds,
    /// The sandbox that it needs, if that is another.
    pub own: Option<Cell>,
    /// Whether that has been opened for this call alone.
    pub is_widened: bool,
    /// When a closed file last appeared in the folders that it reads through. An older process has no mask on that.
    pub newest_closed: Option<SystemTime>,
    approved: Option<NetworkAccess>,
    ticket: Ticket,
    before: Option<(Snapshot, SafetyPolicy, Conduct)>,
}

/// How a call ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ended {
    /// With a result.
    Success,
    /// With the tool's own error.
    Error,
    /// The client took it back.
    Cancelled,
    /// It ran out of time.
    Timeout,
    /// The server went away.
    Lost,
}

impl Pass {
    /// Opens the hosts that a person has approved for it to the process in `cell`.
    pub fn lend(&self, cell: &Cell) -> Option<Loan> {
        self.approved.clone().map(|approved| cell.safety.allow_network.borrow_from(approved))
    }
}

impl Served {
    /// Refuses a remote server whose host the policy denies.
    pub fn new(mut guard: Guard, server: Server) -> Result<Self, Error> {
        guard.ensure_adopted()?;
        Server::check_name(&server.name).map_err(Error::Input)?;
        if let Location::Command(command) = &server.location {
            guard = guard.under(guard.policy.with_installation(command, &guard.folder));
        }
        let served = Self { blank: guard.clone(), guard, server, tools: HashMap::new(), shared: None };
        let judge = served.guard.in_force().judge(served.caller());
        let reaching = served.far_effect().map(|effect| judge.decide(&[effect]));
        match reaching.filter(|decision| decision.verdict == Verdict::Deny) {
            Some(refusal) => {
                Err(Error::Input(format!("`{}` can't be reached: {}", served.server.name, refusal.reason)))
            }
            None => Ok(served),
        }
    }

    /// The same among several agents, whose main process is everyone's if the policy says `shared`.
    pub fn among_agents(self) -> Self {
        let policy = Some(self.guard.in_force()).filter(|policy| policy.knows(&self.guard.agent));
        Self { shared: policy.and_then(|policy| policy.for_shared(&self.server.name)).map(Arc::new), ..self }
    }

    /// Its guard.
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// The server.
    pub fn server(&self) -> &Server {
        &self.server
    }

    fn caller(&self) -> Caller<'_> {
        let sandboxed = matches!(self.server.location, Location::Command(_));
        Caller { server: Some(&self.server.name), sandboxed, ..Caller::agent(&self.guard.agent) }
    }

    fn far_effect(&self) -> Option<Effect> {
        self.server.location.far_host().map(|host| Effect::network(Target::Endpoint(host.clone())))
    }

    fn full_name(&self, tool: &str) -> String {
        format!("{}/{tool}", self.server.name)
    }

    /// Says what each of these tools can do. One that can't be read is an error.
    pub fn classify(&self, definitions: &[Value]) -> Result<Vec<Classification>, Error> {
        let tools: Result<Vec<Tool>, _> = definitions.iter().map(|definition| self.read(definition)).collect();
        self.guard.classify_as(&tools?, self.caller().sandboxed)
    }

    fn read(&self, definition: &Value) -> Result<Tool, Error> {
        // Under any other key, a server could show pinfold one tool and the client another.
        let own = ["name", "description", "inputSchema", "annotations", "_meta"].into_iter();
        let own: Value = own.filter_map(|key| Some((key, definition.get(key)?.clone()))).collect();
        let tool = Definition::from_value(&own).map_err(|error| Error::Input(error.to_string()))?;
        Ok(Tool(Definition { server: Some(self.server.name.clone()), ..tool }))
    }

    /// Takes these for all of the server's tools, and says of each whether the agent could ever call it.
    pub fn define(&mut self, definitions: &[Value]) -> Result<Vec<bool>, Error> {
        self.tools.clear();
        let mut read = |definition: &Value| {
            // Only the first of a name counts, since only that one is pinned.
            let tool = self.read(definition).ok().filter(|Tool(tool)| !self.tools.contains_key(&tool.name))?;
            self.tools.insert(tool.0.name.clone(), (definition.clone(), false));
            Some(tool)
        };
        let read: Vec<Option<Tool>> = definitions.iter().map(&mut read).collect();
        let tools: Vec<Tool> = read.iter().flatten().cloned().collect();
        self.guard = self.blank.clone();
        self.guard.define(&tools);
        let known: Vec<_> =
            self.tools.iter().map(|(name, (definition, _))| (self.full_name(name), definition)).collect();
        let compared = self.guard.compare_with_pins(&known)?;
        self.tools.values_mut().zip(compared).for_each(|((_, is_pinned), why)| *is_pinned = why.is_none());

        let enforcing = Guard { policy: Arc::clone(self.guard.in_force()), ..self.guard.clone() };
        let mut classified = enforcing.classify_as(&tools, self.caller().sandboxed)?.into_iter();
        let is_callable = |tool: Classification| tool.policy.mildest != Verdict::Deny;
        Ok(read.iter().map(|tool| tool.as_ref().and_then(|_| classified.next()).is_some_and(is_callable)).collect())
    }

    /// How long a call of `tool` may take.
    pub fn timeout(&self, tool: &str) -> Option<Duration> {
        let name = self.full_name(tool);
        self.guard.in_force().judge(Caller { tool: Some(&name), server: None, ..self.caller() }).timeout()
    }

    /// A tool's definition, if the server has listed it.
    pub fn definition(&self, tool: &str) -> Option<&Value> {
        self.tools.get(tool).map(|(definition, _)| definition)
    }

    /// Whether a tool's definition is one that a person has yet to accept.
    pub fn awaits_review(&self, tool: &str) -> bool {
        self.tools.get(tool).is_some_and(|(_, is_pinned)| !is_pinned)
    }

    /// What the sandbox keeps closed in the folder that a call reads, from that folder.
    pub fn closed(&self, tool: &str, arguments: &Value) -> Option<Vec<PathBuf>> {
        let name = self.full_name(tool);
        let caller = Caller { tool: Some(&name), arguments, server: None, ..self.caller() };
        let context = Context { policy: self.guard.in_force(), caller, folder: &self.guard.folder };
        let conduct = caller.sandboxed.then(|| context.call(&self.guard.catalog))?.ok()?;
        let root = first_read(&conduct).filter(|root| root.is_dir())?;
        Some(closed_in(&context.beneath(root).ok()?, root).flatten().collect()).filter(|all: &Vec<_>| !all.is_empty())
    }

    fn conduct(&self, subject: Subject<'_>, context: Context<'_>) -> Result<Conduct, AnalysisError> {
        let mut conduct = match subject {
            Subject::Tool(..) => context.call(&self.guard.catalog)?,
            Subject::Resource(uri) => context.resource(uri)?,
        };
        // Whatever the tool does, its arguments go to that host.
        if let Some(far) = self.far_effect() {
            conduct.effects.retain(|(effect, _)| *effect != far && *effect != Effect::unseen(Capability::Network));
            conduct.effects.push((far, None));
        }
        Ok(conduct)
    }

    /// Decides on a call, charges it and logs it. An `ask` joins the queue, and isn't waited for.
    pub fn admit(&mut self, subject: Subject<'_>) -> Result<Pass, Box<Decision>> {
        let resource;
        let (tool, arguments) = match subject {
            Subject::Tool(tool, arguments) => (tool, arguments),
            Subject::Resource(uri) => {
                resource = json!({ "uri": uri });
                (READ_RESOURCE, &resource)
            }
        };
        let name = self.full_name(tool);
        let unreviewed = match (subject, self.tools.get(tool)) {
            (Subject::Resource(_), _) | (_, Some((_, true))) => None,
            (_, known) => {
                let definition = known.map_or(&Value::Null, |(definition, _)| definition);
                self.guard.compare_with_pins(&[(name.clone(), definition)]).map_err(|e| unrecorded(&e))?.pop().flatten()
            }
        };
        let read = |context: Context<'_>| self.conduct(subject, context);
        let manner = Manner { never_waits: true, unreviewed: unreviewed.as_ref(), ..Manner::default() };
        let caller = Caller { tool: Some(&name), arguments, server: None, ..self.caller() };
        let case = Case { manner, ..Case::new(caller, &self.guard.folder, &read) };
        let (review, ticket) = match self.guard.admit(case) {
            Admission::Allowed(review, ticket) => (review, ticket),
            Admission::Refused(decision) => return Err(decision),
        };
        // If the pin can't be kept, the next call asks again.
        let is_approved = review.decision.approval.is_some();
        let is_pinned = unreviewed.as_ref().is_none_or(|new| is_approved && self.guard.pin(&name, new).is_ok());
        let pass = self.pass(case, &review, ticket);
        self.tools.get_mut(tool).into_iter().for_each(|(_, known)| *known |= is_pinned);
        Ok(pass)
    }

    fn pass(&self, case: Case<'_>, review: &Review, ticket: Ticket) -> Pass {
        let judge = |caller| self.guard.in_force().judge(Caller { past: &review.past, ..caller });
        let (main, own) = (judge(self.caller()).bounds(), judge(case.caller).bounds());
        let shared = self.shared.as_ref().map(|shared| shared.judge(self.caller()));
        let needs_its_rules =
            shared.as_ref().is_some_and(|it| judge(case.caller).needs_more_than(it, review.shown(case)));
        let asked = || review.question.effects.iter().filter(|_| case.caller.sandboxed).map(|effect| &effect.target);
        let is_widened = asked().any(|target| match target {
            Target::Name(name) => name == "local",
            _ => matches!(target, Target::File(_) | Target::Socket(_)),
        });
        let closed = review.conduct.effects.iter().filter_map(|(effect, _)| match &effect.target {
            Target::Within(path) => appeared(path.as_path()),
            _ => None,
        });
        let limits =
            [(judge(case.caller).timeout(), "timeout"), (ticket.time_left.map(Duration::from_millis), "max_time")];
        let measure = || {
            let (safety, shown) = (review.safety(case), review.shown(case).clone());
            (Snapshot::take(&safety, &shown), safety, shown)
        };
        Pass {
            timeout: limits.into_iter().filter_map(|(limit, key)| Some((limit?, key))).min(),
            screen: self.guard.screen(case.caller.agent, case.caller.tool),
            own: (is_widened || needs_its_rules || own != main).then(|| self.cell(own, review.safety(case))).flatten(),
            main: shared.map_or(main, |shared| shared.bounds()),
            is_widened,
            newest_closed: closed.max(),
            approved: asked().any(|it| matches!(it, Target::Endpoint(_))).then(|| review.safety(case).allow_network),
            before: (case.caller.sandboxed && ticket.counts_files()).then(measure),
            ticket,
        }
    }

    fn cell(&self, bounds: Bounds, safety: SafetyPolicy) -> Option<Cell> {
        let Location::Command(command) = &self.server.location else { return None };
        Some(Cell::new(self.guard.clone(), &self.server.name, command, bounds, safety))
    }

    /// The sandbox for the server's main process, as things now stand. `None` if the server is remote.
    pub fn main_cell(&self) -> Result<Option<Cell>, Error> {
        let (guard, policy) = (&self.guard, self.shared.as_ref().unwrap_or(self.guard.in_force()));
        let mut books = guard.memory.books(&guard.agent, &guard.session);
        let past = match self.shared {
            Some(_) => Past::default(),
            None => books.past(&guard.policy, &guard.terms(&guard.agent))?,
        };
        let case = Case::new(self.caller(), &guard.folder, &|_| Ok(Conduct::default()));
        let review = Review::of(case, policy, &past);
        books.note_triggers(&review.triggers).and_then(|()| books.close())?;
        let past = if self.shared.is_some() { &past } else { &review.past };
        let cell = self.cell(policy.judge(Caller { past, ..case.caller }).bounds(), review.safety(case));
        Ok(cell.map(|cell| if self.shared.is_some() { cell.for_everyone() } else { cell }))
    }

    /// Charges and logs what came of a call.
    pub fn finish(&self, pass: Pass, ended: Ended, violations: &[Violation]) -> Result<(), Error> {
        let mut used = vec![self.guard.time_of(&pass.ticket)];
        if let Some((before, safety, shown)) = &pass.before {
            let (files, bytes) = Snapshot::take(safety, shown).since(before);
            used.extend([(Resource::FilesCreated, files), (Resource::BytesWritten, bytes)]);
        }
        let (status, ending) = match (ended, ending(ended == Ended::Success, violations)) {
            (Ended::Success, ending) => ("success", ending),
            (Ended::Error, ending) => ("error", ending),
            (Ended::Timeout, ending) => ("timeout", ending),
            (Ended::Cancelled, ending) => ("cancelled", if ending == Ending::Error { Ending::Void } else { ending }),
            (Ended::Lost, ending) => ("stopped", ending),
        };
        Ok(self.guard.settle(&pass.ticket, &used, ending, json!({ "status": status, "violations": violations }))?)
    }
}

/// When a file or a folder came to be at its path, at the latest.
fn appeared(path: &Path) -> Option<SystemTime> {
    let entry = path.symlink_metadata().ok()?;
    #[cfg(unix)]
    if !entry.is_dir() {
        use std::os::unix::fs::MetadataExt;
        let changed = Duration::new(entry.ctime().try_into().ok()?, entry.ctime_nsec().try_into().ok()?);
        return SystemTime::UNIX_EPOCH.checked_add(changed);
    }
    entry.created().ok()
}
