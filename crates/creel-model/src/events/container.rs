//! Steps in a container's life.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Describe;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ContainerEvent {}

impl fmt::Display for ContainerEvent {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl Describe for ContainerEvent {}
