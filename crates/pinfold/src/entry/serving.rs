//! A guard as the gateway uses it: for many agents, over a window of time, and for files that may be elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use pinfold_policy::{Caller, Capability, Conduct, Counting, Provider, Resource, Roots};

use super::{Entry, Screen};
use crate::admit::unrecorded;
use crate::memory::new_id;
use crate::review::Case;
use crate::{Answer, Call, Decision, Error, Guard, Records, Request, meters};

impl<'a> Entry<'a> {
    /// The same guard, which counts as the gateway does, and whose calls are made in the workspace's own folder.
    pub fn for_gateway(self) -> Guard {
        std::sync::LazyLock::force(&super::offer::OWN_PATH);
        Guard { counting: Counting::Gateway, folder: self.0.workspace().to_owned(), ..self.0.clone() }
    }

    /// The same guard, for another agent.
    pub fn for_agent(self, agent: &str) -> Guard {
        Guard { agent: agent.to_owned(), ..self.0.clone() }
    }

    /// The same guard, which the log knows as this operator when it approves or resets.
    pub fn for_operator(self, name: String) -> Guard {
        Guard { operator: Some(name), ..self.0.clone() }
    }

    /// The same guard, for calls that are made in the workspace at these roots, or at the policy's own.
    pub fn for_files_at(self, roots: Option<&Roots>) -> Result<Guard, Error> {
        match roots.or(self.0.policy.remote_roots()).filter(|roots| !roots.is_empty()) {
            Some(roots) => {
                let policy = self.0.policy.for_remote(roots)?;
                Ok(Guard { folder: policy.workspace().to_owned(), ..self.0.under(policy) })
            }
            None => Ok(self.0.clone()),
        }
    }

    /// Whether its calls' files are on other machines.
    pub fn is_remote(self) -> bool {
        self.0.policy.is_remote()
    }

    /// Its agent.
    pub fn agent(self) -> &'a str {
        &self.0.agent
    }

    /// That agent, and those that the policy lists or that have a token.
    pub fn agents(self) -> Result<BTreeSet<String>, Error> {
        let own = Some(self.agent()).filter(|own| self.0.policy.lists_agent(own));
        let listed = self.0.policy.agents().chain(own).map(str::to_owned);
        Ok(listed.chain(self.tokens()?.into_iter().filter_map(|token| token.agent)).collect())
    }

    /// The policy's providers.
    pub fn providers(self) -> BTreeMap<&'a str, &'a Provider> {
        self.0.policy.providers()
    }

    /// Whether a caller may run a command as this tool, and so with its grants and its variables.
    pub fn runs_commands(self, tool: &str) -> bool {
        let mut declared =
            self.0.policy.declarations(tool).into_iter().flatten().filter_map(|it| it.capabilities.as_ref());
        tool == "run" || !tool.contains('/') && declared.any(|capabilities| capabilities.contains(&Capability::Exec))
    }

    /// The files whose change is a change of the policy.
    pub fn policy_files(self) -> Vec<PathBuf> {
        self.0.policy.files().iter().chain(&self.machine().user_policy).cloned().collect()
    }

    /// The calls that wait in this workspace. A token of one workspace has no say in another.
    pub fn own_approvals(self) -> Result<Vec<Request>, Error> {
        Ok(self.0.approvals()?.into_iter().filter(|call| call.workspace == self.0.memory.workspace).collect())
    }

    /// Answers one of those. `None` if there is no such call.
    pub fn answer_own(self, id: &str, answer: Answer) -> Result<Option<Request>, Error> {
        let known = self.0.approval(id)?.filter(|call| call.workspace == self.0.memory.workspace);
        known.map(|_| self.0.answer(id, answer)).transpose()
    }

    /// The screen for every tool's output, if they all have the same.
    pub fn common_screen(self) -> Option<Screen> {
        (!self.0.policy.tells_tools_apart()).then(|| self.screen(Some("")))
    }

    /// `text` without any secret that pinfold knows the form of.
    pub fn for_the_log(self, text: &str) -> String {
        self.0.log_secrets.redact(text)
    }

    /// Says why the store can't be used, if it can't.
    pub fn probe_store(self) -> Result<(), Error> {
        Ok(self.0.is_attended().map(drop)?)
    }

    /// Whether no rule but the built-in ones is enforced.
    pub fn is_only_observed(self) -> bool {
        self.0.policy.is_only_observed()
    }

    /// Whether the agent has a budget of tokens.
    pub fn counts_tokens(self) -> bool {
        self.0.terms(&self.0.agent).budgets.iter().any(|budget| budget.resource == Resource::Tokens)
    }

    /// The refusal of a request to a model, if the agent has no tokens left.
    pub fn lacks_tokens(self) -> Result<Option<Decision>, Error> {
        let (terms, mut books) = (self.0.terms(&self.0.agent), self.0.memory.books(&self.0.agent, &self.0.session));
        Ok(meters::shortage(meters::for_amounts(&terms, &[(pinfold_policy::Resource::Tokens, 1)]).iter(), &mut books)?)
    }

    /// Denies a call that can't be judged, and logs that.
    pub fn refuse(self, tool: &str, why: &str) -> Decision {
        let refusal = self.0.redact_decision(Decision::refusal(why));
        let caller = Caller { tool: Some(tool), ..Caller::agent(&self.0.agent) };
        let case = Case::new(caller, &self.0.folder, &|_| Ok(Conduct::default()));
        self.0.log_refusal(&new_id(), case, &refusal).map_or_else(|error| unrecorded(&error), |()| refusal)
    }

    /// Denies a call that has waited for approval in vain, and logs that.
    pub fn give_up(self, call: &Call, mut asked: Decision) -> Decision {
        let logged = self.0.with_case(call, |case| self.0.give_up(&new_id(), case, &mut asked));
        logged.map_or_else(|error| unrecorded(&error), |()| asked)
    }

    /// The `seq` of the log's last record.
    pub fn last_record(self) -> Result<u64, Error> {
        Ok(self.0.memory.log()?.last()?)
    }

    /// The log, past the record with this `seq`.
    pub fn records_after(self, after: u64) -> Result<Records, Error> {
        Ok(Records(self.0.memory.log()?.reader(after)?))
    }
}
