//! The few figures of a container that decide whether a story lists it, and what advice needs of
//! the containers that it does not list.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use creel_model::events::Event;
use creel_model::events::container::ContainerEvent;
use creel_model::{ByteSize, EndCause, ExitStatus, Resources, Workload};
use serde::{Deserialize, Serialize};

use super::Sample;
use super::query::{EventData, Record};

/// Small, since the first pass over an application holds one for each of its containers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    pub resource: Resources,
    pub workload: Workload,
    pub finished_ms: Option<u64>,
    pub exit_status: Option<ExitStatus>,
    pub cause: Option<EndCause>,
    pub peak_memory_bytes: u64,
    /// The most that outlived a collection in its JVM.
    pub peak_live_bytes: u64,
}

/// Those of an entry's fields that bear on an outline. They parse much faster than a whole entry.
#[derive(Deserialize)]
struct Figures {
    #[serde(default)]
    samples: Vec<Sample>,
    event: Option<EventData>,
}

/// The order in which containers matter to an application's owner.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Killed { finished_ms: u64 },
    Failed { finished_ms: u64 },
    Running,
    Ended { peak_bytes: Reverse<u64> },
}

impl Outline {
    pub fn add(&mut self, record: Record) {
        let Ok(Figures { samples, event }) = serde_json::from_str(record.json) else { return };
        self.add_samples(&samples);
        if let Some(EventData { data: Event::Container(event) }) = event {
            self.apply(&event, record.at_ms);
        }
    }

    pub(super) fn add_samples(&mut self, samples: &[Sample]) {
        let readings = samples.iter().map(|sample| sample.memory_bytes);
        self.peak_memory_bytes = readings.fold(self.peak_memory_bytes, u64::max);
        let live = samples.iter().filter_map(|sample| Some(sample.heap?.live_bytes));
        self.peak_live_bytes = live.fold(self.peak_live_bytes, u64::max);
    }

    pub(super) fn apply(&mut self, event: &ContainerEvent, at_ms: u64) {
        match *event {
            ContainerEvent::Accepted { resource, workload, .. } => {
                self.resource = resource;
                self.workload = workload;
            }
            ContainerEvent::Resized { to, .. } => self.resource = to,
            ContainerEvent::Finished {
                resource,
                workload,
                exit_status,
                cause,
                peak_memory_bytes,
                ..
            } => {
                *self = Self {
                    resource,
                    workload,
                    finished_ms: Some(at_ms),
                    exit_status: Some(exit_status),
                    cause,
                    peak_memory_bytes: self.peak_memory_bytes.max(peak_memory_bytes),
                    peak_live_bytes: self.peak_live_bytes,
                };
            }
            _ => {}
        }
    }

    /// Whether it failed or was killed, and the job is to blame.
    pub fn went_wrong(&self) -> bool {
        let is_bad = matches!(self.rank(), Rank::Killed { .. } | Rank::Failed { .. });
        let by_node = [ExitStatus::PREEMPTED, ExitStatus::DISKS_FAILED].map(Some);
        is_bad && !by_node.contains(&self.exit_status)
    }

    /// How it ended, to go on from a container as the subject.
    pub fn fate(&self) -> String {
        let Some(exit_status) = self.exit_status else { return "has not ended".into() };
        let words = match exit_status {
            ExitStatus::SUCCESS => "succeeded",
            ExitStatus::INVALID => "could not be started",
            ExitStatus::ABORTED => "was released or lost",
            ExitStatus::DISKS_FAILED => "was stopped because the node's disks failed",
            ExitStatus::KILLED_BY_APPLICATION_MASTER => "was stopped by its application",
            ExitStatus::KILLED_BY_RESOURCE_MANAGER => "was no longer wanted by its application",
            ExitStatus::KILLED_AFTER_APPLICATION_END => "was stopped after its application ended",
            ExitStatus(129..=192) => "was ended by a signal that creel did not send",
            _ => "failed by itself",
        };
        // The first release recorded no causes.
        let implied = match exit_status {
            ExitStatus::PREEMPTED => Some(EndCause::Eviction),
            ExitStatus::EXCEEDED_VIRTUAL_MEMORY => Some(EndCause::VirtualMemory),
            ExitStatus::EXCEEDED_PHYSICAL_MEMORY => Some(EndCause::OverGrant),
            ExitStatus::EXCEEDED_LOG_LIMIT => Some(EndCause::LogSize),
            ExitStatus::EXCEEDED_PROCESS_LIMIT => Some(EndCause::Processes),
            _ => None,
        };
        self.cause.or(implied).map_or(words.to_owned(), |cause| cause.to_string())
    }

