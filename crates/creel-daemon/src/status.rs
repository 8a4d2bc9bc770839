//! The one model of a running creel, from which `status`, `top`, the JSON, the metrics and the page
//! are made.
//!
//! During an upgrade the command line reads the status of an older daemon. A field that is added
//! here, or to one of the parts, therefore needs a default.

use creel_containers::Summary;
use creel_containers::enforce::EnforcerStatus;
use creel_machine::budget::BudgetStatus;
use creel_scheduler::SchedulerStatus;
use creel_shuffle::master::MasterStatus;
use creel_shuffle::node_local::NodeLocalStatus;
use creel_shuffle::worker::WorkerStatus;
use serde::{Deserialize, Serialize};

/// The figures that add up over nodes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// As advertised to the scheduler.
    pub memory_mb: u64,
    pub vcores: u32,
    pub containers_running: u64,
    pub shuffle_pushed_bytes: u64,
    pub shuffle_served_bytes: u64,
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(nodes: I) -> Self {
        nodes.fold(Self::default(), |sum, node| Self {
            memory_mb: sum.memory_mb + node.memory_mb,
            vcores: sum.vcores + node.vcores,
            containers_running: sum.containers_running + node.containers_running,
            shuffle_pushed_bytes: sum.shuffle_pushed_bytes + node.shuffle_pushed_bytes,
            shuffle_served_bytes: sum.shuffle_served_bytes + node.shuffle_served_bytes,
        })
    }
}

/// A part that the node does not run is left out of the JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    /// `host:port`, as the scheduler knows it.
    pub id: String,
    #[serde(flatten)]
    pub totals: Totals,
    pub http: String,
    /// What an operator should know, such as limits that cannot be enforced.
    pub warnings: Vec<String>,
    /// Those of the warnings that keep a role from working.
    pub faults: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yarn: Option<creel_yarn::node::NodeStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub containers: Option<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<EnforcerStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shuffle: Option<WorkerStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_local: Option<NodeLocalStatus>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    #[serde(flatten)]
    pub totals: Totals,
    pub http: String,
    pub nodes: Vec<NodeStatus>,
    /// The keys that had changed at the last reload, and take effect only at a restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaiting_restart: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master: Option<MasterStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler: Option<SchedulerStatus>,
}
