//! What happened on this machine: every event, and each container's use over time.
//!
//! It is bounded, survives restarts, and can be read while no daemon runs.

pub mod advice;
pub mod applications;
mod brief;
mod counters;
pub mod diagnosis;
pub mod explanation;
mod index;
pub mod listing;
pub mod outline;
mod query;
mod reader_thread;
mod reading;
mod sampler;
mod store;
pub mod story;
pub mod usage;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TryRecvError};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use creel_linux::machine::epoch_ms;
use creel_model::events::container::ContainerEvent;
use creel_model::events::{Event, Severity, Subject};
use creel_model::{ApplicationId, ContainerId};
use parking_lot::Mutex;
pub use sampler::{Load, Sample};
use serde::{Deserialize, Serialize};
pub use store::{FORMAT, Journals};

pub use self::counters::Counters;
use self::query::Record;
use self::reader_thread::ReaderThread;
use self::sampler::Sampler;
use self::store::Writer;
use self::story::Moment;

/// How many entries may wait for a slow disk. More are dropped, since the log has them too.
const MAX_PENDING: usize = 4096;
const MAX_RECENT_DECISIONS: usize = 100;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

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
    /// The event's sentence is stored beside its data, so that a release which does not know the
    /// event can still show it.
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
        Self { at_ms: epoch_ms(), application, container, fact }
    }

    /// `None` also for an event that this release does not know.
    fn event(&self) -> Option<Event> {
        let Fact::Event { data, .. } = &self.fact else { return None };
        Event::deserialize(data).ok()
    }
}

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join(creel_store::folder::HISTORY)
}

enum WriteRequest {
    Append(Entry),
    /// The writer drops the sender once it has written every earlier entry.
    Flush(mpsc::Sender<()>),
}

#[derive(Clone)]
pub struct History(Arc<HistoryState>);

struct HistoryState {
    folder: PathBuf,
    requests: SyncSender<WriteRequest>,
    unstarted: Mutex<Option<Receiver<WriteRequest>>>,
    sampler: Mutex<Sampler>,
    /// The latest notices and warnings, newest first.
    decisions: Mutex<VecDeque<Moment>>,
    counters: Mutex<Counters>,
    /// The last flush that timed out. While it is pending, nobody waits for another.
    overdue_flush: Mutex<Option<Receiver<()>>>,
    /// Anyone who reaches the web port can ask for a pass over the disk, so an operator has a
    /// reader of their own.
    for_operators: ReaderThread,
    for_visitors: ReaderThread,
}

impl History {
    /// Takes entries at once, but starts no thread and touches no file before `start`.
    pub fn new(state_dir: &Path) -> Self {
        let (requests, pending) = mpsc::sync_channel(MAX_PENDING);
        let (folder, unstarted) = (folder(state_dir), Mutex::new(Some(pending)));
        Self(Arc::new(HistoryState {
            for_operators: ReaderThread::new(folder.clone()),
            for_visitors: ReaderThread::new(folder.clone()),
            folder,
            requests,
            unstarted,
            sampler: Mutex::default(),
            decisions: Mutex::default(),
            counters: Counters::new().into(),
            overdue_flush: Mutex::default(),
        }))
    }

    pub fn start(&self) -> std::io::Result<()> {
        let Some(requests) = self.0.unstarted.lock().take() else { return Ok(()) };
        let mut writer = Writer::new(self.0.folder.clone());
        let history = self.clone();
        let write = move || {
            // This call drops the handle, which would otherwise keep the queue open for ever.
            history.recall_decisions();
            for request in requests {
                match request {
                    WriteRequest::Append(entry) => writer.append(&entry),
                    WriteRequest::Flush(done) => drop(done),
                }
            }
        };
        std::thread::Builder::new().name("history".into()).spawn(write).map(drop)
    }

    /// Appends the decisions of earlier runs to this run's. None is read twice, since the writer
    /// has not begun.
    fn recall_decisions(self) {
        let decision = |record: Record| {
            record.event().filter(|event| event.describe().severity() > Severity::Detail)?;
            Moment::of(&record.entry()?)
        };
        let earlier = Journals::new(self.0.folder.clone()).last(MAX_RECENT_DECISIONS, decision);
        let mut decisions = self.0.decisions.lock();
        decisions.extend(earlier.into_iter().flatten());
        decisions.truncate(MAX_RECENT_DECISIONS);
    }

    pub fn record(&self, event: &Event) {
        let (subject, severity) = (event.describe().subject(), event.describe().severity());
        let text = event.to_string();
        self.0.counters.lock().add(event);
        if let Event::Container(ContainerEvent::Finished { container, .. }) = event {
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
        let _ = self.0.requests.try_send(WriteRequest::Append(entry));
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

    pub fn counters(&self) -> Counters {
        self.0.counters.lock().clone()
    }

    pub fn recent_decisions(&self) -> Vec<Moment> {
        self.0.decisions.lock().iter().cloned().collect()
    }

    /// Reads the history, with all that has happened so far, for the admin socket.
    pub async fn read_for_operator<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Journals) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.for_operators.read(self.after_flush(read)).await
    }

    /// Reads the history for the web port, whose visitors share one bound on memory. Requests that
    /// name the same `page` may get the same reply.
    pub async fn reply_to_visitor(
        &self,
        page: String,
        render: impl FnOnce(&mut Journals) -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Bytes> {
        self.0.for_visitors.reply(page, self.after_flush(render)).await
    }

    fn after_flush<T, F: FnOnce(&mut Journals) -> T>(
        &self,
        read: F,
    ) -> impl FnOnce(&mut Journals) -> T + use<T, F> {
        let history = self.clone();
        move |journals| {
            history.flush();
            read(journals)
        }
    }

    /// Writes out all that is pending. Blocks, but not for a disk that is known to hang.
    pub fn flush(&self) {
        let is_pending = |flush: &Receiver<()>| flush.try_recv() == Err(TryRecvError::Empty);
        if self.0.overdue_flush.lock().as_ref().is_some_and(is_pending) {
            return;
        }
        let pending = self.0.sampler.lock().drain();
        self.append_samples(pending);
        let (done, is_done) = mpsc::channel();
        let _ = self.0.requests.try_send(WriteRequest::Flush(done));
        if is_done.recv_timeout(FLUSH_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            *self.0.overdue_flush.lock() = Some(is_done);
        }
    }

    fn append_samples(&self, batches: Vec<(ContainerId, Vec<Sample>)>) {
        for (container, samples) in batches {
            self.append(Subject::Container(container), Fact::Samples(samples));
        }
    }

    fn append(&self, subject: Subject, fact: Fact) {
        let _ = self.0.requests.try_send(WriteRequest::Append(Entry::new(subject, fact)));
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
        let requests = history.0.unstarted.lock().take().unwrap();
        let waiting = requests.try_iter().map(|request| match request {
            WriteRequest::Append(entry) => entry.fact,
            WriteRequest::Flush(_) => panic!("nobody has flushed"),
        });
        assert!(waiting.eq((0..4096).map(fact)));
    }
}
