//! Policy text, and places in it.

use std::ops::Range;
use std::sync::Arc;

use crate::decision::RuleRef;

/// One policy file or preset.
#[derive(Debug)]
pub(crate) struct Source {
    pub name: String,
    pub text: String,
    pub is_preset: bool,
    line_ends: Vec<usize>,
}

impl Source {
    pub(crate) fn new(name: String, text: String, is_preset: bool) -> Arc<Self> {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Arc::new(Self { name, text, is_preset, line_ends })
    }

    pub(crate) fn at(self: &Arc<Self>, span: Range<usize>) -> Place {
        Place { source: Arc::clone(self), span }
    }
}

/// A stretch of a [`Source`].
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub source: Arc<Source>,
    pub span: Range<usize>,
}

impl Place {
    pub(crate) fn line(&self) -> usize {
        self.source.line_ends.partition_point(|end| *end < self.span.start) + 1
    }

    pub(crate) fn text(&self) -> &str {
        self.source.text.get(self.span.clone()).unwrap_or_default()
    }

    pub(crate) fn cite(&self, text: impl Into<String>) -> RuleRef {
        RuleRef { text: text.into(), file: self.source.name.clone(), line: self.line() }
    }
}
