//! From a reading to a classification: the arguments' roles first, since they say much of the capabilities.

use pinfold_policy::Capability;
use serde_json::Value;

use crate::classification::Classification;
use crate::model::Model;
use crate::reading::{Parameter, Reading};
use crate::siblings::Siblings;
use crate::{capabilities, evidence, features, roles};

/// The two models.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights<'a> {
    /// Gives an argument's chance of each of [`ROLES`](crate::training::ROLES).
    pub arguments: Model<'a>,
    /// Gives a tool's chance of each of [`outputs`](crate::training::outputs).
    pub tools: Model<'a>,
}

impl<'a> Weights<'a> {
    /// Reads one model after the other.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (arguments, rest) = Model::read(bytes)?;
        Some(Self { arguments, tools: Model::read(rest)?.0 })
    }
}

/// For each argument that may have a role, its chance of each.
pub(crate) type RoleChances<'r, 'a> = Vec<(&'r Parameter<'a>, Vec<f32>)>;

pub(crate) fn role_chances<'r, 'a>(model: &Model, tool: &'r Reading<'a>, siblings: &Siblings) -> RoleChances<'r, 'a> {
    let around = features::around_arguments(tool, siblings);
    let candidates = tool.parameters.iter().filter(|parameter| features::may_have_role(parameter));
    candidates.map(|parameter| (parameter, model.predict(&features::of_argument(parameter, &around)).chances)).collect()
}

pub(crate) fn infer(weights: &Weights, tool: &Reading, siblings: &Siblings, annotations: &Value) -> Classification {
    let role_chances = role_chances(&weights.arguments, tool, siblings);
    let features = features::of_tool(tool, siblings, &role_chances);
    let prediction = weights.tools.predict(&features);
    let choice = capabilities::choose(tool, &prediction.chances, annotations);
    let arguments = roles::assign(tool, &role_chances, &choice.capabilities);

    let explain = |capability: &Capability| {
        let output = Capability::ALL.iter().position(|other| other == capability).unwrap_or_default();
        let contributions = weights.tools.contributions(&features, &prediction, output);
        evidence::of_capability(*capability, &features, &contributions, choice.hinted.contains(capability))
    };
    let mut evidence: Vec<String> = choice.capabilities.iter().map(explain).collect();
    evidence.extend(arguments.iter().map(evidence::of_argument));
    evidence.extend(choice.remark.map(String::from));
    Classification {
        capabilities: choice.capabilities,
        doubts: choice.doubts,
        arguments,
        confidence: choice.confidence,
        evidence,
    }
}
