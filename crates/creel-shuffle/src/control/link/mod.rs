//! A worker's place in the cluster: its RPC port, its heartbeats, and its way out.

mod config;
mod heartbeat;
mod lifecycle;
mod service;

use std::io;
use std::sync::Arc;

use creel_model::Events;
use creel_net::{Listener, Parked};
use creel_wire::celeborn::control::{WORKER_ENDPOINT, WorkerAddress, WorkerEvent, WorkerState};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use config::LinkConfig;
pub use service::{WorkerReport, WorkerService};

use super::master_client::Leader;
use super::{FetchedSecrets, RpcServer};
use heartbeat::{Heartbeat, LinkError};
use lifecycle::Lifecycle;
use service::WorkerEndpoint;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub worker: String,
    pub state: String,
    /// The master that answered the last heartbeat, unless that failed.
    pub master: Option<String>,
    /// Why the last heartbeat failed.
    pub problem: Option<String>,
}

#[derive(Default)]
struct Contact {
    master: Option<String>,
    problem: Option<LinkError>,
    /// The state of which the master has been told.
    reported: Option<WorkerState>,
}

/// Dropping it stops the link without a word to the master, as a crash would.
pub struct WorkerLink {
    pub address: WorkerAddress,
    server: RpcServer,
    lifecycle: watch::Sender<Lifecycle>,
    contact: watch::Receiver<Contact>,
    tasks: [AbortOnDropHandle<()>; 2],
}

impl WorkerLink {
    /// Serves at once, and keeps trying to register for as long as it runs: what a worker holds
    /// stays readable while no master is up.
    pub(crate) fn start<S: WorkerService>(
        config: LinkConfig,
        address: WorkerAddress,
        secrets: Option<Arc<FetchedSecrets>>,
        service: Arc<S>,
        listener: Listener,
        adopted: Vec<Parked>,
        events: Events,
    ) -> io::Result<Self> {
        let endpoint = Arc::new(WorkerEndpoint(service.clone()));
        let authenticator = secrets.clone().map(FetchedSecrets::authenticator);
        let incoming = config.transport.listen(listener)?;
        let server = RpcServer::start(WORKER_ENDPOINT, endpoint, authenticator, incoming, adopted);
        let lifecycle = watch::Sender::new(Lifecycle::new(config.deadlines, events.clone()));
        let (contact_sender, contact) = watch::channel(Contact::default());
        let following = lifecycle::follow(lifecycle.clone(), service.clone());
        let heartbeat = Heartbeat {
            leader: Leader::new(&config),
            config,
            address: address.clone(),
            secrets,
            service,
            lifecycle: lifecycle.clone(),
            contact: contact_sender,
            events,
        };
        let tasks =
            [tokio::spawn(heartbeat.run()), tokio::spawn(following)].map(AbortOnDropHandle::new);
        Ok(Self { address, server, lifecycle, contact, tasks })
    }

    pub fn status(&self) -> LinkStatus {
        let state = self.state();
        let contact = self.contact.borrow();
        LinkStatus {
            worker: self.address.to_string(),
            state: lifecycle::describe(state).to_owned(),
            master: contact.master.clone(),
            problem: contact.problem.as_ref().map(LinkError::to_string),
        }
    }

    pub fn state(&self) -> WorkerState {
        self.lifecycle.borrow().state
    }

    /// Waits until a master knows this worker.
    pub async fn registered(&self) {
        let _ = self.contact.clone().wait_for(|contact| contact.reported.is_some()).await;
    }

    /// Takes no new data and serves what it holds, or takes new data again.
    pub fn set_draining(&self, draining: bool) {
        use WorkerEvent::{DecommissionThenIdle, Recommission};
        self.order(if draining { DecommissionThenIdle } else { Recommission });
    }

    /// Whether it takes no new data, on anyone's order.
    pub fn is_draining(&self) -> bool {
        self.state() != WorkerState::Normal
    }

    /// Waits until a master's order to decommission or to stop has run its course.
    pub async fn finished(&self) {
        let _ = self.lifecycle.subscribe().wait_for(|it| it.state == WorkerState::Exit).await;
    }

    /// Tells the master that this worker is gone, and stops. Its data counts as lost too, unless
    /// the master had ordered a graceful stop.
    pub async fn leave(&self) {
        self.order(WorkerEvent::Immediately);
        let mut contact = self.contact.clone();
        let told = contact.wait_for(|contact| contact.reported == Some(WorkerState::Exit));
        drop(tokio::time::timeout(heartbeat::FAREWELL_TIMEOUT, told).await);
        self.park().await;
    }

    /// Stops for a planned restart. The master is told nothing, so applications keep using this worker.
    pub async fn park(&self) -> Vec<Parked> {
        self.tasks.iter().for_each(AbortOnDropHandle::abort);
        self.server.park().await
    }

    /// As if its master had given the order.
    pub fn order(&self, event: WorkerEvent) {
        self.lifecycle.send_if_modified(|lifecycle| {
            lifecycle.handle_event(event, "its operator asked", std::time::Instant::now())
        });
    }
}
