//! What the container protocol, the heartbeat thread and the node's handle have in common.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use creel_containers::Containers;
use creel_model::events::node::NodeEvent;
use creel_model::{Events, Resources};
use creel_wire::yarn::{Container, NodeId};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::warn;

use super::dependents::ContainerSizes;
use super::descriptors::Known;
use super::keys::{KeyJournal, Keychain};
use super::outbox::Outbox;
use super::sizing::{OwnSize, Sizing};
use super::{Departure, NodeConfig};
use crate::aggregation::UploadLink;

const DISK_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct NodeContext {
    pub(crate) id: NodeId,
    pub(crate) http_port: u16,
    pub(crate) config: NodeConfig,
    pub(crate) containers: Containers,
    pub(crate) started_ms: i64,
    pub(super) events: Events,
    pub(super) descriptors: Known,
    pub(super) state_dir: PathBuf,
    pub(super) keys: Arc<StoredKeys>,
    /// Written for the length of a registration, and read by starts. A container that started in
    /// between would be missing from the report, and a new ResourceManager would kill it.
    pub(super) registration: RwLock<()>,
    pub(super) updating: Mutex<()>,
    /// Each change is published, for those who wait for a size to take effect.
    pub(super) sizing: watch::Sender<Sizing>,
    pub(super) container_sizes: Mutex<ContainerSizes>,
    /// Told whenever a drain comes into effect, or ceases to be.
    pub(super) on_drain: OnceLock<Box<dyn Fn(bool) + Send + Sync>>,
    pub(super) own_size: watch::Sender<Resources>,
    pub(super) storing_size: tokio::sync::Mutex<()>,
    pub(super) link: watch::Sender<Link>,
    pub(super) departure: watch::Sender<Option<Departure>>,
    /// Asks for a heartbeat ahead of time.
    pub(super) wake: Notify,
    /// Asks for the keys and the size to be stored.
    pub(super) unsaved: Notify,
    pub(super) grown: Outbox<Container>,
    pub(super) uploads: Arc<UploadLink>,
}

/// How the node stands with its ResourceManager.
#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    pub(super) has_registered: bool,
    pub(super) registered: bool,
    pub(super) resource_manager: String,
    pub(super) problem: Option<String>,
    pub(super) dismissal: Option<String>,
    pub(super) ended: bool,
}

pub(super) struct StoredKeys {
    pub(super) keychain: Mutex<Keychain>,
    pub(super) journal: Mutex<KeyJournal>,
}

impl StoredKeys {
    /// Gives up on a disk that hangs, leaving at most one thread with it. The next save makes up.
    pub(super) async fn save(self: &Arc<Self>) {
        let keys = self.clone();
        let save =
            move || keys.journal.try_lock_for(DISK_TIMEOUT).map(|mut it| it.save(&keys.keychain));
        if !matches!(timeout(DISK_TIMEOUT, spawn_blocking(save)).await, Ok(Ok(Some(())))) {
            warn!("the token keys were not stored within {DISK_TIMEOUT:?}");
        }
    }
}

impl NodeContext {
    /// Every change of the sizing goes through here, so that each is recorded and acted on.
    pub(super) fn change_sizing<T>(&self, change: impl FnOnce(&mut Sizing) -> T) -> T {
        let mut outcome = None;
        let mut news = Vec::new();
        self.sizing.send_modify(|sizing| {
            let (own, advertised, obstacle) = (sizing.own, sizing.advertised(), sizing.obstacle());
            let returned_containers = sizing.returns_containers();
            let was_in_effect = sizing.is_drain_in_effect();
            let had_dependents = !sizing.dependents().is_empty();
            outcome = Some(change(sizing));
            if sizing.returns_containers() != returned_containers {
                self.containers.set_draining(!returned_containers);
            }
            if sizing.is_drain_in_effect() != was_in_effect {
                self.on_drain.get().inspect(|tell| tell(!was_in_effect));
            }
            if !had_dependents && !sizing.dependents().is_empty() {
                news.push(NodeEvent::SizeKept { needed_by: sizing.dependents().to_vec() });
            }
            if sizing.own != own {
                self.unsaved.notify_one();
            }
            if sizing.own.size() != own.size() {
                self.own_size.send_replace(sizing.own.size());
                news.push(NodeEvent::Resized { size: sizing.own.size(), by: sizing.own.source() });
            }
            if sizing.advertised() != advertised && self.link.borrow().registered {
                news.push(NodeEvent::Advertised { size: sizing.advertised() });
            }
            if let Some(reason) = sizing.obstacle().filter(|_| obstacle.is_none()) {
                let (wanted, advertised) = (sizing.wanted(), sizing.advertised());
                news.push(NodeEvent::AdvertisementRefused { wanted, advertised, reason });
            }
            if sizing.next_step().is_some() {
                self.wake.notify_one();
            }
        });
        news.into_iter().for_each(|event| self.events.emit(event));
        outcome.expect("send_modify runs its closure")
    }

    pub(super) async fn store_size(&self, size: OwnSize) -> io::Result<()> {
        let folder = self.state_dir.clone();
        spawn_blocking(move || size.store(&folder)).await?
    }

    /// Stores what heartbeats have brought. It runs apart from them, since a disk may hang.
    pub(super) async fn keep_stored(self: Arc<Self>) {
        let mut stored = None;
        loop {
            self.unsaved.notified().await;
            self.store_state(&mut stored).await;
        }
    }

    pub(super) async fn store_state(&self, stored: &mut Option<OwnSize>) {
        self.keys.save().await;
        let _one_writer = self.storing_size.lock().await;
        let own = self.sizing.borrow().own;
        if *stored != Some(own) {
            match self.store_size(own).await {
                Ok(()) => *stored = Some(own),
                Err(error) => {
                    warn!("cannot store the size in {}: {error}", self.state_dir.display())
                }
            }
        }
    }
}

pub(super) fn now_ms() -> i64 {
    creel_linux::machine::epoch_ms().cast_signed()
}
