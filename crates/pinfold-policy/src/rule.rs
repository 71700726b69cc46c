//! A rule, as the decision sees it.

use crate::capability::{Capabilities, Capability};
use crate::condition::Condition;
use crate::decision::{RuleRef, Verdict};
use crate::scope::{Anchors, Scope};
use crate::source::Place;

/// A rule's position in its policy's list.
pub(crate) type RuleId = usize;

/// Rules are switched on in groups: a role's, a grant's, or the one that a setting stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Group(pub u32);

impl Group {
    pub(crate) const ALWAYS: Self = Self(0);
    /// Opens git's folder to a sandbox that has `repo.read:local`.
    pub(crate) const GIT_READ: Self = Self(1);
    /// Opens git's folder to a sandbox that has `repo.write:local`.
    pub(crate) const GIT_WRITE: Self = Self(2);
    /// Is switched on for nobody.
    pub(crate) const NEVER: Self = Self(u32::MAX);
}

/// Who made a rule, which settles what can outweigh it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// The user's own. Nothing lifts it.
    Own,
    /// A preset's, which a grant lifts.
    Preset,
    Grant,
    /// It holds while the agent's trust is low.
    Trust,
    /// A person's yes for one call, which lifts an ask and nothing else.
    Approved,
    /// Allowed unless a deny names it.
    Baseline,
    /// Git's folder, under a `repo` rule.
    GitFolder,
    /// Git's configuration and hooks: read-only short of a grant.
    GitControl,
    /// Outside every root of `remote_workspace`.
    Remote,
    /// What pinfold itself depends on. Nothing lifts it.
    Sealed,
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub verdict: Verdict,
    pub capabilities: Capabilities,
    pub scope: Scope,
    pub except: Vec<Scope>,
    pub when: Option<Condition>,
    /// The trigger that it waits for.
    pub after: Option<String>,
    pub reason: Option<String>,
    pub text: String,
    /// `None` for a built-in rule.
    pub place: Option<Place>,
    /// All of its entry in the list.
    pub entry: Option<Place>,
    pub standing: Standing,
    pub group: Group,
    /// The policy that it belongs to. A built-in rule belongs to all.
    pub layer: Option<usize>,
}

impl Rule {
    pub(crate) fn new(verdict: Verdict, capabilities: Capabilities, scope: Scope, standing: Standing) -> Self {
        Self {
            verdict,
            capabilities,
            scope,
            except: Vec::new(),
            when: None,
            after: None,
            reason: None,
            text: String::new(),
            place: None,
            entry: None,
            standing,
            group: Group::ALWAYS,
            layer: None,
        }
    }

    /// Reads `capability[:scope]`.
    pub(crate) fn parse(text: &str, verdict: Verdict, anchors: Anchors<'_>) -> Result<Self, String> {
        let (name, scope) = text.split_once(':').map_or((text, None), |(name, scope)| (name, Some(scope)));
        let capabilities: Capabilities = name.trim().parse().map_err(|unknown| match scope {
            None if name.contains('/') || name.starts_with('.') => {
                format!("a rule starts with a capability; did you mean `file:{}`?", name.trim())
            }
            _ => unknown,
        })?;
        if verdict == Verdict::Allow && capabilities.contains(Capability::Tool) {
            return Err(
                "`tool:` works under `ask` and `deny`; to list the only tools allowed, use `allow_tools`".into()
            );
        }
        if verdict == Verdict::Allow && capabilities.iter().any(Capability::is_label) {
            return Err("`python` rules work under `ask` and `deny`; to leave a name out of one, use `except`".into());
        }
        let scope = scope.map(|scope| Scope::parse(scope, capabilities, verdict, anchors)).transpose()?;
        let rule = Self::new(verdict, capabilities, scope.unwrap_or(Scope::Everywhere), Standing::Own);
        Ok(Self { text: text.trim().to_owned(), ..rule })
    }

    /// Takes the scope `text` out of the rule.
    pub(crate) fn add_exception(&mut self, text: &str, anchors: Anchors<'_>) -> Result<(), String> {
        let named = text.split_once(':').filter(|(name, _)| name.parse::<Capabilities>().is_ok() && *name != "*");
        if let Some((_, scope)) = named.filter(|(_, scope)| scope.parse::<u16>().is_err()) {
            return Err(format!("this takes the scope alone; write `{scope}`"));
        }
        self.except.push(Scope::parse(text, self.capabilities, self.exception_verdict(), anchors)?);
        Ok(())
    }

    /// An exception pushes the other way, and is matched as warily as a rule that does.
    pub(crate) fn exception_verdict(&self) -> Verdict {
        if self.allows() { Verdict::Deny } else { Verdict::Allow }
    }

    pub(crate) fn allows(&self) -> bool {
        self.verdict == Verdict::Allow
    }

    pub(crate) fn cite(&self) -> Option<RuleRef> {
        self.place.as_ref().map(|place| place.cite(&self.text))
    }
}
