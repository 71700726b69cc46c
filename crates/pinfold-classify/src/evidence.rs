//! Findings in words.

use pinfold_policy::{Capability, printable};

use crate::classification::{Argument, PathUse, Role};
use crate::model::{Feature, Source};
use crate::reading::start_of;

/// How many reasons are given for a capability.
const REASONS: usize = 3;

/// The most of a definition's own text that is quoted at once, in bytes. A stranger wrote it.
const LONGEST_QUOTE: usize = 48;

/// Names the words that pushed the model hardest towards a capability's action, and towards its family.
pub(crate) fn of_capability(
    capability: Capability,
    features: &[Feature],
    family: &[f32],
    action: Option<Vec<f32>>,
) -> String {
    let mut sources = action.map(|pushes| strongest(features, &pushes, 1)).unwrap_or_default();
    for source in strongest(features, family, REASONS) {
        if sources.len() < REASONS && !sources.iter().any(|earlier| same(*earlier, source)) {
            sources.push(source);
        }
    }
    let reasons: Vec<String> = sources.into_iter().map(reason).collect();
    format!("{capability}: {}", if reasons.is_empty() { reason(Source::Shape) } else { reasons.join(", ") })
}

/// The sources that pushed hardest, but none that is slight beside the first.
fn strongest<'a>(features: &[Feature<'a>], pushes: &[f32], count: usize) -> Vec<Source<'a>> {
    let mut totals: Vec<(Source, f32)> = Vec::new();
    for (feature, push) in
        features.iter().zip(pushes).filter(|(feature, push)| push.abs() > 0.02 && feature.source != Source::Shape)
    {
        match totals.iter_mut().find(|(source, _)| same(*source, feature.source)) {
            Some((source, total)) => {
                *total += push;
                if matches!((*source, feature.source), (Source::Description(_), _) | (_, Source::Verb(_))) {
                    *source = feature.source;
                }
            }
            None => totals.push((feature.source, *push)),
        }
    }
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    let bar = totals.first().map_or(0.0, |(_, push)| push.max(0.0) / 3.0);
    totals.into_iter().take(count).filter(|(_, push)| *push > bar).map(|(source, _)| source).collect()
}

/// Whether two sources are one word, which then counts once.
fn same(a: Source, b: Source) -> bool {
    use Source::{Description, Name, Verb};
    match (a, b) {
        (Verb(a) | Name(a) | Description(a), Verb(b) | Name(b) | Description(b)) => a.eq_ignore_ascii_case(b),
        _ => a == b,
    }
}

fn reason(source: Source) -> String {
    match source {
        Source::Verb(word) => format!("the verb {}", quote(word)),
        Source::Name(word) => format!("{} in its name", quote(word)),
        Source::Description(word) => format!("{} in its description", quote(word)),
        Source::Server(word) => format!("{} in its server's name", quote(word)),
        Source::Argument(name) => format!("its argument {}", quote(name)),
        Source::Choice(word) => format!("its choice {}", quote(word)),
        Source::Siblings => "the server's other tools".into(),
        Source::Shape => "most tools like it do".into(),
    }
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
