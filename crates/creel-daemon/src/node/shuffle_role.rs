//! The role that replaces Celeborn's worker.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use creel_linux::files::{self, custody::Place};
use creel_linux::hung_folders;
use creel_linux::user::User;
use creel_machine::ledger::Ledger;
use creel_model::settings::Authors;
use creel_model::settings::keys::daemon::RESTART_GRACE;
use creel_model::settings::keys::worker::STORAGE_DIRS;
use creel_model::{Events, Settings};
use creel_net::{Handover, Listener};
use creel_shuffle::worker::{ShuffleWorker, WorkerConfig, WorkerListeners};

use super::Stop;
use crate::handover;
use crate::listeners::Listeners;
use crate::ssl::expiry_warning;
use crate::state_dir::StateDir;
use crate::status::NodeStatus;

/// A handover begins with this many listeners. The worker's connections follow.
const LISTENERS: usize = 4;

pub(super) fn config(settings: &Settings, dir: &Path) -> Result<WorkerConfig> {
    Ok(WorkerConfig::from_settings(settings, &dir.join(creel_store::folder::SHUFFLE))?)
}

/// The folders that the worker writes to, each with the accounts besides root that could have
/// chosen it.
pub fn storage_folders(settings: &Settings, dir: &Path) -> Result<Vec<(PathBuf, Authors)>> {
    let by_root = settings.authorship().and_then(|it| config(&it.by_root, dir).ok());
    let by_root: Vec<_> = by_root.iter().flat_map(WorkerConfig::working_folders).collect();
    let with_authors = |folder| match by_root.contains(&folder) {
        true => (folder, Authors::default()),
        false => (folder, settings.authors(STORAGE_DIRS.key())),
    };
    Ok(config(settings, dir)?.working_folders().map(with_authors).collect())
}

/// Makes the missing storage folders for `account`, and gives it those of the account that ran the
/// last daemon, while this one is still root.
pub fn prepare_storage(settings: &Settings, state: &StateDir, account: &User) -> Result<()> {
    let former = state.former_owner(account)?;
    for (folder, named_by) in storage_folders(settings, &state.path)? {
        if hung_folders::contains(&folder) || former.is_none() && folder.exists() {
            continue;
        }
        let take_over = |opened: OwnedFd| {
            let folder = files::pinned(&opened).join(".");
            former.map_or(Ok(()), |former| files::give_tree(&folder, former, account))
        };
        // One bad disk must not stop the node.
        let made = Place::find(&folder, account, &named_by).and_then(Place::make);
        if let Err(error) = made.and_then(take_over) {
            tracing::warn!("cannot make {} for {}: {error}", folder.display(), account.name);
        }
    }
    Ok(())
}

/// The role with its ports bound, before anything runs.
pub(super) struct BoundShuffleRole {
    config: WorkerConfig,
    listeners: WorkerListeners,
    handover: Option<Handover>,
    grace: Duration,
}

impl BoundShuffleRole {
    pub fn bind(settings: &Settings, dir: &Path, listeners: &mut Listeners) -> Result<Self> {
        let config = config(settings, dir)?;
        let grace = settings.get(&RESTART_GRACE)?;
        // Before the handover, so that a bad store leaves the sockets for the next try.
        for (name, transport) in config.transports.named() {
            let port = format!("the shuffle's {name} port");
            let certificate = transport.certificate().with_context(|| format!("TLS on {port}"))?;
            certificate.and_then(expiry_warning).inspect(|it| tracing::warn!("on {port}, {it}"));
        }
        config.trust_warning().inspect(|warning| tracing::warn!("{warning}"));
        let handover = handover::take(dir).unwrap_or_else(|error| {
            tracing::warn!("cannot take over the connections of the previous creel: {error:#}");
            None
        });
        let handover = handover.map(|Handover { sockets, state }| {
            let mut sockets = sockets.into_iter();
            listeners.inherit(sockets.by_ref().take(LISTENERS).map(Listener::from));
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
        let copies: [_; LISTENERS] = [rpc, push, fetch, replicate].map(Listener::try_clone);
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
    /// Copies of the worker's listeners, so that they stay open after it has stopped.
    listeners: Vec<Listener>,
    grace: Duration,
}

impl ShuffleRole {
    pub(super) fn describe(&self, status: &mut NodeStatus) {
        let worker = self.worker.status();
        status.totals.shuffle_pushed_bytes += worker.counters.pushed_bytes.get();
        status.totals.shuffle_served_bytes += worker.counters.served_bytes.get();
        status.faults.extend(self.worker.fault());
        status.warnings.extend(self.worker.link().status().problem);
        status.shuffle = Some(worker);
    }

    pub(super) async fn stop(&self, how: Stop, dir: &Path) {
        match how {
            Stop::Discard => return self.worker.discard().await,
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

    fn hand_over(&self, mut handover: Handover, dir: &Path) -> Result<()> {
        let listeners = self.listeners.iter().map(|it| it.try_clone().map(OwnedFd::from));
        handover.sockets.splice(..0, listeners.collect::<Result<Vec<_>, _>>()?);
        handover::leave(dir, handover, self.grace)
    }
}
