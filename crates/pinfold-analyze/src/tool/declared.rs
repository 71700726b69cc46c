//! A policy's `capabilities` and `arguments`, each in place of that half of the classifier's answer.

use pinfold_classify::{Argument, Classification, Language, PathUse, Role};
use pinfold_policy::Capability::{self, Exec, FileDelete, FileRead, FileWrite};
use pinfold_policy::{ArgumentRole, Declaration};

pub(super) fn apply(declaration: &Declaration, tool: &str, guess: &Classification) -> Classification {
    let implied = declaration.arguments.iter().flatten().filter_map(|(_, role)| match role {
        ArgumentRole::PathRead => Some(FileRead),
        ArgumentRole::PathWrite => Some(FileWrite),
        ArgumentRole::PathDelete => Some(FileDelete),
        ArgumentRole::Url => Some(Capability::Network),
        ArgumentRole::Command | ArgumentRole::Code => Some(Exec),
        ArgumentRole::Path | ArgumentRole::Sql | ArgumentRole::Recipient => None,
    });
    let is_guessed = |capability: &Capability| {
        guess.capabilities.contains(capability) || implied.clone().any(|other| other == *capability)
    };
    let capabilities = declaration
        .capabilities
        .clone()
        .unwrap_or_else(|| Capability::ALL.iter().copied().filter(is_guessed).collect());
    let arguments = match &declaration.arguments {
        Some(declared) => {
            let guessed = |pointer: &str| {
                guess.arguments.iter().find(|argument| argument.pointer == pointer).map(|argument| argument.role)
            };
            let argument = |(pointer, role): &(String, ArgumentRole)| Argument {
                pointer: pointer.clone(),
                role: refine(*role, guessed(pointer), &capabilities, tool),
            };
            declared.iter().map(argument).collect()
        }
        None => guess
            .arguments
            .iter()
            .filter_map(|argument| Some(Argument { role: restrict(argument.role, &capabilities)?, ..argument.clone() }))
            .collect(),
    };
    let is_whole = declaration.capabilities.is_some();
    Classification {
        capabilities,
        doubts: if is_whole { Vec::new() } else { guess.doubts.clone() },
        arguments,
        confidence: if is_whole { 1.0 } else { guess.confidence },
        evidence: vec!["the policy says so under [tools]".to_owned()],
    }
}

fn used_by(capabilities: &[Capability], guess: PathUse) -> PathUse {
    let [reads, writes, deletes] =
        [FileRead, FileWrite, FileDelete].map(|capability| capabilities.contains(&capability));
    PathUse { reads, writes, deletes, ..guess }
}

/// A policy's role, with the details that it can't spell out.
fn refine(role: ArgumentRole, guess: Option<Role>, capabilities: &[Capability], tool: &str) -> Role {
    // Unless the classifier knows better, a folder is taken with all that it holds.
    let path = if let Some(Role::Path(path)) = guess { path } else { PathUse { is_tree: true, ..PathUse::default() } };
    let has_file = [FileRead, FileWrite, FileDelete].iter().any(|file| capabilities.contains(file));
    match role {
        ArgumentRole::Path if guess == Some(Role::WorkingFolder) || !has_file && capabilities.contains(&Exec) => {
            Role::WorkingFolder
        }
        ArgumentRole::Path => {
            Role::Path(used_by(if has_file { capabilities } else { &[FileRead, FileWrite, FileDelete] }, path))
        }
        ArgumentRole::PathRead => Role::Path(used_by(&[FileRead], path)),
        ArgumentRole::PathWrite => Role::Path(used_by(&[FileWrite], path)),
        ArgumentRole::PathDelete => Role::Path(used_by(&[FileDelete], path)),
        ArgumentRole::Url => Role::Url,
        ArgumentRole::Command => Role::Command,
        ArgumentRole::Code => match guess {
            Some(known @ Role::Code(Some(_))) => known,
            _ => Role::Code(tool.to_lowercase().split(|c: char| !c.is_alphanumeric()).find_map(language)),
        },
        ArgumentRole::Sql => Role::Sql,
        ArgumentRole::Recipient => Role::Recipient,
    }
}

pub(super) fn language(name: &str) -> Option<Language> {
    match crate::programs::Language::named(name)? {
        crate::programs::Language::Python => Some(Language::Python),
        crate::programs::Language::Shell => Some(Language::Shell),
        crate::programs::Language::JavaScript => Some(Language::JavaScript),
        _ => None,
    }
}

/// A guessed role, as far as the declared capabilities bear it out.
fn restrict(role: Role, capabilities: &[Capability]) -> Option<Role> {
    let has = |family: &str| capabilities.iter().any(|capability| capability.name().starts_with(family));
    let path = |guess: PathUse| {
        let declared = used_by(capabilities, guess);
        let both = PathUse {
            reads: guess.reads && declared.reads,
            writes: guess.writes && declared.writes,
            deletes: guess.deletes && declared.deletes,
            ..guess
        };
        if both.reads || both.writes || both.deletes { both } else { declared }
    };
    match role {
        Role::Path(guess) => has("file").then(|| Role::Path(path(guess))),
        Role::Filter(guess) => has("file").then(|| Role::Filter(path(guess))),
        Role::Patch => has("file").then_some(role),
        Role::WorkingFolder => (has("file") || has("exec") || has("repo")).then_some(role),
        Role::Url | Role::UrlsInText => has("network").then_some(role),
        Role::Command | Role::CommandArguments(_) | Role::Code(_) | Role::Language => has("exec").then_some(role),
        Role::Sql | Role::Table => has("db").then_some(role),
        Role::Repo | Role::RepoOwner | Role::Recipient => Some(role),
    }
}
