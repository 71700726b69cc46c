//! Tools that are classified together.

use crate::classification::Classification;
use crate::definition::Definition;
use crate::features;
use crate::infer::{self, Weights};
use crate::model::{Feature, Model};
use crate::reading::Reading;
use crate::siblings::Siblings;

/// Tools that are each other's siblings.
pub struct Group<'a> {
    tools: Vec<(&'a Definition, Reading<'a>)>,
    siblings: Siblings,
}

impl<'a> Group<'a> {
    /// Reads the tools.
    pub fn of(definitions: impl IntoIterator<Item = &'a Definition>) -> Self {
        let tools: Vec<_> = definitions.into_iter().map(|tool| (tool, Reading::of(tool))).collect();
        Self { siblings: Siblings::of(tools.iter().map(|(_, reading)| reading)), tools }
    }

    /// For each tool, the pointer and the features of each argument that may have a role.
    pub fn argument_features(&self) -> Vec<Vec<(&str, Vec<Feature<'a>>)>> {
        let of = |tool| features::of_arguments(tool, &self.siblings);
        let named = |tool| of(tool).map(|(parameter, features)| (parameter.leaf.pointer.as_str(), features)).collect();
        self.tools.iter().map(|(_, tool)| named(tool)).collect()
    }

    /// The features of each tool, given the model of arguments.
    pub fn tool_features(&self, arguments: &Model) -> Vec<Vec<Feature<'a>>> {
        let of = |tool| features::of_tool(tool, &self.siblings, &infer::role_chances(arguments, tool, &self.siblings));
        self.tools.iter().map(|(_, tool)| of(tool)).collect()
    }

    /// Classifies each tool with these weights.
    pub fn classify(&self, weights: &Weights) -> Vec<Classification> {
        let classify =
            |(tool, reading): &(&Definition, _)| infer::infer(weights, reading, &self.siblings, &tool.annotations);
        self.tools.iter().map(classify).collect()
    }
}
