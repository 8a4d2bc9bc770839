//! Starts the node, and lets the daemon watch, resize and stop it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use creel_containers::Containers;
use creel_model::events::node::SizeSource;
use creel_model::{ApplicationId, Events, Resources};
use creel_net::Listener;
use creel_wire::yarn::NodeId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::context::{Link, NodeContext, StoredKeys, now_ms};
use super::keys::{KeyJournal, Keychain};
use super::sizing::{OwnSize, Sizing};
use super::{NodeConfig, decommission, dependents, descriptors, heartbeat};
use crate::aggregation::UploadLink;
use crate::rpc::{Limits, Server};

/// How long a resize waits for the ResourceManager. The size stands either way.
const RESIZE_WAIT: Duration = Duration::from_secs(10);
const LAST_STORE_WAIT: Duration = Duration::from_secs(10);

pub struct NodeParts {
    /// The name by which the ResourceManager and application masters reach this node.
    pub host: String,
    /// For the container protocol. Its port is part of the node's identity.
    pub listener: Listener,
    pub http_port: u16,
    pub containers: Containers,
    pub events: Events,
    pub state_dir: PathBuf,
    pub uploads: Arc<UploadLink>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// The ResourceManager is not told, so that it keeps the node's containers.
    Returning,
    Final,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub id: String,
    pub registered: bool,
    pub resource_manager: String,
    /// Why the last call of the ResourceManager failed, if it did.
    pub problem: Option<String>,
    /// The node's own size.
    pub size: Resources,
    /// The size in its settings.
    #[serde(default)]
    pub configured: Option<Resources>,
    pub sized_by: SizeSource,
    /// What the ResourceManager counts. It differs during a drain or under overcommit.
    pub advertised: Resources,
    /// The ResourceManager is yet to be told of a change of size.
    pub resizing: bool,
    pub minimum: Resources,
    pub draining: bool,
    /// The drain takes effect only once no application is known to depend on this node.
    #[serde(default)]
    pub drain_in_effect: bool,
    /// The running applications whose containers fit no other node, while this one wants none.
    #[serde(default)]
    pub needed_by: Vec<ApplicationId>,
    /// Why the node cannot advertise as little as a drain wants.
    pub drain_note: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ResizeError {
    #[error(
        "{size} is below the minimum allocation, {minimum}; use `creel drain` to empty the node"
    )]
    BelowMinimum { size: Resources, minimum: Resources },
    #[error("the node keeps its size, since the ResourceManager refuses {size}: {reason}")]
    Refused { size: Resources, reason: String },
    #[error("the ResourceManager fixes this node's size, through dynamic-resources.xml")]
    Pinned,
    #[error("cannot store the size in {folder}: {cause}")]
    Store { folder: PathBuf, cause: io::Error },
}

#[derive(Clone)]
pub struct NodeManager {
    pub(crate) shared: Arc<NodeContext>,
    tasks: Arc<Mutex<Option<Tasks>>>,
}

/// The container protocol's server, and the tasks that store the node's state, find its
/// dependents, notice a decommission and run the operator's scripts.
type Tasks = (Server, [AbortOnDropHandle<()>; 4]);

impl NodeManager {
    /// Serves on the current Tokio runtime, and registers in the background.
    pub fn start(config: NodeConfig, parts: NodeParts) -> io::Result<Self> {
        config.warning().inspect(|warning| tracing::warn!("{warning}"));
        let id = NodeId { host: parts.host, port: parts.listener.local_addr()?.port().into() };
        let (journal, history) = KeyJournal::open(&parts.state_dir)?;
        let keychain = Mutex::new(Keychain::new(id.clone(), history));
        let own = OwnSize::load(&parts.state_dir, config.configured)?;
        let link = Link { resource_manager: config.trackers.join(", "), ..Link::default() };
        let shared = Arc::new(NodeContext {
            id,
            http_port: parts.http_port,
            containers: parts.containers,
            started_ms: now_ms(),
            events: parts.events,
            descriptors: descriptors::Known::new(&config.providers),
            state_dir: parts.state_dir,
            keys: Arc::new(StoredKeys { keychain, journal: Mutex::new(journal) }),
            registration: Default::default(),
            updating: Default::default(),
            sizing: watch::Sender::new(Sizing::new(own, config.minimum)),
            container_sizes: Default::default(),
            on_drain: Default::default(),
            own_size: watch::Sender::new(own.size()),
            storing_size: Default::default(),
            link: watch::Sender::new(link),
            departure: watch::Sender::new(None),
            wake: Default::default(),
            unsaved: Default::default(),
            grown: Default::default(),
            uploads: parts.uploads,
            config,
        });
        let server = Server::start(parts.listener, shared.clone(), Limits::default())?;
        let storer = tokio::spawn(shared.clone().keep_stored());
        let finder = tokio::spawn(dependents::watch(shared.clone()));
        let noticer = tokio::spawn(decommission::watch(shared.clone()));
        let describer = tokio::spawn(descriptors::run_scripts(shared.clone()));
        let tasks = (server, [storer, finder, noticer, describer].map(AbortOnDropHandle::new));
        heartbeat::spawn(shared.clone())?;
        Ok(Self { shared, tasks: Arc::new(Mutex::new(Some(tasks))) })
    }

