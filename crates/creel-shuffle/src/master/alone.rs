//! A master that has no group, and answers once its own journal has synced.

use std::path::Path;
use std::time::Instant;

use creel_model::Events;
use parking_lot::Mutex;

use super::cluster::{Cluster, TICK};
use super::group::log;
use super::journal::{self, JournalWriter, Recovered, Synced};
use super::{MasterConfig, MasterError};
use crate::control::ControlRefusal;

pub(super) struct Alone {
    pub cluster: Mutex<Cluster>,
    pub journal: JournalWriter,
}

impl Alone {
    pub fn open(config: MasterConfig, folder: &Path, events: Events) -> Result<Self, MasterError> {
        let (mut recovered, group_log) = (journal::recover(folder)?, folder.join(log::FILE_NAME));
        // It was last a member of a group, which may have known more than it.
        if group_log.exists() {
            if !config.leaves_group {
                return Err(MasterError::Member(group_log));
            }
            let changes = [recovered.changes, log::salvage(folder)?].concat();
            recovered = Recovered { changes, complete: false };
        }
        let cluster = Cluster::new(config, recovered, events, fastrand::Rng::new(), Instant::now());
        let journal = JournalWriter::start(folder, cluster.snapshot())?;
        journal::retire(&group_log);
        Ok(Self { cluster: cluster.into(), journal })
    }

    pub async fn keep_time(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            if let Err(error) = self.decide(Cluster::handle_tick).await {
                tracing::warn!("{error}");
            }
            // A master that is not ready may get no request, so it must find out by itself that
            // its journal works again.
            if self.journal.fault().is_some() {
                drop(self.rewrite_journal().await);
            }
        }
    }

    fn rewrite_journal(&self) -> Synced {
        let cluster = self.cluster.lock();
        self.journal.submit(Vec::new(), || cluster.snapshot())
    }

    /// Gives the decision once whatever it changed is on disk.
    pub async fn decide<T>(
        &self,
        decision: impl FnOnce(&mut Cluster, Instant) -> T,
    ) -> Result<T, ControlRefusal> {
        let (outcome, synced) = {
            let mut cluster = self.cluster.lock();
            let outcome = decision(&mut cluster, Instant::now());
            let changes = cluster.take_changes();
            let submit = |changes| self.journal.submit(changes, || cluster.snapshot());
            (outcome, (!changes.is_empty()).then(|| submit(changes)))
        };
        if let Some(synced) = synced {
            let stopped = |_| ControlRefusal::failed("the master's journal has stopped");
            synced.await.map_err(stopped)?.map_err(ControlRefusal::failed)?;
        }
        Ok(outcome)
    }
}
