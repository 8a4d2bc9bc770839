//! Where batches are kept, in memory and on disk. It knows no connections.

mod backlog;
mod claim;
mod commit;
mod descriptors;
mod disk;
mod flusher;
mod folder;
pub(crate) mod journal;
mod large_batch;
pub(crate) mod layout;
mod location;
mod pages;
mod read;
mod recovery;
mod reserve;
mod shuffle;
mod timing;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use creel_machine::disk_health::Folders;
use creel_machine::disk_threads::DiskThreads;
use creel_machine::ledger::{Account, Ledger};
use creel_model::Events;
use creel_model::events::worker::WorkerEvent;
use creel_wire::celeborn::data::{Mode, ShuffleKey};
use parking_lot::{Mutex, RwLock};
use tokio::task::JoinSet;
use tokio::time::sleep;

pub use commit::Outcome;
pub use disk::{Disk, DiskStatus};
pub use folder::parse_name as parse_folder_name;
pub use large_batch::LargeBatch;
pub use layout::is_broadcast;
pub use location::{Batch, Closed, Location};
pub use read::{AtHand, MapBatch, Payload};
pub use reserve::ReserveError;
pub use shuffle::{Shuffle, ShuffleOptions, Slot};

use super::config::{DiskConfig, StoreConfig};
use super::congestion::Congestion;
use super::replica::Peers;
use flusher::Flusher;
use layout::IndexEntry;
use shuffle::ShuffleIdentity;

const DISK_REVIEW_INTERVAL: Duration = Duration::from_millis(500);

pub struct Store {
    pub settings: Arc<StoreConfig>,
    pub ledger: Ledger,
    pub disks: Vec<Arc<Disk>>,
    pub congestion: Congestion,
    pub flusher: Flusher,
    /// All replicas share one account, since they share their connections.
    replica_account: Account,
    /// Lends a buffer to a disk thread for the check of one chunk.
    pub check_account: Account,
    shuffles: RwLock<HashMap<ShuffleKey, Arc<Shuffle>>>,
    adopting: Mutex<()>,
    pub peers: Peers,
    events: Events,
}

impl Store {
    /// Recovers what the disks hold. One that fails or hangs is left for [`Self::tend`].
    pub async fn open(
        settings: StoreConfig,
        ledger: Ledger,
        peers: Peers,
        events: Events,
    ) -> io::Result<Arc<Self>> {
        let roots = settings.disks.iter().map(DiskConfig::root).collect();
        let policy = settings.probe_policy();
        let probes =
            tokio::task::spawn_blocking(move || Folders::watch(roots, policy, Events::discard()))
                .await?;
        let store = Self::new(settings, ledger, events, &probes, DiskThreads::new, peers);
        store.clone().look_at_disks().await;
        Ok(store)
    }

    /// It uses no disk before it has [looked at](Self::look_at_disks) it.
    pub fn new(
        settings: StoreConfig,
        ledger: Ledger,
        events: Events,
        probes: &Folders,
        mut threads: impl FnMut(String, usize) -> DiskThreads,
        peers: Peers,
    ) -> Arc<Self> {
        let settings = Arc::new(settings);
        let disk = |index| Disk::new(index, &settings, probes, &mut threads, &events);
        Arc::new(Self {
            disks: (0..settings.disks.len()).map(disk).map(Arc::new).collect(),
            congestion: Congestion::default(),
            flusher: Flusher::new(ledger.clone()),
            replica_account: ledger.privileged_account(),
            check_account: ledger.account(),
            shuffles: RwLock::default(),
            adopting: Mutex::default(),
            peers,
            settings,
            ledger,
            events,
        })
    }

    pub async fn look_at_disks(self: Arc<Self>) {
        let looks: JoinSet<()> =
            self.disks.iter().map(|disk| self.clone().look_at(disk.clone())).collect();
        looks.join_all().await;
    }

