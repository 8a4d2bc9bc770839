//! The node's side of YARN: the container protocol, registration and heartbeats.
//!
//! The embedded scheduler and Hadoop's ResourceManager are reached by the same code, over TCP.

mod admin;
mod config;
pub(crate) mod context;
mod cut_off;
mod decommission;
mod dependents;
mod descriptors;
mod handle;
mod heartbeat;
pub(crate) mod keys;
pub(crate) mod outbox;
mod protocol;
pub(crate) mod reports;
mod request;
pub(crate) mod sizing;

pub use admin::{AdminClient, ClusterNode};
pub use config::NodeConfig;
pub use handle::{Departure, NodeManager, NodeParts, NodeStatus, ResizeError};
