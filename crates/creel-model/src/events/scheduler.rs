//! Decisions of the embedded scheduler.

use serde::{Deserialize, Serialize};

use super::{Describe, Severity, Subject};
use crate::{ApplicationId, AttemptId, ContainerId, Resources};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SchedulerEvent {
    #[error("Accepted {application} ({name}) from {user}")]
    Accepted { application: ApplicationId, name: String, user: String },
    #[error("Granted {container} with {size} on {node}")]
    Granted { container: ContainerId, size: Resources, node: String },
    #[error("Took back {container}: {reason}")]
    Revoked { container: ContainerId, reason: String },
    #[error("{application} is stuck: {reason}")]
    Starved { application: ApplicationId, reason: String },
    #[error("{attempt} failed: {reason}")]
    AttemptFailed { attempt: AttemptId, reason: String },
    #[error("{application} {outcome}")]
    Ended { application: ApplicationId, outcome: String },
    #[error("The command that submitted {application} exited with {code}")]
    CommandEnded { application: ApplicationId, code: u8 },
    #[error("Node {node} offers {size}")]
    NodeJoined { node: String, size: Resources },
    #[error("Node {node} left: {reason}")]
    NodeLeft { node: String, reason: String },
}

impl Describe for SchedulerEvent {
    fn subject(&self) -> Subject {
        match *self {
            Self::Accepted { application, .. }
            | Self::Starved { application, .. }
            | Self::CommandEnded { application, .. }
            | Self::Ended { application, .. } => Subject::Application(application),
            Self::AttemptFailed { attempt, .. } => Subject::Application(attempt.application),
            Self::Granted { container, .. } | Self::Revoked { container, .. } => {
                Subject::Container(container)
            }
            Self::NodeJoined { .. } | Self::NodeLeft { .. } => Subject::Machine,
        }
    }

    fn severity(&self) -> Severity {
        match self {
            Self::Granted { .. }
            | Self::CommandEnded { .. }
            | Self::Revoked { .. }
            | Self::NodeJoined { .. } => Severity::Detail,
            Self::Accepted { .. } | Self::Ended { .. } | Self::NodeLeft { .. } => Severity::Notice,
            Self::Starved { .. } | Self::AttemptFailed { .. } => Severity::Warning,
        }
    }
}
