//! Nothing may outlast the shuffle or the application that it belongs to.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use creel_testkit::{PATIENCE, wait_for_within};

use crate::cluster::Cluster;
use crate::machine::{Machine, count, paths_beneath};

/// What idle daemons hold before any fault.
pub struct Baseline {
    holdings: Vec<Holdings>,
    leader: usize,
}

struct Holdings {
    processes: usize,
    descriptors: usize,
}

impl Baseline {
    /// A node opens a few descriptors for good with its first container, so take this after that.
    pub fn of(cluster: &Cluster) -> Self {
        cluster.machines.iter().for_each(|machine| assert_gone(|| files_of_applications(machine)));
        let holdings = |machine: &Machine| Holdings {
            processes: machine.creel.enclosure.processes().len(),
            // The least of a few looks, since a probe of a disk holds one for a moment.
            descriptors: (0..20).map(|_| count_of(&machine.descriptors())).min().unwrap(),
        };
        Self { holdings: cluster.machines.iter().map(holdings).collect(), leader: cluster.leader() }
    }

    /// For when no application runs.
    pub fn assert_restored(&self, cluster: &Cluster) {
        assert_no_application(cluster);
        // The connections of the workers go with the lead.
        let mut holdings = Vec::from_iter(&self.holdings);
        holdings.swap(self.leader, cluster.leader());
        for (machine, before) in cluster.machines.iter().zip(holdings) {
            assert_gone(|| surplus(machine, before));
        }
    }
}

pub fn assert_no_application(cluster: &Cluster) {
    assert_no_shuffle(cluster);
    assert_gone(|| above_zero(&cluster.master().creel.status(), &["/master/applications"]));
    cluster.machines.iter().for_each(|machine| assert_gone(|| files_of_applications(machine)));
}

pub fn assert_no_shuffle(cluster: &Cluster) {
    assert_gone(|| above_zero(&cluster.master().creel.status(), &["/master/shuffles"]));
    for worker in cluster.workers() {
        assert_gone(|| {
            let figures = [
                "/shuffles",
                "/open_streams",
                "/buffers/used_bytes",
                "/disks/0/stored_bytes",
                "/disks/0/open_partitions",
            ];
            let mut left = above_zero(&worker.creel.shuffle_status(), &figures);
            left.extend(paths_beneath(&worker.shuffle_folder()).iter().map(|path| text(path)));
            left.iter().map(|thing| format!("{thing} on {}", worker.host.address)).collect()
        });
    }
}

/// Also cgroups.
fn files_of_applications(machine: &Machine) -> Vec<String> {
    let Machine { creel, disk, folder, .. } = machine;
    let mut paths = [&**disk, folder, &creel.dir()].map(paths_beneath).concat();
    paths.extend(creel.enclosure.inner_groups());
    let mut left: Vec<_> = paths.iter().map(|path| text(path)).collect();
    left.retain(|path| path.contains("application_") || path.contains("container_"));
    left.retain(|path| !is_tombstone(path));
    left
}

/// The record that an application is gone stays for ten minutes, while its tokens are valid.
fn is_tombstone(path: &str) -> bool {
    fs::read(path)
        .is_ok_and(|record| String::from_utf8_lossy(&record).contains(r#""stage":"Gone""#))
}

fn surplus(machine: &Machine, before: &Holdings) -> Vec<String> {
    let (Machine { creel, host, .. }, mut left) = (machine, Vec::new());
    let (processes, descriptors) = (creel.enclosure.processes(), machine.descriptors());
    if processes.len() > before.processes {
        left.push(format!("more than {} processes: {processes:?}", before.processes));
    }
    if count_of(&descriptors) > before.descriptors {
        left.push(format!("more than {} descriptors: {descriptors:?}", before.descriptors));
    }
    let is_gone = |path: &&PathBuf| path.is_absolute() && !path.exists();
    left.extend(descriptors.values().filter(is_gone).map(|path| format!("the open {path:?}")));
    left.iter().map(|thing| format!("{thing} on {}", host.address)).collect()
}

/// Without the one journal of the history, which a master opens with its first event.
fn count_of(descriptors: &BTreeMap<u64, PathBuf>) -> usize {
    let is_history =
        |path: &PathBuf| path.parent().is_some_and(|folder| folder.ends_with("history"));
    descriptors.len() - usize::from(descriptors.values().any(is_history))
}

fn above_zero(status: &serde_json::Value, pointers: &[&str]) -> Vec<String> {
    let figures = pointers.iter().map(|name| (name, count(status.pointer(name).unwrap())));
    figures.filter(|(_, figure)| *figure > 0).map(|(name, it)| format!("{name} = {it}")).collect()
}

/// Waits until `leftovers` finds none, and names them if that does not happen.
fn assert_gone(mut leftovers: impl FnMut() -> Vec<String>) {
    let start = Instant::now();
    let left = wait_for_within(2 * PATIENCE, "nothing is left", || {
        Some(leftovers()).filter(|left| left.is_empty() || start.elapsed() > PATIENCE)
    });
    assert!(left.is_empty(), "left behind: {left:#?}");
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
