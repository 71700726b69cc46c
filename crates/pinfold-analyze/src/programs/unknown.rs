//! What the words of a program give away when the table doesn't explain them.

use pinfold_policy::{Capability, Effect, Objection, Target};

use super::invocation::{Invocation, reading};
use super::{Language, Process, Rank, command, is_known, run, run_code, table};
use crate::findings::Findings;
use crate::text;

/// The arguments of a program that isn't in the table, for what they give away.
pub(super) fn guess(findings: &mut Findings<'_>, arguments: &[String], process: &Process) {
    let before = std::iter::once("--").chain(arguments.iter().map(String::as_str));
    for (at, (word, before)) in arguments.iter().zip(before).enumerate() {
        let (name, value) = word.split_once('=').filter(|(name, _)| !name.contains('/')).unwrap_or((before, word));
        if !is_about_text(name) {
            findings.evidence(Capability::FileRead, process.folder.as_deref(), value.trim_start_matches('@'));
        }
        // It may be a wrapper.
        if let Some(name) = table::known_as(word)
            .filter(|_| (text::is_among(before, "-- -c run exec") || before.contains('=')) && findings.step())
        {
            let words = arguments.get(at..).unwrap_or_default();
            let plain = Invocation::new(name, words.get(1..).unwrap_or_default()).map(|known| reading(&known.plain));
            let command = command(findings, words, process, plain.into_iter().collect()).map(Target::Command);
            command
                .into_iter()
                .for_each(|target| findings.add_if(Objection::Named, Effect { capability: Capability::Exec, target }));
        }
    }
}

/// The arguments of a wrapper whose options aren't in the table: any word may start the command, or be it.
pub(super) fn launches(findings: &mut Findings<'_>, arguments: &[String], process: &Process) {
    if arguments.iter().any(|word| word.contains(text::is_open)) {
        findings.anything();
    }
    for (at, word) in arguments.iter().enumerate() {
        let (first, rest) = word.split_once(' ').map_or((word.as_str(), None), |(first, rest)| (first, Some(rest)));
        let name = first.rsplit('/').next().unwrap_or(first);
        if is_known(name) || findings.machine().find_program(name.as_ref()).is_some() {
            match rest {
                Some(_) => run_code(findings, word, Language::Shell, process),
                None => run(findings, arguments.get(at..).unwrap_or_default(), process, Rank::Subordinate),
            };
            // It has taken the rest as its own arguments.
            if rest.is_none() && arguments.get(at + 1).is_none_or(|next| !is_known(next)) {
                break;
            }
        }
    }
}

/// Whether an option's name says that its value is only spoken of.
pub(super) fn is_about_text(option: &str) -> bool {
    let words = ["ignore", "exclude", "skip", "omit", "message", "title", "body", "description", "grep", "pattern"];
    option.starts_with('-') && words.iter().any(|word| option.contains(word)) && !option.contains("file")
}
