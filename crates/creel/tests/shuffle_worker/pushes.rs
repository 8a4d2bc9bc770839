//! What is stored, refused and replicated, and what a commit says of it.

use std::sync::mpsc;
use std::thread;

use creel_testkit::shuffle::{Connection, Worker, batch};
use creel_testkit::{Scratch, Signal, long, wait_until};
use creel_wire::celeborn::control::{
    CommitFiles, Destroy, SplitMode, Status, StorageMask, WORKER_ENDPOINT,
};
use creel_wire::celeborn::data::fetch::{FetchRequest, OpenStream};
use creel_wire::celeborn::data::{Frame, Header, PushReply};

use crate::{KB, MB, STORAGE, hard_splits, shuffle_file, text};

#[test]
fn batches_of_every_size_come_back_in_order_from_both_copies() {
    let [first, second] =
        [(); 2].map(|()| Worker::start(&[("celeborn.shuffle.chunk.size", "300k")]));
    let mut primary = first.shuffle("app", 0);
    let replica = primary.replicate_to(&second.address);
    primary.reserve(0..4);
    replica.reserve(0..4);

    let sizes = [16, 17, 1000, 16 * KB, 200 * KB, MB, MB + 1, 100, 3 * MB, 64 * KB];
    let batches: Vec<_> = (0..).zip(sizes).map(|(number, bytes)| batch(0, number, bytes)).collect();
    let mut pusher = primary.pusher();
    batches.iter().for_each(|batch| pusher.store(0, batch));
    pusher.store_within(1, &batches.iter().map(|batch| (1, batch.clone())).collect::<Vec<_>>());
    pusher.store(2, &batches[2]);

    let committed = primary.commit(0..4);
    assert_eq!(
        committed.committed_primary_ids,
        ["0-0", "1-0", "2-0"],
        "an empty location is not listed"
    );
    assert_eq!(replica.commit(0..4).committed_replica_ids, committed.committed_primary_ids);
    let mut offsets = vec![0];
    primary
        .reader()
        .fetch(0, None, |chunk| offsets.push(offsets[offsets.len() - 1] + chunk.len() as i64))
        .unwrap();
    assert_eq!(committed.primary_storage["0-0"].chunk_offsets, offsets);
    assert_eq!(committed.primary_storage["0-0"].file_size, sizes.iter().sum::<usize>() as i64);

    assert!(primary.read(1) == batches);
    for copy in [primary, replica] {
        assert!(copy.read(0) == batches);
        // Streamed batches travel to the replica apart from the others.
        let mut merged = copy.read(1);
        merged.sort();
        assert!(merged == batches);
        assert_eq!([copy.read(2), copy.read(3)], [&batches[2..3], &[]]);
    }
    assert_eq!(first.figure("/pushed_bytes"), second.figure("/replica_bytes"));
}

#[test]
fn every_split_of_a_reduce_partition_is_hard_and_a_refused_batch_is_not_stored() {
    let worker = Worker::start(&[]);
    for (id, mode) in (0..).zip([SplitMode::Soft, SplitMode::Hard]) {
        let mut shuffle = worker.shuffle("app", id);
        (shuffle.request.split_threshold, shuffle.request.split_mode) = (1500, mode.into());
        let mut pusher = shuffle.reserve(0..2).pusher();
        (0..2).for_each(|number| pusher.store(0, &batch(0, number, 1000)));
        assert_eq!(pusher.push(&[(0, batch(0, 2, 1000))]), hard_splits([0]));
        assert_eq!(pusher.push(&[(1, batch(0, 3, 100)), (0, batch(0, 4, 100))]), hard_splits([1]));
        shuffle.commit(0..2);
        assert_eq!([shuffle.read(0).len(), shuffle.read(1).len()], [2, 1]);
    }
}