    /// Keeps one disk's room and condition up to date.
    pub async fn tend(self: Arc<Self>, disk: Arc<Disk>) {
        // Reviews run in a loop of their own, since a look at a hung disk waits.
        let reviews = async {
            loop {
                disk.review();
                sleep(DISK_REVIEW_INTERVAL).await;
            }
        };
        let looks = async {
            loop {
                sleep(DISK_REVIEW_INTERVAL).await;
                self.clone().look_at(disk.clone()).await;
            }
        };
        tokio::join!(reviews, looks);
    }

    async fn look_at(self: Arc<Self>, disk: Arc<Disk>) {
        let looked_at = disk.clone();
        let look = move || {
            if looked_at.claim.needs_recovery() {
                return self
                    .recover(&looked_at)
                    .inspect_err(|error| looked_at.claim.give_up(error));
            }
            looked_at.review_claim();
            looked_at.measure_room()
        };
        // A failure shows in the disk's condition.
        drop(disk.run(&disk.journals, look).await);
    }

    pub fn shuffle(&self, key: &ShuffleKey) -> Option<Arc<Shuffle>> {
        self.shuffles.read().get(key).cloned()
    }

    pub fn location(&self, key: &ShuffleKey, slot: Slot) -> Option<Arc<Location>> {
        self.shuffle(key)?.location(slot)
    }

    /// In the order of their keys.
    pub fn shuffles(&self) -> Vec<Arc<Shuffle>> {
        let mut shuffles: Vec<_> = self.shuffles.read().values().cloned().collect();
        shuffles.sort_by(|one, other| one.identity.key.cmp(&other.identity.key));
        shuffles
    }

    fn find_or_add(
        &self,
        key: ShuffleKey,
        incarnation: u64,
        options: ShuffleOptions,
    ) -> Arc<Shuffle> {
        let mut shuffles = self.shuffles.write();
        if let Some(shuffle) = shuffles.get(&key) {
            return shuffle.clone();
        }
        let sibling = shuffles.iter().find(|(other, _)| other.application() == key.application());
        let account =
            sibling.map_or_else(|| self.ledger.account(), |(_, sibling)| sibling.account.clone());
        let traffic = self.congestion.traffic_of(&options.user);
        let identity =
            ShuffleIdentity { key: key.clone(), incarnation, options, expired: false.into() };
        let shuffle = Arc::new(Shuffle::new(identity, account, traffic));
        shuffles.insert(key, shuffle.clone());
        shuffle
    }

    pub fn expire(&self, key: &ShuffleKey) {
        let expired = self.shuffles.write().remove(key);
        if let Some(shuffle) = expired {
            let (bytes, _) = shuffle.size();
            shuffle.expire();
            self.events.emit(WorkerEvent::Expired { shuffle: key.to_string(), bytes });
        }
    }

    /// Deletes all that the disks hold, except what a newer release left there.
    pub async fn discard(&self) {
        self.shuffles().iter().for_each(|shuffle| self.expire(&shuffle.identity.key));
        for disk in self.disks.iter().filter(|disk| disk.claim.problem().is_none()) {
            let root = disk.root.clone();
            // The removal queues behind pending writes, which could otherwise create files again.
            let removal = disk.run(&disk.writes, move || recovery::remove_all_but_newer(&root));
            if let Err(error) = removal.await {
                tracing::warn!("cannot remove {}: {error}", disk.root.display());
            }
        }
    }

    pub fn account<'a>(&'a self, shuffle: &'a Shuffle, mode: Mode) -> &'a Account {
        match mode {
            Mode::Primary => &shuffle.account,
            Mode::Replica => &self.replica_account,
        }
    }

    pub fn append(
        &self,
        location: &Arc<Location>,
        map: u32,
        batch: Batch<'_>,
    ) -> Result<(), Closed> {
        let entry = IndexEntry {
            map: location.label(map),
            bytes: batch.bytes().len().try_into().map_err(|_| Closed)?,
            checksum: crc32fast::hash(batch.bytes()),
        };
        if location.append(entry, batch)? {
            self.flusher.watch(location);
        }
        Ok(())
    }
}
