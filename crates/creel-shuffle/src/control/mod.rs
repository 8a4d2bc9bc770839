//! Celeborn's control plane: its RPC, authentication, and a worker's link to the master.

mod admission;
mod auth;
mod client;
mod fetched_secrets;
mod link;
mod master_client;
mod racks;
mod server;
mod settings;
#[cfg(test)]
mod tests;

pub use auth::Authenticator;
pub use client::{CallError, ControlClient};
pub use link::{LinkConfig, LinkStatus, WorkerLink, WorkerReport, WorkerService};

pub(crate) use admission::{Admission, LosesRows};
pub(crate) use auth::{AuthError, Gate, Rights, SecretError, SecretFuture, Secrets};
pub(crate) use fetched_secrets::FetchedSecrets;
pub(crate) use racks::{DEFAULT_RACK, Topology};
pub(crate) use server::{ControlRefusal, Endpoint, NotLeader, RpcServer};
pub(crate) use settings::{Security, checked, positive, with_machine_name};