#[test]
fn a_late_push_learns_whether_its_map_has_ended() {
    let worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.pusher();
    assert!(
        pusher
            .push(&[(0, batch(0, 0, 100))])
            .unwrap_err()
            .starts_with("PUSH_DATA_FAIL_PARTITION_NOT_FOUND")
    );
    assert_eq!(worker.figure("/failed_pushes"), 1);

    shuffle
        .reserve(0..1)
        .ask(&CommitFiles { map_attempts: vec![0, -1], ..shuffle.commit_request(0..1) });
    assert_eq!(pusher.push(&[(0, batch(0, 0, 100))]), Ok(PushReply::MapEnded));
    assert_eq!(pusher.push(&[(0, batch(1, 0, 2 * MB))]), hard_splits([0]));
    assert_eq!(pusher.push(&[(7, batch(1, 0, 100))]), hard_splits([0]));
}

#[test]
fn a_push_is_acknowledged_only_with_its_replica_and_blames_the_right_copy() {
    let [first, mut second] = [(); 2].map(|()| Worker::start(&[]));
    let mut primary = first.shuffle("app", 0);
    let replica = primary.replicate_to(&second.address);
    let mut pusher = primary.reserve(0..2).pusher();
    let both = [(0, batch(0, 0, 100)), (1, batch(0, 1, 100))];
    assert!(
        pusher.push(&both).unwrap_err().starts_with("PUSH_DATA_FAIL_NON_CRITICAL_CAUSE_REPLICA")
    );

    replica.reserve(0..2).commit(1..2);
    assert_eq!(pusher.push(&both), hard_splits([1]));

    second.creel.stop(Signal::KILL);
    // The first push may still go to the old connection, whose end proves nothing.
    let moved = pusher.push(&both);
    assert!(moved.is_err() || moved == hard_splits([0, 1]), "{moved:?}");
    let failure = pusher.push(&both).unwrap_err();
    assert!(failure.starts_with("PUSH_DATA_CREATE_CONNECTION_FAIL_REPLICA"), "{failure}");
}

/// Races pushes against the commit in 10,000 locations, `together` at a time.
fn race_pushes_against_commits(together: u32) {
    const LOCATIONS: u32 = 10_000;
    const MOST_PUSHES: u32 = 1000;
    // Some locations are flushed meanwhile, which is a third runner in the race.
    let worker = Worker::start(&[("celeborn.worker.flusher.buffer.size", "200")]);
    let shuffle = worker.shuffle("app", 0);
    let groups = || (0..LOCATIONS).step_by(together as usize).map(|first| first..first + together);
    let mut pusher = shuffle.reserve(0..LOCATIONS).pusher();
    let mut acknowledged = vec![Vec::new(); LOCATIONS as usize];
    thread::scope(|scope| {
        let (start, starts) = mpsc::channel();
        scope.spawn(|| {
            let mut control = Connection::to(worker.address.rpc_port);
            starts.into_iter().for_each(|group| {
                drop(control.ask(WORKER_ENDPOINT, &shuffle.commit_request(group)))
            });
        });
        for group in groups() {
            start.send(group.clone()).unwrap();
            for number in 0..MOST_PUSHES {
                let batch = batch(0, number, 50);
                let refused = match pusher
                    .push(&Vec::from_iter(
                        group.clone().map(|partition| (partition, batch.clone())),
                    ))
                    .unwrap()
                {
                    PushReply::Splits(refused) => refused,
                    _ => Default::default(),
                };
                let stored =
                    group.clone().enumerate().filter(|(index, _)| !refused.contains_key(index));
                stored.for_each(|(_, partition)| {
                    acknowledged[partition as usize].push(batch.clone())
                });
                if refused.len() == group.len() {
                    break;
                }
            }
        }
    });

    let (committed, mut reader) = (shuffle.commit(0..LOCATIONS).primary_storage, shuffle.reader());
    for (partition, acknowledged) in (0..).zip(&acknowledged) {
        let size = committed.get(&format!("{partition}-0")).map_or(0, |file| file.file_size);
        assert_eq!(size, 50 * acknowledged.len() as i64, "partition {partition}");
        if partition % together == partition / together % together {
            assert_eq!(&reader.read(partition, None).unwrap(), acknowledged);
        }
    }
    assert!(!committed.is_empty(), "no push came before its commit");
}

