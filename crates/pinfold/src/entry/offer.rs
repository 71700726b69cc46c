//! The tools that one request offers a model, and the decision on each call of them.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use pinfold_analyze::{Catalog, Context, Definition, ShellArgument};
use pinfold_policy::{Caller, Command, Conduct, Effect, Outlook};
use pinfold_store::Receipt;
use serde_json::{Value, json};

use super::Entry;
use crate::admit::{Admission, unrecorded};
use crate::review::{Case, Manner};
use crate::voucher::Voucher;
use crate::{Authorization, Call, Classification, Decision, Error, Guard, Tool, Verdict};

/// A login shell resets its `PATH`, so a client on this machine is given this. It is read before an upgrade replaces it.
pub(super) static OWN_PATH: LazyLock<Option<String>> =
    LazyLock::new(|| super::own_program().ok()?.into_os_string().into_string().ok());

/// A guard that knows a set of tools.
pub struct Offer {
    guard: Guard,
    /// The definitions that `review_new_tools` is about, as they are pinned.
    reviewed: HashMap<String, Value>,
}

/// A tool that the provider runs. Its calls can't be stopped, so it is judged by all that it can do.
#[derive(Clone)]
pub struct Hosted {
    /// What the policy knows it as.
    pub name: String,
    /// Its effects, as `can` takes them.
    pub effects: Vec<String>,
}

/// The answer to a call.
pub struct Admitted {
    /// It has been charged and logged.
    pub authorization: Authorization,
    /// How to put it in a sandbox, which it may run only in.
    pub wrapping: Option<Wrapping>,
}

/// An answer that holds only once its record is in the log.
#[must_use]
pub struct Provisional {
    admitted: Admitted,
    receipt: Option<Receipt>,
}

/// How a command is put under `pinfold run`.
pub struct Wrapping {
    /// The argument that holds the command.
    pub argument: ShellArgument,
    /// What goes before it, up to and with `--`.
    pub words: Vec<String>,
}

impl Offer {
    /// Each of `tools` is a definition, with its server and its own name there if it has one. Also says what each can
    /// do, unless it can't be read.
    pub fn new(
        guard: &Guard,
        tools: &[(Value, Option<(&str, &str)>)],
    ) -> Result<(Self, Vec<Option<Classification>>), Error> {
        let read = |(definition, place): &(Value, Option<(&str, &str)>)| {
            let tool = Definition::from_value(definition).ok()?;
            let (server, name) = place.map(|(server, name)| (server.to_owned(), name.to_owned())).unzip();
            Some(Tool(Definition { server: server.or(tool.server), name: name.unwrap_or(tool.name), ..tool }))
        };
        let read: Vec<Option<Tool>> = tools.iter().map(read).collect();
        let (known, mut guard) = (read.iter().flatten().cloned().collect::<Vec<_>>(), guard.clone());
        guard.define(&known);
        let classified = Guard { policy: Arc::clone(guard.in_force()), ..guard.clone() }.classify(&known)?;
        let guessed = known.iter().zip(&classified).filter(|(_, it)| it.confidence < 1.0).map(|(Tool(tool), _)| tool);
        let reviewed = guessed.filter(|tool| guard.policy.reviews(&Catalog::full_name(tool))).map(|tool| {
            (Catalog::full_name(tool), json!({ "description": tool.description, "inputSchema": tool.input_schema }))
        });
        let (reviewed, mut classified) = (reviewed.collect(), classified.into_iter());
        let classified = read.iter().map(|tool| tool.as_ref().and_then(|_| classified.next())).collect();
        Ok((Self { guard, reviewed }, classified))
    }

    /// The same tools under the policy of `latest`, unless that is its own.
    pub fn under(&self, latest: &Guard) -> Option<Self> {
        let Guard { agent, catalog, policy, .. } = &self.guard;
        let guard = || Guard { agent: agent.clone(), catalog: catalog.clone(), ..latest.clone() };
        (!Arc::ptr_eq(policy, &latest.policy)).then(|| Self { guard: guard(), reviewed: self.reviewed.clone() })
    }

    /// Its guard.
    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// Decides on a call and charges it. An `ask` joins the queue, and isn't waited for. If the caller `wraps`, a
    /// shell's call is judged with a sandbox behind it.
    pub fn admit(&self, call: &Call, wraps: bool) -> Provisional {
        let receipt = Cell::default();
        Provisional { admitted: self.decide(call, wraps, &receipt), receipt: receipt.into_inner() }
    }

