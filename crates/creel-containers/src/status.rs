//! What callers learn about containers and the node.

use std::sync::Arc;

use creel_machine::disk_health::Report;
use creel_model::{ApplicationId, ContainerId, ExitStatus, Heap, Resources, Workload};
use serde::{Deserialize, Serialize};

use crate::authorization::Authorization;
use crate::ending::NodeFault;
use crate::enforce::Usage;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Localizing,
    /// Waiting for room, or being launched.
    Scheduled,
    Running,
    Exited,
    /// Its processes and cgroups are gone, so its resources can be granted again.
    CleanedUp,
}

#[derive(Debug, Clone)]
pub struct ContainerStatus {
    pub id: ContainerId,
    pub user: String,
    pub resource: Resources,
    pub workload: Workload,
    pub is_application_master: bool,
    pub phase: Phase,
    /// Present from `Exited` on.
    pub exit_status: Option<ExitStatus>,
    pub diagnostics: String,
    pub usage: Usage,
    /// Of its JVM, while it runs one.
    pub heap: Option<Heap>,
    pub pid: Option<i32>,
    /// Times are milliseconds since the epoch.
    pub started_ms: Option<u64>,
    pub finished_ms: Option<u64>,
    pub authorization: Arc<Authorization>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApplicationStatus {
    pub id: ApplicationId,
    pub user: String,
    /// It has ended, and its containers, folders or logs are still being dealt with.
    pub finishing: bool,
    /// An auxiliary service serves its files, which outlive its containers.
    pub has_served_files: bool,
    pub has_logs_to_upload: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// Reporting `false` makes the ResourceManager drop the node's containers.
    pub healthy: bool,
    pub report: String,
    /// Why the node takes no containers, though it may still be reported healthy.
    #[serde(skip)]
    pub fault: Option<NodeFault>,
    pub checked_ms: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub localizing: usize,
    pub scheduled: usize,
    pub running: usize,
    /// Of the containers that have not been cleaned up.
    pub granted: Resources,
    /// The sums over the JVMs that run.
    #[serde(default)]
    pub heaps: Heap,
    pub applications: usize,
    pub cached_bytes: u64,
    /// Why new containers are turned away, if they are.
    pub refusing: Option<String>,
    /// How many uploads of logs keep failing, and why.
    #[serde(default)]
    pub upload_problem: Option<String>,
    pub health: Health,
    pub local_dirs: Vec<Report>,
    pub log_dirs: Vec<Report>,
}
