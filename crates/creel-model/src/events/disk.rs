//! Changes in a folder's health.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Describe, Severity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Healthy,
    /// It takes no new data, but what it holds can be read and deleted.
    Full,
    Broken,
    /// A probe has not come back. Any thread that touches the folder may block for good.
    Hung,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum DiskEvent {
    Changed { folder: PathBuf, condition: Condition, reason: String },
}

impl fmt::Display for DiskEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Changed { folder, condition, reason } = self;
        let folder = folder.display();
        match condition {
            Condition::Healthy => write!(f, "{folder} is in use again"),
            Condition::Full => write!(f, "{folder} is full and takes no new data: {reason}"),
            Condition::Broken => write!(f, "{folder} is broken and out of use: {reason}"),
            Condition::Hung => write!(f, "{folder} hangs and is out of use: {reason}"),
        }
    }
}

impl Describe for DiskEvent {
    fn severity(&self) -> Severity {
        match self {
            Self::Changed { condition: Condition::Healthy, .. } => Severity::Notice,
            Self::Changed { .. } => Severity::Warning,
        }
    }
}
