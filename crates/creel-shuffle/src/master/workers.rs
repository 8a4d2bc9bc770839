//! The registered workers, and which of them may get slots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use creel_wire::celeborn::control::{DiskInfo, DiskStatus, Usage, WorkerAddress, WorkerState};

use super::errands::Order;
use super::journal::{Change, StoredDisk};

pub(super) const MAX_WORKERS: usize = 50_000;
pub(super) const MAX_DISKS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct ExclusionRules {
    pub unhealthy_disk_ratio: f64,
    pub overloaded_ratio: f64,
}

/// Why a worker gets no new slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Exclusion {
    #[error("it is stopping or being decommissioned")]
    Leaving,
    #[error("an operator has excluded it")]
    ByOperator,
    #[error("its disks are full or failing")]
    UnhealthyDisks,
    #[error("it is overloaded")]
    Overloaded,
}

#[derive(Clone)]
pub struct Disk {
    /// As last reported, with the slots handed out since then added to `active_slots`.
    pub info: DiskInfo,
    /// When the timings last changed. Java workers repeat old ones for as long as a disk is quiet.
    pub measured_at: Instant,
}

impl Disk {
    /// Compares the number, since a status that this release does not know is no sign of health.
    pub fn is_healthy(&self) -> bool {
        self.info.status == DiskStatus::Healthy as i32
    }
}

#[derive(Clone)]
pub struct Worker {
    pub rack: String,
    pub disks: Vec<Disk>,
    pub usage: BTreeMap<String, Usage>,
    pub last_heard: Instant,
    pub overloaded: bool,
    /// Only registering again or a recommission clears this.
    pub leaving: bool,
    /// As last reported.
    pub state: WorkerState,
    /// Repeated to the worker until it has obeyed, with the time at which it was given.
    pub order: Option<(Order, Instant)>,
    /// The exclusion of which the operator was last told.
    pub(super) announced: Option<Exclusion>,
}

impl Worker {
    pub(super) fn new(rack: String, disks: &[StoredDisk], now: Instant) -> Self {
        let disk = |stored: &StoredDisk| Disk {
            info: DiskInfo {
                mount_point: stored.mount_point.clone(),
                storage_type: stored.storage_type,
                status: stored.status,
                usable_bytes: stored.usable_bytes,
                ..DiskInfo::default()
            },
            measured_at: now,
        };
        let disks = disks.iter().map(disk).collect();
        Self {
            rack,
            disks,
            usage: BTreeMap::new(),
            last_heard: now,
            overloaded: false,
            leaving: false,
            state: WorkerState::Normal,
            order: None,
            announced: None,
        }
    }

    pub fn update_disks(&mut self, reported: Vec<DiskInfo>, now: Instant) {
        let disk = |info: DiskInfo| {
            let unchanged = self.disks.iter().find(|old| {
                old.info.mount_point == info.mount_point
                    && old.info.measured_nanos() == info.measured_nanos()
            });
            Disk { measured_at: unchanged.map_or(now, |old| old.measured_at), info }
        };
        self.disks = reported.into_iter().take(MAX_DISKS).map(disk).collect();
    }

    fn own_exclusion(&self, rules: ExclusionRules, by_operator: bool) -> Option<Exclusion> {
        let unhealthy = self.disks.iter().filter(|disk| !disk.is_healthy()).count();
        let too_many = unhealthy > 0
            && unhealthy as f64 >= rules.unhealthy_disk_ratio * self.disks.len() as f64;
        if self.leaving || self.order.is_some_and(|(order, _)| order != Order::Recommission) {
            Some(Exclusion::Leaving)
        } else if by_operator {
            Some(Exclusion::ByOperator)
        } else if too_many || unhealthy == self.disks.len() {
            Some(Exclusion::UnhealthyDisks)
        } else {
            self.overloaded.then_some(Exclusion::Overloaded)
        }
    }
}

pub(super) type Workers = BTreeMap<Arc<WorkerAddress>, Worker>;

/// Each worker's exclusion, in the order of `workers`.
///
/// When overload is widespread it excludes nobody: that would only pile the load on the rest.
pub(super) fn exclusions(
    workers: &Workers,
    by_operator: &BTreeSet<WorkerAddress>,
    rules: ExclusionRules,
) -> Vec<Option<Exclusion>> {
    let own: Vec<_> = workers
        .iter()
        .map(|(address, it)| it.own_exclusion(rules, by_operator.contains(&**address)))
        .collect();
    let count = |wanted| own.iter().filter(|exclusion| **exclusion == wanted).count() as f64;
    let overloaded = count(Some(Exclusion::Overloaded));
    if overloaded < rules.overloaded_ratio * (overloaded + count(None)) {
        return own;
    }
    own.into_iter().map(|why| why.filter(|why| *why != Exclusion::Overloaded)).collect()
}

/// Whether `name` is the worker's host, or its address with all four ports.
pub(super) fn is_named(worker: &WorkerAddress, name: &str) -> bool {
    name.strip_prefix(&worker.host)
        .is_some_and(|rest| rest.is_empty() || name == worker.to_string())
}

pub(super) fn joined<'a>(
    address: &WorkerAddress,
    rack: &str,
    disks: impl Iterator<Item = &'a DiskInfo>,
) -> Change {
    let stored = |info: &DiskInfo| StoredDisk {
        mount_point: info.mount_point.clone(),
        storage_type: info.storage_type,
        status: info.status,
        usable_bytes: info.usable_bytes,
    };
    Change::WorkerJoined {
        worker: address.to_string(),
        rack: rack.to_owned(),
        disks: disks.map(stored).collect(),
    }
}
