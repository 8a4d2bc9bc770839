//! One creel daemon, with a network namespace and a disk of its own.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use creel_testkit::celeborn::Conf;
use creel_testkit::creel::{self, Launch};
use creel_testkit::tenants::Tenants;
use creel_testkit::{Creel, Host, LoopDisk, Run, Signal, hadoop};
use serde_json::Value;

use crate::security::Security;

/// The daemons give up root, as in production.
pub const ACCOUNT: &str = "daemon";
/// A link to the binary that the machine runs.
const PROGRAM: &str = "creel";
/// So slow that a commit takes a second, in which a fault can land.
const WRITE_RATE: &str = "3m";

const SETTINGS: Conf<'static> = &[
    ("creel.user", ACCOUNT),
    // Room for one executor, so that each node has one.
    ("yarn.nodemanager.resource.memory-mb", "1280"),
    ("yarn.nodemanager.log.retain-seconds", "1"),
    ("yarn.nodemanager.disk-health-checker.interval-ms", "1000"),
    // The small disks have free slots, and a reader needs many requests for each partition.
    ("celeborn.master.estimatedPartitionSize.initialSize", "64k"),
    ("celeborn.master.estimatedPartitionSize.minSize", "64k"),
    ("celeborn.master.estimatedPartitionSize.maxSize", "64k"),
    ("celeborn.shuffle.chunk.size", "128k"),
    // Short timeouts, so that a fault costs seconds.
    ("celeborn.master.heartbeat.worker.timeout", "10s"),
    ("celeborn.worker.monitor.disk.check.interval", "1s"),
    ("creel.shuffle.heartbeat-interval", "500ms"),
    ("creel.shuffle.disk-hang-timeout", "3s"),
    ("creel.shuffle.stall-timeout", "5s"),
];
const QUICK_KEEPALIVE: [(&str, &str); 3] = [("time", "20"), ("intvl", "5"), ("probes", "4")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Runs containers, and is a shuffle worker.
    Node,
    /// A shuffle worker alone.
    Worker,
    Master,
}

/// What all machines have in common.
pub struct Site<'a> {
    pub program: &'a Path,
    pub yarn: &'a hadoop::Cluster,
    pub security: Option<&'a Security>,
    pub settings: Vec<(String, String)>,
}

pub struct Machine {
    pub role: Role,
    // In the order of their removal.
    pub creel: Creel,
    /// Holds the shuffle, and one of a node's two local folders.
    pub disk: LoopDisk,
    pub host: Host,
    /// Holds the settings, a node's logs, and its other local folder.
    pub folder: PathBuf,
    /// Submits other applications to its cluster.
    pub tenants: Tenants,
}

impl Machine {
    pub fn start(role: Role, host: Host, site: &Site) -> Self {
        let (address, disk) = (host.address.to_string(), LoopDisk::small());
        hand_over(&disk);
        let mut settings = Vec::from(SETTINGS);
        settings.extend(site.settings.iter().map(|(key, value)| (&**key, &**value)));
        settings.extend(site.security.iter().flat_map(|security| security.tls.for_servers()));
        let conf = site.yarn.node_conf(&address, &settings);
        let folder = conf.parent().unwrap().to_owned();
        let program = folder.join(PROGRAM);
        symlink(site.program, &program).unwrap();
        let launch = |subcommand| Launch::new(&program, subcommand, Some(&conf));
        let local = [disk.join("local"), folder.join("local")].map(|it| it.display().to_string());
        let launch = match role {
            Role::Node => launch("node"),
            Role::Worker => launch("node").arg("--roles=shuffle"),
            Role::Master => launch("master").set("celeborn.master.host", &address),
        };
        let launch = launch
            .hard_memory_limit(4 << 30)
            .hard_process_limit(1500)
            .set("yarn.nodemanager.hostname", &address)
            .set("yarn.nodemanager.local-dirs", local.join(","))
            .envs(site.security.iter().flat_map(|security| security.realm.environment()))
            .set(
                "celeborn.worker.storage.dirs",
                format!("{}:maxwriterate={WRITE_RATE}", disk.display()),
            );
        let creel = host.within(|| {
            for (name, value) in QUICK_KEEPALIVE {
                fs::write(format!("/proc/sys/net/ipv4/tcp_keepalive_{name}"), value).unwrap();
            }
            launch.start()
        });
        let logins = site.security.into_iter().map(Security::login);
        let tenants = logins.fold(Tenants::of(&conf), Tenants::logging_in);
        Self { role, creel, disk, host, folder, tenants }
    }

    /// Installs the binary under test, and restarts as a package's upgrade does.
    pub fn upgrade(&mut self) {
        self.assert_no_panic();
        let program = self.folder.join(PROGRAM);
        fs::remove_file(&program).and_then(|()| symlink(creel::binary(), &program)).unwrap();
        self.host.within(|| self.creel.restart(Signal::TERM));
        let running = fs::read_link(format!("/proc/{}/exe", self.creel.process.pid()));
        assert_eq!(running.unwrap(), creel::binary().canonicalize().unwrap());
    }

    pub fn restart(&mut self) {
        self.assert_no_panic();
        self.host.within(|| self.creel.restart(Signal::KILL));
    }

    pub fn replace_disk(&self) {
        self.disk.replace();
        hand_over(&self.disk);
    }

    pub fn assert_no_panic(&self) {
        let log = self.creel.process.log();
        let panic = log.find("panicked").map(|at| Vec::from_iter(log[at..].lines().take(3)));
        assert_eq!(panic, None, "on {}", self.host.address);
    }

    pub fn shuffle_folder(&self) -> PathBuf {
        self.disk.join("creel-shuffle")
    }

    pub fn traffic(&self) -> Traffic {
        let status = self.creel.shuffle_status();
        let sum = |names: &[&str]| names.iter().map(|name| count(&status[name])).sum();
        Traffic {
            stored_bytes: sum(&["pushed_bytes", "replica_bytes"]),
            served_bytes: sum(&["served_bytes"]),
            refusals: sum(&["hard_splits", "failed_pushes", "failed_reads"]),
            buffered_bytes: count(&status["buffers"]["used_bytes"]),
        }
    }

    /// What the daemon has open, by number.
    pub fn descriptors(&self) -> BTreeMap<u64, PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.creel.process.pid())).unwrap();
        let read = |entry: fs::DirEntry| {
            Some((entry.file_name().to_str()?.parse().ok()?, entry.path().read_link().ok()?))
        };
        entries.flatten().filter_map(read).collect()
    }
}

/// A shuffle worker's figures. They start afresh when it is killed.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub stored_bytes: u64,
    pub served_bytes: u64,
    /// Pushes and reads that it failed or sent elsewhere.
    pub refusals: u64,
    pub buffered_bytes: u64,
}

#[track_caller]
pub fn count(figure: &Value) -> u64 {
    figure.as_u64().expect("the status has that figure")
}

fn hand_over(disk: &Path) {
    Command::new("chown").arg(format!("{ACCOUNT}:")).arg(disk).run().success();
}

/// Files and folders at any depth. Links are not followed.
pub fn paths_beneath(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        paths.push(entry.path());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            paths.extend(paths_beneath(&entry.path()));
        }
    }
    paths
}
