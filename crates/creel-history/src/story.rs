//! The history of one application, folded into what its owner wants to know.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use creel_model::events::Event;
use creel_model::events::container::ContainerEvent;
use creel_model::events::scheduler::SchedulerEvent;
use creel_model::events::worker::WorkerEvent;
use creel_model::{ApplicationId, ContainerId, EndCause, Program, Stalls};
use serde::{Deserialize, Serialize};

use super::brief::Brief;
use super::outline::{Outline, Rank, Tally};
use super::{Entry, Fact, Load, Sample};

/// How many containers a story lists.
pub const MAX_CONTAINERS: usize = 1000;
const MAX_SHUFFLES: usize = 1000;
/// How many events a timeline holds.
const MAX_MOMENTS: usize = 200;
const MAX_MOMENT_BYTES: usize = 2048;
/// How many samples a container keeps.
const MAX_SAMPLES: usize = 2000;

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
            // MapReduce's name for the same number.
            false => text.replacen("job_", "application_", 1).parse().map(Self::Application),
        }
    }
}

impl Id {
    pub fn application(self) -> ApplicationId {
        match self {
            Self::Application(id) => id,
            Self::Container(id) => id.application(),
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
    /// Only in a container's own timeline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) brief: Option<Brief>,
}

impl Moment {
    pub fn of(entry: &Entry) -> Option<Self> {
        let Fact::Event { text, is_warning, .. } = &entry.fact else { return None };
        Some(Self {
            at_ms: entry.at_ms,
            text: first_line(text),
            is_warning: *is_warning,
            brief: None,
        })
    }
}

/// The first line of `text`, cut to the length that a timeline allows.
pub(crate) fn first_line(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    line[..line.floor_char_boundary(MAX_MOMENT_BYTES)].to_owned()
}

/// Keeps the start and the end of a timeline that has grown too long.
fn shorten(timeline: &mut Vec<Moment>) {
    let (middle, surplus) = (MAX_MOMENTS / 2, timeline.len().saturating_sub(MAX_MOMENTS));
    if surplus > 0 {
        let text = "the events from here until the next are left out".to_owned();
        let gap = Moment { at_ms: timeline[middle].at_ms, text, is_warning: false, brief: None };
        timeline.splice(middle..=middle + surplus, [gap]);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Story {
    #[serde(flatten)]
    pub heading: Heading,
    /// It tells of one container, and not of its whole application.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// What concerns the application as a whole.
    pub timeline: Vec<Moment>,
    pub containers: BTreeMap<ContainerId, ContainerStory>,
    /// A set, because the nodes of one `creel up` share a history and so report the same shuffles.
    pub shuffled: BTreeSet<Shuffled>,
    /// What each history left out. A key is a hash of the application's first entry in that history,
    /// so the one that the nodes of `creel up` share counts once.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub omitted: BTreeMap<u32, Omitted>,
}

/// What only a scheduler knows of an application.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Heading {
    pub name: Option<String>,
    /// Such as `succeeded`. Spark says that in client mode, whatever became of the job.
    pub verdict: Option<String>,
    /// Of the command under `creel up` that submitted it.
    pub command_exit: Option<u8>,
}

impl Heading {
    pub fn add(&mut self, event: SchedulerEvent) {
        match event {
            SchedulerEvent::Accepted { name, .. } => self.name = Some(name),
            SchedulerEvent::Ended { outcome, .. } => self.verdict = Some(outcome),
            SchedulerEvent::CommandEnded { code, .. } => self.command_exit = Some(code),
            _ => {}
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.name = other.name.or(self.name.take());
        self.verdict = other.verdict.or(self.verdict.take());
        self.command_exit = other.command_exit.or(self.command_exit);
    }

    /// How it went, if that is known to be badly.
    pub fn failure(&self) -> Option<String> {
        match (self.verdict.as_deref(), self.command_exit) {
            (_, Some(130)) => Some("was interrupted".into()),
            (Some(verdict @ ("failed" | "was killed")), _) => Some(verdict.into()),
            (_, Some(1..)) => Some("failed".into()),
            _ => None,
        }
    }
}

/// The sums of the containers and shuffles that a story has no room to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Omitted {
    pub containers: u64,
    /// The omitted containers whose memory was measured.
    pub measured: BTreeMap<Program, Tally>,
    pub remote_shuffle_bytes: u64,
    pub local_shuffle_bytes: u64,
}

impl Omitted {
    pub(super) fn add(&mut self, container: &Outline) {
        self.containers += 1;
        if container.peak_memory_bytes > 0
            || container.cause.is_some_and(EndCause::is_the_jobs)
                && container.exit_status != Some(creel_model::ExitStatus::INVALID)
        {
            self.measured.entry(container.workload.program).or_default().add(container);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.containers == 0 && self.remote_shuffle_bytes == 0 && self.local_shuffle_bytes == 0
    }
}

/// What one node had handled of a shuffle by its end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shuffled {
    pub at_ms: u64,
    /// The remote shuffle that stored `bytes`, or `None` if a node-local service sent them.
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
    #[serde(flatten)]
    pub outline: Outline,
    pub started_ms: Option<u64>,
    pub diagnostics: String,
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
    /// Takes in an entry that concerns the application as a whole.
    pub(super) fn add(&mut self, entry: &Entry, omitted: &mut Omitted) {
        match Shuffled::of(entry) {
            None => {
                self.timeline.extend(Moment::of(entry));
                shorten(&mut self.timeline);
            }
            Some(shuffled) if self.shuffled.len() < MAX_SHUFFLES => {
                self.shuffled.insert(shuffled);
            }
            Some(Shuffled { shuffle, bytes, .. }) => {
                let total = match shuffle {
                    Some(_) => &mut omitted.remote_shuffle_bytes,
                    None => &mut omitted.local_shuffle_bytes,
                };
                *total = total.saturating_add(bytes);
            }
        }
    }

    /// Adds what another node knows, and sums up the containers for which there is no room then.
    pub fn merge(&mut self, other: Self) {
        /// The key in `omitted` for the containers that a merge leaves out.
        const MERGED: u32 = 0;

        self.heading.merge(other.heading);
        self.is_partial |= other.is_partial;
        self.timeline.extend(other.timeline);
        self.timeline.sort_by(|a, b| (a.at_ms, &a.text).cmp(&(b.at_ms, &b.text)));
        self.timeline.dedup();
        self.containers.extend(other.containers);
        self.shuffled.extend(other.shuffled);
        self.omitted.extend(other.omitted);

        let mut outlines: Vec<_> =
            self.containers.iter().map(|(id, it)| (*id, it.outline)).collect();
        outlines.sort_by_key(|(id, outline)| (outline.rank(), *id));
        for (id, outline) in outlines.iter().skip(MAX_CONTAINERS) {
            self.containers.remove(id);
            self.omitted.entry(MERGED).or_default().add(outline);
        }
    }

    /// For the JSON that users read. Only a gateway needs the brief forms, for its own explanation.
    pub fn without_briefs(mut self) -> Self {
        let moments = self.containers.values_mut().flat_map(|it| &mut it.timeline);
        moments.for_each(|moment| moment.brief = None);
        self
    }

    /// All its containers whose memory was measured, listed or not, by kind.
    pub fn measured(&self) -> BTreeMap<Program, Tally> {
        let mut listed = Omitted::default();
        self.containers.values().for_each(|container| listed.add(&container.outline));
        let mut kinds = listed.measured;
        for (program, tally) in self.omitted.values().flat_map(|omitted| &omitted.measured) {
            kinds.entry(*program).or_default().merge(tally);
        }
        kinds
    }

    /// Whether its node stopped under it.
    pub fn was_cut_short(&self) -> bool {
        let Heading { verdict, command_exit, .. } = &self.heading;
        let is_cut = |it: &ContainerStory| it.outline.cause == Some(EndCause::NodeShutdown);
        verdict.is_none() && command_exit.is_none() && self.containers.values().any(is_cut)
    }

    /// Whether its outcome is known, and nothing says that the run did less than all its work.
    pub fn is_a_whole_run(&self) -> bool {
        let is_amiss =
            |it: &ContainerStory| it.outline.went_wrong() || it.outline.exit_status.is_none();
        !self.is_partial
            && self.heading.failure().is_none()
            && (self.heading.verdict.is_some() || self.heading.command_exit.is_some())
            && !self.containers.values().any(is_amiss)
    }

    /// One of the figures of what is left out, over all histories.
    pub fn total_omitted(&self, figure: impl Fn(&Omitted) -> u64) -> u64 {
        self.omitted.values().map(figure).fold(0, u64::saturating_add)
    }

    pub fn is_empty(&self) -> bool {
        self.timeline.is_empty() && self.containers.is_empty() && self.shuffled.is_empty()
    }
}

impl ContainerStory {
    /// When the node killed this container, if it did.
    pub fn killed_ms(&self) -> Option<u64> {
        self.outline.finished_ms.filter(|_| matches!(self.outline.rank(), Rank::Killed { .. }))
    }

    /// Keeps only what a table of containers shows.
    pub(super) fn drop_details(&mut self) {
        self.samples = Vec::new();
        self.timeline = Vec::new();
        self.diagnostics = String::new();
    }

    pub fn add(&mut self, entry: Entry) {
        let event = entry.event();
        let brief = event.as_ref().and_then(Brief::of);
        self.timeline.extend(Moment::of(&entry).map(|moment| Moment { brief, ..moment }));
        shorten(&mut self.timeline);
        match entry.fact {
            Fact::Samples(samples) => {
                self.outline.add_samples(&samples);
                if let Some(last) = samples.last().filter(|_| self.outline.finished_ms.is_none()) {
                    self.throttled_seconds = last.throttled_seconds;
                    self.stalls = last.stalls;
                }
                self.samples.extend(samples);
                while self.samples.len() > MAX_SAMPLES {
                    self.samples = self.samples.chunks(2).map(Sample::merged).collect();
                }
            }
            Fact::Load(load) => self.load = Some(load),
            Fact::Event { .. } => {
                if let Some(Event::Container(event)) = event {
                    self.apply(event, entry.at_ms);
                }
            }
        }
    }

    pub(super) fn apply(&mut self, event: ContainerEvent, at_ms: u64) {
        self.outline.apply(&event, at_ms);
        match event {
            ContainerEvent::Accepted { user, .. } => self.user = user,
            ContainerEvent::Started { .. } => self.started_ms = Some(at_ms),
            ContainerEvent::Finished {
                user,
                diagnostics,
                ran_ms,
                cpu_seconds,
                throttled_seconds,
                stalls,
                ..
            } => {
                self.user = user;
                self.started_ms =
                    self.started_ms.or(at_ms.checked_sub(ran_ms).filter(|_| ran_ms > 0));
                self.diagnostics = diagnostics;
                self.cpu_seconds = cpu_seconds;
                self.throttled_seconds = self.throttled_seconds.max(throttled_seconds);
                self.stalls = stalls;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn entry(at_ms: u64, fact: Fact) -> Entry {
        Entry { at_ms, application: None, container: None, fact }
    }

    #[test]
    fn a_long_life_keeps_its_start_its_end_and_its_spike() {
        let mut container = ContainerStory::default();
        for at_ms in 0..10_000 {
            let memory_bytes = if at_ms == 4 { 900 } else { 100 };
            let sample = Sample { at_ms, memory_bytes, ..Sample::default() };
            container.add(entry(at_ms, Fact::Samples(vec![sample])));
            let text = "é".repeat(if at_ms == 0 { 5000 } else { 1 });
            container.add(entry(at_ms, Fact::Event { text, is_warning: false, data: Value::Null }));
        }
        let times = container.timeline.iter().map(|moment| moment.at_ms);
        assert!(times.eq((0..=100).chain(9901..10_000)));
        assert!(container.timeline[100].text.contains("left out"));
        assert_eq!(container.timeline[0].text.len(), 2048);
        assert!((1000..=2000).contains(&container.samples.len()));
        assert_eq!(container.samples[0].memory_bytes, 900);
    }

    #[test]
    fn shuffles_beyond_a_thousand_still_count() {
        let (mut story, mut omitted) = (Story::default(), Omitted::default());
        for at_ms in 0..1500 {
            let event = Event::from(WorkerEvent::Expired { shuffle: at_ms.to_string(), bytes: 2 });
            let data = serde_json::to_value(event).unwrap();
            let fact = Fact::Event { text: String::new(), is_warning: false, data };
            story.add(&entry(at_ms, fact), &mut omitted);
        }
        story.omitted.insert(1, omitted);
        let told = crate::explanation::explain(&story);
        let total = creel_model::ByteSize(3000);
        assert_eq!(told, format!("Remote shuffle stored {total} in at least 1000 shuffles.\n"));
    }
}
