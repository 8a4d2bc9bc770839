//! A greedy application and a small one offer a worker over ten times what its throttled disk takes.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use creel_testkit::shuffle::Worker;
use creel_testkit::{LoopDisk, Scratch, guard};

use super::writers::{Offer, Writers};
use super::{Benchmark, Figure};

pub const BENCHMARK: Benchmark = Benchmark {
    figures: &[
        "overload_offered",
        "overload_taken",
        "overload_small_share",
        "overload_memory",
        "overload_slowest_push",
        "overload_replicated_taken",
        "overload_replicated_small_share",
        "overload_replicated_memory",
        "overload_replicated_slowest_push",
    ],
    run,
};

const MB: f64 = (1 << 20) as f64;
const DISK_RATE: u32 = 10 << 20;
const GREEDY: Offer = Offer { connections: 16, partitions: 200, bytes_per_second: 10 * DISK_RATE };
const SMALL: Offer = Offer { connections: 1, partitions: 4, bytes_per_second: DISK_RATE };
/// Long enough for the buffers to fill.
const SETTLING: Duration = Duration::from_secs(3);
/// Acknowledgements come in bursts, so this spans several turns of all the buffers.
const MEASURED: Duration = Duration::from_secs(20);
const UNHINDERED: Duration = Duration::from_secs(3);
const BUDGET_AND_OVERHEAD_MB: f64 = 64.0 + 32.0;
const PUSH_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
struct Outcome {
    megabytes_per_second: f64,
    small_percent: f64,
    peak_megabytes: f64,
    slowest_push: Duration,
}

fn run() -> Result<Vec<Figure>> {
    ensure!(guard::is_root(), "loop devices and their throttles need root");
    let figure = |name, unit, value| Figure { name, unit, creel: vec![value], ..Figure::default() };
    let (names, disk_rate) = (BENCHMARK.figures, f64::from(DISK_RATE) / MB);

    // A writer that is held back cannot show what it offers, so first nothing holds it back.
    let offered = measure(&worker_on(&Scratch::new()), None, UNHINDERED).megabytes_per_second;
    ensure!(offered >= 10.0 * disk_rate, "the writers offer only {offered:.0} MB/s");
    let mut figures = vec![figure(names[0], "MB/s", offered)];

    for (replicated, names) in [false, true].into_iter().zip(names[1..].chunks(4)) {
        let (disk, fast) = (LoopDisk::synchronous(), Scratch::new());
        let slow = worker_on(&disk);
        disk.throttle(&slow.creel.enclosure, DISK_RATE);
        let outcome = match replicated {
            false => measure(&slow, None, MEASURED),
            true => measure(&worker_on(&fast), Some(&slow), MEASURED),
        };
        ensure!(
            outcome.small_percent >= 40.0
                && outcome.peak_megabytes <= BUDGET_AND_OVERHEAD_MB
                && outcome.slowest_push < PUSH_TIMEOUT,
            "a promise is broken (replicated: {replicated}): {outcome:?}"
        );
        figures.extend([
            Figure {
                floor: vec![disk_rate],
                ..figure(names[0], "MB/s", outcome.megabytes_per_second)
            },
            figure(names[1], "%", outcome.small_percent),
            figure(names[2], "MB", outcome.peak_megabytes),
            figure(names[3], "s", outcome.slowest_push.as_secs_f64()),
        ]);
    }
    Ok(figures)
}

fn worker_on(storage: &Path) -> Worker {
    Worker::start(&[
        ("celeborn.worker.storage.dirs", &storage.to_string_lossy()),
        ("creel.shuffle.memory", "64m"),
    ])
}

fn measure(first: &Worker, second: Option<&Worker>, measured: Duration) -> Outcome {
    let writers = [("greedy", GREEDY), ("small", SMALL)].map(|(application, offer)| {
        let mut primary = first.shuffle(application, 0);
        let replica = second.map(|second| primary.replicate_to(&second.address));
        Writers::start(&primary, replica.as_ref(), offer)
    });
    thread::sleep(SETTLING);
    let acknowledged = || writers.each_ref().map(|writers| writers.acknowledged_bytes() as f64);
    let (before, start) = (acknowledged(), Instant::now());
    thread::sleep(measured);
    let (after, seconds) = (acknowledged(), start.elapsed().as_secs_f64());
    let [greedy, small] = [0, 1].map(|index| after[index] - before[index]);
    writers.iter().for_each(Writers::stop);
    let slowest_push = writers.into_iter().map(Writers::finish).max().unwrap_or_default();
    let peak = second.map_or(0, Worker::peak_memory_bytes).max(first.peak_memory_bytes());
    Outcome {
        megabytes_per_second: (greedy + small) / MB / seconds,
        small_percent: 100.0 * small / (greedy + small),
        peak_megabytes: peak as f64 / MB,
        slowest_push,
    }
}
