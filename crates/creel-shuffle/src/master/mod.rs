//! The shuffle master. It hands out slots, and tells workers which shuffles have ended.
//!
//! `cluster` decides, without I/O. `service` answers only once what a decision changed is safe, in the
//! journal of a master that is `alone` or in the log of its `group`: workers delete every shuffle
//! that their master does not know.

mod alone;
mod cluster;
mod config;
mod errands;
mod estimate;
pub(crate) mod group;
pub(crate) mod journal;
mod placement;
mod policy;
mod quota;
mod rejection;
pub(crate) mod rulebook;
mod service;
mod slots;
mod status;
#[cfg(test)]
mod tests;
mod workers;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use creel_model::Events;
use creel_net::{ConnectionLimit, Listener, Server};
use creel_wire::celeborn::control::{MASTER_ENDPOINT, MASTER_INTERNAL_ENDPOINT};
use tokio_util::task::AbortOnDropHandle;

pub use config::MasterConfig;
pub use errands::{Control, Order};
pub use group::Seat;
pub use journal::JournalError;
pub use status::{DiskSummary, GroupStatus, MasterStatus, Member, Roster, WorkerSummary};

use crate::control::{Authenticator, RpcServer};
use alone::Alone;
use cluster::Cluster;
use errands::Errand;
use group::Group;
use service::{Authority, Service};

/// A few for each other master, and one for each request that it passes on.
const MAX_CONNECTIONS_OF_MASTERS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum MasterError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Recovery(#[from] creel_store::ReadError),
    #[error(transparent)]
    Rulebook(#[from] rulebook::RulebookError),
    #[error(
        "{0} says that this master belongs to a group, and beside that it would delete live shuffles. \
         Set celeborn.master.ha.enabled=true, or stop the others and give -D {key}=true once",
        key = creel_model::settings::keys::master::LEAVES_GROUP.key()
    )]
    Member(std::path::PathBuf),
    #[error("cannot serve the shuffle master's port: {0}")]
    Listen(#[from] io::Error),
}

pub struct MasterPorts {
    pub public: Listener,
    /// Goes with [`MasterConfig::internal_port`].
    pub internal: Option<Listener>,
    /// Goes with [`MasterConfig::group`].
    pub raft: Option<Listener>,
}

pub struct Master {
    address: SocketAddr,
    service: Arc<Service>,
    servers: Vec<RpcServer>,
    _raft_server: Option<Server>,
    tasks: [AbortOnDropHandle<()>; 2],
}

impl Master {
    /// Recovers from `state_folder` and serves.
    pub fn start(
        config: MasterConfig,
        state_folder: &Path,
        ports: MasterPorts,
        events: Events,
    ) -> Result<Self, MasterError> {
        let address = ports.public.local_addr()?;
        let MasterConfig { authenticate, topology, transport, rulebook, group, .. } =
            config.clone();
        rulebook.read()?;
        let incoming = transport.listen(ports.public)?;
        let [internal, raft] =
            [ports.internal, ports.raft].map(|it| it.map(|it| transport.listen(it)));
        let (authority, _raft_server) = match group {
            None => (Authority::Alone(Alone::open(config, state_folder, events)?.into()), None),
            Some(group) => {
                let group = Arc::new(Group::open(group, config, state_folder, events)?);
                let limit = ConnectionLimit::new("the masters' port", MAX_CONNECTIONS_OF_MASTERS);
                let server =
                    raft.transpose()?.map(|it| Server::start(it, limit, group.clone(), Vec::new()));
                (Authority::Group(group), server)
            }
        };
        let service = Arc::new(Service { authority, topology });

        let authenticator = authenticate.then(|| Authenticator::new(service.clone()));
        let serve = |name, authenticator, incoming| {
            RpcServer::start(name, service.clone(), authenticator, incoming, Vec::new())
        };
        let mut servers = vec![serve(MASTER_ENDPOINT, authenticator, incoming)];
        servers.extend(internal.transpose()?.map(|it| serve(MASTER_INTERNAL_ENDPOINT, None, it)));
        let tasks = [tokio::spawn(service.clone().run()), tokio::spawn(rulebook.follow())];
        Ok(Self {
            address,
            service,
            servers,
            _raft_server,
            tasks: tasks.map(AbortOnDropHandle::new),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn status(&self) -> MasterStatus {
        MasterStatus { group: self.group_status(), ..self.service.read(Cluster::status) }
    }

    pub fn group_status(&self) -> Option<GroupStatus> {
        self.group().map(Group::status)
    }

    /// Why it refuses new shuffles, if the cause lies with itself.
    pub fn fault(&self) -> Option<JournalError> {
        match &self.service.authority {
            Authority::Alone(alone) => alone.journal.fault(),
            Authority::Group(group) => group.fault(),
        }
    }

    /// Why it is not ready, if it is not.
    pub fn obstacle(&self) -> Option<String> {
        let of_group = || self.group().filter(|it| !it.is_left_out())?.status().problem;
        self.fault().map(|fault| fault.to_string()).or_else(of_group)
    }

    pub fn roster(&self) -> Roster {
        self.service.read(Cluster::roster)
    }

    /// As the leader knows them.
    pub async fn workers(&self) -> io::Result<Vec<WorkerSummary>> {
        self.service.run_errand(Errand::ListWorkers).await.map_err(io::Error::other)
    }

    /// Returns the workers or applications that it concerned.
    pub async fn control(&self, control: Control) -> io::Result<Vec<String>> {
        self.service.run_errand(Errand::Control(control)).await.map_err(io::Error::other)
    }

    /// Answers the requests in progress, and stops.
    pub async fn shutdown(&self) {
        if let Some(group) = self.group() {
            group.hand_over().await;
        }
        for server in &self.servers {
            server.park().await;
        }
        self.tasks.iter().for_each(AbortOnDropHandle::abort);
        if let Some(group) = self.group() {
            group.stop().await;
        }
    }

    fn group(&self) -> Option<&Group> {
        match &self.service.authority {
            Authority::Alone(_) => None,
            Authority::Group(group) => Some(group),
        }
    }
}
