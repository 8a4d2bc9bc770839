//! Decisions of the shuffle worker.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Describe, Severity};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WorkerEvent {
    Recovered { folder: PathBuf, committed: usize, resumed: usize, lost: usize },
    PartitionsLost { shuffle: String, count: usize, cause: String },
    ReadFailed { shuffle: String, file: String, cause: String },
    Expired { shuffle: String },
}

impl fmt::Display for WorkerEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recovered { folder, committed, resumed, lost } => write!(
                f,
                "{} holds {committed} committed and {resumed} open shuffle partitions; {lost} were lost before their commit",
                folder.display()
            ),
            Self::PartitionsLost { shuffle, count, cause } => {
                write!(
                    f,
                    "shuffle {shuffle} lost {count} partitions here, and reruns unless they have a second copy: {cause}"
                )
            }
            Self::ReadFailed { shuffle, file, cause } => {
                write!(f, "cannot serve partition {file} of shuffle {shuffle}: {cause}")
            }
            Self::Expired { shuffle } => {
                write!(f, "shuffle {shuffle} has ended, so its data is deleted")
            }
        }
    }
}

impl Describe for WorkerEvent {
    fn severity(&self) -> Severity {
        match self {
            Self::Expired { .. } => Severity::Detail,
            Self::Recovered { lost: 0, .. } => Severity::Notice,
            _ => Severity::Warning,
        }
    }
}
