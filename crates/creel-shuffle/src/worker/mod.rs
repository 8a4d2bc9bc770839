//! The shuffle worker: it takes batches from map tasks, keeps them by partition, and serves reducers.
//!
//! `ports` speaks to clients, `service` to the control plane, and both act on the `store`.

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
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use creel_machine::disk_threads::DiskPool;
use creel_machine::ledger::{Ledger, LedgerUsage};
use creel_model::Events;
use creel_net::{ConnectionLimit, Handover, Listener, Quota, Server};
use creel_wire::celeborn::control::WorkerAddress;
use creel_wire::celeborn::data::{LocationId, Mode, ShuffleKey};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

#[doc(hidden)]
pub use self::store::parse_folder_name;
pub(crate) use self::store::{journal, layout};
pub use config::{Ports, WorkerConfig};
pub use counters::{Counter, Counters};
pub use store::DiskStatus;

use crate::control::{
    Admission, Authenticator, FetchedSecrets, LinkStatus, WorkerLink, WorkerReport, WorkerService,
};
use congestion::CongestionPolicy;
use handover::HandoverState;
use ports::{PortKind, Streams};
use replica::Peers;
use split::SplitPolicy;
use store::Store;

const CONGESTION_INTERVAL: Duration = Duration::from_millis(100);
/// How long a planned restart waits for frames and replies in progress.
const PARK_TIMEOUT: Duration = Duration::from_secs(20);

pub type WorkerListeners = Ports<Listener>;

#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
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
struct WorkerContext {
    store: Arc<Store>,
    streams: Streams,
    counters: Counters,
    authenticator: Option<Arc<Authenticator>>,
    admission: Admission,
    split: SplitPolicy,
    stall_timeout: Duration,
    draining: AtomicBool,

    /// Of the push, replicate and fetch ports together.
    connections: ConnectionLimit,
    busy_connections: usize,
}

/// Dropping it stops the worker as a crash would. To stop in good order, [`park`](Self::park) it.
pub struct ShuffleWorker {
    shared: Arc<WorkerContext>,
    link: WorkerLink,
    push: Server,
    replicate: Server,
    fetch: Server,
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
        let port = |listener: &Listener| listener.local_addr().map(|address| address.port());
        let address = WorkerAddress {
            host: config.host,
            rpc_port: port(&listeners.rpc)?,
            push_port: port(&listeners.push)?,
            fetch_port: port(&listeners.fetch)?,
            replicate_port: port(&listeners.replicate)?,
        };
        let (mut parked, streams, counters) = handover.map(HandoverState::open).unwrap_or_default();
        let Ports { push, fetch, replicate, .. } = &config.transports;
        let peers = Peers::over(replicate.clone(), ledger.encryption_gauge());
        let store = Store::open(config.store, ledger, peers, events.clone()).await?;
        let secrets = FetchedSecrets::new(&config.link);
        let max_connections = Quota::ShuffleData.connections();
        let nearly_all = max_connections - max_connections / 10;
        let shared = Arc::new(WorkerContext {
            streams: Streams::restore(streams, &store),
            counters,
            authenticator: secrets.clone().map(FetchedSecrets::authenticator),
            admission: config.admission,
            split: config.split,
            stall_timeout: config.stall_timeout,
            draining: AtomicBool::new(false),

            connections: ConnectionLimit::new("the shuffle worker", max_connections),
            busy_connections: config.busy_connections.unwrap_or(usize::MAX).min(nearly_all),
            store,
        });
        let mut parked_at = |kind| {
            parked.extract_if(.., |(own, _)| *own == kind).map(|(_, parked)| parked).collect()
        };
        let mut open = |kind, incoming| ports::open(&shared, kind, incoming, parked_at(Some(kind)));
        let push = open(PortKind::Push, push.listen(listeners.push)?);
        let replicate = open(PortKind::Replicate, replicate.listen(listeners.replicate)?);
        let fetch = open(PortKind::Fetch, fetch.listen(listeners.fetch)?);
        let link = WorkerLink::start(
            config.link,
            address,
            secrets,
            shared.clone(),
            listeners.rpc,
            parked_at(None),
            events,
        )?;
        let upkeep = Mutex::new(start_upkeep(&shared.store, config.congestion));
        Ok(Self { shared, link, push, replicate, fetch, upkeep })
    }

    pub fn address(&self) -> &WorkerAddress {
        &self.link.address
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
        let WorkerContext { store, streams, counters, .. } = &*self.shared;
        let shuffles = store.shuffles();
        let applications = shuffles
            .chunk_by(|one, other| one.application() == other.application())
            .map(|own| ApplicationStatus {
                id: own[0].application().to_owned(),
                shuffles: own.len(),
                bytes: own.iter().map(|shuffle| shuffle.size().0).sum(),
            });
        WorkerStatus {
            link: self.link.status(),
            counters: counters.clone(),
            shuffles: shuffles.len(),
            applications: applications.collect(),
            connections: self.shared.connections.in_use(),
            open_streams: streams.count(),
            buffers: store.ledger.usage(),
            disks: store.disks.iter().map(|disk| disk.status()).collect(),
        }
    }

    /// Why no disk can take new data, if none can.
    pub fn fault(&self) -> Option<String> {
        let reasons: Option<Vec<_>> = self.shared.store.disks.iter().map(|it| it.fault()).collect();
        Some(format!("no shuffle disk can take new data: {}", reasons?.join("; ")))
    }

    /// Whatever keeps new shuffles from this worker.
    pub fn obstacles(&self) -> Vec<String> {
        let link = self.link.status();
        let obstacles = [
            self.fault(),
            self.link.is_draining().then(|| format!("the shuffle worker is {}", link.state)),
            self.shared
                .is_overloaded()
                .then(|| "the shuffle worker has too many connections".into()),
            link.master.is_none().then(|| "not in touch with a shuffle master".into()),
        ];
        obstacles.into_iter().flatten().collect()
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
            peer: location.peer.as_ref().map(|peer| peer.address.to_string()),
        };
        locations.filter(|location| location.open_bytes().is_some()).map(describe).collect()
    }

    /// Whether any client would notice a restart.
    pub fn is_in_use(&self) -> bool {
        self.shared.connections.in_use() > 0 || !self.shared.store.shuffles().is_empty()
    }

    /// Stops, and deletes every shuffle.
    pub async fn discard(&self) {
        self.link.park().await;
        self.upkeep.lock().abort_all();
        self.shared.store.discard().await;
    }

    /// Stops without losing anything: answers the requests it has begun, and puts open partitions
    /// on disk for the next process. Given the result and the same listeners, that one continues
    /// every connection, and clients see only a pause. Those with TLS must connect again.
    pub async fn park(&self) -> Handover {
        let (control, push, fetch) = tokio::join!(
            self.link.park(),
            self.push.park(PARK_TIMEOUT),
            self.fetch.park(PARK_TIMEOUT)
        );
        // Last, since a peer that is parking too needs this port to finish its own pushes.
        let replicate = self.replicate.park(PARK_TIMEOUT).await;
        self.upkeep.lock().abort_all();
        self.shared.store.park().await;

        let ports = [
            (None, control),
            (Some(PortKind::Push), push),
            (Some(PortKind::Replicate), replicate),
            (Some(PortKind::Fetch), fetch),
        ];
        let parked = ports.into_iter().flat_map(|(kind, all)| std::iter::repeat(kind).zip(all));
        let WorkerContext { streams, counters, .. } = &*self.shared;
        HandoverState::seal(parked.collect(), streams.save(), counters.clone())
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
