//! Hands out cache entries, and runs one download for all who wait for the same.
//!
//! A download belongs to no container. It goes on while anyone waits, and is abandoned when nobody does.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use creel_model::{ApplicationId, ByteSize};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::index::{Entry, Index, Key, Scope};
use super::localizer::{Download, LocalizerConfig};
use super::session::Session;
use crate::disks::Disks;
use crate::failure::{Blame, Failure};
use crate::helper::{Helper, Order};
use crate::store::{self, NewerRecord, Slot};
use crate::{ContainerRequest, blocking, epoch_ms, layout};

type Outcome = Result<Arc<Entry>, Failure>;

pub struct Cache {
    config: LocalizerConfig,
    target: ByteSize,
    helper: Helper,
    local: Disks,
    next_number: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    index: Index,
    running: HashMap<Key, Running>,
    applications: HashMap<ApplicationId, Fetcher>,
}

struct Running {
    outcome: watch::Sender<Option<Outcome>>,
    /// Whose user and tokens it runs with.
    application: ApplicationId,
}

/// One application's downloads, and the localizers that are running for them.
#[derive(Default)]
struct Fetcher {
    downloads: TaskTracker,
    public: Weak<Session>,
    private: Weak<Session>,
}

pub enum Claim {
    Cached(Arc<Entry>),
    Awaited { outcome: watch::Receiver<Option<Outcome>>, started_by: ApplicationId, is_new: bool },
}