    fn decide(&self, call: &Call, wraps: bool, receipt: &Cell<Option<Receipt>>) -> Admitted {
        let guard = &self.guard;
        guard.with_case(call, |case| {
            let name = case.caller.tool.unwrap_or_default();
            let reviewed = self.reviewed.get(name).map(|it| guard.compare_with_pins(&[(name.to_owned(), it)]));
            let unreviewed = match reviewed.transpose() {
                Ok(found) => found.and_then(|mut found| found.pop()?),
                Err(error) => return refused(unrecorded(&error)),
            };
            let context = Context { policy: &guard.policy, caller: case.caller, folder: case.folder };
            let shell = wraps.then(|| context.shell_argument(&guard.catalog)).flatten();
            let line = shell.as_ref().and_then(|shell| call.arguments.get(&shell.name)?.as_str());
            let program =
                line.and_then(|line| Command::new(guard.plain_words(line)?, case.folder, guard.policy.machine()));
            // Another machine's sandbox has the workspace's rules, and not those of the gateway's own user.
            let has_the_rules = !guard.policy.is_remote() || guard.policy.layer_names().count() == 1;
            let sandboxed = has_the_rules && shell.as_ref().is_some_and(|shell| shell.is_alone);
            let caller = Caller { sandboxed, program: program.as_ref().filter(|_| sandboxed), ..case.caller };
            let manner = Manner {
                never_waits: true,
                unreviewed: unreviewed.as_ref(),
                unconfirmed: Some(receipt),
                ..Manner::default()
            };
            let (review, ticket) = match guard.admit(Case { caller, manner, ..case }) {
                Admission::Allowed(review, ticket) => (review, ticket),
                Admission::Refused(decision) => return refused(*decision),
            };
            // If the pin can't be kept, the next call asks again.
            unreviewed.filter(|_| review.decision.approval.is_some()).map(|new| guard.pin(name, &new));
            // Codex types into a process that an earlier call has started, which is in its sandbox already.
            let wrapping = shell.filter(|_| name != "write_stdin").map(|argument| {
                let policy = guard.file.iter().filter(|_| !guard.policy.is_remote());
                let policy = policy.map(|file| format!("--policy={}", file.display()));
                let voucher = format!("--gateway={}", Voucher::write(&guard.policy, &guard.agent, &review));
                let arguments = guard.policy.looks_at_arguments().then(|| format!("--gateway-call={}", call.arguments));
                let rest = [format!("--agent={}", guard.agent), format!("--tool={name}"), "--".to_owned()];
                let program = OWN_PATH.clone().filter(|_| !guard.policy.is_remote()).unwrap_or("pinfold".to_owned());
                let words = [program, "run".to_owned(), voucher].into_iter().chain(policy).chain(arguments).chain(rest);
                Wrapping { argument, words: words.collect() }
            });
            Admitted { authorization: Authorization { decision: review.decision, ticket: Some(ticket) }, wrapping }
        })
    }
}

impl Provisional {
    /// Whether its record has yet to be written. Those that are posted before it is confirmed share that write.
    pub fn is_queued(&self) -> bool {
        self.receipt.is_some()
    }

    /// The answer, or a denial if its record can't be written.
    pub fn confirm(self) -> Admitted {
        match self.receipt.as_ref().map_or(Ok(()), Receipt::confirm) {
            Ok(()) => self.admitted,
            Err(error) => refused(unrecorded(&error)),
        }
    }
}

fn refused(decision: Decision) -> Admitted {
    Admitted { authorization: Authorization { decision, ticket: None }, wrapping: None }
}

impl Entry<'_> {
    fn with_hosted<T>(self, tool: &Hosted, arguments: Value, judge: impl FnOnce(Case<'_>) -> T) -> T {
        let parse = |text: &String| {
            let parse = |text| Effect::parse(text, &self.0.folder, self.machine()).ok();
            Some((parse(text).or_else(|| parse(text.split(':').next()?))?, None))
        };
        let caller = Caller { tool: Some(&tool.name), arguments: &arguments, ..Caller::agent(&self.0.agent) };
        let declared: Vec<_> =
            self.0.policy.declarations(&tool.name).into_iter().map(|it| it?.capabilities.as_ref()).collect();
        let is_kept = |(effect, _): &(Effect, _)| match declared.as_slice() {
            // A repository's word on a tool mustn't lift the user's own rules.
            [Some(_), None] => self.0.policy.judge(caller).user_forbids(effect),
            all => all.iter().all(Option::is_none),
        };
        let named = declared.iter().flatten().copied().flatten().map(|it| (Effect::unseen(*it), None));
        let effects: Vec<_> = named.chain(tool.effects.iter().filter_map(parse).filter(is_kept)).collect();
        judge(Case::new(caller, &self.0.folder, &|_| Ok(Conduct { effects: effects.clone(), ..Conduct::default() })))
    }

    /// What would become of any call of a hosted tool, as things now stand. It may be offered only if that is `allow`.
    pub fn judge_hosted(self, tool: &Hosted) -> (Classification, Decision) {
        let decision = self.with_hosted(tool, json!({}), |case| self.0.foresee(case, true));
        let is_open = decision.verdict == Verdict::Allow || self.0.policy.is_only_observed();
        let names = decision.effects.iter().filter_map(|effect| effect.split(':').next());
        let classification = Classification {
            name: tool.name.clone(),
            server: None,
            capabilities: names.map(str::to_owned).collect(),
            arguments: Default::default(),
            confidence: 1.0,
            doubts: Vec::new(),
            evidence: Vec::new(),
            policy: Outlook::only(if is_open { Verdict::Allow } else { Verdict::Deny }, decision.rule.clone()),
        };
        (classification, decision)
    }

    /// Charges and logs a call that the provider has run.
    pub fn note_hosted(self, tool: &Hosted, arguments: Value) {
        let manner = Manner { has_run: true, never_waits: true, ..Manner::default() };
        self.with_hosted(tool, arguments, |case| drop(self.0.admit(Case { manner, ..case })));
    }
}
