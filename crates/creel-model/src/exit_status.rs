//! How a container ended, in YARN's numbers.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A process's own exit code (0 to 255), or a negative number when something else ended it.
/// Engines decide from this number whether the job, the node or nobody is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ExitStatus(pub i32);

impl ExitStatus {
    pub const SUCCESS: Self = Self(0);
    /// Not ended yet, or ended before its process started.
    pub const INVALID: Self = Self(-1000);
    /// Released by its application, or lost with its node.
    pub const ABORTED: Self = Self(-100);
    pub const DISKS_FAILED: Self = Self(-101);
    /// Taken back through no fault of its own. It costs Spark and MapReduce no attempt.
    pub const PREEMPTED: Self = Self(-102);
    pub const EXCEEDED_VIRTUAL_MEMORY: Self = Self(-103);
    pub const EXCEEDED_PHYSICAL_MEMORY: Self = Self(-104);
    pub const KILLED_BY_APPLICATION_MASTER: Self = Self(-105);
    pub const KILLED_BY_RESOURCE_MANAGER: Self = Self(-106);
    pub const KILLED_AFTER_APPLICATION_END: Self = Self(-107);
    pub const EXCEEDED_LOG_LIMIT: Self = Self(-109);
    /// creel's own, since YARN limits no processes. Engines count it against the job.
    pub const EXCEEDED_PROCESS_LIMIT: Self = Self(-110);

    /// Whether the node ended it, as opposed to its own process, its master or the scheduler.
    pub fn is_kill(self) -> bool {
        matches!(
            self,
            Self::DISKS_FAILED
                | Self::PREEMPTED
                | Self::EXCEEDED_VIRTUAL_MEMORY
                | Self::EXCEEDED_PHYSICAL_MEMORY
                | Self::EXCEEDED_LOG_LIMIT
                | Self::EXCEEDED_PROCESS_LIMIT
        )
    }

    /// The shell's convention for a process that a signal ended.
    pub const fn from_signal(signal: i32) -> Self {
        Self(128 + signal)
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
