//! Decisions of the shuffle master, and of a worker's link to it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Describe, Severity};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MasterEvent {
    WorkerJoined {
        worker: String,
        rack: String,
    },
    WorkerExcluded {
        worker: String,
        reason: String,
    },
    WorkerReadmitted {
        worker: String,
    },
    WorkerLost {
        worker: String,
        reason: String,
    },
    SlotsOffered {
        shuffle: String,
        partitions: usize,
        workers: usize,
    },
    SlotsRefused {
        shuffle: String,
        reason: String,
    },
    RacksIgnored {
        shuffle: String,
    },
    ShufflesAdopted {
        worker: String,
        shuffles: usize,
    },
    ApplicationExpired {
        application: String,
        shuffles: usize,
    },
    ApplicationInterrupted {
        application: String,
        reason: String,
    },
    JoinedMaster {
        master: String,
        rack: String,
    },
    /// A worker's own account of a decommission or a stop.
    WorkerStateChanged {
        state: String,
        reason: String,
    },
}

impl fmt::Display for MasterEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WorkerJoined { worker, rack } => {
                write!(f, "Worker {worker} joined, in rack {rack}.")
            }
            Self::WorkerExcluded { worker, reason } => {
                write!(f, "Worker {worker} gets no new slots: {reason}.")
            }
            Self::WorkerReadmitted { worker } => write!(f, "Worker {worker} gets slots again."),
            Self::WorkerLost { worker, reason } => write!(f, "Worker {worker} is gone: {reason}."),
            Self::SlotsOffered { shuffle, partitions, workers } => {
                write!(
                    f,
                    "Shuffle {shuffle} got slots for {partitions} partitions on {workers} workers."
                )
            }
            Self::SlotsRefused { shuffle, reason } => {
                write!(f, "Shuffle {shuffle} got no slots: {reason}.")
            }
            Self::RacksIgnored { shuffle } => {
                write!(
                    f,
                    "Shuffle {shuffle} keeps both copies in one rack, since no other has a worker available."
                )
            }
            Self::ShufflesAdopted { worker, shuffles } => {
                write!(
                    f,
                    "Kept {shuffles} shuffles on worker {worker} of which this master has no record."
                )
            }
            Self::ApplicationExpired { application, shuffles } => {
                write!(
                    f,
                    "Application {application} stopped sending heartbeats, so its {shuffles} shuffles will be deleted."
                )
            }
            Self::ApplicationInterrupted { application, reason } => {
                write!(f, "Application {application} is told to stop: {reason}.")
            }
            Self::JoinedMaster { master, rack } => {
                write!(
                    f,
                    "The shuffle worker registered with the master at {master}, in rack {rack}."
                )
            }
            Self::WorkerStateChanged { state, reason } => {
                write!(f, "The shuffle worker is now {state}: {reason}.")
            }
        }
    }
}

impl Describe for MasterEvent {
    fn severity(&self) -> Severity {
        match self {
            Self::SlotsOffered { .. } => Severity::Detail,
            Self::WorkerJoined { .. }
            | Self::WorkerReadmitted { .. }
            | Self::JoinedMaster { .. }
            | Self::WorkerStateChanged { .. } => Severity::Notice,
            _ => Severity::Warning,
        }
    }
}
