//! Answers to the other masters.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use creel_net::{Accepted, Handler, Session};
use openraft::raft::StreamAppendError;
use serde::Serialize;
use serde_json::Value;

use super::log::Record;
use super::messages::{self, Greeting, Message, Request};
use super::peer::Appended;
use super::{Group, Standing};
use crate::master::journal;

impl Handler for Group {
    async fn serve(self: &Arc<Self>, peer: &Accepted, _: Session) -> io::Result<Option<Session>> {
        let mut connection = peer.conn.clone();
        loop {
            let request = messages::read(&mut connection).await?;
            peer.permit.set_authenticated();
            let _busy = peer.permit.busy();
            let reply = self.answer(request).await.map_err(|error| error.to_string());
            messages::write(&mut connection, &reply).await?;
        }
    }
}

fn reply(outcome: Result<impl Serialize, impl ToString>) -> io::Result<Value> {
    Ok(serde_json::to_value(outcome.map_err(|error| io::Error::other(error.to_string()))?)?)
}

impl Group {
    async fn answer(&self, request: Request) -> io::Result<Value> {
        match request {
            Request::Hello => Ok(serde_json::to_value(self.greeting())?),
            Request::Journal => {
                let folder = self.folder.clone();
                let recovered = tokio::task::spawn_blocking(move || journal::recover(&folder));
                reply(recovered.await?.map(|it| it.changes))
            }
            Request::Errand { group, errand } => match self.standing() {
                Standing::Leads(reign) if group == self.log.read(|it| it.group) => {
                    reply(reign.decide(|cluster, now| errand.run(cluster, now)).await)
                }
                _ => Err(io::Error::other("it does not lead")),
            },
            Request::Raft { group, to, message } => {
                let (id, own) = self.log.read(|it| (it.id, it.group));
                if to != id || own.is_some_and(|own| own != group) {
                    return Err(io::Error::other(
                        "it is another master than the one that was there",
                    ));
                }
                if own.is_none() && matches!(*message, Message::Append(_) | Message::Snapshot(..)) {
                    self.log.write(Record::Joined(group)).await?;
                }
                self.pass_to_raft(*message).await
            }
        }
    }

    fn greeting(&self) -> Greeting {
        let (id, group) = self.log.read(|it| (it.id, it.group));
        Greeting { name: self.config.own.name.clone(), id, group, names: self.config.names() }
    }

    async fn pass_to_raft(&self, message: Message) -> io::Result<Value> {
        let raft = self.raft().ok_or(io::Error::other("it cannot write its log"))?;
        match message {
            Message::Append(request) => {
                let outcome = raft.append_entries(request).await;
                let outcome = outcome.map(|it| -> Appended { it.map_err(Into::into) });
                if matches!(outcome, Ok(Ok(_) | Err(StreamAppendError::Conflict(_)))) {
                    *self.leader_heard.lock() = Some(Instant::now());
                }
                reply(outcome)
            }
            Message::Vote(request) => reply(raft.vote(request).await),
            Message::PreVote(request) => reply(raft.pre_vote(request).await),
            Message::Snapshot(vote, it) => {
                let snapshot = openraft::Snapshot { meta: it.meta, snapshot: it.state };
                reply(raft.install_full_snapshot(vote, snapshot).await)
            }
            Message::TransferLeader(request) => reply(raft.handle_transfer_leader(request).await),
        }
    }
}
