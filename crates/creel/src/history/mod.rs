//! What happened on this machine: every event, and each container's use over time.
//!
//! It is bounded, survives restarts, and can be read while no daemon runs.

pub mod explanation;
pub mod finder;
mod sampler;
mod store;
pub mod story;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

pub use creel_linux::machine::epoch_ms as now_ms;
use creel_model::events::container::ContainerEvent;
use creel_model::events::{Event, Severity, Subject};
use creel_model::{ApplicationId, ContainerId, Events, ExitStatus};
use parking_lot::Mutex;
pub use sampler::{Load, Sample};
use serde::{Deserialize, Serialize};
pub use store::{Query, read, read_last};

use self::sampler::Sampler;
use self::store::Writer;
use self::story::Moment;
use crate::daemon::logging;

/// Entries that wait for a slow disk. Beyond this they are dropped: they are in the log too.
const MAX_PENDING: usize = 4096;
const MAX_RECENT_DECISIONS: usize = 100;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub application: Option<ApplicationId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerId>,
    #[serde(flatten)]
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// The words are kept beside the data, so that any later release can tell of any event.
    Event {
        text: String,
        is_warning: bool,
        data: serde_json::Value,
    },
    Samples(Vec<Sample>),
    /// The state of the node when a container ended.
    Load(Load),
}

impl Entry {
    fn new(subject: Subject, fact: Fact) -> Self {
        let (application, container) = (subject.application(), subject.container());
        Self { at_ms: now_ms(), application, container, fact }
    }

    /// `None` also for an event that this release does not know.
    fn event(&self) -> Option<Event> {
        let Fact::Event { data, .. } = &self.fact else { return None };
        Event::deserialize(data).ok()
    }
}

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("history")
}

enum Order {
    Append(Entry),
    /// Dropping the sender says that all before it has been written.
    Flush(mpsc::Sender<()>),
}

#[derive(Clone)]
pub struct History(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    orders: SyncSender<Order>,
    unstarted: Mutex<Option<Receiver<Order>>>,
    sampler: Mutex<Sampler>,
    /// The latest events that are more than detail, newest first.
    decisions: Mutex<VecDeque<Moment>>,
    endings: Mutex<BTreeMap<String, u64>>,
}

impl History {
    /// Takes entries at once, but starts no thread and touches no file before `start`.
    pub fn new(state_dir: &Path) -> Self {
        let (orders, pending) = mpsc::sync_channel(MAX_PENDING);
        let (folder, unstarted) = (folder(state_dir), Mutex::new(Some(pending)));
        // A counter that first appears at 1 shows no increase, and these are the ones to alert on.
        let watched =
            [ExitStatus::SUCCESS, ExitStatus::PREEMPTED, ExitStatus::EXCEEDED_PHYSICAL_MEMORY];
        let endings = Mutex::new(watched.map(|status| (status.to_string(), 0)).into());
        let (sampler, decisions) = Default::default();
        Self(Arc::new(Shared { folder, orders, unstarted, sampler, decisions, endings }))
    }

    pub fn start(&self) -> std::io::Result<()> {
        let Some(orders) = self.0.unstarted.lock().take() else { return Ok(()) };
        let mut writer = Writer::new(self.0.folder.clone());
        let history = self.clone();
        let write = move || {
            // Consumed, or this thread would keep its own queue open.
            history.recall_decisions();
            for order in orders {
                match order {
                    Order::Append(entry) => writer.append(&entry),
                    Order::Flush(done) => drop(done),
                }
            }
        };
        std::thread::Builder::new().name("history".into()).spawn(write).map(drop)
    }

    /// Puts those of earlier runs behind this run's, none of which is on disk yet.
    fn recall_decisions(self) {
        let is_decision = |entry: &Entry| {
            entry.event().is_some_and(|event| event.describe().severity() > Severity::Detail)
        };
        let events = Query::Mentioning(r#""is_warning""#);
        let earlier = read_last(&self.0.folder, &events, MAX_RECENT_DECISIONS, is_decision);
        let mut decisions = self.0.decisions.lock();
        decisions.extend(earlier.iter().flatten().rev().filter_map(Moment::of));
        decisions.truncate(MAX_RECENT_DECISIONS);
    }

    /// A sink that logs each event and keeps it here.
    pub fn events(&self) -> Events {
        let history = self.clone();
        Events::new(move |event| history.record(&event))
    }

    fn record(&self, event: &Event) {
        let (subject, severity) = (event.describe().subject(), event.describe().severity());
        let text = event.to_string();
        logging::log(event);
        if let Event::Container(ContainerEvent::Finished { container, exit_status, .. }) = event {
            *self.0.endings.lock().entry(exit_status.to_string()).or_default() += 1;
            let facts = self.0.sampler.lock().finish(*container);
            facts.into_iter().for_each(|fact| self.append(subject, fact));
        }
        let data = serde_json::to_value(event).unwrap_or_default();
        let entry = Entry::new(
            subject,
            Fact::Event { text, is_warning: severity == Severity::Warning, data },
        );
        if let Some(moment) = Moment::of(&entry).filter(|_| severity > Severity::Detail) {
            let mut decisions = self.0.decisions.lock();
            decisions.push_front(moment);
            decisions.truncate(MAX_RECENT_DECISIONS);
        }
        let _ = self.0.orders.try_send(Order::Append(entry));
    }

    /// Takes one reading of the machine and of its running containers.
    pub fn sample(&self, load: Load, running: &[creel_containers::ContainerStatus]) {
        let full = self.0.sampler.lock().take(load, running);
        self.append_samples(full);
    }

    /// The machine's load over the last hour.
    pub fn recent_load(&self) -> Vec<Load> {
        self.0.sampler.lock().recent_load()
    }

    /// How many containers have ended with each exit status since the daemon started.
    pub fn endings(&self) -> BTreeMap<String, u64> {
        self.0.endings.lock().clone()
    }

    pub fn recent_decisions(&self) -> Vec<Moment> {
        self.0.decisions.lock().iter().cloned().collect()
    }

    /// Writes out all that is pending, and returns the folder to read it from. Blocks.
    pub fn flush(&self) -> &Path {
        let pending = self.0.sampler.lock().drain();
        self.append_samples(pending);
        let (done, is_done) = mpsc::channel();
        let _ = self.0.orders.try_send(Order::Flush(done));
        let _ = is_done.recv_timeout(FLUSH_PATIENCE);
        &self.0.folder
    }

    fn append_samples(&self, batches: Vec<(ContainerId, Vec<Sample>)>) {
        for (container, samples) in batches {
            self.append(Subject::Container(container), Fact::Samples(samples));
        }
    }

    fn append(&self, subject: Subject, fact: Fact) {
        let _ = self.0.orders.try_send(Order::Append(Entry::new(subject, fact)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_most_4096_entries_wait_for_the_disk() {
        let history = History::new(Path::new("never-written"));
        let fact = |number: u32| Fact::Event {
            text: String::new(),
            is_warning: false,
            data: number.into(),
        };
        (0..=4096).for_each(|number| history.append(Subject::Machine, fact(number)));
        // Nor does an event wait for room.
        history.record(&ContainerEvent::Healthy.into());
        let orders = history.0.unstarted.lock().take().unwrap();
        let waiting = orders.try_iter().map(|order| match order {
            Order::Append(entry) => entry.fact,
            Order::Flush(_) => panic!("nobody has flushed"),
        });
        assert!(waiting.eq((0..4096).map(fact)));
    }
}
