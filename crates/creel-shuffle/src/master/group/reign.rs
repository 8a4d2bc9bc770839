//! One unbroken time as leader.
//!
//! It decides on a copy of the replica, which also has what heartbeats tell. No decision leaves it
//! before a majority has confirmed, after the decision, that it still leads. The first failure ends
//! the reign and discards the copy, which may then be ahead of the log or behind it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use openraft::ReadPolicy;
use openraft::raft::WriteOption;
use openraft::type_config::alias::CommittedLeaderIdOf;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::messages::Request;
use super::peer::Peer;
use super::{Changes, Group, RETRY_INTERVAL, Raft, Standing, Types};
use crate::master::cluster::{Cluster, TICK};
use crate::master::journal::{Change, Recovered};

const MAX_DECISIONS_AT_ONCE: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("it no longer leads")]
pub(super) struct Deposed;

type Decision = (Vec<Change>, oneshot::Sender<()>);

pub(super) struct Reign {
    pub cluster: Mutex<Cluster>,
    /// Holds at most one decision for each request in progress.
    unconfirmed: mpsc::UnboundedSender<Decision>,
}

impl Reign {
    pub async fn decide<T>(
        &self,
        decision: impl FnOnce(&mut Cluster, Instant) -> T,
    ) -> Result<T, Deposed> {
        let (confirm, confirmed) = oneshot::channel();
        let outcome = {
            let mut cluster = self.cluster.lock();
            let outcome = decision(&mut cluster, Instant::now());
            self.unconfirmed.send((cluster.take_changes(), confirm)).map_err(|_| Deposed)?;
            outcome
        };
        confirmed.await.map(|()| outcome).map_err(|_| Deposed)
    }

    async fn keep_time(&self) -> io::Result<Infallible> {
        loop {
            tokio::time::sleep(TICK).await;
            self.decide(Cluster::handle_tick).await.map_err(io::Error::other)?;
        }
    }
}

/// The right to lead that one election gave.
pub(super) struct Mandate<'a> {
    pub group: &'a Group,
    pub raft: &'a Raft,
    pub leader: CommittedLeaderIdOf<Types>,
}

impl Mandate<'_> {
    /// Returns why the reign could not begin, or has ended.
    pub async fn reign(&self) -> io::Result<Infallible> {
        let Group { replica, master, events, .. } = self.group;
        self.confirm(None).await?;
        // An earlier reign under this mandate may have left entries, which this one comes after.
        self.confirm(Some(Vec::new())).await?;
        if !replica.has_state() {
            let state = self.first_state().await;
            if let Err(error) = &state {
                tracing::warn!("the group cannot begin without each member's journal: {error}");
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            self.confirm(Some(state?)).await?;
        }
        // The whole group may have been down while other masters served these workers.
        if self.group.is_cold.load(Ordering::Relaxed) {
            self.confirm(Some(vec![Change::AmnesiaBegan])).await?;
        }
        let recovered = Recovered { changes: replica.read(Cluster::snapshot), complete: true };
        let (config, rng) = (master.as_ref().clone(), fastrand::Rng::new());
        let cluster = Cluster::new(config, recovered, events.clone(), rng, Instant::now());
        let (unconfirmed, decisions) = mpsc::unbounded_channel();
        let reign = Arc::new(Reign { cluster: cluster.into(), unconfirmed });
        self.group.stand(Standing::Leads(reign.clone()));
        tokio::select! {
            ended = self.confirm_all(decisions) => ended,
            ended = reign.keep_time() => ended,
        }
    }

    /// What the members knew as single masters. Workers may hold more, from masters of another kind.
    async fn first_state(&self) -> io::Result<Vec<Change>> {
        let journal =
            async |seat| Peer::new(self.group, seat).ask::<Vec<Change>>(&Request::Journal).await;
        let journals = try_join_all(self.group.config.seats.iter().map(journal)).await?;
        Ok(journals.into_iter().flatten().chain([Change::AmnesiaBegan]).collect())
    }

    async fn confirm_all(
        &self,
        mut decisions: mpsc::UnboundedReceiver<Decision>,
    ) -> io::Result<Infallible> {
        loop {
            let mut batch = Vec::new();
            decisions.recv_many(&mut batch, MAX_DECISIONS_AT_ONCE).await;
            let changes = Vec::from_iter(batch.iter_mut().flat_map(|(it, _)| it.drain(..)));
            self.confirm((!changes.is_empty()).then_some(changes)).await?;
            for (_, confirm) in batch {
                // Its caller may have given up.
                let _ = confirm.send(());
            }
        }
    }

    /// Has a majority store `changes`, or without any has it agree that the mandate still holds.
    async fn confirm(&self, changes: Option<Vec<Change>>) -> io::Result<()> {
        let round = async {
            let Some(changes) = changes else {
                let read = self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.ok()?;
                return (*read.committed_leader_id() == self.leader).then_some(());
            };
            let option = WriteOption::expect_leader(self.leader);
            let mut written = self.raft.client_write_many([Changes(changes)], option).await.ok()?;
            written.next().await?.ok()?.ok().map(drop)
        };
        let outcome = tokio::time::timeout(self.group.config.patience(), round).await;
        outcome
            .ok()
            .flatten()
            .ok_or_else(|| io::Error::other("no majority of the masters confirms it"))
    }
}
