//! YARN's protocols: Hadoop RPC, the node's side of YARN, and its logs.

#![cfg_attr(test, allow(clippy::disallowed_types, reason = "tests play peers on bare sockets"))]

pub mod aggregation;
#[doc(hidden)]
pub mod fuzzing;
mod java_regex;
pub mod node;
pub mod rpc;
pub mod security;
pub mod timeline;
pub mod web;
