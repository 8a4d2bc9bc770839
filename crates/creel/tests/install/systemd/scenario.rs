//! A package's life on a worker, from its installation to its removal.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use creel_package::Format;
use creel_testkit::shuffle::{Master, RawShuffle, batch};
use creel_testkit::wait_until;

use super::machine::{Cluster, WOKEN, property, sh, status};

const NODE: &str = "creel-node.service";
const MASTER: &str = "creel-master.service";
const CONTAINERS: &str = "creel-containers.service";
const MASTER_PORT: u16 = 9097;
const KILLED_FOR_MEMORY: i32 = -104;

pub fn play(format: Format, cgroups: &str) {
    // The guest's rpm knows nothing of Debian's libraries.
    let (install, remove) = match format {
        Format::Debian => ("dpkg --install", "dpkg --purge creel"),
        Format::Rpm => ("rpm --upgrade --nodeps", "rpm --erase --nodeps creel"),
    };
    step(&format!("{install} /packages/1"));
    assert_eq!(property(NODE, "ActiveState"), "inactive");
    let verify = "systemd-analyze verify --man=no /usr/lib/systemd/system/creel* 2>&1";
    assert_eq!(sh(verify), "");

    let mut cluster = start(cgroups);
    planned_disruptions(&mut cluster, format, &format!("{install} /packages/2"));
    limits_and_exit_codes_hold(&mut cluster);
    crashes(&mut cluster);

    step(remove);
    wait_until("the containers end", || cluster.sleepers.iter().all(|it| it.cgroup().is_none()));
    for unit in [NODE, MASTER, CONTAINERS] {
        assert_eq!(property(unit, "MainPID"), "0", "{unit}");
    }
    let enabled = format!("/etc/systemd/system/multi-user.target.wants/{NODE}");
    for gone in ["/usr/bin/creel", "/etc/default/creel", &enabled] {
        assert!(fs::symlink_metadata(gone).is_err(), "{gone} is left");
    }
}

fn step(command: &str) {
    println!("[{}] {command}", sh("cut -d' ' -f1 /proc/uptime"));
    sh(command);
}

fn start(cgroups: &str) -> Cluster {
    let mut cluster = Cluster::configure();
    step(&format!("systemctl enable --now {MASTER} {NODE}"));
    // With no wait: systemctl returns once the daemon is ready.
    assert_eq!(status()["nodes"][0]["enforcement"]["memory_cgroup"], cgroups);
    for daemon in [NODE, MASTER] {
        assert_eq!(sh(&format!("stat -c %U /proc/{}", property(daemon, "MainPID"))), "creel");
    }
    cluster.await_heartbeats();
    cluster.add_sleeper();
    cluster.add_sleeper();
    cluster
}

/// One connection to the shuffle's push port stays open throughout.
fn planned_disruptions(cluster: &mut Cluster, format: Format, upgrade: &str) {
    let shuffle = registered_shuffle();
    let mut pusher = shuffle.reserve(0..1).pusher();
    let mut pushed = Vec::new();
    let mut survive = |command: &str| {
        step(command);
        cluster.assert_sleepers_run();
        cluster.add_sleeper();
        let next = batch(0, pushed.len().try_into().unwrap(), 1000);
        pusher.store(0, &next);
        pushed.push(next);
    };

    let first_daemon = property(NODE, "MainPID");
    survive("systemctl daemon-reload; systemctl reload creel-node");
    let holder = property(CONTAINERS, "MainPID");
    survive(&format!("kill {holder}; ! systemctl restart {CONTAINERS}"));
    assert_eq!(property(NODE, "MainPID"), first_daemon);
    survive(&format!("systemctl restart {NODE}"));
    assert_ne!(property(NODE, "MainPID"), first_daemon);

    // Midway through an upgrade, the old daemon launches containers without its binary.
    survive(match format {
        Format::Debian => "dpkg --unpack /packages/2",
        Format::Rpm => "cp /usr/bin/creel /usr/bin/new; mv /usr/bin/new /usr/bin/creel",
    });
    assert!(!runs_installed_binary(NODE));
    survive(if format == Format::Debian { "dpkg --configure creel" } else { upgrade });
    assert!(runs_installed_binary(NODE) && runs_installed_binary(MASTER));
    assert_eq!(property(CONTAINERS, "MainPID"), holder);

    shuffle.commit(0..1);
    assert!(shuffle.read(0) == pushed);
}

fn limits_and_exit_codes_hold(cluster: &mut Cluster) {
    let hog = cluster.launch("tail /dev/zero");
    assert_eq!(cluster.exit_status(hog), KILLED_FOR_MEMORY);
    cluster.assert_sleepers_run();

    // Both were launched by the first daemon, from the first package.
    let [watched, unwatched] = [cluster.sleepers.remove(0), cluster.sleepers.remove(0)];
    watched.wake();
    assert_eq!(cluster.exit_status(watched.id), WOKEN);
    step(&format!("systemctl stop {NODE}"));
    unwatched.wake();
    step(&format!("systemctl start {NODE}"));
    assert_eq!(cluster.exit_status(unwatched.id), WOKEN);
    cluster.assert_sleepers_run();
}

fn crashes(cluster: &mut Cluster) {
    crash(NODE);
    cluster.assert_sleepers_run();

    // This does end the containers, but they are reported, and the node comes back.
    crash(CONTAINERS);
    for sleeper in std::mem::take(&mut cluster.sleepers) {
        assert_ne!(cluster.exit_status(sleeper.id), 0);
        assert_eq!(sleeper.cgroup(), None);
    }
    cluster.await_heartbeats();
    cluster.add_sleeper();
    cluster.assert_sleepers_run();
}

/// Kills a unit's main process, and waits for a new node.
fn crash(unit: &str) {
    let daemon = property(NODE, "MainPID");
    step(&format!("kill -KILL {} # {unit}", property(unit, "MainPID")));
    wait_until("systemd restarts the node", || {
        property(NODE, "MainPID") != daemon && property(NODE, "SubState") == "running"
    });
}

fn runs_installed_binary(unit: &str) -> bool {
    let inode = |path: &Path| fs::metadata(path).unwrap().ino();
    let running = format!("/proc/{}/exe", property(unit, "MainPID"));
    inode(running.as_ref()) == inode("/usr/bin/creel".as_ref())
}

/// One that the master knows, and so does not have the worker delete.
fn registered_shuffle() -> RawShuffle {
    wait_until("the worker registers", || status()["nodes"][0]["shuffle"]["master"].is_string());
    let worker = status()["nodes"][0]["shuffle"]["worker"].as_str().unwrap().parse().unwrap();
    let shuffle = RawShuffle::new(&worker, "app", 0);
    Master::register_at(MASTER_PORT, &shuffle);
    shuffle
}
