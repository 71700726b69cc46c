//! The settings for approvals, secrets and the log.

use std::time::Duration;

use crate::effect::{Effect, Target};
use crate::policy::Policy;
use crate::secret::SecretPattern;

/// How pinfold asks, redacts and records.
#[derive(Clone, Debug)]
pub struct Upkeep {
    /// How long a call waits for an answer.
    pub approval_timeout: Duration,
    /// How long a question and its answer count.
    pub approval_expires: Duration,
    /// Whether a call may ask on its own terminal.
    pub prompts: bool,
    /// Whether the well-known forms of secrets count.
    pub finds_known_secrets: bool,
    /// The user's own forms.
    pub secrets: Vec<SecretPattern>,
    /// The size of a full file of the log.
    pub log_size: u64,
    /// How many are kept.
    pub log_files: u64,
    /// Whether each record is flushed to the disk.
    pub syncs_log: bool,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            approval_timeout: Duration::from_mins(2),
            approval_expires: Duration::from_mins(15),
            prompts: true,
            finds_known_secrets: true,
            secrets: Vec::new(),
            log_size: 16 << 20,
            log_files: 64,
            syncs_log: false,
        }
    }
}

impl Policy {
    /// Of the workspace's settings and the user's, each the more careful.
    pub fn upkeep(&self) -> Upkeep {
        let stricter = |a: Upkeep, b: Upkeep| Upkeep {
            approval_timeout: a.approval_timeout.min(b.approval_timeout),
            approval_expires: a.approval_expires.min(b.approval_expires),
            prompts: a.prompts && b.prompts,
            finds_known_secrets: a.finds_known_secrets || b.finds_known_secrets,
            secrets: [a.secrets, b.secrets].concat(),
            log_size: a.log_size.max(b.log_size),
            log_files: a.log_files.max(b.log_files),
            syncs_log: a.syncs_log || b.syncs_log,
        };
        self.layers.iter().map(|layer| layer.upkeep.clone()).reduce(stricter).unwrap_or_default()
    }

    /// Whether `send_to` lets a secret go where `effect` leads.
    pub fn may_send_secrets(&self, effect: &Effect) -> bool {
        let Target::Endpoint(endpoint) = &effect.target else { return false };
        self.layers.iter().all(|layer| layer.secrets_go_to.iter().any(|host| host.matches(endpoint, true)))
    }
}
