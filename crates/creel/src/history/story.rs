//! The history of one application, folded into what its owner wants to know.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::Result;
use creel_model::events::Event;
use creel_model::events::container::ContainerEvent;
use creel_model::events::worker::WorkerEvent;
use creel_model::{ApplicationId, ContainerId, ExitStatus, Resources, Stalls, Workload};
use serde::{Deserialize, Serialize};

use super::{Entry, Fact, Load, Query, Sample, read, read_last};

/// How long before a container's end the machine's other troubles count as related.
const MEANWHILE_MS: u64 = 60_000;
const MAX_MEANWHILE: usize = 10;

/// What can be explained.
#[derive(Clone, Copy, Debug)]
pub enum Id {
    Application(ApplicationId),
    Container(ContainerId),
}

impl FromStr for Id {
    type Err = creel_model::InvalidId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.starts_with("container") {
            true => text.parse().map(Self::Container),
            false => text.parse().map(Self::Application),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Application(id) => id.fmt(f),
            Self::Container(id) => id.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at_ms: u64,
    pub text: String,
    pub is_warning: bool,
}

impl Moment {
    pub fn of(entry: &Entry) -> Option<Self> {
        let Fact::Event { text, is_warning, .. } = &entry.fact else { return None };
        let text = text.lines().next().unwrap_or_default().to_owned();
        Some(Self { at_ms: entry.at_ms, text, is_warning: *is_warning })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Story {
    /// What concerns the application as a whole.
    pub timeline: Vec<Moment>,
    pub containers: BTreeMap<ContainerId, ContainerStory>,
    /// A set, since the nodes of one `creel up` all tell the same history.
    pub shuffled: BTreeSet<Shuffled>,
}

/// What one node had handled of a shuffle by its end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shuffled {
    pub at_ms: u64,
    /// The remote shuffle whose `bytes` were stored. Without one, a node-local service sent them.
    pub shuffle: Option<String>,
    pub bytes: u64,
}

impl Shuffled {
    fn of(entry: &Entry) -> Option<Self> {
        let (shuffle, bytes) = match entry.event()? {
            Event::Worker(WorkerEvent::Expired { shuffle, bytes }) => (Some(shuffle), bytes),
            Event::Worker(WorkerEvent::ServedLocally { bytes, .. }) => (None, bytes),
            _ => return None,
        };
        Some(Self { at_ms: entry.at_ms, shuffle, bytes })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerStory {
    /// The web address of the node that told a gateway of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub user: String,
    pub resource: Resources,
    pub workload: Workload,
    pub started_ms: Option<u64>,
    pub finished_ms: Option<u64>,
    pub exit_status: Option<ExitStatus>,
    pub diagnostics: String,
    pub peak_memory_bytes: u64,
    pub cpu_seconds: f64,
    pub throttled_seconds: f64,
    pub stalls: Stalls,
    pub samples: Vec<Sample>,
    pub timeline: Vec<Moment>,
    /// The machine's load when it ended.
    pub load: Option<Load>,
    /// What else went wrong on the machine just before it ended badly.
    pub meanwhile: Vec<Moment>,
}

impl Story {
    /// What the history in `folder` holds about `id`. Blocks.
    pub fn read(folder: &Path, id: Id) -> Result<Self> {
        let (application, only) = match id {
            Id::Application(application) => (application, None),
            Id::Container(container) => (container.application(), Some(container)),
        };
        let mut entries = read(folder, &Query::Application(application))?;
        entries.retain(|entry| only.is_none() || entry.container == only);
        let mut story = Self::fold(entries);

        let ends = || story.containers.values().filter_map(ContainerStory::killed_ms);
        if let (Some(first), Some(last)) = (ends().min(), ends().max()) {
            let nearby =
                read(folder, &Query::WarningsDuring(first.saturating_sub(MEANWHILE_MS)..=last))?;
            story.containers.iter_mut().for_each(|(id, container)| container.relate(*id, &nearby));
        }
        Ok(story)
    }

    /// The containers that ended most recently, of any application. Blocks.
    pub fn finished(folder: &Path, at_most: usize) -> Result<Self> {
        let ends = Query::Mentioning(r#""peak_memory_bytes""#);
        Ok(Self::fold(read_last(folder, &ends, at_most, |_| true)?))
    }

    fn fold(entries: Vec<Entry>) -> Self {
        let mut story = Self::default();
        for entry in entries {
            match entry.container {
                Some(id) => story.containers.entry(id).or_default().add(entry),
                None => match Shuffled::of(&entry) {
                    Some(shuffled) => _ = story.shuffled.insert(shuffled),
                    None => story.timeline.extend(Moment::of(&entry)),
                },
            }
        }
        story
    }

    /// Adds what another node knows.
    pub fn merge(&mut self, other: Self) {
        self.timeline.extend(other.timeline);
        self.timeline.sort_by(|a, b| (a.at_ms, &a.text).cmp(&(b.at_ms, &b.text)));
        self.timeline.dedup();
        self.containers.extend(other.containers);
        self.shuffled.extend(other.shuffled);
    }

    pub fn is_empty(&self) -> bool {
        self.timeline.is_empty() && self.containers.is_empty() && self.shuffled.is_empty()
    }
}

impl ContainerStory {
    /// When the node ended it, as opposed to its own process, its master or the scheduler.
    pub fn killed_ms(&self) -> Option<u64> {
        const BY_THE_NODE: [ExitStatus; 5] = [
            ExitStatus::DISKS_FAILED,
            ExitStatus::PREEMPTED,
            ExitStatus::EXCEEDED_VIRTUAL_MEMORY,
            ExitStatus::EXCEEDED_PHYSICAL_MEMORY,
            ExitStatus::EXCEEDED_LOG_LIMIT,
        ];
        self.finished_ms.filter(|_| self.exit_status.is_some_and(|end| BY_THE_NODE.contains(&end)))
    }

    fn add(&mut self, entry: Entry) {
        self.timeline.extend(Moment::of(&entry));
        match entry.fact {
            Fact::Samples(samples) => {
                let highest = samples.iter().map(|sample| sample.memory_bytes).max();
                self.peak_memory_bytes = self.peak_memory_bytes.max(highest.unwrap_or(0));
                if let Some(last) = samples.last().filter(|_| self.finished_ms.is_none()) {
                    (self.throttled_seconds, self.stalls) = (last.throttled_seconds, last.stalls);
                }
                self.samples.extend(samples);
            }
            Fact::Load(load) => self.load = Some(load),
            Fact::Event { data, .. } => {
                if let Ok(Event::Container(event)) = serde_json::from_value(data) {
                    self.apply(event, entry.at_ms);
                }
            }
        }
    }

    fn apply(&mut self, event: ContainerEvent, at_ms: u64) {
        match event {
            ContainerEvent::Accepted { user, resource, workload, .. } => {
                (self.user, self.resource, self.workload) = (user, resource, workload);
            }
            ContainerEvent::Started { .. } => self.started_ms = Some(at_ms),
            ContainerEvent::Resized { to, .. } => self.resource = to,
            ContainerEvent::Finished {
                user,
                resource,
                workload,
                exit_status,
                diagnostics,
                ran_ms,
                peak_memory_bytes,
                cpu_seconds,
                throttled_seconds,
                stalls,
                ..
            } => {
                (self.user, self.resource, self.workload) = (user, resource, workload);
                self.started_ms =
                    self.started_ms.or(at_ms.checked_sub(ran_ms).filter(|_| ran_ms > 0));
                (self.finished_ms, self.exit_status) = (Some(at_ms), Some(exit_status));
                self.peak_memory_bytes = self.peak_memory_bytes.max(peak_memory_bytes);
                (self.diagnostics, self.cpu_seconds) = (diagnostics, cpu_seconds);
                self.throttled_seconds = self.throttled_seconds.max(throttled_seconds);
                self.stalls = stalls;
            }
            _ => {}
        }
    }

    fn relate(&mut self, id: ContainerId, warnings: &[Entry]) {
        let Some(end) = self.killed_ms() else { return };
        let span = end.saturating_sub(MEANWHILE_MS)..=end;
        let others = warnings
            .iter()
            .filter(|entry| span.contains(&entry.at_ms) && entry.container != Some(id));
        self.meanwhile = others.rev().filter_map(Moment::of).take(MAX_MEANWHILE).collect();
        self.meanwhile.reverse();
    }
}