#[test]
fn every_acknowledged_batch_survives_a_race_with_the_commit() {
    race_pushes_against_commits(50);
}

#[test]
fn every_acknowledged_batch_survives_ten_thousand_separate_races() {
    long!();
    race_pushes_against_commits(1);
}

#[test]
fn a_repeated_commit_gets_the_same_reply_even_after_a_crash() {
    let mut worker = Worker::start(&[("celeborn.worker.commitFiles.fsync", "true")]);
    let mut shuffle = worker.shuffle("app", 0);
    shuffle.request.range_read_filter = true;
    let mut pusher = shuffle.reserve(0..3).pusher();
    [(0, 5, MB), (0, 9, 100), (1, 5, 100)]
        .into_iter()
        .for_each(|(partition, map, bytes)| pusher.store(partition, &batch(map, 0, bytes)));
    shuffle.reserve(0..3);

    let [first, concurrent] = thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| shuffle.try_commit(0..4)))
            .map(|commit| commit.join().unwrap())
    });
    assert_eq!(
        (first.status(), &*first.failed_primary_ids),
        (Status::PartialSuccess, &["3-0".to_owned()][..])
    );
    assert!(first.map_id_bitmaps["0-0"].ends_with(&[5, 0, 9, 0]));
    assert_eq!(concurrent, first);
    worker.creel.restart(Signal::KILL);
    assert_eq!(shuffle.try_commit(0..4), first);
    assert_eq!(
        shuffle.try_reserve(0..1).status(),
        Status::ReserveSlotsFailed,
        "old data must not pass for new"
    );
}

#[test]
fn a_destroyed_location_is_gone_and_can_start_afresh() {
    let worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..1).pusher();
    pusher.store(0, &batch(0, 0, MB));
    let response = shuffle.ask(&Destroy {
        shuffle_key: shuffle.key().to_string(),
        primary_ids: vec!["0-0".into(), "1-0".into()],
        replica_ids: vec![],
    });
    assert_eq!(response.failed_primary_ids, ["1-0"]);
    assert_eq!(shuffle.try_commit(0..1).failed_primary_ids, ["0-0"]);

    shuffle.reserve(0..1);
    pusher.store(0, &batch(0, 1, 100));
    shuffle.commit(0..1);
    assert_eq!(shuffle.read(0), [batch(0, 1, 100)]);
}

#[test]
fn a_location_is_not_reserved_again_with_another_second_copy() {
    let [first, second] = [(); 2].map(|()| Worker::start(&[]));
    let mut shuffle = first.shuffle("app", 0);
    shuffle.replicate_to(&second.address);
    shuffle.reserve(0..1).reserve(0..1);
    shuffle.replicate_to(&first.address);
    assert!(shuffle.try_reserve(0..2).reason.contains("second copy on another worker"));
    assert_eq!(first.figure("/disks/0/open_partitions"), 1);
}

#[test]
fn remote_storage_and_direct_reads_are_refused_with_the_reason() {
    const LOCAL_DISK: i32 = 2;
    let worker = Worker::start(&[]);
    let mut shuffle = worker.shuffle("app", 0);
    for (partition, remote) in (0..).zip([4, 8, 16]) {
        shuffle.storage_mask = StorageMask(remote);
        let refusal = shuffle.try_reserve(partition..partition + 1);
        assert_eq!(refusal.status(), Status::ReserveSlotsFailed);
        assert!(refusal.reason.contains("only remote storage"), "{refusal:?}");
        shuffle.storage_mask = StorageMask(remote | LOCAL_DISK);
        shuffle.reserve(partition..partition + 1);
    }

    shuffle.commit(0..1);
    let direct = FetchRequest::Open(OpenStream {
        shuffle_key: "app-0".into(),
        file_name: "0-0-0".into(),
        read_locally: true,
        ..OpenStream::default()
    });
    let refusal = shuffle.reader().call(&direct).unwrap_err();
    assert!(refusal.contains("readLocalShuffleFile.enabled=false"), "{refusal}");
}

