//! From a reading to a classification: the arguments' roles first, since they say much of the capabilities.

use serde_json::Value;

use crate::capabilities::{Basis, Finding, Findings};
use crate::classification::Classification;
use crate::model::{Model, sigmoid};
use crate::outputs::Outputs;
use crate::reading::{Parameter, Reading};
use crate::siblings::Siblings;
use crate::{capabilities, evidence, features, patterns, roles};

/// The two models.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights<'a> {
    /// Gives an argument's logit of each of [`ROLES`](crate::training::ROLES).
    pub arguments: Model<'a>,
    /// Gives the logits of a tool's [`outputs`](crate::training::outputs).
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
    let chances = |features: Vec<_>| model.predict(&features).logits.into_iter().map(sigmoid).collect();
    features::of_arguments(tool, siblings).map(|(parameter, features)| (parameter, chances(features))).collect()
}

pub(crate) fn infer(weights: &Weights, tool: &Reading, siblings: &Siblings, annotations: &Value) -> Classification {
    let role_chances = role_chances(&weights.arguments, tool, siblings);
    let features = features::of_tool(tool, siblings, &role_chances);
    let prediction = weights.tools.predict(&features);
    let has_path = roles::has_path(&role_chances);
    let mut findings = Findings::of(&patterns::adjust(&prediction.logits, tool, siblings, &role_chances), has_path);
    if tool.only_writes() {
        findings.ensure_a_change();
    }
    let arguments = roles::assign(tool, &role_chances, &findings.capabilities());
    for capability in roles::implied(tool, &role_chances, &arguments, &findings.capabilities()) {
        findings.imply(capability);
    }
    findings.heed(annotations);

    let explain = |finding: &Finding| {
        let Outputs { capability, family, action } = finding.outputs;
        let pushes = |outputs: &[usize]| weights.tools.contributions(&features, &prediction, outputs);
        match finding.basis {
            Some(Basis::Annotation) => format!("{capability}: its annotations say so"),
            Some(Basis::Argument) => format!("{capability}: an argument's role implies it"),
            _ => evidence::of_capability(capability, &features, &pushes(&[family]), action.map(|pair| pushes(&pair))),
        }
    };
    let mut evidence: Vec<String> = findings.given().map(explain).collect();
    let unreadable = capabilities::unreadable(tool);
    let harmless = evidence.is_empty().then_some("nothing says that it touches a file, a service or the machine");
    evidence.extend(unreadable.or(harmless).map(String::from));
    evidence.extend(arguments.iter().map(evidence::of_argument));
    let is_guess = unreadable.is_some();
    Classification {
        capabilities: findings.capabilities(),
        doubts: findings.doubts(is_guess),
        arguments,
        confidence: findings.confidence(is_guess),
        evidence,
    }
}
