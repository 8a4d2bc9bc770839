//! Reads that miss the page cache, on a disk that serves as few a second as a hard disk does.

use std::fs::{self, File};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use creel_testkit::shuffle::RawShuffle;
use creel_testkit::{LoopDisk, guard};
use rustix::fs::{Advice, fadvise, syncfs};

use super::load::Load;
use super::{Benchmark, Figure, Server, celeborn_home, gib, in_turn, is_wanted, taken};

pub const BENCHMARK: Benchmark = Benchmark { figures: NAMES.as_flattened(), run };

const NAMES: [[&str; 2]; 3] = [
    ["cold_reads_64k", "cold_read_time_64k"],
    ["cold_reads_1m", "cold_read_time_1m"],
    ["cold_reads_16m", "cold_read_time_16m"],
];
const UNITS: [&str; 2] = ["reads/GiB", "s/GiB"];
const ROUNDS: usize = 3;
const READS_PER_SECOND: u32 = 150;
const MEDIUM: Load = Load {
    maps: 8,
    partitions: 128,
    pushes_per_map: 256,
    batches_per_push: 1,
    payload_bytes: 64 << 10,
};
const LOADS: [Load; 3] = [
    Load { partitions: 256, payload_bytes: 8 << 10, ..MEDIUM },
    MEDIUM,
    Load { partitions: 8, ..MEDIUM },
];

/// A worker with its default settings, on a disk of its own.
struct Side {
    server: Server,
    disk: LoopDisk,
}

fn run() -> Result<Vec<Figure>> {
    ensure!(guard::is_root(), "loop devices and their throttles need root");
    let creel = Side::start(None);
    let java = celeborn_home().map(|home| Side::start(Some(&home)));
    let mut figures = Vec::new();
    for (names, load) in NAMES.into_iter().zip(LOADS) {
        if !names.into_iter().any(is_wanted) {
            continue;
        }
        let filled =
            [Some(&creel), java.as_ref()].map(|side| side.map(|it| (it, it.server.shuffle())));
        filled.iter().flatten().try_for_each(|(_, shuffle)| load.write(shuffle))?;
        let read = |rival: usize| {
            filled[rival].as_ref().map(|(side, shuffle)| side.read(load, shuffle)).transpose()
        };
        let samples = in_turn(ROUNDS, [&mut || read(0), &mut || read(1)])?.map(taken);
        for (index, (name, unit)) in names.into_iter().zip(UNITS).enumerate() {
            let [creel, peer] =
                samples.each_ref().map(|samples| samples.iter().map(|both| both[index]).collect());
            figures.push(Figure { name, unit, creel, peer, floor: Vec::new() });
        }
    }
    Ok(figures)
}

impl Side {
    fn start(celeborn_home: Option<&Path>) -> Self {
        let disk = LoopDisk::large();
        let conf = [("celeborn.worker.storage.dirs", &*disk.display().to_string())];
        let server =
            celeborn_home.map_or_else(|| Server::creel(&conf), |home| Server::java(home, &conf));
        disk.throttle_reads(&server.enclosure(), READS_PER_SECOND);
        Self { server, disk }
    }

    fn read(&self, load: Load, shuffle: &RawShuffle) -> Result<[f64; 2]> {
        syncfs(File::open(&*self.disk)?)?;
        evict(&self.disk)?;
        let (before, started) = (self.disk.reads(), Instant::now());
        load.read(shuffle)?;
        let used = [(self.disk.reads() - before) as f64, started.elapsed().as_secs_f64()];
        Ok(used.map(|amount| amount / gib(load.bytes())))
    }
}

fn evict(folder: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            evict(&path)?;
        } else if let Ok(file) = File::open(path) {
            fadvise(file, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