#[test]
fn no_name_from_the_wire_reaches_outside_the_storage_folder() {
    let scratch = Scratch::new();
    let worker = Worker::start(&[(STORAGE, text(&scratch.join("a/storage")))]);
    scratch.write("secret", "not for readers");
    let outside = scratch.join("outside");
    for application in ["../../outside", "..", text(&outside)] {
        let response = worker.shuffle(application, 0).try_reserve(0..1);
        assert!(
            response.status() == Status::ReserveSlotsFailed
                && response.reason.contains("application id"),
            "{response:?}"
        );
    }
    let shuffle = worker.shuffle("app", 0);
    let open = OpenStream {
        shuffle_key: "app-0".into(),
        file_name: "../../../../secret".into(),
        ..OpenStream::default()
    };
    assert!(
        shuffle
            .reserve(0..1)
            .reader()
            .call(&FetchRequest::Open(open))
            .unwrap_err()
            .contains("is not a partition's file name")
    );
    assert_eq!(std::fs::read_dir(&*scratch).unwrap().count(), 2);
}

#[test]
fn a_bad_frame_closes_its_connection_alone_with_a_reason() {
    let mut worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let mut bystander = shuffle.reserve(0..1).pusher();
    let ports = &worker.address;
    for (port, bytes, reason) in [
        (ports.push_port, b"GET / HTTP/1.1\r\n".to_vec(), "at most 4194304 are allowed"),
        (
            ports.push_port,
            shuffle.pusher().frame(&[(0, batch(0, 0, 100).slice(..50))]),
            "the length that its header gives",
        ),
        (
            ports.replicate_port,
            shuffle.pusher().frame(&[(0, batch(0, 0, 100))]),
            "this port does not take",
        ),
        (ports.fetch_port, b"\0\0\0\x0c\x03\x7f\0\0\0twelve bytes".to_vec(), "over the limit"),
        (ports.fetch_port, b"\0\0\0\x01\0\0\0\0\0?".to_vec(), "client too old"),
    ] {
        let mut connection = Connection::to(port);
        connection.write(&bytes).unwrap();
        assert!(connection.receive().is_err());
        worker.creel.process.wait_for_line(reason);
    }

    let heartbeat = Frame::new(Header::Heartbeat, "");
    bystander.connection.write(&heartbeat.to_bytes()).unwrap();
    assert_eq!(bystander.connection.receive().unwrap(), heartbeat);
    bystander.store(0, &batch(0, 1, 100));
    shuffle.commit(0..1);
    assert_eq!(shuffle.read(0), [batch(0, 1, 100)]);
    wait_until("all memory is back", || worker.figure("/buffers/used_bytes") == 0);
}

#[test]
fn small_flushes_share_the_pack_until_their_location_has_earned_a_file() {
    let storage = Scratch::new();
    let worker =
        Worker::start(&[(STORAGE, text(&storage)), ("celeborn.worker.flusher.buffer.size", "1")]);
    let shuffle = worker.shuffle("app", 0);
    let (mut pusher, batches) =
        (shuffle.reserve(0..1).pusher(), [0, 1, 2, 3, 4, 5].map(|number| batch(0, number, 100)));
    for (number, batch) in batches.iter().enumerate() {
        pusher.store(0, batch);
        wait_until("it is written", || worker.figure("/buffers/used_bytes") == 0);
        assert_eq!(shuffle_file(&storage, "0-0-0").exists(), number >= 4);
    }
    shuffle.commit(0..1);
    assert_eq!(shuffle.read(0), batches);
}

#[test]
fn partitions_that_fill_alike_are_not_written_all_at_once() {
    let storage = Scratch::new();
    let worker = Worker::start(&[(STORAGE, text(&storage))]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..20).pusher();
    (0..20).for_each(|partition| pusher.store(partition, &batch(0, 0, 640 * KB)));
    let has_file = |partition: &u32| shuffle_file(&storage, &format!("{partition}-0-0")).exists();
    wait_until("half of them are written", || (0..20).filter(has_file).count() == 10);
    assert!(!has_file(&0));
}
