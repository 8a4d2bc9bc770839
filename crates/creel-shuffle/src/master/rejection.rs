//! Why the master turns a request down.

use creel_model::settings::keys::master as keys;
use creel_wire::celeborn::control::ControlError;
use creel_wire::celeborn::data::NameError;

use crate::control::LosesRows;

/// Its text goes to the application or the worker that asked.
#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Protocol(#[from] ControlError),
    #[error(transparent)]
    Client(#[from] LosesRows),
    #[error("{0} is not registered with the master")]
    Unregistered(String),
    #[error("a secret has 1 to {0} bytes")]
    SecretLength(usize),
    #[error("it is already registered, with another secret")]
    OtherSecret,
    #[error("the master already has {0} applications")]
    TooManyApplications(usize),
    #[error("an application may have {0} shuffles at once")]
    TooManyShuffles(usize),
    #[error("a shuffle may have {limit} partitions, and not {asked}")]
    TooManyPartitions { limit: usize, asked: usize },
    #[error("a partition's number is negative")]
    NegativePartition,
    #[error("the master's dynamic settings have no tag {0:?}; check celeborn.tags.tagsExpr")]
    UnknownTag(String),
    #[error("the master knows no worker {0}; `creel workers` lists them")]
    UnknownWorker(String),
    #[error("{0} is already stopping, and cannot be called back")]
    Stopping(String),
    #[error("creel keeps shuffles on workers only; add HDD to celeborn.storage.availableTypes")]
    RemoteStorage,
    #[error("{0} does not match {key}", key = keys::ALLOWED_HOSTS.key())]
    HostNotAllowed(String),
    #[error("{0} matches {key}", key = keys::DENIED_HOSTS.key())]
    HostDenied(String),
    #[error("the master already has {0} workers")]
    TooManyWorkers(usize),
    #[error("a worker may have {limit} disks, and not {asked}")]
    TooManyDisks { limit: usize, asked: usize },
}
