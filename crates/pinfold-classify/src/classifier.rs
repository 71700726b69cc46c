//! The way in: a list of definitions to their classifications.

use std::sync::Arc;

use crate::builtin::builtin;
use crate::classification::Classification;
use crate::definition::Definition;

/// Classifies tools.
#[derive(Debug, Default)]
pub struct Classifier {
    _private: (),
}

impl Classifier {
    /// Classifies each tool, in order. Tools with the same `server` are siblings.
    pub fn classify(&self, tools: &[Definition]) -> Vec<Arc<Classification>> {
        tools.iter().map(|tool| Arc::new(builtin(&tool.name).unwrap_or_default())).collect()
    }
}
