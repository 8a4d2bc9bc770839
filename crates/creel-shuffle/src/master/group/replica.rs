//! The state that the committed log builds on every member. It has no clock, and decides nothing.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use creel_model::Events;
use futures_util::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;

use super::Types;
use super::log::{Log, Record, Snapshot};
use crate::master::MasterConfig;
use crate::master::cluster::Cluster;
use crate::master::journal::{Change, Recovered};

type State = Option<Vec<Change>>;

#[derive(Clone)]
pub(super) struct Replica {
    applied: Arc<Mutex<Applied>>,
    config: Arc<MasterConfig>,
    log: Log,
}

struct Applied {
    meta: SnapshotMetaOf<Types>,
    has_state: bool,
    cluster: Cluster,
}

impl Applied {
    fn of(Snapshot { meta, state }: Snapshot, config: &MasterConfig) -> Self {
        let has_state = state.is_some();
        let recovered = Recovered { changes: state.unwrap_or_default(), complete: true };
        let (events, rng) = (Events::discard(), fastrand::Rng::new());
        let cluster = Cluster::new(config.clone(), recovered, events, rng, Instant::now());
        Self { meta, has_state, cluster }
    }
}

impl Replica {
    pub fn new(log: Log, config: Arc<MasterConfig>) -> Self {
        let applied = Applied::of(log.read(|it| it.snapshot.clone()).unwrap_or_default(), &config);
        Self { applied: Arc::new(applied.into()), config, log }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        read(&self.applied.lock().cluster)
    }

    pub fn has_state(&self) -> bool {
        self.applied.lock().has_state
    }
}

fn for_raft(Snapshot { meta, state }: Snapshot) -> SnapshotOf<Types, State> {
    openraft::Snapshot { meta, snapshot: state }
}

impl RaftSnapshotBuilder<Types> for Replica {
    type SnapshotData = State;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, State>> {
        let snapshot = {
            let Applied { meta, has_state, cluster } = &*self.applied.lock();
            Snapshot { meta: meta.clone(), state: has_state.then(|| cluster.snapshot()) }
        };
        self.log.write(Record::Snapshot(snapshot.clone())).await?;
        Ok(for_raft(snapshot))
    }
}

impl RaftStateMachine<Types> for Replica {
    type SnapshotData = State;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.applied.lock().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.next().await.transpose()? {
            let mut applied = self.applied.lock();
            applied.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(changes) => {
                    applied.has_state |= !changes.0.is_empty();
                    changes.0.iter().for_each(|it| applied.cluster.apply(it, Instant::now()));
                }
                EntryPayload::Membership(members) => {
                    applied.meta.last_membership =
                        StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
                }
            }
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        state: State,
    ) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), state };
        *self.applied.lock() = Applied::of(snapshot.clone(), &self.config);
        self.log.write(Record::Snapshot(snapshot)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, State>>> {
        Ok(self.log.read(|it| it.snapshot.clone()).map(for_raft))
    }
}
