//! What a tool's calls do, before any is seen.

use pinfold_classify::{Classification, Role};
use pinfold_policy::{Capability, Conduct, Prospects};

use super::paths;

/// `bare` is what a call with no arguments does.
pub(super) fn of(tool: &Classification, bare: Conduct) -> Prospects {
    let is_chosen = |capability: Capability| tool.arguments.iter().any(|argument| names(argument.role, capability));
    let mut prospects = Prospects { fixed: bare, ..Prospects::default() };
    let chosen = prospects.fixed.effects.extract_if(.., |(effect, _)| is_chosen(effect.capability));
    prospects.always = chosen.map(|(effect, _)| effect.capability).collect();
    prospects.fixed.opaque.take_if(|_| is_chosen(Capability::Exec));
    // A tool that is given a URL to fetch needs only the `network` rule.
    let is_fetch = tool.arguments.iter().any(|argument| argument.role == Role::Url);
    prospects.fixed.effects.retain(|(effect, _)| !is_fetch || effect.capability != Capability::ServiceRead);
    let runs_anything = tool.capabilities.contains(&Capability::Exec) && is_chosen(Capability::Exec);
    let may =
        |capability: &Capability| runs_anything || tool.capabilities.contains(capability) && is_chosen(*capability);
    prospects.sometimes = Capability::ALL.iter().copied().filter(may).collect();
    // SQL is one or another of the three, and a patch is too.
    let is_open = |argument: &pinfold_classify::Argument| matches!(argument.role, Role::Sql | Role::Patch);
    let is_one_of = |capability: Capability| tool.arguments.iter().any(|it| is_open(it) && names(it.role, capability));
    prospects.always.retain(|capability| !is_one_of(*capability));
    prospects
}

/// Whether an argument with this role can name the target of `capability`.
fn names(role: Role, capability: Capability) -> bool {
    let family = match role {
        Role::Path(used) | Role::Filter(used) => return paths::capabilities(used).any(|its| its == capability),
        Role::Patch => "file",
        Role::Url | Role::UrlsInText => "network",
        Role::Command | Role::CommandArguments(_) | Role::Code(_) => "exec",
        Role::Sql | Role::Table => "db",
        Role::Repo | Role::RepoOwner => "repo",
        Role::Recipient => "message",
        Role::WorkingFolder | Role::Language => return false,
    };
    capability.name().starts_with(family)
}
