//! The latest applications, as the web page lists them and as commands find them by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use creel_model::events::Event;
use creel_model::events::scheduler::SchedulerEvent;
use creel_model::events::worker::WorkerEvent;
use creel_model::{ApplicationId, ByteSize, EndCause};
use serde::Serialize;

use crate::Journals;
use crate::listing::ContainerSummary;
use crate::query::Record;
use crate::story::Heading;

const MAX_EVENTS: usize = 2000;
/// An open page asks every few seconds, and a node with a few large jobs never has that many events.
const MAX_JOURNALS: usize = 2;

#[derive(Debug, Serialize)]
pub struct ApplicationSummary {
    pub id: ApplicationId,
    #[serde(flatten)]
    pub heading: Heading,
    pub failure: Option<String>,
    pub user: String,
    pub running: usize,
    /// The containers that were killed or failed.
    pub troubled: usize,
    /// Of the containers that run. If none does, of all that are listed, with their peaks.
    pub granted_bytes: u64,
    pub used_bytes: u64,
    /// Of the shuffles that have ended.
    pub shuffle_bytes: u64,
}

/// Those of `containers` and of the scheduler's latest events, newest first. Blocks.
pub fn list(
    containers: &[ContainerSummary],
    history: &Journals,
) -> Result<Vec<ApplicationSummary>> {
    let mut all = BTreeMap::new();
    let empty = |id| ApplicationSummary {
        id,
        heading: Heading::default(),
        failure: None,
        user: String::new(),
        running: 0,
        troubled: 0,
        granted_bytes: 0,
        used_bytes: 0,
        shuffle_bytes: 0,
    };
    let of_application = |record: Record| {
        record
            .application()
            .filter(|_| record.container().is_none())
            .and_then(|id| Some((id, record.event()?)))
    };
    for (id, event) in history.last_within(MAX_JOURNALS, MAX_EVENTS, of_application)? {
        let it = all.entry(id).or_insert_with(|| empty(id));
        match event {
            Event::Scheduler(event) => {
                if let SchedulerEvent::Accepted { user, .. } = &event {
                    it.user.clone_from(user);
                }
                it.heading.add(event);
                it.failure = it.heading.failure();
            }
            Event::Worker(
                WorkerEvent::Expired { bytes, .. } | WorkerEvent::ServedLocally { bytes, .. },
            ) => it.shuffle_bytes += bytes,
            _ => {}
        }
    }
    let (live, ended): (Vec<_>, Vec<_>) =
        containers.iter().partition(|it| it.exit_status.is_none());
    for container in live.into_iter().chain(ended) {
        let id = container.id.application();
        let it = all.entry(id).or_insert_with(|| empty(id));
        it.user.clone_from(&container.user);
        let is_bad = container.exit_status.is_some_and(|it| it.is_kill() || it.0 > 0);
        it.troubled += usize::from(is_bad || container.cause.is_some_and(EndCause::is_the_jobs));
        let used_bytes = match container.exit_status {
            None => container.memory_bytes,
            Some(_) if it.running == 0 => container.peak_memory_bytes,
            Some(_) => continue,
        };
        it.running += usize::from(container.exit_status.is_none());
        it.granted_bytes += ByteSize::mb(container.memory_mb).0;
        it.used_bytes += used_bytes;
    }
    let mut listed = Vec::from_iter(all.into_values().filter(|it| !it.user.is_empty()));
    listed.sort_by_key(|it| Reverse(it.id));
    Ok(listed)
}

/// The one that was last heard of. Blocks.
pub fn last(history: &Journals) -> Result<Option<ApplicationId>> {
    let is_news =
        |record: &Record| record.container().is_some() || record.scheduler_event().is_some();
    Ok(history.last(1, |record| Some(record).filter(is_news)?.application())?.pop())
}

/// The last one with this name. Blocks.
pub fn named(history: &Journals, wanted: &str) -> Result<Option<ApplicationId>> {
    let is_it = |record: Record| match record.scheduler_event()? {
        SchedulerEvent::Accepted { application, name, .. } if name == wanted => Some(application),
        _ => None,
    };
    Ok(history.last(1, is_it)?.pop())
}
