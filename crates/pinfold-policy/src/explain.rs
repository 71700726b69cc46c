//! Words for a verdict: the effect, the rule with its file and line, and what would be allowed.

use crate::decision::{Decision, RuleRef, Verdict};
use crate::effect::{Conduct, Effect, Target};
use crate::judge::{Finding, Ground, Judge};
use crate::layer::Layer;
use crate::path::shorten;
use crate::rule::{Rule, Standing};

/// How many allow rules a denial lists as alternatives.
const MAX_LISTED: usize = 5;
/// How much of an effect a reason quotes, in characters.
const MAX_QUOTED: usize = 300;

impl Judge<'_> {
    pub(crate) fn explain(
        &self,
        finding: &Finding<'_>,
        cause: Option<&(Effect, Option<String>)>,
        conduct: &Conduct,
    ) -> Decision {
        let (mut reason, rule) = self.reason(finding, cause.map(|(effect, _)| effect), conduct);
        let origin = cause.and_then(|(_, origin)| origin.as_ref()).filter(|_| finding.verdict != Verdict::Allow);
        match (origin, &conduct.unread) {
            // What can't be read is then the cause, and the thing to mend.
            (Some(origin), Some(unread)) if origin == unread => reason = format!("{unread}. So {reason}"),
            _ => origin.into_iter().chain(&conduct.unread).for_each(|note| reason += &format!(". {note}")),
        }
        let is_on_a_file = |(effect, _): &(Effect, _)| matches!(effect.target, Target::File(_) | Target::Within(_));
        if self.policy.is_remote() && !self.caller.sandboxed && conduct.effects.iter().any(is_on_a_file) {
            reason += ". The files are on another machine, so paths were matched as text and symlinks weren't checked";
        }
        let effects = conduct.effects.iter().map(|(effect, _)| effect.describe(&self.policy.workspace)).collect();
        Decision { verdict: finding.verdict, effects, rule, ..Decision::refusal(&reason) }
    }

    fn reason(&self, finding: &Finding<'_>, effect: Option<&Effect>, conduct: &Conduct) -> (String, Option<RuleRef>) {
        let subject = effect.map_or_else(|| "this call".to_owned(), |effect| self.subject(effect));
        let outcome = match finding.verdict {
            Verdict::Allow => "is allowed",
            Verdict::Ask => "needs approval",
            Verdict::Deny => "is denied",
        };
        let tool = match effect.map(|effect| &effect.target) {
            Some(Target::Name(name)) => name,
            _ => self.caller.tool.unwrap_or_default(),
        };
        let cited = |rule: RuleRef, reason: &dyn Fn(&RuleRef) -> String| (reason(&rule), Some(rule));
        match &finding.ground {
            Ground::Rule(rule) => (format!("{subject} {outcome}{}", self.by_rule(rule, effect)), rule.cite()),
            Ground::Default(layer) => {
                let default = layer.default.as_ref().map(|d| d.place.cite(format!("default = \"{}\"", d.value)));
                let because =
                    default.as_ref().map_or_else(|| format!("the default of {}", layer.name), RuleRef::to_string);
                let remedy = effect.filter(|_| finding.verdict != Verdict::Allow).map(|e| self.remedy(e, layer));
                (
                    format!("{subject} {outcome} by {because}, as no rule matches it{}", remedy.unwrap_or_default()),
                    default,
                )
            }
            Ground::UnnamedSocket => {
                (format!("{subject} {outcome}: an outside Unix socket opens only if `allow` names it"), None)
            }
            Ground::Doubt(rule) => {
                let against = rule.map_or_else(|| "the default".to_owned(), name);
                let reason =
                    format!("{subject} {outcome}: the call doesn't show its target, and {against} might forbid it");
                (reason, rule.and_then(Rule::cite))
            }
            Ground::Possible(rule) => {
                let against = rule.map_or_else(|| "the default".to_owned(), name);
                let reason = format!(
                    "this call {outcome}: it doesn't show all that it does, and could come to {subject}, which {against} forbids"
                );
                (reason, rule.and_then(Rule::cite))
            }
            Ground::Within(rule) => {
                let against = rule.map_or_else(|| "the default".to_owned(), name);
                let reason = format!(
                    "this call {outcome}: it works through a folder and would come to {subject}, which {against} \
                     forbids; name a narrower folder, or leave that path out"
                );
                (reason, rule.and_then(Rule::cite))
            }
            Ground::Sandbox => (format!("{subject} {outcome}: the sandbox holds it to the rules"), None),
            Ground::UnlistedAgent(place) => cited(place.cite("[agents]"), &|table| {
                let agent = self.caller.agent;
                format!(
                    "the agent `{agent}` isn't listed in {table}, so it may do nothing; name one that is with --agent"
                )
            }),
            Ground::UnlistedTool(place) => {
                cited(place.cite("allow_tools"), &|list| format!("the tool `{tool}` isn't listed in {list}"))
            }
            Ground::Misfit(misfit) => cited(misfit.place.cite("schema"), &|schema| {
                format!("the arguments of `{tool}` don't fit its {schema}: {}", misfit.value)
            }),
            Ground::Unmet(require, error) => cited(require.place.cite(&require.value.text), &|condition| {
                let why = error.as_ref().map(|error| format!(", which can't be evaluated: {error}"));
                format!("this call of `{tool}` doesn't meet {condition}{}", why.unwrap_or_default())
            }),
            Ground::Unreadable(error) => (
                format!("`{tool}` is denied, since the limits in its definition can't be read: {}", error.message()),
                None,
            ),
            Ground::Unconfined(layer) => {
                let setting = layer.unconfined.as_ref().map(|u| u.place.cite(format!("unconfined = \"{}\"", u.value)));
                let by = setting.as_ref().map(|setting| format!(" by {setting}")).unwrap_or_default();
                let program = conduct.opaque.as_deref().unwrap_or("a program");
                let reason = format!(
                    "this call {outcome}{by}: it starts {program}, which could do anything, outside a sandbox; \
                     `pinfold run -- COMMAND` puts it in one"
                );
                (reason, setting)
            }
            Ground::Unopposed => (format!("{subject} {outcome}: no rule speaks against it"), None),
        }
    }

    fn subject(&self, effect: &Effect) -> String {
        let mut subject = effect.describe(&self.policy.workspace);
        if subject.len() > MAX_QUOTED
            && let Some((cut, _)) = subject.char_indices().nth(MAX_QUOTED)
        {
            subject.replace_range(cut.., "…");
        }
        match &effect.target {
            Target::File(path) | Target::Within(path) if path.spelled() != path.as_path() => {
                format!("{subject} (reached as {})", shorten(path.spelled(), &self.policy.workspace).display())
            }
            _ => subject,
        }
    }

    fn by_rule(&self, rule: &Rule, effect: Option<&Effect>) -> String {
        let mut words = match rule.standing {
            Standing::Baseline => return " as part of the baseline that programs need".to_owned(),
            Standing::GitFolder => return " as part of git's own folder".to_owned(),
            Standing::Sealed => return format!(": this is {}, which no rule can open to a guarded call", rule.text),
            Standing::GitControl => format!(": this is {}, which can run code outside the sandbox", rule.text),
            Standing::Remote => return ": it may be outside `remote_workspace`".to_owned(),
            Standing::Grant => format!(" by the grant {}", name(rule)),
            Standing::Approved => return " by a person's approval".to_owned(),
            Standing::Own | Standing::Preset | Standing::Trust => format!(" by {}", name(rule)),
        };
        if let Some(when) = &rule.when {
            let effect = effect.map(|effect| effect.describe(&self.policy.workspace)).unwrap_or_default();
            words += &match when.evaluate(&self.caller, &effect) {
                Ok(_) => format!(", as `{}` holds", when.text),
                Err(error) => format!(", as `{}` can't be evaluated ({error})", when.text),
            };
        }
        if let Some(trigger) = &rule.after {
            words += &format!(", as this agent has had or could have had `{trigger}`");
            if self.caller.sandboxed && trigger.starts_with("file") {
                words += " (a sandbox could, unless `allow_filesystem` closes that path to it)";
            }
        }
        if let Some(reason) = &rule.reason {
            words += &format!(": {reason}");
        }
        if !rule.allows() && matches!(rule.standing, Standing::Preset | Standing::GitControl) {
            words += "; a `grant` can open it to one program or tool";
        }
        words
    }

    /// What is allowed instead, and the rule that would allow this.
    fn remedy(&self, effect: &Effect, layer: &Layer) -> String {
        let at = self.policy.layers.iter().position(|known| std::ptr::eq(&**known, layer)).unwrap_or_default();
        let allows = self.in_force(effect.capability, at).filter(|rule| rule.allows() && rule.layer.is_some());
        let mut listed: Vec<String> = allows.take(MAX_LISTED + 1).map(|rule| format!("`{}`", rule.text)).collect();
        if let Some(last) = listed.get_mut(MAX_LISTED) {
            "…".clone_into(last);
        }
        let role = layer.agent(self.caller.agent).and_then(|agent| agent.roles.first());
        let list = role.map(|role| format!(" under `[roles.{}]`", role.value)).unwrap_or_default();
        let (rule, note) = match &effect.target {
            Target::Command(command) => (format!("exec:{}", command.program()), ""),
            Target::Endpoint(endpoint) if endpoint.host.is_private() => {
                (effect.describe(&self.policy.workspace), ", since a local address opens only by being named")
            }
            _ => (effect.describe(&self.policy.workspace), ""),
        };
        let instead = if listed.is_empty() { String::new() } else { format!(". Allowed: {}", listed.join(", ")) };
        format!("{instead}. To allow it, add \"{rule}\" to `allow`{list}{note}")
    }
}

fn name(rule: &Rule) -> String {
    match rule.cite() {
        Some(rule) => rule.to_string(),
        None if rule.standing == Standing::Remote => format!("`{}`", rule.text),
        None => format!("the guard on {}", rule.text),
    }
}
