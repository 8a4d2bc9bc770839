//! The shuffle worker and master, and the node-local shuffle services.

pub mod control;
pub mod master;
pub mod node_local;
pub mod worker;
