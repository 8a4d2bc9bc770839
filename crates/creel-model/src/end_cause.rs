//! Why a container ended, where the node knows more than its exit status says.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndCause {
    Heap,
    Metaspace,
    DirectMemory,
    JvmCrash,
    FullDisk,
    /// The operating system refused it one, below creel's own limit.
    Threads,
    MissingClass,
    MissingCommand,
    Download,
    OverGrant,
    KernelMemory,
    VirtualMemory,
    Processes,
    ApplicationDisk,
    LogSize,
    Eviction,
    Drain,
    NodeFault,
    NodeShutdown,
    /// One that a later release knows.
    #[serde(other)]
    Other,
}

impl EndCause {
    /// Whether the same job would end the same way on another node.
    pub fn is_the_jobs(self) -> bool {
        !matches!(
            self,
            Self::Eviction | Self::Drain | Self::NodeFault | Self::NodeShutdown | Self::Other
        )
    }
}

/// Goes on from a container as its subject.
impl fmt::Display for EndCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Heap => "ran out of Java heap",
            Self::Metaspace => "ran out of metaspace",
            Self::DirectMemory => "ran out of direct memory",
            Self::JvmCrash => "had its JVM crash",
            Self::FullDisk => "found a disk full",
            Self::Threads => "was refused a thread",
            Self::MissingClass => "lacked a Java class",
            Self::MissingCommand => "could not run its command",
            Self::Download => "could not download a file",
            Self::OverGrant => "was killed by creel for using more memory than its grant",
            Self::KernelMemory => {
                "was killed by creel for the kernel's memory in its sockets and pipes"
            }
            Self::VirtualMemory => "was killed by creel for its virtual memory",
            Self::Processes => "was killed by creel for its processes and threads",
            Self::ApplicationDisk => {
                "was stopped by creel for its application's use of the local disks"
            }
            Self::LogSize => "was stopped by creel for the size of its logs",
            Self::Eviction => "was evicted, through no fault of its own",
            Self::Drain => "was handed back by a node that drains",
            Self::NodeFault => "was lost to a fault of its node",
            Self::NodeShutdown => "was stopped with its node",
            Self::Other => "ended for a cause that this release does not know",
        })
    }
}
