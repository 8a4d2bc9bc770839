//! The shuffle worker: it takes batches from map tasks, keeps them by partition, and serves reducers.
//!
//! `ports` speaks to clients, `service` to the control plane, and both act on the `store`.

mod clock;
mod config;
mod congestion;
mod counters;
pub(crate) mod handover;
mod ports;
mod replica;
mod service;
#[cfg(test)]
mod simulation;
mod split;
mod store;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use creel_machine::disk_threads::DiskPool;
use creel_machine::ledger::{Ledger, LedgerUsage};
use creel_machine::seats::{Quota, Seats};
use creel_model::Events;
use creel_wire::celeborn::control::WorkerAddress;
use creel_wire::celeborn::data::{LocationId, Mode, ShuffleKey};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::JoinSet;

pub use config::{Ports, WorkerConfig};
pub use counters::{Counter, Counters};
pub use handover::Handover;
pub use store::DiskStatus;
pub(crate) use store::journal;

use crate::control::{
    Authenticator, LinkStatus, MasterClient, ParkedConnection, WorkerLink, WorkerReport,
    WorkerService,
};
use congestion::CongestionPolicy;
use handover::Inheritance;
use ports::{Port, PortKind, Session, Streams};
use split::SplitPolicy;
use store::Store;

const CONGESTION_INTERVAL: Duration = Duration::from_millis(100);

pub type WorkerListeners = Ports<TcpListener>;

