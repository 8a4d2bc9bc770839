//! A real master and real links over loopback, around a worker that only keeps notes.

mod authentication;
mod limits;
mod link;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use creel_model::{Events, Settings};
use creel_net::{Conn, Listener, Parked};
use creel_wire::celeborn::control::*;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::*;
use crate::master::{Master, MasterConfig};

struct Notes {
    report: Mutex<WorkerReport>,
    draining: Mutex<bool>,
    commits_begun: Mutex<usize>,
    /// Each commit waits for a permit.
    commits_allowed: Semaphore,
}

impl WorkerService for Notes {
    async fn reserve(
        &self,
        request: ReserveSlots,
        _: Vec<PartitionLocation>,
    ) -> ReserveSlotsResponse {
        self.report
            .lock()
            .shuffle_keys
            .push(format!("{}-{}", request.application_id, request.shuffle_id));
        ReserveSlotsResponse::default()
    }

    async fn commit(&self, request: CommitFiles) -> CommitFilesResponse {
        assert!(request.epoch >= 0, "this commit is meant to panic");
        *self.commits_begun.lock() += 1;
        self.commits_allowed.acquire().await.unwrap().forget();
        CommitFilesResponse {
            committed_primary_ids: request.primary_ids,
            ..CommitFilesResponse::default()
        }
    }

    async fn destroy(&self, _: Destroy) -> DestroyResponse {
        DestroyResponse::default()
    }

    fn report(&self) -> WorkerReport {
        self.report.lock().clone()
    }

    fn expire(&self, expired: Vec<String>) {
        self.report.lock().shuffle_keys.retain(|key| !expired.contains(key));
    }

    fn set_draining(&self, draining: bool) {
        *self.draining.lock() = draining;
    }
}

/// Keeps its listeners, so that master and link can start again on the same ports.
struct Stage {
    settings: Settings,
    state: TempDir,
    master_listener: Listener,
    internal_listener: Listener,
    worker_listener: Listener,
    notes: Arc<Notes>,
}

impl Stage {
    fn new(extra: &[(&str, &str)]) -> Self {
        let [master_listener, internal_listener, worker_listener] = [(); 3].map(|()| listen());
        let settings = Settings::default()
            .with("celeborn.master.endpoints", address_of(&master_listener))
            .with("celeborn.master.internal.endpoints", address_of(&internal_listener))
            .with("creel.shuffle.heartbeat-interval", "20ms");
        let notes = Notes {
            report: Mutex::new(WorkerReport {
                disks: vec![DiskInfo::default()],
                ..WorkerReport::default()
            }),
            draining: Mutex::new(false),
            commits_begun: Mutex::new(0),
            commits_allowed: Semaphore::new(0),
        };
        Self {
            settings: extra.iter().fold(settings, |all, (key, value)| all.with(key, value)),
            state: tempfile::tempdir().unwrap(),
            master_listener,
            internal_listener,
            worker_listener,
            notes: Arc::new(notes),
        }
    }

    fn master(&self) -> Master {
        let config = MasterConfig::from_settings(&self.settings).unwrap();
        let internal = config.internal_port.map(|_| self.internal_listener.try_clone().unwrap());
        let public = self.master_listener.try_clone().unwrap();
        Master::start(
            config,
            self.state.path(),
            crate::master::MasterPorts { public, internal, raft: None },
            Events::discard(),
        )
        .unwrap()
    }

    fn link(&self, adopted: Vec<Parked>) -> WorkerLink {
        let config = LinkConfig::from_settings(&self.settings).unwrap();
        let secrets = FetchedSecrets::new(&config);
        let address = format!("{}:2:3:4", address_of(&self.worker_listener)).parse().unwrap();
        let listener = self.worker_listener.try_clone().unwrap();
        WorkerLink::start(
            config,
            address,
            secrets,
            self.notes.clone(),
            listener,
            adopted,
            Events::discard(),
        )
        .unwrap()
    }

    async fn running(&self) -> (Master, WorkerLink) {
        let (master, link) = (self.master(), self.link(Vec::new()));
        link.registered().await;
        (master, link)
    }

    async fn call_master(&self) -> ControlClient {
        let conn = Conn::connect(address_of(&self.master_listener)).await.unwrap();
        ControlClient::new(conn, MASTER_ENDPOINT)
    }

    async fn call_worker(&self) -> ControlClient {
        let conn = Conn::connect(address_of(&self.worker_listener)).await.unwrap();
        ControlClient::new(conn, WORKER_ENDPOINT)
    }

    fn shuffles(&self) -> Vec<String> {
        self.notes.report().shuffle_keys
    }
}

fn listen() -> Listener {
    Listener::bind("127.0.0.1:0").unwrap()
}

fn address_of(listener: &Listener) -> SocketAddr {
    listener.local_addr().unwrap()
}

fn slots(application: &str) -> RequestSlots {
    RequestSlots {
        application_id: application.to_owned(),
        partitions: vec![0],
        packed: true,
        ..RequestSlots::default()
    }
}

fn reservation(application: &str) -> ReserveSlots {
    ReserveSlots {
        application_id: application.to_owned(),
        packed_locations: Some(PackedLocations::pack(&[])),
        ..ReserveSlots::default()
    }
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, CallError>, cause: &str) {
    assert!(
        matches!(&outcome, Err(CallError::Refused(text)) if text.contains(cause)),
        "{outcome:?}"
    );
}
