//! A running daemon: its parts, and its answers to the admin socket.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use creel_containers::{ContainerLogs, ContainerStatus, Phase};
use creel_history::listing::{self, ContainerSummary};
use creel_history::{History, Load};
use creel_linux::machine::epoch_ms;
use creel_model::settings::keys::daemon::{ADMIN_TOKEN_FILE, ADMIN_USERS};
use creel_model::{ContainerId, Resources, Settings};
use creel_scheduler::Scheduler;
use creel_settings::Sources;
use creel_shuffle::master::Master;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::MissedTickBehavior;

use super::admin::{self, Request};
use super::node::{Node, NodeOrder};
use super::reloading::FixedSettings;
use super::status::Status;
use super::{Roles, log_reader, resource_manager};
use crate::preflight;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// Derives the settings of the node with this number from the daemon's.
type NodeSettings = dyn Fn(&Settings, u16) -> Result<Settings> + Send + Sync;

pub struct Daemon {
    pub http: String,
    pub nodes: Vec<Arc<Node>>,
    pub master: Option<Master>,
    pub scheduler: Option<Scheduler>,
    /// The files that a reload reads, and the folder that their defaults refer to.
    pub reloads_from: Option<(Sources, PathBuf)>,
    /// The shuffle's keys that were set and are honoured. Any other might hold a secret.
    pub shuffle_settings: Vec<(String, String)>,
    pub admin_token_file: Option<PathBuf>,
    pub admin_users: Vec<String>,
    /// The pages of a ResourceManager, which lead on to applications' own.
    pub resource_manager: Option<String>,
    /// Where containers of earlier runs may have left logs.
    pub earlier_log_dirs: Vec<PathBuf>,
    pub fixed_settings: FixedSettings,
    pub awaiting_restart: Mutex<Vec<String>>,
    pub node_settings: Box<NodeSettings>,
    pub history: History,
}

impl Daemon {
    /// A daemon with no node, master or scheduler yet.
    pub fn new(settings: &Settings, history: &History) -> Self {
        let judged = preflight::judge(settings, Roles { containers: false, shuffle: true });
        let is_the_shuffles =
            |key: &str| ["celeborn.", "creel.shuffle."].iter().any(|start| key.starts_with(start));
        let shuffle_settings = judged
            .into_iter()
            .filter(|it| it.support == preflight::Support::Honoured && is_the_shuffles(&it.key));
        Self {
            http: String::new(),
            nodes: Vec::new(),
            master: None,
            scheduler: None,
            reloads_from: None,
            shuffle_settings: shuffle_settings.map(|it| (it.key, it.value)).collect(),
            admin_token_file: settings.get(&ADMIN_TOKEN_FILE).ok().flatten(),
            admin_users: settings.get(&ADMIN_USERS).unwrap_or_default(),
            resource_manager: resource_manager::web_addresses(settings)
                .ok()
                .and_then(|it| it.into_iter().next()),
            earlier_log_dirs: Vec::new(),
            fixed_settings: FixedSettings::of(settings),
            awaiting_restart: Mutex::default(),
            node_settings: Box::new(|settings, _| Ok(settings.clone())),
            history: history.clone(),
        }
    }

