//! Celeborn's protocols.

#[cfg(test)]
mod captured;
pub mod control;
pub mod data;
