//! What is measured after each round, and what counts as flat.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use creel_testkit::Creel;

use crate::site::{HISTORY_BYTES, Site};

/// The rounds whose median is compared: this many after the warm-up, and this many at the end.
const WINDOW: usize = 3;

// Between the two windows run 90 applications, 450 shuffles and 4,500 containers. Each allowance
// for a count is thus far below what a leak of one for each application would come to.
/// Pooled threads end only after ten idle seconds, so a reading may find a dozen or none.
const THREADS: u64 = 16;
const DESCRIPTORS: u64 = 4;
/// Two records for each application that is remembered, of which a round more or less may be.
const FILES: u64 = 20;
const FILE_KB: u64 = 128;
const WORKER_MEMORY_KB: u64 = 1024;
/// The helper keeps glibc's defaults, which move it up and down by nearly this much.
const HELPER_MEMORY_KB: u64 = 1024;
const MASTER_MEMORY_KB: u64 = 256;

/// Journals grow until they are written anew, so they have a bound instead of a level.
const JOURNALS: [(&str, u64); 2] = [("tokens", 2 << 20), ("journal", 2 << 20)];
/// A journal of the history ends with the entry that crosses its size.
const HISTORY_OVERHANG_BYTES: u64 = 64 << 10;

struct Gauge {
    allowance: u64,
    values: Vec<u64>,
}

#[derive(Default)]
pub struct Readings(BTreeMap<String, Gauge>);

impl Readings {
    /// Returns them in one line.
    pub fn take(&mut self, site: &Site) -> String {
        let pooled_kb = |worker: &Creel| {
            let buffers = worker.shuffle_status()["buffers"].take();
            let [pooled, budget] =
                ["pooled_bytes", "capacity_bytes"].map(|it| buffers[it].as_u64());
            assert!(pooled <= budget, "{buffers}");
            pooled.unwrap() >> 10
        };
        let (daemon, peer) = (&site.node.creel, &site.peer);
        // A worker keeps the buffers of its busiest moment for reuse, within its budget.
        for (name, pid, pooled_kb, memory_allowance_kb) in [
            ("daemon", daemon.process.pid(), pooled_kb(daemon), WORKER_MEMORY_KB),
            ("helper", site.helper_pid, 0, HELPER_MEMORY_KB),
            ("master", site.master.process.pid(), 0, MASTER_MEMORY_KB),
            ("peer", peer.process.pid(), pooled_kb(peer), WORKER_MEMORY_KB),
        ] {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            let field = |name: &str| -> u64 {
                let value = status.lines().find_map(|line| line.strip_prefix(name)).expect(name);
                value.trim_end_matches("kB").trim().parse().unwrap()
            };
            let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
            let memory_kb = (field("RssAnon:") + field("VmSwap:")).saturating_sub(pooled_kb);
            self.note(format!("{name} KB"), memory_kb, memory_allowance_kb);
            self.note(format!("{name} threads"), field("Threads:"), THREADS);
            self.note(format!("{name} descriptors"), descriptors as u64, DESCRIPTORS);
        }
        self.note("cgroups".into(), site.node.creel.enclosure.inner_groups().len() as u64, 0);
        self.measure_disks(site);
        let latest =
            |(name, gauge): (_, &Gauge)| format!("{name} {}", gauge.values.last().unwrap());
        self.0.iter().map(latest).collect::<Vec<_>>().join(", ")
    }

    fn measure_disks(&mut self, site: &Site) {
        let (mut files, mut bytes, histories) = (0, 0, site.histories());
        for (path, length) in site.folders().iter().flat_map(|folder| entries_beneath(folder)) {
            match JOURNALS.iter().find(|(name, _)| path.ends_with(name)) {
                Some((_, bound)) => assert!(length <= *bound, "{path:?} has {length} bytes"),
                None if histories.iter().any(|history| path.starts_with(history)) => {}
                None => (files, bytes) = (files + 1, bytes + length),
            }
        }
        for history in histories {
            let bytes: u64 = entries_beneath(&history).iter().map(|(_, length)| length).sum();
            assert!(bytes <= HISTORY_BYTES + HISTORY_OVERHANG_BYTES, "{history:?} has {bytes}");
        }
        self.note("files".into(), files, FILES);
        self.note("files KB".into(), bytes >> 10, FILE_KB);
    }

    fn note(&mut self, name: String, value: u64, allowance: u64) {
        self.0.entry(name).or_insert(Gauge { allowance, values: Vec::new() }).values.push(value);
    }

    pub fn assert_flat_after(&self, warm_up_rounds: usize) {
        let mut grown = Vec::new();
        for (name, Gauge { allowance, values }) in &self.0 {
            let [early, late] = [warm_up_rounds, values.len() - WINDOW].map(|first| {
                let mut window = values[first..first + WINDOW].to_vec();
                *window.select_nth_unstable(WINDOW / 2).1
            });
            println!("{name}: {early}, then {late}");
            if late > early + allowance {
                grown.push(format!("{name} grew by more than {allowance}: {values:?}"));
            }
        }
        assert!(grown.is_empty(), "{grown:#?}");
    }
}

/// Files with their lengths, and folders with none. What vanishes meanwhile is left out.
pub fn entries_beneath(folder: &Path) -> Vec<(PathBuf, u64)> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => {
                entries.push((entry.path(), 0));
                entries.extend(entries_beneath(&entry.path()));
            }
            Ok(metadata) => entries.push((entry.path(), metadata.len())),
            Err(_) => {}
        }
    }
    entries
}
