//! YARN's records, tokens and node protocols.
//!
//! Each message declares only the fields that creel uses. Nearly all are optional on the wire. One
//! marked `required` here is always sent, and reads as its default when a peer leaves it out.

pub mod admin;
pub mod container_management;
mod launch;
mod records;
pub mod resource_tracker;
pub mod tokens;

pub use launch::*;
pub use records::*;
