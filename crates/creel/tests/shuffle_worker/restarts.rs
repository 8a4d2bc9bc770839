//! Crashes, stops and planned restarts.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use creel_testkit::shuffle::{Connection, Worker, batch, split_batches};
use creel_testkit::{Scratch, Signal, wait_until};
use creel_wire::celeborn::control::{Numbered, Status, WORKER_ENDPOINT, encode_call};
use creel_wire::celeborn::data::ChunkSlice;
use creel_wire::celeborn::data::fetch::FetchRequest;

use crate::{KB, MB, STORAGE, hard_splits, text};

#[test]
fn after_a_crash_uncommitted_locations_are_failed_never_empty() {
    let mut worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..3).pusher();
    [(0, 100), (1, 100), (2, MB)]
        .into_iter()
        .for_each(|(partition, bytes)| pusher.store(partition, &batch(0, 0, bytes)));
    shuffle.commit(0..1);
    worker.creel.restart(Signal::KILL);

    assert_eq!(shuffle.try_reserve(1..2).status(), Status::ReserveSlotsFailed);
    let mut pusher = shuffle.reserve(3..4).pusher();
    assert_eq!(pusher.push(&[(1, batch(0, 1, 100)), (3, batch(0, 2, 100))]), hard_splits([0]));
    let response = shuffle.try_commit(0..4);
    assert_eq!(
        [response.committed_primary_ids, response.failed_primary_ids],
        [["0-0", "3-0"], ["1-0", "2-0"]]
    );
    assert_eq!([shuffle.read(0), shuffle.read(3)], [[batch(0, 0, 100)], [batch(0, 2, 100)]]);
    assert!(shuffle.reader().read(1, None).is_err());
}

#[test]
fn open_partitions_outlive_a_stop_but_not_a_crash_after_it() {
    let mut worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    shuffle.reserve(0..4);
    // Partition 0 only ever lies in the pack, 1 only in its own file, and 2 in both.
    let rounds = [[100, MB, 100], [100, 100, MB], [100, MB, 100]];
    for (number, sizes) in (0..).zip(rounds) {
        let mut pusher = shuffle.pusher();
        (0..)
            .zip(sizes)
            .for_each(|(partition, bytes)| pusher.store(partition, &batch(0, number, bytes)));
        worker.creel.restart(Signal::INT);
    }
    shuffle.commit(0..3);
    shuffle.pusher().store(3, &batch(0, 0, 100));
    worker.creel.restart(Signal::KILL);

    for partition in 0..3 {
        let expected =
            (0..).zip(rounds).map(|(number, sizes)| batch(0, number, sizes[partition as usize]));
        assert!(shuffle.read(partition).into_iter().eq(expected), "partition {partition}");
    }
    assert_eq!(shuffle.try_commit(3..4).failed_primary_ids, ["3-0"]);
}

#[test]
fn a_reader_gets_the_same_bytes_across_restarts() {
    let mut worker = Worker::start(&[("celeborn.shuffle.chunk.size", "1")]);
    let shuffle = worker.shuffle("app", 0);
    let batches: Vec<_> = (0..8).map(|number| batch(number % 2, number, 300 * KB)).collect();
    let mut pusher = shuffle.reserve(0..1).pusher();
    batches.iter().for_each(|batch| pusher.store(0, batch));
    shuffle.commit(0..1);

    let mut reader = shuffle.reader();
    let odd = reader.open(0, Some(1..2)).unwrap();
    for number in 0..2 {
        worker.creel.restart(Signal::TERM);
        assert!(
            split_batches(reader.chunk(odd, number).unwrap())
                == [batches[2 * number as usize + 1].clone()]
        );
    }
    for _ in 0..2 {
        worker.creel.restart(Signal::KILL);
        assert!(shuffle.read(0) == batches);
        assert!(shuffle.reader().chunk(odd, 0).unwrap_err().contains("is not open"));
    }
}

