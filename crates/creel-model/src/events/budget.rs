//! Decisions about the machine's one budget.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Describe;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BudgetEvent {}

impl fmt::Display for BudgetEvent {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

impl Describe for BudgetEvent {}
