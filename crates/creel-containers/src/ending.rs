//! Why a container ends, and the exit status and words that each cause is reported with.

use creel_helper::{Blame, Failure};
use creel_machine::budget::AdmissionError;
use creel_model::{ByteSize, EndCause, ExitStatus};
use serde::{Deserialize, Serialize};

/// A container's end as it is stored and reported. It comes from a [`Cause`], from a limit of the
/// enforcer, from the caller who stopped the container, or from its own exit code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub exit_status: ExitStatus,
    pub diagnostics: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<EndCause>,
}

impl Ending {
    pub fn new(exit_status: ExitStatus, diagnostics: impl Into<String>) -> Self {
        Self { exit_status, diagnostics: diagnostics.into(), cause: None }
    }

    /// For the causes that settle the exit status, which tells the engine whom to blame.
    pub fn of(cause: EndCause, diagnostics: String) -> Self {
        let exit_status = match cause {
            EndCause::OverGrant | EndCause::KernelMemory => ExitStatus::EXCEEDED_PHYSICAL_MEMORY,
            EndCause::VirtualMemory => ExitStatus::EXCEEDED_VIRTUAL_MEMORY,
            EndCause::Processes => ExitStatus::EXCEEDED_PROCESS_LIMIT,
            // YARN has no status for too much disk. That for too much log counts against the job too.
            EndCause::ApplicationDisk | EndCause::LogSize => ExitStatus::EXCEEDED_LOG_LIMIT,
            EndCause::Eviction | EndCause::Drain => ExitStatus::PREEMPTED,
            EndCause::NodeShutdown => ExitStatus::KILLED_BY_RESOURCE_MANAGER,
            EndCause::Download => ExitStatus::INVALID,
            _ => ExitStatus::ABORTED,
        };
        Self { exit_status, diagnostics, cause: Some(cause) }
    }
}

/// Why the node itself ends a container.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("The node takes no new containers: {0}.")]
    Refused(NodeFault),
    #[error("The container is handed back because {0}.")]
    NoRoom(AdmissionError),
    #[error(transparent)]
    Failed(Failure),
    #[error(transparent)]
    NotLocalized(Failure),
    #[error("Its application has finished.")]
    ApplicationFinished,
    #[error("The node is shutting down.")]
    Shutdown,
    #[error(
        "The application has {used} on this node's local disks, over the limit of {cap}. \
         Spill or shuffle less on each node, or raise creel.containers.max-application-disk."
    )]
    OverDiskCap { used: ByteSize, cap: ByteSize },
    #[error(
        "The container wrote {size} of logs, over the limit of {limit}. The end of each log is kept. \
         Log less, or raise yarn.nodemanager.container-log-monitor.{key}."
    )]
    OverLogLimit { size: ByteSize, limit: ByteSize, key: &'static str },
    #[error("The container's exit code is lost: its supervisor was killed, or its disk failed.")]
    ExitCodeLost,
    #[error(
        "The node restarted while the container's disk was away, before its start was recorded."
    )]
    StartUnrecorded,
    #[error("The node restarted, and the container had waited too long to be started now.")]
    WaitedTooLong,
    #[error("It ended before the node restarted, and a disk lost why.")]
    ReasonLost(ExitStatus),
}

/// Why the node takes no new containers.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NodeFault {
    #[error("it is being drained")]
    Draining,
    #[error("{0}")]
    Disks(String),
    #[error("{0}")]
    FailedLaunches(String),
}

impl From<Cause> for Ending {
    fn from(cause: Cause) -> Self {
        let text = cause.to_string();
        let of_node = |exit_status, diagnostics| Self {
            exit_status,
            diagnostics,
            cause: Some(EndCause::NodeFault),
        };
        match cause {
            Cause::Refused(NodeFault::Draining) => Self::of(EndCause::Drain, text),
            Cause::Refused(NodeFault::Disks(_)) => of_node(ExitStatus::DISKS_FAILED, text),
            Cause::Refused(NodeFault::FailedLaunches(_)) => of_node(ExitStatus::PREEMPTED, text),
            Cause::NoRoom(_) => Self::of(EndCause::Eviction, text),
            Cause::NotLocalized(Failure { blame: Blame::Job, .. }) => {
                Self::of(EndCause::Download, text)
            }
            Cause::Failed(failure) | Cause::NotLocalized(failure) => match failure.blame {
                Blame::Job => Self::new(ExitStatus::INVALID, text),
                Blame::Disk | Blame::HungDisk => of_node(ExitStatus::DISKS_FAILED, text),
                Blame::Node => Self::of(EndCause::NodeFault, text),
            },
            Cause::ApplicationFinished => Self::new(ExitStatus::KILLED_AFTER_APPLICATION_END, text),
            Cause::Shutdown => Self::of(EndCause::NodeShutdown, text),
            Cause::OverDiskCap { .. } => Self::of(EndCause::ApplicationDisk, text),
            Cause::OverLogLimit { .. } => Self::of(EndCause::LogSize, text),
            Cause::ExitCodeLost | Cause::StartUnrecorded | Cause::WaitedTooLong => {
                Self::of(EndCause::NodeFault, text)
            }
            Cause::ReasonLost(exit_status) => Self::new(exit_status, text),
        }
    }
}
