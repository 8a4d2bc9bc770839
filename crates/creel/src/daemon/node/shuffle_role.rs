//! The role that replaces Celeborn's worker.

use std::fs::DirBuilder;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use creel_linux::user::User;
use creel_machine::ledger::Ledger;
use creel_model::settings::keys::daemon::RESTART_GRACE;
use creel_model::{Events, Settings};
use creel_shuffle::worker::{Handover, ShuffleWorker, WorkerConfig, WorkerListeners};

use super::Stop;
use crate::daemon::handover::{self, Parcel};
use crate::daemon::listeners::Listeners;
use crate::daemon::status::NodeStatus;

/// A parcel begins with this many listeners. The worker's connections follow.
const LISTENERS: usize = 4;

fn config(settings: &Settings, dir: &Path) -> Result<WorkerConfig> {
    Ok(WorkerConfig::from_settings(settings, &dir.join("shuffle"))?)
}

/// Makes the missing storage folders for `account`, while the daemon is still root.
pub fn prepare_storage(settings: &Settings, dir: &Path, account: &User) -> Result<()> {
    for folder in config(settings, dir)?.working_folders().filter(|folder| !folder.exists()) {
        let give = |()| lchown(&folder, Some(account.uid), Some(account.gid));
        // One bad disk must not stop the node.
        if let Err(error) =
            DirBuilder::new().recursive(true).mode(0o755).create(&folder).and_then(give)
        {
            tracing::warn!("cannot make {} for {}: {error}", folder.display(), account.name);
        }
    }
    Ok(())
}

pub(super) struct Bound {
    config: WorkerConfig,
    listeners: WorkerListeners,
    handover: Option<Handover>,
    grace: Duration,
}

impl Bound {
    pub fn bind(settings: &Settings, dir: &Path, listeners: &mut Listeners) -> Result<Self> {
        let config = config(settings, dir)?;
        let grace = settings.get(&RESTART_GRACE)?;
        let parcel = handover::take(dir).unwrap_or_else(|error| {
            tracing::warn!("cannot take over the connections of the previous creel: {error:#}");
            None
        });
        let handover = parcel.map(|Parcel { sockets, state }| {
            let mut sockets = sockets.into_iter();
            listeners.inherit(sockets.by_ref().take(LISTENERS).map(TcpListener::from));
            Handover { sockets: sockets.collect(), state }
        });
        let mut bind = |name, port| {
            listeners
                .bind(&format!("celeborn.worker.{name}.port"), (config.bind_host.clone(), port))
        };
        let listeners = WorkerListeners {
            rpc: bind("rpc", config.ports.rpc)?,
            push: bind("push", config.ports.push)?,
            fetch: bind("fetch", config.ports.fetch)?,
            replicate: bind("replicate", config.ports.replicate)?,
        };
        Ok(Self { config, listeners, handover, grace })
    }

    /// The name that others use, and the interface behind it.
    pub fn hosts(&self) -> (&str, &str) {
        (&self.config.host, &self.config.bind_host)
    }

    pub async fn start(self, events: Events) -> Result<ShuffleRole> {
        let Self { config, listeners, handover, grace } = self;
        let id = format!("{}:{}", config.host, listeners.rpc.local_addr()?.port());
        let WorkerListeners { rpc, push, fetch, replicate } = &listeners;
        let copies: [_; LISTENERS] = [rpc, push, fetch, replicate].map(TcpListener::try_clone);
        let copies = copies.into_iter().collect::<Result<_, _>>()?;
        let ledger = Ledger::new(config.memory_bytes);
        let folders = config.working_folders().collect();
        let worker =
            ShuffleWorker::start(config, listeners, ledger.clone(), events, handover).await?;
        Ok(ShuffleRole { id, worker, ledger, folders, listeners: copies, grace })
    }
}

pub struct ShuffleRole {
    pub(super) id: String,
    pub worker: ShuffleWorker,
    pub ledger: Ledger,
    pub(super) folders: Vec<PathBuf>,
    /// Held apart from the worker's own, so that they stay open after it has stopped.
    listeners: Vec<TcpListener>,
    grace: Duration,
}

impl ShuffleRole {
    pub(super) fn describe(&self, status: &mut NodeStatus) {
        let worker = self.worker.status();
        status.totals.shuffle_pushed_bytes += worker.counters.pushed_bytes.get();
        status.totals.shuffle_served_bytes += worker.counters.served_bytes.get();
        status.add("shuffle", &worker);
    }

    pub(super) async fn stop(&self, how: Stop, dir: &Path) {
        match how {
            Stop::Dissolve => return self.worker.discard().await,
            Stop::Leave => self.worker.link().leave().await,
            Stop::Restart | Stop::Pause => {}
        }
        let is_in_use = self.worker.is_in_use();
        let handover = self.worker.park().await;
        self.worker.leave_memory_to_exit();
        if how == Stop::Restart
            && is_in_use
            && !self.grace.is_zero()
            && let Err(error) = self.hand_over(handover, dir)
        {
            tracing::warn!("closing the shuffle connections, which cannot be kept: {error:#}");
        }
    }

    fn hand_over(&self, handover: Handover, dir: &Path) -> Result<()> {
        let listeners =
            self.listeners.iter().map(|listener| listener.try_clone().map(OwnedFd::from));
        let sockets =
            listeners.chain(handover.sockets.into_iter().map(Ok)).collect::<Result<_, _>>()?;
        handover::leave(dir, Parcel { sockets, state: handover.state }, self.grace)
    }
}
