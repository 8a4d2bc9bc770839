//! Steps in a container's life.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Describe, Severity, Subject};
use crate::{
    ApplicationId, ByteSize, ContainerId, EndCause, ExitStatus, Resources, Stalls, Workload,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ContainerEvent {
    #[error("{container} of {user} was accepted with {resource}")]
    Accepted {
        container: ContainerId,
        user: String,
        resource: Resources,
        is_application_master: bool,
        workload: Workload,
    },
    #[error("{container} started as process {pid}, after {waited_ms} ms")]
    Started {
        container: ContainerId,
        pid: i32,
        /// Since it was accepted.
        waited_ms: u64,
        /// The part of that after its files were there and it had room.
        #[serde(default)]
        launch_ms: u64,
    },
    /// Found again after a restart of the daemon.
    #[error("{container} was adopted after a restart")]
    Adopted { container: ContainerId },
    #[error("{container} was resized from {from} to {to}")]
    Resized { container: ContainerId, from: Resources, to: Resources },
    #[error("{container} ended with status {exit_status}{}", clause(": ", diagnostics.lines().next()))]
    Finished {
        container: ContainerId,
        user: String,
        resource: Resources,
        is_application_master: bool,
        workload: Workload,
        exit_status: ExitStatus,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<EndCause>,
        diagnostics: String,
        ran_ms: u64,
        peak_memory_bytes: u64,
        cpu_seconds: f64,
        #[serde(default)]
        throttled_seconds: f64,
        #[serde(default)]
        stalls: Stalls,
    },
    #[error("{application} has finished on this node")]
    ApplicationFinished { application: ApplicationId },
    /// The first try has failed. More follow.
    #[error("the logs of {application} are not uploaded yet, and the node keeps trying: {reason}")]
    LogUploadDelayed { application: ApplicationId, reason: String },
    /// Aggregation has ended, and the local logs stay for the retention time.
    #[error("the logs of {application} stay on this node for now: {reason}")]
    LogsKept {
        application: ApplicationId,
        reason: String,
        /// Whether the cluster's readers lack some of them.
        is_only_copy: bool,
    },
    /// The retention time is over.
    #[error(
        "the retention time is over, so {} of logs of {application} are deleted{}",
        ByteSize(*bytes),
        clause(", though they are not safely aggregated: ", unsafe_because.as_deref())
    )]
    LogsDropped {
        application: ApplicationId,
        bytes: u64,
        /// Why they are not all where the cluster's readers look, though they should be.
        unsafe_because: Option<String>,
    },
    /// A folder has become full, and this application has the most in it.
    #[error("{folder} is full, and {application} of {user} has the most there: {}", ByteSize(*bytes))]
    FilledDisk { folder: PathBuf, application: ApplicationId, user: String, bytes: u64 },
    /// A folder's device is busy all the time, and most of what it moves is this container's.
    #[error(
        "the disk of {folder} is saturated, and {container} of {user} reads and writes the most: \
         {} a second",
        ByteSize(*bytes_per_second)
    )]
    SaturatedDisk { folder: PathBuf, container: ContainerId, user: String, bytes_per_second: u64 },
    /// The node takes no containers, for a fault of its own.
    #[error("the node takes no new containers: {reason}")]
    Refusing { reason: String },
    #[error("the node takes containers again")]
    Admitting,
    #[error("the node reports itself unhealthy: {report}")]
    Unhealthy { report: String },
    #[error("the node is healthy again")]
    Healthy,
}

/// The end of a sentence, if there is a `reason` to give.
fn clause(lead: &str, reason: Option<&str>) -> String {
    reason.map(|reason| format!("{lead}{reason}")).unwrap_or_default()
}

impl Describe for ContainerEvent {
    fn subject(&self) -> Subject {
        match self {
            Self::Accepted { container, .. }
            | Self::Started { container, .. }
            | Self::Adopted { container }
            | Self::Resized { container, .. }
            | Self::SaturatedDisk { container, .. }
            | Self::Finished { container, .. } => Subject::Container(*container),
            Self::ApplicationFinished { application }
            | Self::LogUploadDelayed { application, .. }
            | Self::LogsKept { application, .. }
            | Self::LogsDropped { application, .. }
            | Self::FilledDisk { application, .. } => Subject::Application(*application),
            Self::Refusing { .. } | Self::Admitting | Self::Unhealthy { .. } | Self::Healthy => {
                Subject::Machine
            }
        }
    }

    fn severity(&self) -> Severity {
        const ORDINARY_ENDS: [ExitStatus; 4] = [
            ExitStatus::SUCCESS,
            ExitStatus::KILLED_BY_APPLICATION_MASTER,
            ExitStatus::KILLED_BY_RESOURCE_MANAGER,
            ExitStatus::KILLED_AFTER_APPLICATION_END,
        ];
        match self {
            Self::Finished { exit_status, .. } if !ORDINARY_ENDS.contains(exit_status) => {
                Severity::Warning
            }
            Self::LogUploadDelayed { .. }
            | Self::LogsKept { is_only_copy: true, .. }
            | Self::LogsDropped { unsafe_because: Some(_), .. } => Severity::Warning,
            Self::LogsKept { .. } | Self::LogsDropped { .. } => Severity::Notice,
            Self::FilledDisk { .. }
            | Self::SaturatedDisk { .. }
            | Self::Refusing { .. }
            | Self::Unhealthy { .. } => Severity::Warning,
            Self::Adopted { .. } | Self::Resized { .. } | Self::Admitting | Self::Healthy => {
                Severity::Notice
            }
            Self::Accepted { .. }
            | Self::Started { .. }
            | Self::Finished { .. }
            | Self::ApplicationFinished { .. } => Severity::Detail,
        }
    }
}
