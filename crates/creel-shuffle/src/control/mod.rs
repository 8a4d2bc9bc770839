//! Celeborn's control plane: its RPC, authentication, and a worker's link to the master.

mod auth;
mod client;
mod frames;
mod link;
mod master_client;
mod racks;
mod server;
mod settings;
#[cfg(test)]
mod tests;

pub use auth::{Authenticator, Gate};
pub use client::{CallError, ControlClient};
pub use link::{LinkConfig, LinkStatus, WorkerLink, WorkerReport, WorkerService};
pub use master_client::MasterClient;
pub use server::ParkedConnection;

pub(crate) use auth::{SecretFuture, Secrets};
pub(crate) use racks::{DEFAULT_RACK, Topology};
pub(crate) use server::{Caller, Endpoint, Refusal, RpcServer};
pub(crate) use settings::{Security, positive, with_machine_name};
