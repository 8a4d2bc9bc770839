//! Decisions of the shuffle worker.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Describe;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WorkerEvent {}

impl fmt::Display for WorkerEvent {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl Describe for WorkerEvent {}
