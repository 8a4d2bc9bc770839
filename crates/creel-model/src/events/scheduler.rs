//! Decisions of the embedded scheduler.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Describe, Severity, Subject};
use crate::{ApplicationId, AttemptId, ContainerId, Resources};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SchedulerEvent {
    Accepted { application: ApplicationId, name: String, user: String },
    Granted { container: ContainerId, size: Resources, node: String },
    Revoked { container: ContainerId, reason: String },
    Starved { application: ApplicationId, reason: String },
    AttemptFailed { attempt: AttemptId, reason: String },
    Ended { application: ApplicationId, outcome: String },
    NodeJoined { node: String, size: Resources },
    NodeLeft { node: String, reason: String },
}

impl fmt::Display for SchedulerEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted { application, name, user } => {
                write!(f, "Accepted {application} ({name}) from {user}")
            }
            Self::Granted { container, size, node } => {
                write!(f, "Granted {container} with {size} on {node}")
            }
            Self::Revoked { container, reason } => write!(f, "Took back {container}: {reason}"),
            Self::Starved { application, reason } => write!(f, "{application} is stuck: {reason}"),
            Self::AttemptFailed { attempt, reason } => write!(f, "{attempt} failed: {reason}"),
            Self::Ended { application, outcome } => write!(f, "{application} {outcome}"),
            Self::NodeJoined { node, size } => write!(f, "Node {node} offers {size}"),
            Self::NodeLeft { node, reason } => write!(f, "Node {node} left: {reason}"),
        }
    }
}

impl Describe for SchedulerEvent {
    fn subject(&self) -> Subject {
        match *self {
            Self::Accepted { application, .. }
            | Self::Starved { application, .. }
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
            Self::Granted { .. } | Self::Revoked { .. } | Self::NodeJoined { .. } => {
                Severity::Detail
            }
            Self::Accepted { .. } | Self::Ended { .. } | Self::NodeLeft { .. } => Severity::Notice,
            Self::Starved { .. } | Self::AttemptFailed { .. } => Severity::Warning,
        }
    }
}