#[test]
fn planned_restarts_of_both_copies_cut_no_push() {
    const MAPS: u32 = 3;
    const MOST_PUSHES: u32 = 200_000;
    let [mut first, mut second] = [(); 2].map(|()| Worker::start(&[]));
    let mut primary = first.shuffle("app", 0);
    let replica = primary.replicate_to(&second.address);
    primary.reserve(0..MAPS);
    replica.reserve(0..MAPS);
    let batch_of = |map, number| {
        batch(
            map,
            number,
            if number % 500 == 7 { 2 * MB } else { [40, 3 * KB, 20 * KB][map as usize] },
        )
    };

    let (progress, done) = (AtomicU32::new(0), AtomicBool::new(false));
    let counts = thread::scope(|scope| {
        let pushers = [0, 1, 2].map(|map| {
            let (mut pusher, progress, done) = (primary.pusher(), &progress, &done);
            scope.spawn(move || {
                let numbers = (0..MOST_PUSHES).take_while(|_| !done.load(Relaxed));
                let count = numbers
                    .inspect(|number| pusher.store_within(8, &[(map, batch_of(map, *number))]))
                    .inspect(|_| _ = progress.fetch_add(1, Relaxed))
                    .count();
                pusher.wait_for_fewer_than(1);
                count
            })
        });
        let pushes_go_on = || {
            let before = progress.load(Relaxed);
            wait_until("pushes go on", || {
                progress.load(Relaxed) > before + 100
                    || pushers.iter().any(|pusher| pusher.is_finished())
            });
        };
        pushes_go_on();
        first.creel.restart(Signal::TERM);
        pushes_go_on();
        second.creel.restart(Signal::TERM);
        pushes_go_on();
        thread::scope(|both| {
            [&mut first, &mut second]
                .map(|worker| drop(both.spawn(|| worker.creel.restart(Signal::TERM))))
        });
        pushes_go_on();
        done.store(true, Relaxed);
        pushers.map(|pusher| pusher.join().unwrap())
    });

    for copy in [primary, replica] {
        copy.commit(0..MAPS);
        for (map, count) in (0..).zip(counts) {
            let (mut read, mut expected) = (
                copy.read(map),
                Vec::from_iter((0..).take(count).map(|number| batch_of(map, number))),
            );
            read.sort();
            expected.sort();
            assert!(read == expected, "map {map} on the {:?}", copy.mode);
        }
    }
}

#[test]
fn a_planned_restart_waits_for_a_frame_that_has_begun() {
    let mut worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..1).pusher();
    let batches = [batch(0, 0, 100 * KB), batch(0, 1, 100 * KB)];
    let frames = batches.clone().map(|batch| pusher.frame(&[(0, batch)])).concat();
    pusher.connection.write(&frames[..KB]).unwrap();
    wait_until("the frame is being read", || worker.figure("/buffers/used_bytes") > 0);

    worker.creel.process.signal(Signal::TERM);
    pusher.connection.write(&frames[KB..]).unwrap();
    worker.creel.process.finish();
    worker.creel.restart(Signal::TERM);
    pusher.wait_for_fewer_than(1);
    shuffle.commit(0..1);
    assert!(shuffle.read(0) == batches);
}

#[test]
fn a_planned_restart_finishes_the_chunk_that_it_is_sending_and_keeps_the_connection() {
    let mut worker = Worker::start(&[]);
    let (shuffle, large) = (worker.shuffle("app", 0), batch(0, 0, 16 * MB));
    shuffle.reserve(0..1).pusher().store(0, &large);
    shuffle.commit(0..1);
    let mut reader = shuffle.reader();
    let stream = reader.open(0, None).unwrap();
    let slice =
        ChunkSlice { stream_id: stream.stream_id, chunk_index: 0, offset: 0, length: i32::MAX };
    reader.connection.send_request(FetchRequest::Chunk(slice).to_bytes()).unwrap();
    reader.connection.socket().peek(&mut [0]).unwrap();

    worker.creel.process.signal(Signal::TERM);
    assert!(reader.connection.answer().unwrap() == large);
    worker.creel.process.finish();
    worker.creel.restart(Signal::TERM);
    assert!(reader.chunk(stream, 0).unwrap() == large);
}

#[test]
fn a_stop_waits_for_a_commit_that_outlasts_its_connection() {
    let storage = Scratch::new();
    let disk = format!("{}:maxwriterate=1m", text(&storage));
    let mut worker =
        Worker::start(&[(STORAGE, &disk), ("celeborn.worker.flusher.buffer.size", "1g")]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..1).pusher();
    (0..14).for_each(|number| pusher.store(0, &batch(0, number, MB)));
    let mut control = Connection::to(worker.address.rpc_port);
    control
        .send_request(encode_call(WORKER_ENDPOINT, &shuffle.commit_request(0..1).to_body()))
        .unwrap();
    wait_until("the commit has begun", || worker.figure("/disks/0/open_partitions") == 0);

    worker.creel.restart(Signal::TERM);
    shuffle.commit(0..1);
    assert_eq!(shuffle.read(0).len(), 14);
}

#[test]
fn two_workers_never_share_a_storage_folder() {
    let storage = Scratch::new();
    let [mut owner, intruder] = [(); 2].map(|()| Worker::start(&[(STORAGE, text(&storage))]));
    let shuffle = owner.shuffle("app", 0);
    shuffle.reserve(0..1).pusher().store(0, &batch(0, 0, 100));
    shuffle.commit(0..1);
    assert!(
        intruder
            .shuffle("other", 0)
            .try_reserve(0..1)
            .reason
            .contains("another shuffle worker is using it")
    );

    owner.creel.stop(Signal::INT);
    wait_until("the folder is taken over", || {
        intruder.status()["disks"][0]["condition"] == "healthy"
    });
    assert_eq!(intruder.shuffle("app", 0).read(0), [batch(0, 0, 100)]);
}
