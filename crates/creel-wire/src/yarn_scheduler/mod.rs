//! The protocols in which clients and application masters talk to a ResourceManager.
//!
//! Fields are declared as in [`crate::yarn`].

pub mod client;
pub mod master;
mod reports;

pub use reports::*;