    pub fn status(&self) -> Status {
        let nodes: Vec<_> = self.nodes.iter().map(|node| node.status()).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            totals: nodes.iter().map(|node| node.totals).sum(),
            http: self.http.clone(),
            nodes,
            awaiting_restart: self.awaiting_restart.lock().clone(),
            master: self.master.as_ref().map(Master::status),
            scheduler: self.scheduler.as_ref().map(Scheduler::status),
        }
    }

    /// Answers requests until `until` is ready.
    pub async fn serve<T>(
        self: &Arc<Self>,
        admin: &mut admin::Server,
        until: impl Future<Output = T>,
    ) -> T {
        // A failure is ignored: only systemd listens, and it times out by itself.
        let _ = sd_notify::notify(false, &[sd_notify::NotifyState::Ready]);
        let mut until = std::pin::pin!(until);
        let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => self.sample(),
                outcome = &mut until => return outcome,
                Some((request, responder)) = admin.next() => {
                    let daemon = self.clone();
                    // The caller may have given up.
                    tokio::spawn(async move { drop(responder.send(daemon.answer(request).await)) });
                }
            }
        }
    }

    async fn answer(&self, request: Request) -> Result<(Value, Vec<u8>)> {
        let value = match request {
            Request::Status => Ok(json!(self.status())),
            Request::Resize { node, size } => {
                let node = self.node(node.as_deref())?;
                let yarn = &node.containers_role()?.yarn;
                if let Some(size) = size {
                    yarn.resize(size).await?;
                }
                Ok(json!(node.status()))
            }
            Request::Drain { node, draining } => {
                let order = NodeOrder { drain: draining, ..NodeOrder::default() };
                Ok(json!(self.node(node.as_deref())?.obey(order).await?))
            }
            Request::Switch { order } => {
                self.node(Some("1"))?;
                for node in &self.nodes {
                    node.obey(order).await?;
                }
                Ok(json!(self.status()))
            }
            Request::Reload => Ok(json!(self.reload().await?)),
            Request::Containers { all: false } => Ok(json!(self.containers(false))),
            Request::Containers { all: true } => {
                let live = self.containers(true);
                let all = self.history.read_for_operator(|past| listing::with_finished(live, past));
                Ok(json!(all.await?))
            }
            Request::Log { container, files, offsets } => {
                let logs = self
                    .logs(container)
                    .with_context(|| format!("{container} has no logs here"))?;
                let read = spawn_blocking(move || log_reader::next(&logs, &files, &offsets));
                return read.await?.map(|(piece, bytes)| (json!(piece), bytes));
            }
            Request::Workers => Ok(json!(self.shuffle_master()?.workers().await?)),
            Request::Control { control } => {
                Ok(json!(self.shuffle_master()?.control(control).await?))
            }
            Request::FlushHistory => self.history.read_for_operator(|_| Ok(Value::Null)).await,
        };
        Ok((value?, Vec::new()))
    }

    pub fn shuffle_master(&self) -> Result<&Master> {
        self.master
            .as_ref()
            .context("this is a node, not a shuffle master; `creel drain` drains it")
    }

    fn statuses(&self) -> impl Iterator<Item = ContainerStatus> {
        self.nodes
            .iter()
            .flat_map(|node| &node.containers)
            .flat_map(|role| role.containers.statuses())
    }

    /// The containers that are not cleaned up, or with `all` every one that the node still knows.
    pub fn containers(&self, all: bool) -> Vec<ContainerSummary> {
        let known = self.statuses().filter(|status| all || status.phase < Phase::CleanedUp);
        known.map(ContainerSummary::live).collect()
    }

    pub fn logs(&self, container: ContainerId) -> Option<ContainerLogs> {
        self.nodes.iter().find_map(|node| node.containers.as_ref()?.containers.logs(container))
    }

    fn sample(&self) {
        let mut running: Vec<_> =
            self.statuses().filter(|it| it.phase < Phase::CleanedUp).collect();
        let granted: Resources = running.iter().map(|it| it.resource).sum();
        running.retain(|it| it.phase == Phase::Running);
        let roles = self.nodes.iter().flat_map(|node| &node.containers);
        let advertised: Resources = roles.map(|role| role.yarn.status().advertised).sum();
        let load = Load {
            at_ms: epoch_ms(),
            containers: running.len(),
            advertised_bytes: advertised.memory().0,
            granted_bytes: granted.memory().0,
            used_bytes: running.iter().map(|it| it.usage.memory_bytes).sum(),
            cpu_cores: running.iter().fold(0.0, |sum, it| sum + it.usage.cpu_cores),
        };
        self.history.sample(load, &running);
    }

    pub async fn reload(&self) -> Result<Status> {
        let (sources, dir) = self.reloads_from.clone().context("only a node can reload")?;
        let node = self.node(Some("1"))?;
        let roles =
            Roles { containers: node.containers.is_some(), shuffle: node.shuffle.is_some() };
        let reloaded = async {
            let read = move || {
                let settings = sources.reload(&dir)?;
                // This check finds nothing unless the daemon has stayed root.
                preflight::trust::admit(&settings, &dir, roles, None).map(|()| settings)
            };
            let settings = spawn_blocking(read).await??;
            preflight::admit(&settings, roles)?;
            for (number, node) in (1..).zip(&self.nodes) {
                node.reload(&(self.node_settings)(&settings, number)?).await?;
            }
            let changed = self.fixed_settings.changed_in(&settings);
            if !changed.is_empty() {
                tracing::warn!("these take effect only at a restart: {}", changed.join(", "));
            }
            *self.awaiting_restart.lock() = changed;
            anyhow::Ok(())
        };
        reloaded.await.context("keeping the old settings")?;
        Ok(self.status())
    }

    /// The node with this id or number, or the only one.
    fn node(&self, name: Option<&str>) -> Result<&Arc<Node>> {
        let ids = || self.nodes.iter().map(|node| node.id()).collect::<Vec<_>>().join(", ");
        match (name, &self.nodes[..]) {
            (_, []) => bail!("this is a shuffle master, not a node"),
            (None, [only]) => Ok(only),
            (None, _) => bail!("there are several nodes, so choose one with --node: {}", ids()),
            (Some(name), nodes) => (1..)
                .zip(nodes)
                .find(|(number, node)| node.id() == name || name.parse() == Ok(*number))
                .map(|(_, node)| node)
                .with_context(|| format!("there is no node {name}; the nodes are {}", ids())),
        }
    }
}
