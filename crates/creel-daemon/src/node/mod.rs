//! One node: its roles, started from its settings.

mod containers_role;
pub mod drain;
mod services;
mod shuffle_role;
mod steering;
pub(crate) mod switches;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
pub use containers_role::{ContainersRole, PrivilegedSetup};
use creel_model::settings::keys::daemon as keys;
use creel_model::{Events, Settings};
use creel_net::Listener;
use creel_shuffle::node_local::NodeLocal;
use creel_yarn::web::LogAccess;
pub use services::Services;
use shuffle_role::BoundShuffleRole;
pub use shuffle_role::{ShuffleRole, prepare_storage, storage_folders};
pub use switches::NodeOrder;

use super::listeners::{ChosenPorts, Listeners, Web};
use super::status::NodeStatus;
use super::web::Protection;

/// What a node starts from.
pub struct NodePlan {
    pub settings: Settings,
    /// The node's own folder.
    pub dir: PathBuf,
    pub containers: Option<PrivilegedSetup>,
    pub services: Services,
    pub shuffle: bool,
    pub events: Events,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A successor is expected: containers run on, and connections wait for it.
    Restart,
    /// Containers and shuffle data stay, but no connection is held open.
    Pause,
    /// The node leaves its cluster.
    Leave,
    /// The cluster ends with it, and nothing is kept but logs.
    Discard,
}

pub struct Node {
    pub dir: PathBuf,
    pub ports: ChosenPorts,
    pub log_access: LogAccess,
    pub http: String,
    pub web: Protection,
    pub containers: Option<ContainersRole>,
    pub shuffle: Option<ShuffleRole>,
    pub node_local: Option<NodeLocal>,
}

impl Node {
    /// Also returns the listener that the node's web pages belong on.
    pub async fn start(plan: NodePlan) -> Result<(Arc<Self>, Listener)> {
        let NodePlan { settings, dir, containers, services, shuffle, events } = plan;

        drain::refuse_newer_mark(&dir)?;
        let protection = containers.as_ref().map(|_| Protection::read(&settings)).transpose()?;
        // Read before the last daemon's sockets are taken over, which a refusal would close.
        let service_tls = services.read_tls(&settings)?;
        let log_access = LogAccess::from_settings(&settings)?;
        // Every port is bound before anything starts, so that a refusal has nothing to undo.
        let mut listeners = Listeners::open(&dir)?;
        let shuffle =
            shuffle.then(|| BoundShuffleRole::bind(&settings, &dir, &mut listeners)).transpose()?;
        let containers =
            containers.map(|setup| setup.bind(&settings, &mut listeners)).transpose()?;
        let service_ports = services.bind(&settings, service_tls, &mut listeners)?;
        let web = match (&containers, &shuffle) {
            (None, Some(shuffle)) => {
                let keys = (&keys::WORKER_WEB_HOST, &keys::WORKER_WEB_PORT);
                listeners.bind_celeborn_web(&settings, keys, shuffle.hosts())?
            }
            _ => containers_role::bind_web(&settings, &mut listeners)?,
        };
        let ports = listeners.remember()?;

        let Web { listener, url } = web;
        let mut node = Self {
            dir,
            ports,
            log_access,
            http: url,
            web: protection.unwrap_or_default(),
            containers: None,
            shuffle: None,
            node_local: None,
        };
        if let Some(bound) = shuffle {
            node.shuffle = Some(bound.start(events.clone()).await?);
        }
        if let Some(bound) = containers {
            let start = async {
                let (services, own) = services.open(
                    service_ports,
                    &node.dir,
                    node.shuffle.as_ref(),
                    bound.helper(),
                    events.clone(),
                )?;
                node.node_local = own;
                let http_port = listener.local_addr()?.port();
                bound.start(&node.dir, http_port, services, node.shuffle.as_ref(), events).await
            };
            match start.await {
                Ok(role) => node.containers = Some(role),
                Err(error) => {
                    node.stop(Stop::Restart).await;
                    return Err(error);
                }
            }
        }
        node.resume_drain();
        node.node_local.iter_mut().for_each(NodeLocal::serve);
        let node = Arc::new(node);
        node.couple_drains();
        Ok((node, listener))
    }

    /// `host:port`, as the scheduler or else the shuffle master knows it.
    pub fn id(&self) -> String {
        let by_scheduler = self.containers.as_ref().map(|role| role.yarn.status().id);
        by_scheduler.or(self.shuffle.as_ref().map(|role| role.id.clone())).unwrap_or_default()
    }

    pub fn status(&self) -> NodeStatus {
        let mut status =
            NodeStatus { id: self.id(), http: self.http.clone(), ..Default::default() };
        self.containers.iter().for_each(|role| role.describe(&mut status));
        self.shuffle.iter().for_each(|role| role.describe(&mut status));
        status.warnings.extend(self.web.warnings());
        status.warnings.splice(..0, status.faults.clone());
        status.node_local = self.node_local.as_ref().map(NodeLocal::status);
        status
    }

    /// Applies what can change while the node runs. The shuffle worker's settings are only checked,
    /// so that a bad one shows now and not at the next start.
    pub async fn reload(&self, settings: &Settings) -> Result<()> {
        if self.shuffle.is_some() {
            shuffle_role::config(settings, &self.dir)?;
        }
        match &self.containers {
            Some(role) => role.reload(settings).await,
            None => Ok(()),
        }
    }

    /// Returns how its drain stands.
    pub async fn obey(self: &Arc<Self>, order: NodeOrder) -> Result<drain::DrainStatus> {
        if order.overcommit.or(order.kills).is_some() {
            self.containers_role()?.switch(order, &self.dir).await?;
        }
        if let Some(draining) = order.drain {
            let node = self.clone();
            tokio::task::spawn_blocking(move || node.order_drain(draining)).await?;
        }
        Ok(self.drain_status())
    }

    pub fn containers_role(&self) -> Result<&ContainersRole> {
        self.containers.as_ref().context("this node runs no containers")
    }

    /// The roles stop side by side, so that one which is stuck does not hold up the other.
    pub async fn stop(&self, how: Stop) {
        let containers = async {
            if let Some(role) = &self.containers {
                role.stop(how).await
            }
        };
        let shuffle = async {
            if let Some(role) = &self.shuffle {
                role.stop(how, &self.dir).await
            }
        };
        tokio::join!(containers, shuffle);
    }
}

/// A name for the node in `dir` that no other on this machine has, and that a restart keeps.
pub fn stable_name(dir: &Path) -> String {
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    format!("{:08x}", crc32fast::hash(dir.as_os_str().as_encoded_bytes()))
}
