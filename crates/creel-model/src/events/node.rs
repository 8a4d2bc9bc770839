//! The node's dealings with its ResourceManager.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Describe;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum NodeEvent {}

impl fmt::Display for NodeEvent {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl Describe for NodeEvent {}
