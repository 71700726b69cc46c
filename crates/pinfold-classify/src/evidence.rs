//! Findings in words.

use pinfold_policy::{Capability, printable};

use crate::classification::{Argument, PathUse, Role};
use crate::model::{Feature, Source};
use crate::reading::start_of;

/// How many reasons are given for a capability.
const REASONS: usize = 3;

/// The most of a definition's own text that is quoted at once, in bytes. A stranger wrote it.
const LONGEST_QUOTE: usize = 48;

/// Names the words that pushed the model hardest towards a capability.
pub(crate) fn of_capability(capability: Capability, features: &[Feature], pushes: &[f32], is_hinted: bool) -> String {
    let mut totals: Vec<(Source, f32)> = Vec::new();
    for (feature, push) in features.iter().zip(pushes) {
        match totals.iter_mut().find(|(source, _)| same(*source, feature.source)) {
            Some((_, total)) => *total += push,
            None => totals.push((feature.source, *push)),
        }
    }
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    let strongest = totals.first().map_or(0.0, |(_, push)| *push);
    let found =
        totals.iter().filter(|(_, push)| *push > strongest.max(0.0) / 5.0).filter_map(|(source, _)| reason(*source));
    let reasons: Vec<String> =
        is_hinted.then(|| "its annotations".into()).into_iter().chain(found).take(REASONS).collect();
    format!("{capability}: {}", if reasons.is_empty() { "most tools like it do".into() } else { reasons.join(", ") })
}

/// Whether two sources are one word, which then counts once.
fn same(a: Source, b: Source) -> bool {
    use Source::{Description, Name, Verb};
    match (a, b) {
        (Verb(a) | Name(a) | Description(a), Verb(b) | Name(b) | Description(b)) => a.eq_ignore_ascii_case(b),
        _ => a == b,
    }
}

fn reason(source: Source) -> Option<String> {
    Some(match source {
        Source::Verb(word) | Source::Name(word) | Source::Description(word) => format!("it says {}", quote(word)),
        Source::Server(word) => format!("{} in its server's name", quote(word)),
        Source::Argument(name) => format!("its argument {}", quote(name)),
        Source::Choice(word) => format!("its choice {}", quote(word)),
        Source::Siblings => "the server's other tools".into(),
        Source::Shape => return None,
    })
}

pub(crate) fn of_argument(argument: &Argument) -> String {
    let role = match argument.role {
        Role::Path(path) => format!("a path that is {}", uses(path)),
        Role::Filter(path) => format!("a glob of the files that are {}", uses(path)),
        Role::WorkingFolder => "the folder that it works in".into(),
        Role::Patch => "a patch that names its files".into(),
        Role::Url => "an address that it contacts".into(),
        Role::UrlsInText => "text with addresses that it contacts".into(),
        Role::Command => "a command that it runs".into(),
        Role::CommandArguments(program) => format!("the arguments of {}", program.unwrap_or("the command")),
        Role::Code(_) => "code that it runs".into(),
        Role::Language => "the language of the code".into(),
        Role::Sql => "SQL that it runs".into(),
        Role::Table => "a table".into(),
        Role::RepoOwner => "the owner of a repository".into(),
        Role::Repo => "a repository".into(),
        Role::Recipient => "a recipient or a channel".into(),
    };
    format!("{} is {role}", quote(&argument.pointer))
}

fn uses(path: PathUse) -> String {
    let uses = [(path.reads, "read"), (path.writes, "written"), (path.deletes, "deleted")];
    let uses: Vec<&str> = uses.into_iter().filter_map(|(is_done, name)| is_done.then_some(name)).collect();
    uses.join(" or ") + if path.is_tree { ", with all beneath it" } else { "" }
}

fn quote(text: &str) -> String {
    format!("`{}{}`", printable(start_of(text, LONGEST_QUOTE)), if text.len() > LONGEST_QUOTE { "…" } else { "" })
}
