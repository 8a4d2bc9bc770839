//! More is offered than the disks take. The disks' rate is limited, so the CPU decides nothing.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use creel_testkit::shuffle::{Master, RawShuffle, Worker, batch};
use creel_testkit::{Scratch, Signal, wait_for, wait_until};
use creel_wire::celeborn::data::{Frame, Header, Mode, PushReply};

use crate::{KB, MB, OVERHEAD_BYTES, STORAGE, hard_splits, stall};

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
    total: &AtomicUsize,
) -> Vec<usize> {
    let (mut pusher, batch, mut counts) = (shuffle.pusher(), batch(0, 0, BATCH), Vec::new());
    loop {
        while pusher.in_flight() < WINDOW && acknowledged.load(Relaxed) < total.load(Relaxed) {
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

/// What one connection gets beside another application's sixteen. `measured` counts the bytes of
/// both from its first acknowledgement.
fn small_share(first: &Worker, second: Option<&Worker>, measured: Range<usize>) -> f64 {
    let [greedy, small] = [("greedy", 200), ("small", 4)].map(|(application, partitions)| {
        let mut shuffle = first.shuffle(application, 0);
        if let Some(second) = second {
            shuffle.replicate_to(&second.address).reserve(0..partitions);
        }
        shuffle.reserve(0..partitions).clone()
    });
    let (acknowledged, total) = (AtomicUsize::new(0), AtomicUsize::new(2048 * MB));
    let (start, counts) = thread::scope(|scope| {
        (0..16).for_each(|_| drop(scope.spawn(|| flood(&greedy, 200, &acknowledged, &total))));
        wait_until("the greedy one has all it can get", || {
            second.unwrap_or(first).figure("/buffers/waiting") > 0
        });
        small.pusher().store(0, &batch(0, 0, BATCH));
        let start = acknowledged.load(Relaxed);
        total.store(start + measured.end, Relaxed);
        (start, flood(&small, 4, &acknowledged, &total))
    });
    let small_bytes =
        counts.iter().filter(|count| measured.contains(&(*count - start))).count() * BATCH;
    let share = small_bytes as f64 / measured.len() as f64;
    println!("the small application's share: {share:.3}");
    share
}

#[test]
fn a_small_application_keeps_its_share_beside_a_greedy_one() {
    let storage = Scratch::new();
    let worker = with_disk_rate(&storage, "24m", &[]);
    assert!(small_share(&worker, None, 64 * MB..256 * MB) >= 0.4);
    assert_within_budget(&worker);
    assert!(worker.figure("/congested_pushes") > 0);
}

#[test]
fn a_small_application_keeps_its_share_of_an_overloaded_replica() {
    let storage = Scratch::new();
    let second = with_disk_rate(&storage, "8m", &[("creel.shuffle.memory", "8m")]);
    assert!(small_share(&Worker::start(&[]), Some(&second), 16 * MB..48 * MB) >= 0.4);
}

#[test]
fn a_replica_needs_no_connection_for_an_application_that_is_quiet() {
    let [first, second] = [(); 2].map(|()| Worker::start(&[]));
    for (application, bytes) in [("one", KB), ("two", 2 * MB), ("three", KB)] {
        let mut shuffle = first.shuffle(application, 0);
        shuffle.replicate_to(&second.address).reserve(0..1);
        shuffle.reserve(0..1).pusher().store(0, &batch(0, 0, bytes));
    }
    assert_eq!(second.figure("/connections"), 1);
}

fn pause(worker: &mut Worker) {
    worker.creel.process.signal(Signal::STOP);
    // The signal reaches one thread, and the others run on until that one has had its turn.
    let threads = format!("/proc/{}/task", worker.creel.process.pid());
    let runs = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| !stat.contains(") T "))
    };
    wait_until("it has stopped", || !fs::read_dir(&threads).unwrap().flatten().any(runs));
}

#[test]
fn a_connection_with_1024_pushes_in_progress_is_read_on_when_one_ends() {
    const BATCH_BYTES: usize = 20;
    let [first, mut second] = [(); 2].map(|()| Worker::start(&[]));
    let mut shuffle = first.shuffle("app", 0);
    let replica = shuffle.replicate_to(&second.address);
    replica.reserve(0..1);
    let mut pusher = shuffle.reserve(0..1).pusher();
    let stored_batches = || first.figure("/pushed_bytes") / BATCH_BYTES as u64;

    pause(&mut second);
    let batches = Vec::from_iter((0..1100).map(|number| batch(0, number, BATCH_BYTES)));
    let frames =
        Vec::from_iter(batches.iter().flat_map(|batch| pusher.frame(&[(0, batch.clone())])));
    let mut socket = pusher.connection.socket();
    let sender = thread::spawn(move || socket.write_all(&frames));
    wait_until("the limit is reached", || stored_batches() >= 1024);
    first.shuffle("other", 0).reserve(0..1);
    assert_eq!(stored_batches(), 1024);

    second.creel.process.signal(Signal::CONT);
    sender.join().unwrap().unwrap();
    batches.iter().for_each(|_| assert_eq!(pusher.reply(), Ok(PushReply::Stored)));
    replica.commit(0..1);
    assert!(replica.read(0) == batches);
}

#[test]
fn a_worker_that_hears_no_master_blames_no_replica_and_reuses_no_late_connection() {
    let [first, mut second] = [(); 2].map(|()| Worker::start(&[]));
    let mut shuffle = first.shuffle("app", 0);
    shuffle.request.push_timeout_ms = 100;
    shuffle.replicate_to(&second.address).reserve(0..1);
    pause(&mut second);
    let mut pusher = shuffle.reserve(0..1).pusher();
    let replies = [0, 1].map(|number| pusher.push(&[(0, batch(0, number, 100))]));
    second.creel.process.signal(Signal::CONT);
    assert_eq!(replies, [hard_splits([0]), hard_splits([0])]);
    wait_until("the replica has read both", || second.figure("/replica_bytes") == 200);
    wait_until("they are closed", || second.figure("/connections") == 0);
}

#[test]
fn a_worker_that_hears_its_master_blames_a_replica_that_stays_silent() {
    let master = Master::start();
    let (first, mut second) = (master.worker(&[]), Worker::start(&[]));
    let mut shuffle = first.shuffle("app", 0);
    shuffle.request.push_timeout_ms = 100;
    master.register(&shuffle);
    shuffle.replicate_to(&second.address).reserve(0..1);
    pause(&mut second);
    let mut pusher = shuffle.reserve(0..1).pusher();
    let mut push = || pusher.push(&[(0, batch(0, 0, 100))]);
    assert_eq!(push(), hard_splits([0]));
    let failure = wait_for("the replica is blamed", || push().err());
    second.creel.process.signal(Signal::CONT);
    assert!(failure.starts_with("PUSH_DATA_TIMEOUT_REPLICA"), "{failure}");
}

#[test]
fn small_merged_batches_stay_within_the_budget_and_come_back_whole() {
    const PARTITIONS: u32 = 1000;
    const ROUNDS: u32 = 48;
    let storage = Scratch::new();
    let worker = with_disk_rate(&storage, "24m", &[]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..PARTITIONS).pusher();
    for round in 0..ROUNDS {
        let batches =
            Vec::from_iter((0..PARTITIONS).map(|number| (number, batch(number, round, 2 * KB))));
        batches.chunks(32).for_each(|merged| pusher.store_within(WINDOW, merged));
    }
    pusher.wait_for_fewer_than(1);
    shuffle.commit(0..PARTITIONS);
    assert!(worker.figure("/buffers/peak_used_bytes") > BUDGET as u64 / 2);
    assert_within_budget(&worker);
    assert_eq!(worker.figure("/buffers/used_bytes"), 0);
    let mut reader = shuffle.reader();
    for partition in (0..PARTITIONS).step_by(7) {
        let expected = (0..ROUNDS).map(|round| batch(partition, round, 2 * KB));
        assert!(reader.read(partition, None).unwrap().into_iter().eq(expected), "{partition}");
    }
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
            scope.spawn(|| flood(primary, 20, acknowledged, &AtomicUsize::new(BUDGET)));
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
fn long_requests_that_stall_take_bounded_memory_and_hold_up_only_their_like_on_their_port() {
    /// What the manual allows each port.
    const ALLOWANCE: u64 = 16 << 20;
    let worker = Worker::start(&[("creel.shuffle.stall-timeout", "1h")]);
    let primary = worker.shuffle("app", 0);
    let replica = primary.clone().replicate_to(&worker.address);
    primary.reserve(0..300);
    replica.reserve(0..300);
    let before = worker.peak_memory_bytes();

    let request = Frame::new(Header::RpcRequest { request_id: 1 }, vec![1; 4 * MB]).to_bytes();
    let mut senders = [(); 16].map(|()| {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, worker.address.push_port)).unwrap();
        stream.set_nonblocking(true).unwrap();
        (stream, &request[..request.len() - 1])
    });
    wait_until("the allowance is taken, and the sockets are full", || {
        let sent = senders.iter_mut().map(|(stream, rest)| {
            let count = stream.write(rest).unwrap_or(0);
            *rest = &rest[count..];
            count
        });
        sent.sum::<usize>() == 0 && worker.peak_memory_bytes() > before + ALLOWANCE / 2
    });

    let long: Vec<_> = (0..300).map(|partition| (partition, batch(0, 0, 16))).collect();
    let mut held_up = primary.pusher();
    held_up.send(&long);
    replica.pusher().store_within(1, &long);
    primary.pusher().store(0, &batch(0, 1, 100));
    assert_eq!(worker.figure("/pushed_bytes"), 100);
    assert!(worker.peak_memory_bytes() < before + ALLOWANCE * 3 / 2);
    drop(senders);
    held_up.wait_for_fewer_than(1);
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
