//! Limits, kills and evictions.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Describe, Severity, Subject};
use crate::{ByteSize, ExitStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryMode {
    /// A container that passes its grant is killed.
    Strict,
    /// A container may pass its grant while the node has room.
    Elastic,
    /// Nothing is killed. What `Strict` would have killed is recorded.
    Observe,
}

impl fmt::Display for MemoryMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Strict => "strict",
            Self::Elastic => "elastic",
            Self::Observe => "observe",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EnforcementEvent {
    #[error(
        "containers may use {memory} of memory, in {mode} mode; \
         {cpus} CPUs at {percent}% is {cores} cores"
    )]
    NodeLimits { cpus: f64, percent: u32, cores: f64, memory: ByteSize, mode: MemoryMode },
    #[error("memory is now enforced in {mode} mode")]
    ModeChanged { mode: MemoryMode },
    /// `None` stands for weights alone.
    #[error("containers {}", cpu_caps(*cores_per_vcore))]
    CpuCapsChanged { cores_per_vcore: Option<f64> },
    #[error("killed {container} with {exit_status}: {diagnostics}")]
    Killed { container: String, exit_status: ExitStatus, diagnostics: String },
    /// In observe mode. Recorded once for a container.
    #[error("observe mode would have killed {container} with {exit_status}: {diagnostics}")]
    WouldHaveKilled { container: String, exit_status: ExitStatus, diagnostics: String },
    /// Memory that no kill can free.
    #[error(
        "ended containers left {orphaned} of shared memory or files on tmpfs, which no \
         eviction frees: look in /dev/shm and at ipcs"
    )]
    Clogged { orphaned: ByteSize },
    #[error("{container}: {problem}")]
    Trouble { container: String, problem: String },
}

fn cpu_caps(cores_per_vcore: Option<f64>) -> String {
    match cores_per_vcore {
        Some(cores) => format!("are now capped at {cores:.3} cores for each vcore"),
        None => "now share CPU by weight, with no cap of their own".into(),
    }
}

impl Describe for EnforcementEvent {
    fn subject(&self) -> Subject {
        match self {
            Self::NodeLimits { .. }
            | Self::ModeChanged { .. }
            | Self::CpuCapsChanged { .. }
            | Self::Clogged { .. } => Subject::Machine,
            Self::Killed { container, .. }
            | Self::WouldHaveKilled { container, .. }
            | Self::Trouble { container, .. } => {
                container.parse().map_or(Subject::Machine, Subject::Container)
            }
        }
    }

    fn severity(&self) -> Severity {
        match self {
            Self::NodeLimits { .. } | Self::ModeChanged { .. } | Self::CpuCapsChanged { .. } => {
                Severity::Notice
            }
            _ => Severity::Warning,
        }
    }
}
