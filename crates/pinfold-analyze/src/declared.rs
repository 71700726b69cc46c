//! The effects of a tool whose `capabilities` and `arguments` the policy spells out.

use std::path::Path;

use pinfold_policy::{ArgumentRole, Capability, Command, Declaration, Effect, Target};
use serde_json::Value;
use url::Url;

use crate::pointer::select;
use crate::{Analysis, AnalysisError, Context};

/// How many values of one argument are judged.
const MAX_VALUES: usize = 2000;

const FILE: [Capability; 3] = [Capability::FileRead, Capability::FileWrite, Capability::FileDelete];
const DB: [Capability; 3] = [Capability::DbRead, Capability::DbWrite, Capability::DbDelete];

pub(crate) fn add(
    analysis: &mut Analysis,
    declaration: &Declaration,
    arguments: &Value,
    context: Context<'_>,
) -> Result<(), AnalysisError> {
    let declared = declaration.capabilities.as_deref().unwrap_or_default();
    let mut targeted = Vec::new();
    for (pointer, role) in declaration.arguments.iter().flatten() {
        let capabilities = capabilities_of(*role, declared);
        let mut values = select(arguments, pointer);
        if *role != ArgumentRole::Command {
            values = values
                .into_iter()
                .flat_map(|value| value.as_array().map_or(vec![value], |list| list.iter().collect()))
                .collect();
        }
        if values.len() > MAX_VALUES {
            return Err(AnalysisError(format!("`{pointer}` has more than {MAX_VALUES} values")));
        }
        for (value, capability) in
            values.iter().flat_map(|value| capabilities.iter().map(move |capability| (value, *capability)))
        {
            let effects = effects_of(*role, capability, value, context);
            effects
                .map_err(|cause| AnalysisError(format!("`{pointer}`: {cause}")))?
                .into_iter()
                .for_each(|effect| analysis.add(effect));
            targeted.push(capability);
        }
    }
    for capability in declared.iter().filter(|capability| !targeted.contains(capability)) {
        match declaration.hosts.as_slice() {
            hosts @ [_, ..] if *capability == Capability::Network => {
                hosts.iter().for_each(|host| analysis.add(Effect::network(Target::Endpoint(host.clone()))));
            }
            _ => analysis.add(Effect::unseen(*capability)),
        }
    }
    analysis.is_opaque |= analysis.effects.iter().any(|effect| effect.capability == Capability::Exec);
    Ok(())
}

/// What is done to an argument. A role that leaves that open takes the tool's word, or else the widest reading.
fn capabilities_of(role: ArgumentRole, declared: &[Capability]) -> Vec<Capability> {
    let among = |family: [Capability; 3]| {
        let named: Vec<Capability> = family.into_iter().filter(|capability| declared.contains(capability)).collect();
        if named.is_empty() { family.into() } else { named }
    };
    match role {
        // Where a program runs is a path too, and the program is judged apart.
        ArgumentRole::Path
            if declared.contains(&Capability::Exec) && !FILE.iter().any(|file| declared.contains(file)) =>
        {
            vec![Capability::FileRead]
        }
        ArgumentRole::Path => among(FILE),
        ArgumentRole::PathRead => vec![Capability::FileRead],
        ArgumentRole::PathWrite => vec![Capability::FileWrite],
        ArgumentRole::PathDelete => vec![Capability::FileDelete],
        ArgumentRole::Url => vec![Capability::Network],
        ArgumentRole::Command | ArgumentRole::Code => vec![Capability::Exec],
        ArgumentRole::Sql => among(DB),
        ArgumentRole::Recipient => vec![Capability::MessageSend],
    }
}

fn effects_of(
    role: ArgumentRole,
    capability: Capability,
    value: &Value,
    context: Context<'_>,
) -> Result<Vec<Effect>, String> {
    let unseen = Effect::unseen(capability);
    Ok(match (role, value) {
        (ArgumentRole::Command, _) => {
            vec![command(value, context).map_or(unseen, |target| Effect { capability, target })]
        }
        (ArgumentRole::Url, Value::String(text)) => match local_file(text) {
            Some(path) => files(Capability::FileRead, &path, context)?,
            None => vec![endpoint(text).map_or(unseen, Effect::network)],
        },
        (ArgumentRole::Recipient, Value::String(text)) => {
            let names = text.split([',', ';']).map(|name| Target::Name(name.trim().to_owned()));
            names.map(|target| Effect { capability, target }).collect()
        }
        (ArgumentRole::Recipient, Value::Number(number)) => {
            vec![Effect { capability, target: Target::Name(number.to_string()) }]
        }
        (_, Value::String(text)) if FILE.contains(&capability) => {
            files(capability, local_file(text).as_deref().unwrap_or(text), context)?
        }
        _ => vec![unseen],
    })
}

fn files(capability: Capability, text: &str, context: Context<'_>) -> Result<Vec<Effect>, String> {
    let path = context.machine.expand_home(Path::new(text));
    let effect = Effect::file(capability, context.folder, &path).map_err(|error| error.to_string())?;
    // The tool may take this for a glob.
    let is_glob = text.contains(['*', '?']);
    Ok(std::iter::once(effect).chain(is_glob.then(|| Effect::unseen(capability))).collect())
}

fn local_file(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "file")?;
    url.to_file_path().ok()?.into_os_string().into_string().ok()
}

/// A URL, or a host with or without a path after it.
fn endpoint(text: &str) -> Option<Target> {
    let text = text.trim();
    // Parsers disagree on where such a URL's host ends.
    if text.contains(['\\', '\n', '\r', '\t']) {
        return None;
    }
    let endpoint = text.parse().or_else(|_| format!("https://{text}").parse());
    endpoint.ok().map(Target::Endpoint)
}

/// A list of words, or a line that a shell would only split into words.
fn command(value: &Value, context: Context<'_>) -> Option<Target> {
    let words = match value {
        Value::String(line) if !line.contains(|c| "|&;<>()$`*?[{~#!\n".contains(c)) => shlex::split(line)?,
        Value::Array(words) => words.iter().map(|word| word.as_str().map(str::to_owned)).collect::<Option<_>>()?,
        _ => return None,
    };
    let is_assignment = words.first()?.contains('=');
    Command::new(words, context.folder, context.machine).filter(|_| !is_assignment).map(Target::Command)
}
