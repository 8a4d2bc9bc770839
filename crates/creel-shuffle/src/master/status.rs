//! What the master shows of itself.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use creel_wire::celeborn::control::WorkerAddress;
use serde::{Deserialize, Serialize};

use super::cluster::Application;
use super::errands::Order;
use super::group::Seat;
use super::workers::{Disk, Worker};

/// Every worker and application by name, which is more than a status should carry.
pub struct Roster {
    pub workers: Vec<Member>,
    /// With the time at which each left, latest first.
    pub lost: Vec<(WorkerAddress, Instant)>,
    /// By an operator.
    pub excluded: BTreeSet<WorkerAddress>,
    pub applications: HashMap<String, Application>,
}

pub struct Member {
    pub address: WorkerAddress,
    pub worker: Worker,
    /// Whether it gets no slots for its disks or its load.
    pub is_unfit: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MasterStatus {
    pub applications: usize,
    pub shuffles: usize,
    pub estimated_partition_bytes: u64,
    pub workers: Vec<WorkerSummary>,
    pub group: Option<GroupStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    pub id: Option<String>,
    /// This master's.
    pub name: String,
    pub leader: Option<Seat>,
    /// Those that vote.
    pub members: Vec<Seat>,
    /// Why each member that does not answer is missing.
    pub absences: Vec<String>,
    /// Why this master is of no use to the group or to clients yet.
    pub problem: Option<String>,
}

impl GroupStatus {
    pub fn leads(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.name == self.name)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerSummary {
    pub address: String,
    pub rack: String,
    /// Under Celeborn's name for it.
    #[serde(default)]
    pub state: String,
    /// One that it has not yet carried out.
    pub order: Option<Order>,
    /// Why it gets no new slots.
    pub excluded: Option<String>,
    pub disks: Vec<DiskSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskSummary {
    pub mount_point: String,
    pub healthy: bool,
    pub usable_bytes: i64,
    pub active_slots: i64,
    /// 0 when there is no recent measurement.
    pub flush_nanos: i64,
    pub fetch_nanos: i64,
}

impl DiskSummary {
    pub(super) fn of(disk: &Disk) -> Self {
        Self {
            mount_point: disk.info.mount_point.clone(),
            healthy: disk.is_healthy(),
            usable_bytes: disk.info.usable_bytes,
            active_slots: disk.info.active_slots,
            flush_nanos: disk.info.flush_nanos,
            fetch_nanos: disk.info.fetch_nanos,
        }
    }
}