#[derive(Clone, Debug, Serialize)]
pub struct WorkerStatus {
    #[serde(flatten)]
    pub link: LinkStatus,
    #[serde(flatten)]
    pub counters: Counters,
    pub shuffles: usize,
    pub applications: Vec<ApplicationStatus>,
    pub connections: usize,
    pub open_streams: usize,
    pub buffers: LedgerUsage,
    pub disks: Vec<DiskStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ApplicationStatus {
    pub id: String,
    pub shuffles: usize,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct OpenLocation {
    pub shuffle: ShuffleKey,
    pub id: LocationId,
    pub mode: Mode,
    /// The replicate port that a primary's second copy goes to.
    pub peer: Option<String>,
}

/// What the ports and the control plane share.
struct Shared {
    store: Arc<Store>,
    streams: Streams,
    counters: Counters,
    authenticator: Option<Arc<Authenticator>>,
    split: SplitPolicy,
    stall_timeout: Duration,
    draining: AtomicBool,

    /// Of the push, replicate and fetch ports together.
    seats: Seats,
    busy_connections: usize,
}

/// Dropping it stops the worker as a crash would. To stop in good order, [`park`](Self::park) it.
pub struct ShuffleWorker {
    address: WorkerAddress,
    shared: Arc<Shared>,
    link: WorkerLink,
    push: Port,
    replicate: Port,
    fetch: Port,
    upkeep: Mutex<JoinSet<()>>,
}

impl ShuffleWorker {
    pub async fn start(
        config: WorkerConfig,
        listeners: WorkerListeners,
        ledger: Ledger,
        events: Events,
        handover: Option<Handover>,
    ) -> io::Result<Self> {
        let port = |listener: &TcpListener| listener.local_addr().map(|address| address.port());
        let address = WorkerAddress {
            host: config.host,
            rpc_port: port(&listeners.rpc)?,
            push_port: port(&listeners.push)?,
            fetch_port: port(&listeners.fetch)?,
            replicate_port: port(&listeners.replicate)?,
        };
        let (inheritance, sockets) = handover.map(Handover::open).unwrap_or_default();
        let store = Store::open(config.store, ledger, events.clone()).await?;
        let masters = MasterClient::new(&config.link);
        let max_connections = Quota::ShuffleData.connections();
        let shared = Arc::new(Shared {
            streams: Streams::restore(inheritance.streams, &store),
            counters: inheritance.counters,
            authenticator: masters.authenticator(),
            split: config.split,
            stall_timeout: config.stall_timeout,
            draining: AtomicBool::new(false),

            seats: Seats::new("the shuffle worker", max_connections),
            busy_connections: config
                .busy_connections
                .unwrap_or(usize::MAX)
                .min(max_connections - max_connections / 10),
            store,
        });
        let push = Port::open(shared.clone(), PortKind::Push, listeners.push)?;
        let replicate = Port::open(shared.clone(), PortKind::Replicate, listeners.replicate)?;
        let fetch = Port::open(shared.clone(), PortKind::Fetch, listeners.fetch)?;
        let mut control = Vec::new();
        for ((kind, session), stream) in inheritance.sessions.into_iter().zip(sockets) {
            let port = match kind {
                Some(PortKind::Push) => &push,
                Some(PortKind::Replicate) => &replicate,
                Some(PortKind::Fetch) => &fetch,
                None => {
                    control.push(ParkedConnection { stream, application: session.application });
                    continue;
                }
            };
            // Its client may have left meanwhile.
            drop(port.adopt(stream, session));
        }
        let link = WorkerLink::start(
            config.link,
            address.clone(),
            &masters,
            shared.clone(),
            listeners.rpc,
            control,
            events,
        )?;
        let upkeep = Mutex::new(start_upkeep(&shared.store, config.congestion));
        Ok(Self { address, shared, link, push, replicate, fetch, upkeep })
    }

    pub fn address(&self) -> &WorkerAddress {
        &self.address
    }

    /// Registration, decommission and leaving go through the link to the master.
    pub fn link(&self) -> &WorkerLink {
        &self.link
    }

    /// Makes other readers of the worker's disks queue with its own.
    pub fn share_read_threads(&self, pool: &DiskPool) {
        for disk in &self.shared.store.disks {
            pool.adopt(&disk.config.path, disk.reads.clone());
        }
    }

    pub fn status(&self) -> WorkerStatus {
        let Shared { store, streams, counters, .. } = &*self.shared;
        let shuffles = store.shuffles();
        let applications = shuffles
            .chunk_by(|one, other| {
                one.identity.key.application() == other.identity.key.application()
            })
            .map(|own| ApplicationStatus {
                id: own[0].identity.key.application().to_owned(),
                shuffles: own.len(),
                bytes: own.iter().map(|shuffle| shuffle.size().0).sum(),
            });
        WorkerStatus {
            link: self.link.status(),
            counters: counters.clone(),
            shuffles: shuffles.len(),
            applications: applications.collect(),
            connections: self.shared.seats.taken(),
            open_streams: streams.count(),
            buffers: store.ledger.usage(),
            disks: store.disks.iter().map(|disk| disk.status()).collect(),
        }
    }

    /// What its next heartbeat would say.
    pub fn report(&self) -> WorkerReport {
        self.shared.report()
    }

    /// The locations that are reserved and not yet committed.
    pub fn open_locations(&self) -> Vec<OpenLocation> {
        let shuffles = self.shared.store.shuffles();
        let locations = shuffles.iter().flat_map(|shuffle| shuffle.all_locations());
        let describe = |location: Arc<store::Location>| OpenLocation {
            shuffle: location.folder.shuffle.key.clone(),
            id: location.slot.id(),
            mode: location.slot.mode(),
            peer: location
                .peer
                .as_ref()
                .map(|it| format!("{}:{}", it.address.host, it.address.port)),
        };
        locations.filter(|location| location.open_bytes().is_some()).map(describe).collect()
    }

    /// Whether any client would notice a restart.
    pub fn is_in_use(&self) -> bool {
        self.shared.seats.taken() > 0 || !self.shared.store.shuffles().is_empty()
    }

    /// Stops, and deletes every shuffle.
    pub async fn discard(&self) {
        self.link.park().await;
        self.upkeep.lock().abort_all();
        self.shared.store.discard().await;
    }

    /// Stops without losing anything: answers the requests it has begun, and puts open partitions
    /// on disk for the next process. Given the result and the same listeners, that one continues
    /// every connection, and clients see only a pause.
    pub async fn park(&self) -> Handover {
        let (control, push, fetch) =
            tokio::join!(self.link.park(), self.push.park(), self.fetch.park());
        // Last, since a peer that is parking too needs this port to finish its own pushes.
        let replicate = self.replicate.park().await;
        self.upkeep.lock().abort_all();
        self.shared.store.park().await;

        let control = control.into_iter().map(|parked| {
            (parked.stream, (None, Session { application: parked.application, unread: Vec::new() }))
        });
        let data =
            [(PortKind::Push, push), (PortKind::Replicate, replicate), (PortKind::Fetch, fetch)];
        let data = data.into_iter().flat_map(|(kind, parked)| {
            parked.into_iter().map(move |(stream, session)| (stream, (Some(kind), session)))
        });
        let (sockets, sessions) = control.chain(data).unzip();
        Handover::new(
            &Inheritance {
                sessions,
                streams: self.shared.streams.save(),
                counters: self.shared.counters.clone(),
            },
            sockets,
        )
    }

    /// For a process that has parked and is about to exit. Freeing the partitions one by one would
    /// only keep its successor waiting.
    pub fn leave_memory_to_exit(&self) {
        std::mem::forget(self.shared.store.shuffles());
    }
}

fn start_upkeep(store: &Arc<Store>, congestion: Option<CongestionPolicy>) -> JoinSet<()> {
    let mut tasks: JoinSet<()> =
        store.disks.iter().map(|disk| store.clone().tend(disk.clone())).collect();
    tasks.spawn(store.clone().watch_descriptors());
    let flushed = store.clone();
    tasks.spawn(async move { flushed.flusher.run().await });
    if let Some(policy) = congestion {
        let store = store.clone();
        tasks.spawn(async move {
            loop {
                let sampled = Instant::now();
                tokio::time::sleep(CONGESTION_INTERVAL).await;
                store.congestion.sample(&policy, sampled.elapsed(), store.ledger.usage());
            }
        });
    }
    tasks
}
