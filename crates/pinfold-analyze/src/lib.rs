//! Turns a call into effects. What can't be read from it is an unseen target, never an absent one.
//!
//! This crate is internal to pinfold. The stable API is the `pinfold` crate.

#![forbid(unsafe_code)]

mod files;
mod findings;
mod limits;
mod network;
mod patch;
mod programs;
mod python;
mod resource;
mod secrets;
mod shell;
mod sql;
mod text;
mod tool;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

pub use pinfold_classify::{Argument, Classification, Definition, Language, PathUse, Role, read_definitions};
use pinfold_policy::{Caller, Capability, Conduct, Effect, Objection, Policy, Prospects, Verdict};

pub use crate::files::MAX_REPORTED;
use crate::findings::Findings;
pub use crate::limits::SOURCE as MAX_SOURCE;
use crate::programs::{Process, Rank};
pub use crate::secrets::{REDACTED, Redactor, Secrets};
pub use crate::tool::Catalog;
pub use crate::tool::shell::ShellArgument;

/// Why a call can't be judged. Such a call is denied.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AnalysisError(String);

/// Who makes a call, where, and under which rules. The rules say how far a tree must be looked through.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The policy.
    pub policy: &'a Arc<Policy>,
    /// The agent, the tool and its arguments.
    pub caller: Caller<'a>,
    /// Where relative paths start.
    pub folder: &'a Path,
}

impl Context<'_> {
    /// What the caller's call of its tool would do.
    pub fn call(self, catalog: &Catalog) -> Result<Conduct, AnalysisError> {
        tool::analyze(self, catalog)
    }

    /// The caller's tool as the policy describes it, and what its calls do. `guess` is the classifier's answer.
    pub fn prospects(self, guess: &Classification) -> Result<(Classification, Prospects), AnalysisError> {
        tool::prospects(self, guess)
    }

    /// The argument with the call's command, if to run that is all that the call does.
    pub fn shell_argument(self, catalog: &Catalog) -> Option<ShellArgument> {
        tool::shell::argument(self, catalog)
    }

    /// What reading the MCP resource at `uri` would do.
    pub fn resource(self, uri: &str) -> Result<Conduct, AnalysisError> {
        self.read(|findings, _| resource::read(findings, uri))
    }

    /// What opening each file and folder beneath `root` would come to.
    pub fn beneath(self, root: &Path) -> Result<Conduct, AnalysisError> {
        let all = files::Selection { handed_on: Some(false), ..files::Selection::default() };
        self.read(|findings, _| findings.walk(Capability::FileRead, root, root, &all))
    }

    /// What a program would do with these words, which no shell reads.
    pub fn command(self, words: &[String]) -> Result<Conduct, AnalysisError> {
        self.read(|findings, process| drop(programs::run(findings, words, process, Rank::Main)))
    }

    /// What source code would do with these arguments. The `file` that it is from needs no allow, but a deny holds.
    pub fn code(
        self,
        source: &str,
        language: Language,
        arguments: &[String],
        file: Option<&Path>,
    ) -> Result<Conduct, AnalysisError> {
        let reading = file.and_then(|file| Effect::file(Capability::FileRead, self.folder, file).ok());
        // Nothing of a forbidden file may show, as it would among the effects.
        if let Some(reading) =
            reading.as_ref().filter(|it| self.policy.judge(self.caller).objection_to(it) >= Some(Objection::Named))
            && self.policy.judge(self.caller).verdict(reading) == Verdict::Deny
        {
            return Ok(Conduct { effects: vec![(reading.clone(), None)], ..Conduct::default() });
        }
        self.read(|findings, process| {
            reading.into_iter().for_each(|reading| findings.add_if(Objection::Named, reading));
            match language {
                Language::Shell => {
                    programs::note(findings, &["sh".to_owned()], process, Rank::Incidental);
                    shell::read(findings, source, arguments, process);
                }
                _ => tool::run_code(findings, source, Some(language), process),
            }
        })
    }

    fn read(self, work: impl FnOnce(&mut Findings<'_>, &Process)) -> Result<Conduct, AnalysisError> {
        let mut findings = Findings::new(self.policy, self.caller, self.folder);
        let process = Process::in_folder(Some(self.folder.to_owned()));
        // The parsers are others' code, and are given hostile text.
        let done = catch_unwind(AssertUnwindSafe(|| work(&mut findings, &process)));
        done.map_err(|_| AnalysisError("reading it failed, which is a bug in pinfold".to_owned()))?;
        findings.finish()
    }
}
