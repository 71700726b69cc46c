//! Turns a tool call into effects. What can't be read from the call is an unseen target, never an absent one.
//!
//! This crate is internal to pinfold. The stable API is the `pinfold` crate.

#![forbid(unsafe_code)]

mod declared;
mod pointer;

use std::path::Path;

use pinfold_policy::{Capability, Declaration, Effect, Machine};
use serde_json::Value;

/// What a call would do.
#[derive(Debug, Default)]
pub struct Analysis {
    /// Its effects, each once.
    pub effects: Vec<Effect>,
    /// Whether it also starts a program that could do anything.
    pub is_opaque: bool,
}

/// Why a call can't be judged. Such a call is denied.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AnalysisError(String);

/// Where a call is made.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Where relative paths start.
    pub folder: &'a Path,
    /// The user's environment.
    pub machine: &'a Machine,
}

/// The effects of a call to a tool that the policy describes by `declarations`.
pub fn analyze(
    declarations: &[&Declaration],
    arguments: &Value,
    context: Context<'_>,
) -> Result<Analysis, AnalysisError> {
    let mut analysis = Analysis::default();
    for declaration in declarations {
        declared::add(&mut analysis, declaration, arguments, context)?;
    }
    if declarations.iter().all(|declaration| declaration.capabilities.is_none()) {
        // Nothing says what this tool does, so it might do anything.
        let all = Capability::ALL.iter().filter(|capability| **capability != Capability::Tool);
        all.for_each(|capability| analysis.add(Effect::unseen(*capability)));
    }
    Ok(analysis)
}

impl Analysis {
    fn add(&mut self, effect: Effect) {
        if !self.effects.contains(&effect) {
            self.effects.push(effect);
        }
    }
}
