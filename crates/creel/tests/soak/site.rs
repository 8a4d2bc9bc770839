//! The daemons under test, and what they hold when nothing runs.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::time::Instant;

use creel_linux::user::User;
use creel_testkit::scripted::ScriptedNode;
use creel_testkit::{Creel, PATIENCE, free_port, wait_for_within, wait_until};
use creel_wire::celeborn::control::WorkerAddress;

use crate::gauges::entries_beneath;

pub const HISTORY_BYTES: u64 = 128 << 20;
const HISTORY_JOURNAL_BYTES: u64 = 4 << 20;

pub struct Site {
    pub node: ScriptedNode,
    /// The node's shuffle worker.
    pub worker: WorkerAddress,
    pub spark_port: u16,
    pub helper_pid: u32,
    /// Holds the other copy of replicated shuffles.
    pub peer: Creel,
    pub peer_worker: WorkerAddress,
    pub master: Creel,
    pub master_port: u16,
    idle_cgroups: Vec<PathBuf>,
}

impl Site {
    /// As in production, the daemon gives up root and keeps a helper.
    pub fn start() -> Self {
        let (master_port, spark_port) = (free_port(), free_port());
        let master = Creel::master(Path::new("."))
            .set("celeborn.master.host", "127.0.0.1")
            .set("celeborn.master.port", master_port)
            .set("celeborn.master.http.port", 0)
            .set("celeborn.master.heartbeat.application.timeout", "60s")
            .start();
        let endpoint = format!("127.0.0.1:{master_port}");
        let shuffle_role = [
            ("celeborn.master.endpoints", &*endpoint),
            ("celeborn.worker.host", "127.0.0.1"),
            ("creel.shuffle.memory", "64m"),
            ("creel.shuffle.heartbeat-interval", "500ms"),
        ];
        let peer = shuffle_role.iter().fold(Creel::node(Path::new(".")), |it, (k, v)| it.set(k, v));
        let peer = peer
            .arg("--roles=shuffle")
            .set("yarn.nodemanager.hostname", "127.0.0.1")
            .set("celeborn.worker.http.port", 0)
            .start();
        let plan = shuffle_role.iter().fold(ScriptedNode::plan(), |it, (k, v)| it.set(k, v));
        let uploads = plan.scratch().folder("uploads");
        let daemon = User::by_name("daemon").unwrap().expect("every Linux has this account");
        chown(&uploads, Some(daemon.uid), Some(daemon.gid)).unwrap();
        let node = plan
            .set("creel.user", daemon.name)
            .set("creel.containers.allow-root", false)
            .set("yarn.log-aggregation-enable", true)
            .set("yarn.nodemanager.remote-app-log-dir", uploads.display())
            .set("yarn.nodemanager.localizer.cache.target-size-mb", 0)
            .set("yarn.nodemanager.localizer.cache.cleanup.interval-ms", 2000)
            .set("yarn.nodemanager.aux-services", "spark_shuffle,mapreduce_shuffle")
            .set("spark.shuffle.service.port", spark_port)
            .set("mapreduce.shuffle.port", free_port())
            .start();
        let [worker, peer_worker] = [&node.creel, &peer].map(|creel| {
            wait_until("a worker registers", || creel.shuffle_status()["master"].is_string());
            creel.shuffle_status()["worker"].as_str().unwrap().parse().unwrap()
        });
        let [helper_pid] = other_processes(&node.creel).try_into().expect("one helper");
        let idle_cgroups = node.creel.enclosure.inner_groups();
        let site = Self {
            node,
            worker,
            spark_port,
            helper_pid,
            peer,
            peer_worker,
            master,
            master_port,
            idle_cgroups,
        };
        site.histories().iter().for_each(|folder| fill_history(folder));
        site
    }

    pub fn histories(&self) -> [PathBuf; 3] {
        let state_folders =
            [self.node.creel.dir(), self.peer.dir(), self.master.dir().join("master")];
        state_folders.map(|folder| folder.join("history"))
    }

    /// Where the daemons keep files.
    pub fn folders(&self) -> Vec<PathBuf> {
        let of_jobs = ["local", "logs"].map(|name| self.node.scratch.join(name));
        let own = [&self.node.creel, &self.peer, &self.master].map(Creel::dir);
        own.into_iter().chain(of_jobs).collect()
    }

    /// Waits until nothing is left of the work so far.
    pub fn settle(&self) {
        let start = Instant::now();
        wait_for_within(2 * PATIENCE, "nothing is left", || {
            let left = self.leftovers();
            assert!(left.is_empty() || start.elapsed() < PATIENCE, "left behind: {left:#?}");
            left.is_empty().then_some(())
        });
    }

    /// The cheapest checks come first, since this is asked over and over.
    fn leftovers(&self) -> Vec<String> {
        let creel = &self.node.creel;
        let processes = other_processes(creel).into_iter().filter(|pid| *pid != self.helper_pid);
        let mut cgroups = creel.enclosure.inner_groups();
        cgroups.retain(|group| !self.idle_cgroups.contains(group));
        let files = self.folders().into_iter().flat_map(|folder| entries_beneath(&folder));
        let paths = files.map(|(path, _)| path).filter(|path| is_of_a_job(path)).chain(cgroups);
        let mut left: Vec<_> = paths.map(|path| path.display().to_string()).collect();
        left.extend(processes.map(|pid| format!("process {pid}")));
        if left.is_empty() {
            for status in [creel.shuffle_status(), self.peer.shuffle_status()] {
                let held =
                    ["/shuffles", "/open_streams", "/buffers/used_bytes", "/disks/0/stored_bytes"];
                let held = held.map(|name| (name, status.pointer(name).expect(name)));
                let held = held.into_iter().filter(|(_, amount)| **amount != 0);
                left.extend(held.map(|(name, amount)| format!("{name} is {amount}")));
            }
        }
        left
    }
}

fn other_processes(creel: &Creel) -> Vec<u32> {
    creel.enclosure.processes().into_iter().filter(|pid| *pid != creel.process.pid()).collect()
}

/// But for an application's own record, which outlives it by ten minutes.
fn is_of_a_job(path: &Path) -> bool {
    let (name, folder) = (path.file_name().unwrap(), path.parent().unwrap());
    let named = ["container_", "application_"].map(|kind| name.to_string_lossy().contains(kind));
    (named.contains(&true) && !folder.ends_with("applications")) || folder.ends_with("filecache")
}

/// Makes the history as large as it may be, as on a node that has run for months.
fn fill_history(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    // With room for the journal that the daemon has begun.
    for number in 101..100 + HISTORY_BYTES / HISTORY_JOURNAL_BYTES {
        let journal = File::create_new(folder.join(format!("{number:08}"))).unwrap();
        journal.set_len(HISTORY_JOURNAL_BYTES).unwrap();
    }
}