    pub fn status(&self) -> NodeStatus {
        let link = self.shared.link.borrow().clone();
        let sizing = self.shared.sizing.borrow();
        NodeStatus {
            id: self.shared.id.to_string(),
            registered: link.registered,
            resource_manager: link.resource_manager,
            problem: link.problem,
            size: sizing.own.size(),
            configured: Some(sizing.own.configured),
            sized_by: sizing.own.source(),
            advertised: sizing.advertised(),
            resizing: sizing.next_step().is_some() || sizing.is_undecided(),
            minimum: sizing.minimum(),
            draining: sizing.is_draining(),
            drain_in_effect: sizing.is_drain_in_effect(),
            needed_by: sizing.dependents().to_vec(),
            drain_note: sizing.obstacle().filter(|_| sizing.is_draining()),
        }
    }

    pub fn collects_timelines(&self) -> bool {
        self.shared.config.collects_timelines
    }

    pub async fn registered(&self) {
        self.wait_for(|link| link.registered).await;
    }

    /// Returns the reason once the ResourceManager has shut the node down and its containers ended.
    pub async fn dismissed(&self) -> String {
        self.wait_for(|link| link.dismissal.is_some()).await.dismissal.unwrap_or_default()
    }

    /// Sets the node's own size. No container is stopped, even if they no longer fit.
    pub async fn resize(&self, size: Resources) -> Result<NodeStatus, ResizeError> {
        self.choose_size(|own| own.commanded(size)).await
    }

    /// Takes the size from new settings, if it differs from that in the old ones.
    pub async fn reload(&self, config: &NodeConfig) -> Result<NodeStatus, ResizeError> {
        self.choose_size(|own| own.configured(config.configured)).await
    }

    /// The node's own size, whenever it changes.
    pub fn sizes(&self) -> watch::Receiver<Resources> {
        self.shared.own_size.subscribe()
    }

    /// Advertises another size than the node's own, until that changes. It is not stored.
    pub fn offer(&self, size: Option<Resources>) {
        self.shared.change_sizing(|sizing| sizing.offer = size);
    }

    /// A draining node advertises as little as it may, and hands new containers back. It does
    /// neither while a running application's containers fit no other node.
    pub fn set_draining(&self, draining: bool) {
        self.shared.change_sizing(|sizing| {
            sizing.set_draining(draining);
            self.shared.containers.set_draining(sizing.returns_containers());
        });
    }

    /// Has `tell` called whenever a drain comes into effect or ceases to be, and at once if one is.
    /// It must not block or call the node. Only the first is kept.
    pub fn on_drain(&self, tell: impl Fn(bool) + Send + Sync + 'static) {
        self.shared.change_sizing(|sizing| {
            let tell = self.shared.on_drain.get_or_init(|| Box::new(tell));
            if sizing.is_drain_in_effect() {
                tell(true);
            }
        });
    }

    /// Closes the port and ends the heartbeats. Containers are left as they are.
    pub async fn shutdown(&self, departure: Departure) {
        let tasks = self.tasks.lock().take();
        self.shared.departure.send_replace(Some(departure));
        self.wait_for(|link| link.ended).await;
        if timeout(LAST_STORE_WAIT, self.shared.store_state(&mut None)).await.is_err() {
            tracing::warn!(
                "{} hangs, so the node's size was not stored",
                self.shared.state_dir.display()
            );
        }
        drop(tasks);
    }

    async fn choose_size(
        &self,
        choice: impl FnOnce(OwnSize) -> OwnSize,
    ) -> Result<NodeStatus, ResizeError> {
        let _one_writer = self.shared.storing_size.lock().await;
        let before = self.shared.sizing.borrow().own;
        let chosen = choice(before);
        if chosen != before {
            self.check(chosen.size())?;
            self.adopt(chosen).await?;
            // A refused registration may have shown that the minimum is higher than was assumed.
            if let Err(refusal) = self.check(chosen.size()) {
                self.adopt(before).await?;
                return Err(refusal);
            }
        }
        Ok(self.status())
    }

    fn check(&self, size: Resources) -> Result<(), ResizeError> {
        let sizing = self.shared.sizing.borrow();
        if sizing.is_pinned() {
            Err(ResizeError::Pinned)
        } else if !sizing.minimum().fits_in(size) {
            Err(ResizeError::BelowMinimum { size, minimum: sizing.minimum() })
        } else if let Some(reason) = sizing.refusal_of(size) {
            Err(ResizeError::Refused { size, reason: reason.to_owned() })
        } else {
            Ok(())
        }
    }

    async fn adopt(&self, own: OwnSize) -> Result<(), ResizeError> {
        let stored = self.shared.store_size(own).await;
        stored
            .map_err(|cause| ResizeError::Store { folder: self.shared.state_dir.clone(), cause })?;
        self.shared.change_sizing(|sizing| sizing.set_own(own));
        let mut sizing = self.shared.sizing.subscribe();
        let settled =
            async { sizing.wait_for(|sizing| sizing.next_step().is_none()).await.is_ok() };
        tokio::select! {
            _ = timeout(RESIZE_WAIT, settled) => {}
            _ = self.wait_for(|link| link.problem.is_some()) => {}
        }
        Ok(())
    }

    async fn wait_for(&self, condition: impl FnMut(&Link) -> bool) -> Link {
        let mut link = self.shared.link.subscribe();
        link.wait_for(condition).await.expect("the node holds the sender").clone()
    }
}
