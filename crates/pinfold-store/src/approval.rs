//! A call that has been put to a person.

use serde::{Deserialize, Serialize};

use crate::store::Time;

/// A call that waits for a person, or has their answer. Its text holds no secret that pinfold knows of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// What a person names it by.
    pub id: String,
    /// Where it stands.
    pub state: ApprovalState,
    /// The workspace's path.
    pub workspace: String,
    /// The agent that calls.
    pub agent: String,
    /// The tool.
    pub tool: String,
    /// Its arguments, shortened.
    pub arguments: serde_json::Value,
    /// All that the call would do.
    pub effects: Vec<String>,
    /// Those effects that need the approval.
    pub asked: Vec<String>,
    /// Why.
    pub reason: String,
    /// Stands for the exact call.
    pub digest: String,
    /// What is remembered, if the answer is for always.
    pub keys: Vec<String>,
    /// When it was asked.
    pub created: Time,
    /// When it stops counting.
    pub expires: Time,
    /// How long an answer counts, in milliseconds.
    pub lasts: u64,
}

/// Where an approval stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalState {
    /// Nobody has answered.
    Pending,
    /// The call may run once.
    Approved,
    /// The call is to be told no.
    Rejected,
    /// Such calls may run until this is taken back.
    Remembered,
}
