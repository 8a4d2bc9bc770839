//! How soon a shuffle worker with default timeouts gets over a restart, a pause and a hung disk.

use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Result, ensure};
use creel_testkit::shuffle::{Master, Worker, batch};
use creel_testkit::{LoopDisk, Scratch, Signal, guard, wait_until};

use super::writers::{Offer, Writers};
use super::{Benchmark, Figure, in_turn};

pub const BENCHMARK: Benchmark = Benchmark {
    figures: &["read_gap_planned", "read_gap_crash", "resume_after_pause", "hung_disk_exclusion"],
    run,
};

const ROUNDS: usize = 3;
/// What each figure must stay below.
const LIMITS: [Duration; 4] = [
    Duration::from_secs(5),
    Duration::from_secs(5),
    Duration::from_secs(2),
    Duration::from_secs(30),
];
const STORAGE: &str = "celeborn.worker.storage.dirs";

fn run() -> Result<Vec<Figure>> {
    ensure!(guard::is_root(), "freezing a file system needs root");
    let [planned, crash] = [Signal::TERM, Signal::KILL].map(read_gaps);
    let samples = [planned?, crash?, resumptions(), vec![hung_disk_exclusion()]];
    for ((name, times), limit) in BENCHMARK.figures.iter().zip(&samples).zip(LIMITS) {
        ensure!(times.iter().all(|time| *time < limit), "{name} is over {limit:?}: {times:?}");
    }
    let figure = |(name, times): (&&'static str, Vec<Duration>)| Figure {
        name,
        unit: "s",
        creel: times.iter().map(Duration::as_secs_f64).collect(),
        ..Figure::default()
    };
    Ok(BENCHMARK.figures.iter().zip(samples).map(figure).collect())
}

/// From the signal until the next process has served a partition.
fn read_gaps(signal: Signal) -> Result<Vec<Duration>> {
    const PARTITIONS: u32 = 10_000;
    let mut worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let batches = Vec::from_iter((0..PARTITIONS).map(|partition| (partition, batch(0, 0, 1000))));
    let mut pusher = shuffle.reserve(0..PARTITIONS).pusher();
    batches.chunks(1000).for_each(|merged| pusher.store_within(1, merged));
    shuffle.commit(0..PARTITIONS);
    let mut restart = || {
        let start = Instant::now();
        worker.creel.restart(signal);
        ensure!(shuffle.read(0) == [batch(0, 0, 1000)], "the partition has changed");
        Ok(start.elapsed())
    };
    in_turn(ROUNDS, [&mut restart]).map(|[gaps]| gaps)
}

/// Two workers replicate to each other until both are full and stand still, since their disks are
/// frozen. Gives the times from the thaw until both have acknowledged a further eighth of their budget.
fn resumptions() -> Vec<Duration> {
    const OFFER: Offer = Offer { connections: 8, partitions: 20, bytes_per_second: 64 << 20 };
    const FURTHER_BYTES: usize = 8 << 20;
    const STILLNESS: Duration = Duration::from_millis(300);
    let disks = [(); 2].map(|()| LoopDisk::synchronous());
    let workers = disks.each_ref().map(|disk| Worker::start(&[(STORAGE, &disk.to_string_lossy())]));
    let writers = [0, 1].map(|index| {
        let mut primary = workers[index].shuffle(&format!("app{index}"), 0);
        let replica = primary.replicate_to(&workers[1 - index].address);
        Writers::start(&primary, Some(&replica), OFFER)
    });
    let acknowledged = || writers.each_ref().map(Writers::acknowledged_bytes);
    let resume = || {
        let frozen = disks.each_ref().map(LoopDisk::freeze);
        wait_until("both stand still", || {
            let before = acknowledged();
            thread::sleep(STILLNESS);
            acknowledged() == before
        });
        let (paused_at, start) = (acknowledged(), Instant::now());
        drop(frozen);
        wait_until("both go on", || {
            iter::zip(acknowledged(), paused_at).all(|(now, then)| now >= then + FURTHER_BYTES)
        });
        start.elapsed()
    };
    let times = iter::repeat_with(resume).take(ROUNDS).collect();
    writers.iter().for_each(Writers::stop);
    writers.into_iter().for_each(|writers| _ = writers.finish());
    times
}

/// From the freeze of one of three disks until the master gives it no slots. This is the slowest
/// case: the disk is idle and has just passed a test write, and the next heartbeat is far off.
fn hung_disk_exclusion() -> Duration {
    let (disk, others, master) =
        (LoopDisk::small(), [(); 2].map(|()| Scratch::new()), Master::start());
    let folders = [&*disk, &*others[0], &*others[1]].map(|folder| folder.to_string_lossy());
    let _worker = master
        .worker(&[(STORAGE, &folders.join(",")), ("creel.shuffle.heartbeat-interval", "100s")]);
    let healthy = || {
        let disks = master.registered()[0]["disks"].clone();
        disks.as_array().into_iter().flatten().filter(|disk| disk["healthy"] == true).count()
    };
    wait_until("all three are in use", || healthy() == 3);
    let (start, _frozen) = (Instant::now(), disk.freeze());
    wait_until("the frozen one is not", || healthy() == 2);
    start.elapsed()
}
