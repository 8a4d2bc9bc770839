//! Founds the group, and brings its members in line with the settings.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;

use super::log::Record;
use super::messages::{Greeting, Request};
use super::peer::Peer;
use super::{Group, Raft, Seat};
use crate::master::journal;

const INTERVAL: Duration = Duration::from_millis(500);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);
/// A new member votes once it is at most this many entries behind.
const MAX_LAG: u64 = 100;

impl Group {
    pub(super) async fn tend_membership(&self, raft: &Raft) -> Infallible {
        let mut peers = Vec::from_iter(self.config.seats.iter().map(|seat| Peer::new(self, seat)));
        let mut old_journal = Some(self.folder.join(journal::FILE_NAME));
        loop {
            let replies = join_all(peers.iter_mut().map(|it| it.ask(&Request::Hello))).await;
            let (mut present, mut absences) = (Vec::new(), Vec::new());
            for (seat, reply) in self.config.seats.iter().zip(replies) {
                match reply.and_then(|greeting| self.recognize(seat, greeting)) {
                    Ok(greeting) => present.push((seat, greeting)),
                    Err(error) => absences.push(error.to_string()),
                }
            }
            self.note_absences(absences);
            let step = async {
                if !self.log.read(|it| it.has_begun()) {
                    self.found(raft, &present).await
                } else if raft.is_leader() {
                    self.reconcile(raft, &present).await
                } else {
                    Ok(())
                }
            };
            if let Ok(Err(error)) = tokio::time::timeout(CHANGE_TIMEOUT, step).await {
                tracing::warn!("the group's members stay as they are: {error}");
            }
            // On a disk that hangs, this would hold up the step down.
            if let Some(file) = old_journal.take_if(|_| self.replica.has_state()) {
                tokio::task::spawn_blocking(move || journal::retire(&file));
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    fn recognize(&self, seat: &Seat, greeting: Greeting) -> io::Result<Greeting> {
        let (name, address) = (&seat.name, seat.raft_address());
        let groups = self.log.read(|it| it.group).zip(greeting.group);
        let problem = if greeting.name != *name {
            format!("calls itself {}", greeting.name)
        } else if groups.is_some_and(|(own, its)| own != its) {
            "belongs to another group".to_owned()
        } else if greeting.group.is_none() && greeting.names != self.config.names() {
            format!("has settings with other members: {}", greeting.names.join(", "))
        } else {
            return Ok(greeting);
        };
        Err(io::Error::other(format!("master {name} at {address} {problem}")))
    }

    /// Only when every member says that it is new can there be no group already.
    async fn found(&self, raft: &Raft, present: &[(&Seat, Greeting)]) -> io::Result<()> {
        let seats = &self.config.seats;
        let are_others_new = present.iter().skip(1).all(|(_, greeting)| greeting.group.is_none());
        if seats[0] != self.config.own || present.len() < seats.len() || !are_others_new {
            return Ok(());
        }
        // A leader whose settings do not name the others may have taken this master in.
        if raft.is_initialized().await.map_err(io::Error::other)? {
            return Ok(());
        }
        self.log.write(Record::Joined(fastrand::u64(..))).await?;
        let members =
            BTreeMap::from_iter(present.iter().map(|(seat, it)| (it.id, (*seat).clone())));
        raft.initialize(members).await.map_err(io::Error::other)
    }

    /// Takes one step: a newcomer first copies the log, and then takes the place of whoever it replaces.
    async fn reconcile(&self, raft: &Raft, present: &[(&Seat, Greeting)]) -> io::Result<()> {
        let metrics = raft.metrics().borrow_watched().clone();
        let members = metrics.membership_config.membership();
        if let Some((seat, it)) = present.iter().find(|(_, it)| members.get_node(&it.id).is_none())
        {
            tracing::info!("master {} joins the group, and copies its state", seat.name);
            let added = raft.add_learner(it.id, (*seat).clone(), false).await;
            return added.map(drop).map_err(io::Error::other);
        }
        let voters = BTreeSet::from_iter(members.voter_ids());
        let has_caught_up = |id: &u64| {
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(id)?);
            matched.is_some_and(|it| Some(it.index + MAX_LAG) >= metrics.last_log_index)
        };
        let name = |id: &u64| members.get_node(id).map(|seat| &seat.name);
        let mut wanted = BTreeMap::from_iter(voters.iter().filter_map(|id| Some((name(id)?, *id))));
        let ready = present.iter().filter(|(_, greeting)| has_caught_up(&greeting.id));
        wanted.extend(ready.map(|(seat, greeting)| (&seat.name, greeting.id)));
        let names = self.config.names();
        // Those who stay must be able to confirm it, and this master's settings may be stale.
        let agrees =
            |(seat, it): &&(&Seat, Greeting)| it.names == names && wanted.contains_key(&seat.name);
        if present.iter().filter(agrees).count() == names.len() {
            wanted.retain(|name, _| names.contains(name));
        }

        let ids = BTreeSet::from_iter(wanted.values().copied());
        let is_stray = |id: &u64| present.iter().all(|(_, greeting)| greeting.id != *id);
        let strays = BTreeSet::from_iter(members.non_write_voter_ids().filter(is_stray));
        // A leader can die between the two steps of a change.
        let change = if ids != voters || members.get_joint_config().len() > 1 {
            let names = Vec::from_iter(wanted.keys().map(|name| name.as_str()));
            tracing::info!("the group's members become {}", names.join(", "));
            ChangeMembers::ReplaceAllVoters(ids)
        } else if !strays.is_empty() {
            ChangeMembers::RemoveNodes(strays)
        } else {
            return Ok(());
        };
        raft.change_membership(change, false).await.map(drop).map_err(io::Error::other)
    }
}
