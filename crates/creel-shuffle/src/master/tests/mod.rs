//! The master's decisions, under a clock that the test moves.

mod exclusion;
mod limits;
mod memory;
mod placement;
mod quotas;
mod rulebook;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use creel_model::{Events, Settings};
use creel_wire::celeborn::control::*;

use super::MasterConfig;
use super::cluster::Cluster;
use super::journal::{Change, Recovered};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND_NANOS: i64 = 1_000_000;

struct Scene {
    cluster: Cluster,
    config: MasterConfig,
    now: Instant,
    /// The heartbeat that each live worker repeats, by host.
    workers: BTreeMap<String, WorkerHeartbeat>,
}

impl Scene {
    fn new(settings: &[(&str, &str)]) -> Self {
        let settings =
            settings.iter().fold(Settings::default(), |all, (key, value)| all.with(key, value));
        let config = MasterConfig::from_settings(&settings).unwrap();
        let now = Instant::now();
        let cluster = recover(&config, Vec::new(), true, now);
        Self { cluster, config, now, workers: BTreeMap::new() }
    }

    fn restart(&mut self, journal: Vec<Change>, complete: bool) {
        self.cluster = recover(&self.config, journal, complete, self.now);
    }

    fn join(&mut self, host: &str, rack: &str, disks: Vec<DiskInfo>) {
        self.cluster.register_worker(&address(host), rack.to_owned(), &disks, self.now).unwrap();
        self.workers
            .insert(host.to_owned(), WorkerHeartbeat { disks, ..WorkerHeartbeat::default() });
        self.report(host, |_| {});
    }

    /// Adds workers with one disk each, named as their host.
    fn join_plain(&mut self, hosts: &[&str]) {
        hosts.iter().for_each(|host| self.join(host, "/rack", vec![disk(host, 0)]));
    }

    /// Changes what a worker reports, and sends it at once.
    fn report(
        &mut self,
        host: &str,
        change: impl FnOnce(&mut WorkerHeartbeat),
    ) -> WorkerHeartbeatResponse {
        let heartbeat = self.workers.get_mut(host).unwrap();
        change(heartbeat);
        self.cluster.worker_heartbeat(&address(host), heartbeat.clone(), self.now)
    }

    fn pass_seconds(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now += SECOND;
            for (host, heartbeat) in &self.workers {
                self.cluster.worker_heartbeat(&address(host), heartbeat.clone(), self.now);
            }
            self.cluster.handle_tick(self.now);
        }
    }

    fn ask(&mut self, request: &RequestSlots) -> RequestSlotsResponse {
        self.cluster.request_slots(request, self.now).unwrap()
    }

    fn place(&mut self, request: &RequestSlots) -> Vec<PartitionLocation> {
        let reply = self.ask(request);
        assert_eq!(reply.status(), Status::Success);
        reply.workers.values().flat_map(|slots| slots.locations.unpack().unwrap()).collect()
    }

    /// How many slots of a new shuffle each disk gets, by mount point.
    fn shares(&mut self, partitions: i32) -> BTreeMap<String, u32> {
        count(self.place(&request(partitions)).iter().map(|location| &*location.place.mount_point))
    }

    fn application_heartbeat(
        &mut self,
        application: &str,
        workers_to_check: &[&str],
    ) -> ApplicationHeartbeatResponse {
        let heartbeat = ApplicationHeartbeat {
            application_id: application.to_owned(),
            workers_to_check: workers_to_check.iter().map(|host| (&address(host)).into()).collect(),
            ..ApplicationHeartbeat::default()
        };
        self.cluster.application_heartbeat(heartbeat, self.now)
    }
}

fn recover(config: &MasterConfig, changes: Vec<Change>, complete: bool, now: Instant) -> Cluster {
    Cluster::new(
        config.clone(),
        Recovered { changes, complete },
        Events::discard(),
        fastrand::Rng::with_seed(7),
        now,
    )
}

fn address(host: &str) -> WorkerAddress {
    format!("{host}:1:2:3:4").parse().unwrap()
}

fn disk(mount_point: &str, fetch_ms: i64) -> DiskInfo {
    DiskInfo {
        mount_point: mount_point.to_owned(),
        usable_bytes: 1 << 50,
        fetch_nanos: fetch_ms * MILLISECOND_NANOS,
        storage_type: StorageType::Hdd.into(),
        ..DiskInfo::default()
    }
}

/// Shuffle 0 of the application `app`.
fn request(partitions: i32) -> RequestSlots {
    RequestSlots {
        application_id: "app".to_owned(),
        partitions: (0..partitions).collect(),
        packed: true,
        ..RequestSlots::default()
    }
}

fn count<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name.to_owned()).or_default() += 1);
    counts
}

fn hosts(workers: &[WorkerInfo]) -> Vec<&str> {
    workers.iter().map(|worker| worker.host.as_str()).collect()
}
