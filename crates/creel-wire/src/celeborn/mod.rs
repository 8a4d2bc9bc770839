//! Celeborn's protocols.

pub mod control;
pub mod data;
