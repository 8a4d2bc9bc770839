//! The node's side of YARN: the container protocol, registration and heartbeats.

mod client;

pub use client::NodeClient;
