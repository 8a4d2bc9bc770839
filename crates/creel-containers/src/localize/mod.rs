//! Brings a container's resources onto the node, through caches that containers share.

mod cache;
mod index;
pub(crate) mod localizer;
mod session;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use creel_helper::{Blame, Failure};
use futures_util::future::try_join_all;

pub use self::cache::Cache;
use self::cache::Claim;
use self::index::Key;
pub use self::index::{CacheEntry, Scope};
pub use self::localizer::{Limits, LocalizerConfig, run};
use crate::disks::{Deadline, MAX_STALLS};
use crate::request::{ContainerRequest, LocalResource};

/// How often a container asks again after a cached copy has vanished, or another's download has failed.
const MAX_ATTEMPTS: usize = 3;

/// A container's resources, which stay on the node for as long as this is held.
#[derive(Clone, Default)]
pub struct Localized {
    /// In the order of the request's links.
    pub entries: Vec<Arc<CacheEntry>>,
    pub counters: Counters,
}

impl Localized {
    pub fn links(&self, request: &ContainerRequest) -> Vec<(String, PathBuf)> {
        request.link_names().zip(self.entries.iter().map(|entry| entry.path())).collect()
    }
}

/// `LOCALIZATION_COUNTERS`, which MapReduce reports among a task's counters.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    bytes_missed: u64,
    bytes_cached: u64,
    files_missed: u64,
    files_cached: u64,
    milliseconds: u128,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes_missed, bytes_cached, files_missed, files_cached, milliseconds } = self;
        write!(f, "{bytes_missed},{bytes_cached},{files_missed},{files_cached},{milliseconds}")
    }
}

/// Dropping the future withdraws the container from every download.
pub async fn localize(
    cache: &Arc<Cache>,
    request: &ContainerRequest,
) -> Result<Localized, Failure> {
    let started = Instant::now();
    for round in 0..MAX_ATTEMPTS {
        let obtained = try_join_all(
            request.resources.values().map(|resource| obtain(cache, resource, request)),
        )
        .await?;
        let mut localized = Localized::default();
        for (entry, was_missing) in obtained {
            let counters = &mut localized.counters;
            let (bytes, files) = match was_missing {
                true => (&mut counters.bytes_missed, &mut counters.files_missed),
                false => (&mut counters.bytes_cached, &mut counters.files_cached),
            };
            (*bytes, *files) = (bytes.saturating_add(entry.bytes), *files + 1);
            localized.entries.push(entry);
        }
        let deadline = if round + 1 < MAX_ATTEMPTS { Deadline::Suspect } else { Deadline::Hung };
        if localized.entries.is_empty() || cache.verify(&localized.entries, deadline).await {
            localized.counters.milliseconds = started.elapsed().as_millis();
            return Ok(localized);
        }
    }
    Err(Failure::job(
        "its resources were deleted from the node's cache as fast as they were fetched",
    ))
}

/// The entry, and whether this container caused its download.
async fn obtain(
    cache: &Arc<Cache>,
    resource: &LocalResource,
    request: &ContainerRequest,
) -> Result<(Arc<CacheEntry>, bool), Failure> {
    let key = Key::new(resource, request);
    let (mut attempt, mut stalls) = (1, 0);
    loop {
        let deadline = Deadline::of_attempt(stalls);
        let (mut outcome, started_by, is_new) = match cache.claim(&key, request, deadline) {
            Claim::Cached(entry) => return Ok((entry, false)),
            Claim::Awaited { outcome, started_by, is_new } => (outcome, started_by, is_new),
        };
        let outcome =
            outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        match outcome.unwrap_or_else(|| Err(Failure::node("the download was dropped"))) {
            Ok(entry) => return Ok((entry, is_new)),
            Err(Failure { blame: Blame::HungDisk, .. }) if stalls < MAX_STALLS => stalls += 1,
            // The download ran with another application's tokens, which may be what failed.
            Err(_) if started_by != request.id.application() && attempt < MAX_ATTEMPTS => {
                attempt += 1
            }
            Err(failure) => {
                return Err(failure.within(format_args!("Cannot localize {}", resource.url)));
            }
        }
    }
}
