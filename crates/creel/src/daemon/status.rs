//! The one picture of a running creel that the command line and JSON are made from.

use serde::{Deserialize, Serialize};
use serde_json::Value;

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

/// Each part's own account, under its name.
pub type Details = serde_json::Map<String, Value>;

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
    #[serde(flatten)]
    pub details: Details,
}

impl NodeStatus {
    pub fn add(&mut self, name: &str, part: &impl Serialize) {
        self.details.extend([detail(name, part)]);
    }
}

pub fn detail(name: &str, part: &impl Serialize) -> (String, Value) {
    (name.to_owned(), serde_json::to_value(part).unwrap_or_default())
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
    #[serde(flatten)]
    pub details: Details,
}

impl Status {
    pub fn new(http: String, nodes: Vec<NodeStatus>, details: Details) -> Self {
        let totals = nodes.iter().map(|node| node.totals).sum();
        let version = env!("CARGO_PKG_VERSION").into();
        Self { version, pid: std::process::id(), totals, http, nodes, details }
    }
}
