//! Calls to another master.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use creel_net::Conn;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use super::log::Snapshot;
use super::messages::{self, Message, Request};
use super::{Group, Seat, Types};
use crate::master::journal::Change;
use crate::transport::Transport;

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) type Appended = Result<Option<LogIdOf<Types>>, StreamAppendError<Types>>;

pub(super) struct Peer {
    seat: Seat,
    transport: Transport,
    patience: Duration,
    connection: Option<Conn>,
}

impl Peer {
    pub fn new(group: &Group, seat: &Seat) -> Self {
        Self {
            seat: group.config.current(seat).clone(),
            transport: group.master.transport.clone(),
            patience: group.config.patience(),
            connection: None,
        }
    }

    /// Cancelling it is safe.
    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        let reply = tokio::time::timeout(self.patience, self.exchange(request)).await;
        reply.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
            let (name, address) = (&self.seat.name, self.seat.raft_address());
            io::Error::other(format!("master {name} at {address}: {error}"))
        })
    }

    async fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                self.transport.connect((&self.seat.raft_host, self.seat.raft_port), None).await?
            }
        };
        messages::write(&mut connection, request).await?;
        let reply: Result<T, String> = messages::read(&mut connection).await?;
        self.connection = Some(connection);
        reply.map_err(io::Error::other)
    }
}

pub(super) struct Network(pub Arc<Group>);

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftPeer;

    async fn new_client(&mut self, id: u64, seat: &Seat) -> RaftPeer {
        let group = self.0.log.read(|it| it.group).unwrap_or_default();
        RaftPeer { peer: Peer::new(&self.0, seat), group, id }
    }

    async fn new_snapshot_client(&mut self, id: u64, seat: &Seat) -> RaftPeer {
        let mut client = self.new_client(id, seat).await;
        client.peer.patience = SNAPSHOT_TIMEOUT;
        client
    }
}

pub(super) struct RaftPeer {
    peer: Peer,
    group: u64,
    id: u64,
}

impl RaftPeer {
    async fn send<T: DeserializeOwned>(
        &mut self,
        message: Message,
    ) -> Result<T, Unreachable<Types>> {
        let request = Request::Raft { group: self.group, to: self.id, message: message.into() };
        self.peer.ask(&request).await.map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkV2<Types> for RaftPeer {
    type SnapshotData = Option<Vec<Change>>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(self.send::<Appended>(Message::Append(request)).await?.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::PreVote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Self::SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let snapshot = Snapshot { meta: snapshot.meta, state: snapshot.snapshot };
        tokio::select! {
            reply = self.send(Message::Snapshot(vote, snapshot)) => Ok(reply?),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.send(Message::TransferLeader(request)).await?)
    }
}
