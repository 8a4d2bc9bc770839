//! Decisions of the shuffle master, and of a worker's link to it.

use serde::{Deserialize, Serialize};

use super::{Describe, Severity};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MasterEvent {
    #[error("Worker {worker} joined, in rack {rack}.")]
    WorkerJoined { worker: String, rack: String },
    #[error("Worker {worker} gets no new slots: {reason}.")]
    WorkerExcluded { worker: String, reason: String },
    #[error("Worker {worker} gets slots again.")]
    WorkerReadmitted { worker: String },
    #[error("Worker {worker} is gone: {reason}.")]
    WorkerLost { worker: String, reason: String },
    #[error("Shuffle {shuffle} got slots for {partitions} partitions on {workers} workers.")]
    SlotsOffered { shuffle: String, partitions: usize, workers: usize },
    #[error("Shuffle {shuffle} got no slots: {reason}.")]
    SlotsRefused { shuffle: String, reason: String },
    #[error(
        "Shuffle {shuffle} keeps both copies in one rack, since no other has a worker available."
    )]
    RacksIgnored { shuffle: String },
    #[error("Kept {shuffles} shuffles on worker {worker} of which this master has no record.")]
    ShufflesAdopted { worker: String, shuffles: usize },
    #[error(
        "Application {application} stopped sending heartbeats, so its {shuffles} shuffles will be deleted."
    )]
    ApplicationExpired { application: String, shuffles: usize },
    #[error("Application {application} is told to stop: {reason}.")]
    ApplicationInterrupted { application: String, reason: String },
    #[error("This master leads its group.")]
    Elected,
    #[error("This master no longer leads its group.")]
    SteppedDown,
    #[error("An operator asked for {request}: {subjects}.")]
    OperatorAsked { request: String, subjects: String },
    #[error("The shuffle worker registered with the master at {master}, in rack {rack}.")]
    JoinedMaster { master: String, rack: String },
    /// A worker's own account of a decommission or a stop.
    #[error("The shuffle worker is now {state}: {reason}.")]
    WorkerStateChanged { state: String, reason: String },
}

impl Describe for MasterEvent {
    fn severity(&self) -> Severity {
        match self {
            Self::SlotsOffered { .. } => Severity::Detail,
            Self::WorkerJoined { .. }
            | Self::WorkerReadmitted { .. }
            | Self::Elected
            | Self::OperatorAsked { .. }
            | Self::JoinedMaster { .. }
            | Self::WorkerStateChanged { .. } => Severity::Notice,
            _ => Severity::Warning,
        }
    }
}