impl Cache {
    /// Picks up the entries that an earlier daemon left.
    pub fn open(
        config: LocalizerConfig,
        target: ByteSize,
        helper: Helper,
        local: Disks,
    ) -> Result<Self, NewerRecord> {
        let places: Vec<_> = local.readable().iter().map(|dir| layout::records(dir)).collect();
        let mut state = State::default();
        // Numbers start from the clock, so none is that of a folder which is still being swept away.
        let mut next_number = epoch_ms() * 1000;
        for entry in store::load::<Entry>(&places)? {
            next_number = next_number.max(entry.number + 1);
            if entry.ownership == helper.ownership() && local.is_readable(&entry.local_dir) {
                state.index.insert(Arc::new(entry));
            } else {
                slot(&entry).discard();
            }
        }
        Ok(Self {
            config,
            target,
            helper,
            local,
            next_number: next_number.into(),
            state: Mutex::new(state),
        })
    }

    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.state.lock().index.entries().cloned().collect()
    }

    /// The entries that a container which is already running has links to.
    pub fn entries_of(&self, request: &ContainerRequest) -> Vec<Arc<Entry>> {
        let index = &mut self.state.lock().index;
        request
            .resources
            .values()
            .filter_map(|resource| index.get(&Key::new(resource, request)))
            .collect()
    }

    pub(super) fn claim(self: &Arc<Self>, key: &Key, request: &ContainerRequest) -> Claim {
        let mut state = self.state.lock();
        if let Some(entry) = state.index.get(key) {
            return Claim::Cached(entry);
        }
        if let Some(Running { outcome, application }) = state.running.get(key) {
            return Claim::Awaited {
                outcome: outcome.subscribe(),
                started_by: *application,
                is_new: false,
            };
        }
        let application = request.id.application();
        let (sender, outcome) = watch::channel(None);
        state.running.insert(key.clone(), Running { outcome: sender.clone(), application });
        let fetcher = state.applications.entry(application).or_default();
        let session = self.session(fetcher, request, key.scope == Scope::Public);
        fetcher.downloads.spawn(self.clone().download(key.clone(), session, sender));
        Claim::Awaited { outcome, started_by: application, is_new: true }
    }

    /// Retires those of `entries` that are no longer on a working disk, and says whether all are.
    pub(super) async fn verify(self: &Arc<Self>, entries: Vec<Arc<Entry>>) -> bool {
        let cache = self.clone();
        blocking(move || {
            let is_gone = |entry: &&Arc<Entry>| {
                !cache.local.is_readable(&entry.local_dir)
                    || entry.path().symlink_metadata().is_err()
            };
            let gone: Vec<_> = entries.iter().filter(is_gone).collect();
            gone.iter().for_each(|entry| cache.state.lock().index.retire(entry));
            gone.is_empty()
        })
        .await
    }

    pub async fn trim(&self) {
        let victims = self.state.lock().index.trim(self.target.0);
        for entry in victims {
            self.delete(&entry).await;
        }
    }

    /// Resolves when no download runs for this application any more.
    pub fn downloads_ended(&self, id: ApplicationId) -> impl Future<Output = ()> + use<> {
        let downloads = self.state.lock().applications.remove(&id).unwrap_or_default().downloads;
        downloads.close();
        async move { downloads.wait().await }
    }

    /// Forgets the entries in some scopes. The caller deletes their folders.
    pub async fn forget(&self, scopes: impl Fn(&Scope) -> bool) {
        let entries = self.state.lock().index.take(scopes);
        let slots: Vec<_> = entries
            .iter()
            .filter(|entry| self.local.is_readable(&entry.local_dir))
            .map(|entry| slot(entry))
            .collect();
        blocking(move || slots.iter().for_each(Slot::discard)).await;
    }

    fn session(
        &self,
        fetcher: &mut Fetcher,
        request: &ContainerRequest,
        public: bool,
    ) -> Arc<Session> {
        let current = if public { &mut fetcher.public } else { &mut fetcher.private };
        current.upgrade().filter(|session| !session.has_ended()).unwrap_or_else(|| {
            let (user, application) = (request.user.clone(), request.id.application());
            let order =
                Order::Localize { user, application, local_dirs: self.local.writable(), public };
            let tokens = request.token_file().to_vec();
            let session =
                Arc::new(Session::start(self.helper.clone(), order, tokens, self.config.clone()));
            *current = Arc::downgrade(&session);
            session
        })
    }

    async fn download(
        self: Arc<Self>,
        key: Key,
        session: Arc<Session>,
        waiters: watch::Sender<Option<Outcome>>,
    ) {
        let Some(local_dir) = self.local.choose() else {
            let failure = Failure {
                blame: Blame::Disk,
                message: "no local folder can be written".to_owned(),
            };
            return self.publish(&key, Err(failure));
        };
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let mut entry = Entry {
            key,
            local_dir,
            number,
            bytes: 0,
            ownership: self.helper.ownership().to_owned(),
        };
        let download = Download { resource: entry.key.resource.clone(), folder: entry.folder() };
        let mut download = std::pin::pin!(session.download(download));
        let outcome = tokio::select! {
            outcome = &mut download => Some(outcome),
            () = self.abandoned(&entry.key, &waiters) => None,
        };
        // With the last download that anyone wants, this ends the localizer.
        drop(session);
        match outcome {
            Some(Ok(bytes)) => {
                entry.bytes = bytes;
                // Without its record, an entry is merely fetched again after a restart.
                let entry = blocking(move || (slot(&entry).save(|| entry.clone()), entry).1).await;
                self.publish(&entry.key.clone(), Ok(Arc::new(entry)));
            }
            Some(Err(failure)) => {
                if failure.blame == Blame::Disk {
                    self.local.suspect(&entry.local_dir);
                }
                self.helper.remove(entry.folder()).await;
                self.publish(&entry.key, Err(failure));
            }
            None => {
                let _ = download.await;
                self.helper.remove(entry.folder()).await;
            }
        }
    }

    async fn abandoned(&self, key: &Key, waiters: &watch::Sender<Option<Outcome>>) {
        loop {
            waiters.closed().await;
            // Waiters subscribe under this lock, so none can slip in after the look.
            let mut state = self.state.lock();
            if waiters.is_closed() {
                state.running.remove(key);
                return;
            }
        }
    }

    fn publish(&self, key: &Key, outcome: Outcome) {
        let mut state = self.state.lock();
        if let Ok(entry) = &outcome {
            state.index.insert(entry.clone());
        }
        if let Some(running) = state.running.remove(key) {
            running.outcome.send_replace(Some(outcome));
        }
    }

    async fn delete(&self, entry: &Entry) {
        if self.local.is_readable(&entry.local_dir) {
            let slot = slot(entry);
            blocking(move || slot.discard()).await;
            self.helper.remove(entry.folder()).await;
        }
    }
}

/// An entry's record is on the entry's own disk, and is lost with it.
fn slot(entry: &Entry) -> Slot {
    Slot::new::<Entry>([layout::records(&entry.local_dir)], &entry.number)
}
