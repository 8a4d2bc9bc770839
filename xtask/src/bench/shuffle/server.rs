//! Workers of either make, with the same memory, disk and durability.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use creel_testkit::celeborn::{Conf, Endpoints, JavaServer, start_java_worker_with};
use creel_testkit::shuffle::{Master, RawShuffle, Worker};
use creel_testkit::{Enclosure, Scratch, Signal, free_port, wait_until};
use creel_wire::celeborn::control::WorkerAddress;

use crate::bench::usage::{cpu_seconds, forgiven_seconds, own_processes};

/// For buffers. Celeborn's manual advises at least 1.2 GB for each disk, and a heap beside that.
const MEMORY: &str = "2g";
/// What Celeborn's `start-worker.sh` passes, with the heap of its manual's example.
const JVM_OPTIONS: [&str; 3] =
    ["-Xmx2g", "-Dio.netty.tryReflectionSetAccessible=true", "-Dio.netty.allocator.type=pooled"];

/// Celeborn's worker verifies no reads.
pub const UNVERIFIED: Conf<'static> = &[("creel.shuffle.verify-reads", "false")];

/// Two workers of one make.
pub struct Pair {
    /// It does what Celeborn's worker does by default, and so verifies no reads.
    pub first: Server,
    /// creel's verifies reads, and Java's keeps its files across a restart.
    pub second: Server,
}

impl Pair {
    pub fn of_creel() -> Self {
        Self { first: Server::creel(UNVERIFIED), second: Server::creel(&[]) }
    }

    pub fn of_java(home: &Path) -> Self {
        let graceful = [
            ("celeborn.worker.graceful.shutdown.enabled", "true"),
            ("celeborn.worker.graceful.shutdown.recoverPath", "recovery"),
        ];
        Self { first: Server::java(home, &[]), second: Server::java(home, &graceful) }
    }

    /// A shuffle's copy on the first worker, and its replica on the second.
    pub fn replicated_shuffle(&self) -> [RawShuffle; 2] {
        let mut primary = self.first.shuffle();
        let replica = primary.replicate_to(&self.second.address);
        self.second.master.register(&replica);
        [primary, replica]
    }

    pub fn remove(&self, [primary, replica]: &[RawShuffle; 2]) {
        self.first.remove(primary);
        self.second.remove(replica);
    }
}

/// A worker, and a master that has no other. Heartbeats are frequent, since only the reply to one
/// makes a worker delete the last round's files.
pub struct Server {
    daemon: Mutex<Daemon>,
    address: WorkerAddress,
    pub master: Master,
    storage: Scratch,
}

enum Daemon {
    Creel(Box<Worker>),
    Java(Box<JavaServer>),
}

impl Server {
    pub fn creel(conf: Conf<'_>) -> Self {
        let (master, storage) = (Master::start(), Scratch::new());
        let own = [
            ("celeborn.worker.storage.dirs", &*solid_state(&storage)),
            ("creel.shuffle.memory", MEMORY),
            ("creel.shuffle.heartbeat-interval", "500ms"),
        ];
        let worker = master.worker(&[&own, conf].concat());
        let address = worker.address.clone();
        Self { daemon: Daemon::Creel(worker.into()).into(), address, master, storage }
    }

    pub fn java(home: &Path, conf: Conf<'_>) -> Self {
        let (master, storage) = (Master::start(), Scratch::new());
        let ports = [(); 4].map(|()| free_port());
        let [rpc, push, fetch, replicate] = ports.map(|port| port.to_string());
        let own = [
            ("celeborn.worker.storage.dirs", &*solid_state(&storage)),
            ("celeborn.worker.heartbeat.timeout", "2s"),
            ("celeborn.worker.rpc.port", &rpc),
            ("celeborn.worker.push.port", &push),
            ("celeborn.worker.fetch.port", &fetch),
            ("celeborn.worker.replicate.port", &replicate),
        ];
        let masters = Endpoints { public: master.endpoint(), internal: master.endpoint() };
        let buffers = format!("-XX:MaxDirectMemorySize={MEMORY}");
        // A compiler's thread that ended would take its count of CPU with it.
        let options =
            [&JVM_OPTIONS[..], &[&buffers, "-XX:-UseDynamicNumberOfCompilerThreads"]].concat();
        let mut worker = start_java_worker_with(home, &options, &masters, &[&own, conf].concat());
        worker.process.wait_for_line("Worker started");
        let [rpc_port, push_port, fetch_port, replicate_port] = ports;
        let host = "127.0.0.1".into();
        let address = WorkerAddress { host, rpc_port, push_port, fetch_port, replicate_port };
        Self { daemon: Daemon::Java(worker.into()).into(), address, master, storage }
    }

    /// A shuffle that the master knows and the worker does not yet.
    pub fn shuffle(&self) -> RawShuffle {
        let shuffle = RawShuffle::new(&self.address, &new_application(), 0);
        self.master.register(&shuffle);
        shuffle
    }

    pub fn remove(&self, shuffle: &RawShuffle) {
        self.master.unregister(shuffle);
        self.wait_until_empty();
    }

    /// So that no round pays for the deletion of the one before, or for its dirty pages.
    pub fn wait_until_empty(&self) {
        wait_until("the worker has deleted the shuffle", || !holds_shuffle_file(&self.storage));
    }

    /// The seconds of CPU that the worker uses while `work` runs.
    pub fn cpu_during(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let pids = match &*self.daemon() {
            Daemon::Creel(worker) => own_processes(&worker.creel),
            Daemon::Java(worker) => vec![worker.process.pid()],
        };
        anyhow::ensure!(!pids.is_empty(), "finding creel's processes needs writable cgroups");
        let used = || anyhow::Ok(cpu_seconds(&pids)? - forgiven_seconds(pids[0])?);
        let before = used()?;
        work()?;
        Ok(used()? - before)
    }

    pub fn enclosure(&self) -> Arc<Enclosure> {
        match &*self.daemon() {
            Daemon::Creel(worker) => worker.creel.enclosure.clone(),
            Daemon::Java(worker) => worker.process.enclosure().clone(),
        }
    }

    pub fn restart(&self) {
        match &mut *self.daemon() {
            Daemon::Creel(worker) => worker.creel.restart(Signal::TERM),
            Daemon::Java(worker) => {
                worker.restart(Signal::TERM);
                worker.process.wait_for_line("Worker started");
            }
        }
    }

    fn daemon(&self) -> MutexGuard<'_, Daemon> {
        self.daemon.lock().expect("a panic ends the benchmark")
    }
}

const APPLICATION_PREFIX: &str = "benchmark";

pub fn new_application() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{APPLICATION_PREFIX}{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// It gives both makes sixteen threads for writing, instead of one.
fn solid_state(folder: &Path) -> String {
    format!("{}:disktype=SSD", folder.display())
}

fn holds_shuffle_file(folder: &Path) -> bool {
    let mut paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.any(|path| match path.is_dir() {
        true => holds_shuffle_file(&path),
        false => path.to_string_lossy().contains(APPLICATION_PREFIX),
    })
}
