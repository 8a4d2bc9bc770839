//! Decisions of the embedded scheduler.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Describe;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SchedulerEvent {}

impl fmt::Display for SchedulerEvent {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl Describe for SchedulerEvent {}
