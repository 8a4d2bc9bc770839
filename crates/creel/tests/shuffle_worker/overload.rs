//! More is offered than the disks take. The disks' rate is limited, so the CPU decides nothing.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use creel_testkit::shuffle::{RawShuffle, Worker, batch};
use creel_testkit::{Scratch, wait_until};
use creel_wire::celeborn::data::{Mode, PushReply};

use crate::{KB, MB, OVERHEAD_BYTES, STORAGE, stall};

const BUDGET: usize = 64 * MB;
const BATCH: usize = 64 * KB;
/// The stock client's defaults.
const WINDOW: usize = 32;
const PUSH_TIMEOUT: Duration = Duration::from_secs(120);

fn with_disk_rate(storage: &Scratch, rate: &str, settings: &[(&str, &str)]) -> Worker {
    let disk = format!("{}:maxwriterate={rate}", storage.display());
    Worker::start(&[&[(STORAGE, &*disk)], settings].concat())
}

#[track_caller]
fn assert_within_budget(worker: &Worker) {
    let (buffers, process) =
        (worker.figure("/buffers/peak_used_bytes"), worker.peak_memory_bytes());
    println!("peak: {} MB of buffers, {} MB in the process", buffers >> 20, process >> 20);
    assert!(buffers <= BUDGET as u64 && process <= (BUDGET + OVERHEAD_BYTES) as u64);
}

/// Pushes as fast as it may until `acknowledged` reaches `total` bytes. Gives its count at each acknowledgement.
fn flood(
    shuffle: &RawShuffle,
    partitions: u32,
    acknowledged: &AtomicUsize,
    total: usize,
) -> Vec<usize> {
    let (mut pusher, batch, mut counts) = (shuffle.pusher(), batch(0, 0, BATCH), Vec::new());
    loop {
        while pusher.in_flight() < WINDOW && acknowledged.load(Relaxed) < total {
            pusher.send(&[(fastrand::u32(..partitions), batch.clone())]);
        }
        if pusher.in_flight() == 0 {
            return counts;
        }
        pusher.wait_for_fewer_than(pusher.in_flight());
        assert!(pusher.latency < PUSH_TIMEOUT);
        counts.push(acknowledged.fetch_add(BATCH, Relaxed));
    }
}

#[test]
fn a_small_application_keeps_its_share_beside_a_greedy_one() {
    const MEASURED: std::ops::Range<usize> = 128 * MB..320 * MB;
    let storage = Scratch::new();
    let worker = with_disk_rate(&storage, "24m", &[]);
    let (greedy, small, acknowledged) =
        (worker.shuffle("greedy", 0), worker.shuffle("small", 0), AtomicUsize::new(0));
    greedy.reserve(0..200);
    small.reserve(0..4);
    let counts = thread::scope(|scope| {
        (0..16)
            .for_each(|_| drop(scope.spawn(|| flood(&greedy, 200, &acknowledged, MEASURED.end))));
        wait_until("the greedy one has all it can get", || worker.figure("/buffers/waiting") > 0);
        flood(&small, 4, &acknowledged, MEASURED.end)
    });
    let share = (counts.iter().filter(|count| MEASURED.contains(count)).count() * BATCH) as f64
        / MEASURED.len() as f64;
    println!("the small application's share: {share:.3}");
    assert!(share >= 0.4);
    assert_within_budget(&worker);
    assert!(worker.figure("/congested_pushes") > 0);
}

#[test]
fn two_workers_that_replicate_to_each_other_under_overload_both_go_on() {
    let storages = [(); 2].map(|()| Scratch::new());
    let workers = storages.each_ref().map(|storage| with_disk_rate(storage, "16m", &[]));
    let copies = [0, 1].map(|index| {
        let mut primary = workers[index].shuffle(&format!("app{index}"), 0);
        let replica = primary.replicate_to(&workers[1 - index].address);
        primary.reserve(0..20);
        replica.reserve(0..20);
        (primary, replica, AtomicUsize::new(0))
    });
    thread::scope(|scope| {
        for (primary, _, acknowledged) in copies.iter().cycle().take(32) {
            scope.spawn(|| flood(primary, 20, acknowledged, BUDGET));
        }
    });
    for (worker, (primary, replica, acknowledged)) in workers.iter().zip(&copies) {
        assert_eq!(worker.figure("/buffers/waiting"), 0, "nothing stays paused");
        assert!(
            worker.figure("/buffers/peak_used_bytes") > BUDGET as u64 * 2 / 3,
            "there was overload"
        );
        assert_within_budget(worker);
        for storage in
            [primary.commit(0..20).primary_storage, replica.commit(0..20).replica_storage]
        {
            assert_eq!(
                storage.values().map(|file| file.file_size).sum::<i64>(),
                acknowledged.load(Relaxed) as i64
            );
        }
    }
}

