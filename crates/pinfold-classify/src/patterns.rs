//! What words say together, or by being absent. A sum of their weights can show neither.
//!
//! Each pattern moves the tool model's odds by a fixed amount. Training gives one almost no weight of its own, because
//! the words that make it up already explain the tools that it was trained on.

use pinfold_policy::Capability::{Exec, FileRead, Network, ServiceRead};

use crate::concept::Concepts as C;
use crate::outputs::outputs;
use crate::reading::Reading;
use crate::siblings::Siblings;

/// How far a pattern moves a logit: about twelve times the odds.
const SHIFT: f32 = 2.5;

/// The tool model's logits, moved by the patterns that hold.
pub(crate) fn adjust(logits: &[f32], tool: &Reading, siblings: &Siblings) -> Vec<f32> {
    let is_local = stays_local(tool, siblings);
    let is_about_files = is_local && is_only_of_files(tool, siblings);
    let mut logits = logits.to_vec();
    for of in outputs() {
        let shift = match of.capability {
            Network if is_local => -SHIFT,
            // A family's capabilities share one logit, so one of them stands for all.
            FileRead if is_about_files && acts_on_entries(tool) => SHIFT,
            ServiceRead if is_about_files => -SHIFT,
            Exec if runs_a_program(tool) => SHIFT,
            _ => continue,
        };
        logits.get_mut(of.family).into_iter().for_each(|logit| *logit += shift);
    }
    logits
}

/// Whether it speaks of files, a shell or SQL, and of nothing beyond this machine. Unless it says `local`, nor may its server.
fn stays_local(tool: &Reading, siblings: &Siblings) -> bool {
    let names: C = tool.parameters.iter().map(|parameter| parameter.name.concepts).collect();
    let said = tool.gist() | tool.server.concepts | names;
    let beyond = C::HOSTED | C::REMOTE | C::SANDBOX | C::WEB | C::BROWSER | C::API | C::STORAGE | C::WORLD | C::MODEL;
    let transfers = C::URL | C::HOST | C::UPLOAD | C::DOWNLOAD | C::SEND | C::ID | C::OWNER;
    said.intersects(C::FILE | C::FOLDER | C::LOCAL | C::PATH | C::SHELL | C::SQL)
        && !said.intersects(beyond | transfers)
        && !tool.details.has(C::HOSTED)
        && !tool.names_brand()
        && (tool.gist().contains(C::LOCAL) || !siblings.mostly_speak_of(beyond))
}

/// Whether files are its one topic, so that its `folder` is not an application's.
fn is_only_of_files(tool: &Reading, siblings: &Siblings) -> bool {
    let others = C::TOPICS - (C::FILE | C::FOLDER | C::LOCAL | C::WORKSPACE | C::FORMAT);
    // What it returns, such as a message, is not what it acts on.
    let acts = tool.summary.iter().enumerate().take_while(|(at, word)| *at == 0 || !word.is("return"));
    let said = acts.fold(tool.name.concepts | tool.server.concepts, |all, (_, word)| all | word.concepts);
    !said.intersects(others) && !siblings.mostly_speak_of(others)
}

/// Whether its name is a file or a folder and something done to one. To get or set a folder is only to choose it.
fn acts_on_entries(tool: &Reading) -> bool {
    let verbs = C::CREATE | C::DELETE | C::LIST | C::SEARCH | C::MOVE | C::COPY | C::SAVE;
    tool.name.has(C::FILE | C::FOLDER) && tool.verbs().intersects(verbs)
}

/// Whether a verb of running comes with something that can be run. Reports, queries and workflows are run too.
fn runs_a_program(tool: &Reading) -> bool {
    let programs = C::BUILD | C::SHELL | C::COMMAND | C::CODE | C::PYTHON | C::JAVASCRIPT | C::LANGUAGE;
    let stated = tool.stated_verb().map(|verb| verb.concepts).unwrap_or_default();
    (tool.verbs() | stated).contains(C::RUN) && tool.gist().intersects(programs) && !tool.gist().contains(C::DATABASE)
}