    pub fn rank(&self) -> Rank {
        let finished_ms = self.finished_ms.unwrap_or(0);
        match self.exit_status {
            None => Rank::Running,
            Some(end) if end.is_kill() => Rank::Killed { finished_ms },
            Some(end)
                if end.0 > 0
                    || end == ExitStatus::INVALID
                    || self.cause.is_some_and(EndCause::is_the_jobs) =>
            {
                Rank::Failed { finished_ms }
            }
            Some(_) => Rank::Ended { peak_bytes: Reverse(self.peak_memory_bytes) },
        }
    }
}

/// Any number of containers of one kind, summed up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// How many had each grant, in megabytes.
    pub grants: BTreeMap<u64, u64>,
    /// How many ended with each exit status.
    pub ends: BTreeMap<i32, u64>,
    pub running: u64,
    pub peak_bytes: u64,
    pub peak_live_bytes: u64,
    pub heap_mb: u64,
    pub metaspace_mb: u64,
    pub direct_memory_mb: u64,
    pub causes: BTreeMap<EndCause, u64>,
}

impl Tally {
    pub fn add(&mut self, container: &Outline) {
        *self.grants.entry(container.resource.memory_mb).or_default() += 1;
        match container.exit_status {
            Some(ExitStatus(end)) => *self.ends.entry(end).or_default() += 1,
            None => self.running += 1,
        }
        self.peak_bytes = self.peak_bytes.max(container.peak_memory_bytes);
        self.peak_live_bytes = self.peak_live_bytes.max(container.peak_live_bytes);
        let Workload { heap, metaspace, direct_memory, .. } = container.workload;
        let sizes = [&mut self.heap_mb, &mut self.metaspace_mb, &mut self.direct_memory_mb];
        for (most, size) in sizes.into_iter().zip([heap, metaspace, direct_memory]) {
            *most = size.map_or(0, ByteSize::as_mb).max(*most);
        }
        container.cause.into_iter().for_each(|it| *self.causes.entry(it).or_default() += 1);
    }

    pub fn merge(&mut self, other: &Self) {
        add_counts(&mut self.grants, &other.grants);
        add_counts(&mut self.ends, &other.ends);
        self.running = self.running.saturating_add(other.running);
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
        self.peak_live_bytes = self.peak_live_bytes.max(other.peak_live_bytes);
        self.heap_mb = self.heap_mb.max(other.heap_mb);
        self.metaspace_mb = self.metaspace_mb.max(other.metaspace_mb);
        self.direct_memory_mb = self.direct_memory_mb.max(other.direct_memory_mb);
        add_counts(&mut self.causes, &other.causes);
    }

    pub fn containers(&self) -> u64 {
        self.grants.values().copied().fold(0, u64::saturating_add)
    }

    pub fn ended(&self, is_counted: impl Fn(ExitStatus) -> bool) -> u64 {
        let counted = self.ends.iter().filter(|(end, _)| is_counted(ExitStatus(**end)));
        counted.map(|(_, count)| *count).fold(0, u64::saturating_add)
    }
}

pub(crate) fn add_counts<K: Ord + Clone>(counts: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    for (key, added) in more {
        let count = counts.entry(key.clone()).or_default();
        *count = count.saturating_add(*added);
    }
}