#[test]
fn a_replicated_record_of_200_megabytes_gets_past_two_stalled_senders() {
    let workers = [(); 2].map(|()| Worker::start(&[("creel.shuffle.stall-timeout", "1h")]));
    let mut primary = workers[0].shuffle("app", 0);
    let replica = primary.replicate_to(&workers[1].address);
    primary.reserve(0..1);
    replica.reserve(0..1);
    let _stalled = [stall(&primary, 0, 100 * MB, 3 * MB + KB), stall(&primary, 0, MB, KB)];

    let record = batch(1, 0, 200 * MB);
    primary.pusher().store(0, &record);
    for (copy, worker) in [primary, replica].iter().zip(&workers) {
        copy.commit(0..1);
        assert!(copy.read(0) == [record.clone()]);
        assert_within_budget(worker);
    }
}

#[test]
fn writers_that_vanish_in_the_middle_of_a_frame_leak_nothing() {
    let worker = Worker::start(&[("creel.shuffle.stall-timeout", "1h")]);
    let shuffle = worker.shuffle("app", 0);
    shuffle.reserve(0..1).pusher().store(0, &batch(1, 0, 100));
    let writers: Vec<_> =
        (0..200).map(|number| stall(&shuffle, 0, [MB, 2 * MB][number % 2], 10 * KB)).collect();
    wait_until("most of them wait for memory", || worker.figure("/buffers/waiting") > 100);
    drop(writers);

    shuffle.commit(0..1);
    assert_eq!(shuffle.read(0), [batch(1, 0, 100)]);
    wait_until("all memory is back", || {
        worker.figure("/buffers/used_bytes") + worker.figure("/connections") == 0
    });
}

#[test]
fn a_sender_that_stalls_is_cut_off_and_an_idle_one_is_not() {
    let mut worker = Worker::start(&[("creel.shuffle.stall-timeout", "1s")]);
    let shuffle = worker.shuffle("app", 0);
    let mut idle = shuffle.reserve(0..1).pusher();
    let stalled = [5, KB].map(|sent_bytes| stall(&shuffle, 0, MB, sent_bytes));
    assert!(stalled.into_iter().all(|mut pusher| pusher.reply().is_err()));
    worker.creel.process.wait_for_line("stalled for 1s in the middle of a frame");
    assert_eq!(worker.figure("/buffers/used_bytes"), 0);
    idle.store(0, &batch(0, 0, 100));
}

#[test]
fn congestion_ends_when_the_buffers_drain_however_much_is_pooled() {
    let storage = Scratch::new();
    let worker = with_disk_rate(&storage, "8m", &[("creel.shuffle.memory", "24m")]);
    let (heavy, light) = (worker.shuffle("heavy", 0), worker.shuffle("light", 0));
    let (mut pusher, batch) = (heavy.reserve(0..2).pusher(), batch(0, 0, BATCH));
    let congested = Ok(PushReply::Congested(Mode::Primary));
    assert!((0..4000).any(|_| pusher.push(&[(0, batch.clone())]) == congested));
    assert_eq!(
        light.reserve(0..1).pusher().push(&[(0, crate::batch(0, 0, 16))]),
        Ok(PushReply::Stored)
    );

    heavy.commit(0..1);
    let buffers = &worker.status()["buffers"];
    assert!(buffers["used_bytes"].as_u64() < Some(KB as u64), "{buffers}");
    wait_until("congestion ends", || {
        pusher.push(&[(1, crate::batch(0, 0, 16))]) == Ok(PushReply::Stored)
    });
}
