//! Flink's protocol from a bare client, which can withhold credit and lose a partition on cue.

use std::fs;
use std::process::Command;

use bytes::Bytes;
use creel_testkit::shuffle::{self, Connection, Pusher, RawShuffle, Worker};
use creel_testkit::{Run, Scratch, Signal, long, wait_until};
use creel_wire::celeborn::control::{Destroy, PartitionType, SplitMode, Status};
use creel_wire::celeborn::data::fetch::{FetchRequest, OpenStream, StreamHandle};
use creel_wire::celeborn::data::flink::{Credit, MOVE_ON, PARTITION_LOST, RegionRequest, Step};
use creel_wire::celeborn::data::{Header, RpcBody};

fn map_partitions(worker: &Worker) -> RawShuffle {
    let mut shuffle = worker.shuffle("flink", 0);
    shuffle.request.partition_type = PartitionType::Map.into();
    shuffle.request.split_enabled = true;
    shuffle
}

fn batch(subpartition: u32, text: &str) -> Bytes {
    let header = [subpartition, 0, 0, text.len().try_into().unwrap()].map(u32::to_be_bytes);
    [header.as_flattened(), text.as_bytes()].concat().into()
}

fn step(pusher: &mut Pusher, step: Step) -> Result<Bytes, String> {
    step_at(pusher, "0-0", step)
}

fn step_at(pusher: &mut Pusher, location: &str, step: Step) -> Result<Bytes, String> {
    let request = RegionRequest { shuffle_key: "flink-0".into(), location: location.into(), step };
    pusher.connection.send_request(request.to_bytes()).unwrap();
    pusher.connection.answer()
}

fn write_region(pusher: &mut Pusher, region: u32, broadcast: bool, batches: &[(u32, &str)]) {
    assert_eq!(step(pusher, Step::Start { region, broadcast }), Ok(Bytes::new()));
    batches.iter().for_each(|&(subpartition, text)| pusher.store(0, &batch(subpartition, text)));
    step(pusher, Step::Finish).unwrap();
}

fn open(reader: &mut Connection, first: i32, last: i32) -> Result<i64, String> {
    open_with_credit(reader, (first, last), 0)
}

fn open_with_credit(
    reader: &mut Connection,
    (start_map, end_map): (i32, i32),
    initial_credit: u32,
) -> Result<i64, String> {
    let (shuffle_key, file_name) = ("flink-0".into(), "0-0-0".into());
    let open =
        OpenStream { shuffle_key, file_name, start_map, end_map, initial_credit, ..<_>::default() };
    reader.send_request(FetchRequest::Open(open).to_bytes()).unwrap();
    Ok(RpcBody::decode(reader.answer()?).unwrap().message::<StreamHandle>().unwrap().stream_id)
}

fn grant(reader: &mut Connection, stream_id: i64, batches: usize) {
    let credit = Credit { stream_id, batches: batches.try_into().unwrap() };
    reader.send_request(FetchRequest::Credit(credit).to_bytes()).unwrap();
}

/// Grants what is announced, and insists that no other stream sends anything.
fn read_to_end(reader: &mut Connection, stream: i64) -> String {
    let mut text = String::new();
    loop {
        let frame = reader.receive().unwrap();
        match frame.header {
            Header::Backlog { stream_id, batches } if stream_id == stream => {
                grant(reader, stream, batches)
            }
            Header::StreamData { stream_id } if stream_id == stream => {
                text += str::from_utf8(&frame.body[16..]).unwrap();
            }
            Header::RpcResponse { .. } => {}
            Header::RpcRequest { .. } => return text,
            other => panic!("unexpected {other:?}"),
        }
    }
}

fn read(shuffle: &RawShuffle, subpartition: i32) -> String {
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let stream = open(&mut reader, subpartition, subpartition).unwrap();
    read_to_end(&mut reader, stream)
}

/// Reading fails at once, and in a way that makes Flink run the producer again.
#[track_caller]
fn assert_lost(shuffle: &RawShuffle) {
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let error =
        open(&mut reader, 0, 0).err().unwrap_or_else(|| match reader.receive().unwrap().header {
            Header::StreamFailure { error, .. } => error,
            other => panic!("unexpected {other:?}"),
        });
    assert!(error.contains(PARTITION_LOST), "{error}");
}

#[test]
fn a_range_gets_its_batches_in_order_and_each_broadcast_once_per_subpartition() {
    for setting in [
        ("celeborn.shuffle.chunk.size", "40"),
        ("celeborn.worker.directMemoryRatioForMemoryFileStorage", "0.5"),
    ] {
        let worker = Worker::start(&[setting]);
        let shuffle = map_partitions(&worker);
        let mut pusher = shuffle.reserve(0..1).pusher();
        step(&mut pusher, Step::Handshake).unwrap();
        write_region(&mut pusher, 0, false, &[(0, "a"), (1, "b"), (1, "c"), (2, "d")]);
        write_region(&mut pusher, 1, true, &[(0, "W"), (0, "X"), (0, "Y")]);
        write_region(&mut pusher, 2, true, &[(0, "Z")]);
        write_region(&mut pusher, 3, false, &[(0, "e"), (2, "f")]);
        shuffle.commit(0..1);

        for (first, last, expected) in [(0, 0, "aWXYZe"), (1, 2, "bcdWXYWXYZZf"), (3, 3, "WXYZ")] {
            let mut reader = Connection::to(shuffle.worker.fetch_port);
            let stream = open(&mut reader, first, last).unwrap();
            assert_eq!(read_to_end(&mut reader, stream), expected);
        }
    }
}

#[test]
fn a_reader_that_grants_no_credit_stalls_only_itself() {
    let worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    let mut pusher = shuffle.reserve(0..1).pusher();
    write_region(&mut pusher, 0, false, &[(0, "slow"), (0, "ly"), (1, "quick")]);
    shuffle.commit(0..1);

    // More streams than a connection has places in its queue, or a disk has threads.
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let stall = |_| {
        let stream_id = open(&mut reader, 0, 0).unwrap();
        assert_eq!(reader.receive().unwrap().header, Header::Backlog { stream_id, batches: 2 });
        stream_id
    };
    let stalled: Vec<_> = (0..200).map(stall).collect();
    let eager = open(&mut reader, 1, 1).unwrap();
    assert_eq!(read_to_end(&mut reader, eager), "quick");
    assert_eq!(worker.figure("/buffers/used_bytes"), 0);

    grant(&mut reader, stalled[0], 2);
    assert_eq!(read_to_end(&mut reader, stalled[0]), "slowly");
}

#[test]
fn subpartitions_and_the_streams_of_a_connection_are_limited() {
    long!();
    let worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    shuffle.reserve(0..1).commit(0..1);
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let last = (1 << 20) - 1;
    assert!(open(&mut reader, 0, last + 1).unwrap_err().contains("1048576 subpartitions"));
    for _ in 0..100_000 {
        open(&mut reader, last, last).unwrap();
        reader.receive().unwrap();
    }
    assert!(open(&mut reader, 0, 0).unwrap_err().contains("may have 100000 open streams"));
}

#[test]
fn a_reader_that_grants_no_credit_keeps_nothing_in_memory() {
    let worker = Worker::start(&[
        ("celeborn.worker.directMemoryRatioForMemoryFileStorage", "0.5"),
        ("celeborn.worker.flusher.buffer.size", "8m"),
    ]);
    let (shuffle, text) = (map_partitions(&worker), "x".repeat(512 << 10));
    write_region(&mut shuffle.reserve(0..1).pusher(), 0, false, &[(0, text.as_str()); 8]);
    shuffle.commit(0..1);
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let stream_id = open(&mut reader, 0, 0).unwrap();
    assert_eq!(reader.receive().unwrap().header, Header::Backlog { stream_id, batches: 8 });
    assert!(worker.figure("/buffers/used_bytes") >= 4 << 20);

    // More than the whole budget, in pieces that are each smaller than the stalled partition.
    let other = worker.shuffle("spark", 0);
    let mut pusher = other.reserve(0..160).pusher();
    (0..160).for_each(|partition| pusher.store(partition, &shuffle::batch(0, 0, 512 << 10)));
    let primary_ids = (0..160).map(|partition| format!("{partition}-0")).collect();
    other.ask(&Destroy { shuffle_key: other.key().to_string(), primary_ids, replica_ids: vec![] });
    wait_until("the budget is free", || worker.figure("/buffers/used_bytes") == 0);

    grant(&mut reader, stream_id, 8);
    assert!(read_to_end(&mut reader, stream_id) == text.repeat(8));
}

#[test]
fn a_broadcast_to_a_wide_range_is_announced_in_few_steps() {
    let worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    write_region(&mut shuffle.reserve(0..1).pusher(), 0, true, &[(0, "a"), (0, "b"), (0, "c")]);
    shuffle.commit(0..1);

    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let stream_id = open(&mut reader, 0, 199).unwrap();
    assert_eq!(reader.receive().unwrap().header, Header::Backlog { stream_id, batches: 256 });
    grant(&mut reader, stream_id, 256);
    assert_eq!(read_to_end(&mut reader, stream_id), "abc".repeat(200));
}

#[test]
fn a_writer_moves_only_between_regions_and_a_refused_batch_is_a_failure() {
    let worker = Worker::start(&[]);
    let mut shuffle = map_partitions(&worker);
    shuffle.request.split_threshold = 20;
    shuffle.request.split_mode = SplitMode::Hard.into();
    let mut pusher = shuffle.reserve(0..1).pusher();
    write_region(&mut pusher, 0, false, &[(0, "well past the threshold"); 3]);
    assert_eq!(step(&mut pusher, Step::Start { region: 1, broadcast: false }), Ok(MOVE_ON));

    shuffle.commit(0..1);
    assert!(pusher.push(&[(0, batch(0, "late"))]).unwrap_err().contains("closed"));
}

#[test]
fn a_commit_lets_the_open_region_finish() {
    let worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    let mut pusher = shuffle.reserve(0..2).pusher();
    let start = |region| Step::Start { region, broadcast: false };
    step(&mut pusher, start(0)).unwrap();
    pusher.store(0, &batch(0, "before "));
    std::thread::scope(|scope| {
        scope.spawn(|| shuffle.commit(0..2));
        // The idle location of the same commit shows that it has arrived.
        wait_until("the commit has begun", || {
            let answer = step_at(&mut pusher, "1-0", start(0));
            step_at(&mut pusher, "1-0", Step::Finish).unwrap();
            answer == Ok(MOVE_ON)
        });
        pusher.store(0, &batch(0, "after"));
        step(&mut pusher, Step::Finish).unwrap();
    });
    assert_eq!(read(&shuffle, 0), "before after");
}

#[test]
fn a_commit_does_not_wait_out_a_region_that_its_writer_left_empty() {
    let worker = Worker::start(&[("celeborn.worker.commitFiles.timeout", "1h")]);
    let shuffle = map_partitions(&worker);
    let mut pusher = shuffle.reserve(0..1).pusher();
    write_region(&mut pusher, 0, false, &[(0, "whole")]);
    step(&mut pusher, Step::Start { region: 1, broadcast: false }).unwrap();
    shuffle.commit(0..1);
    assert_eq!(read(&shuffle, 0), "whole");
}

#[test]
fn a_batch_outside_any_region_is_a_failure() {
    let worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    let mut pusher = shuffle.reserve(0..1).pusher();
    for (region, stray) in [(0, "small".into()), (1, "x".repeat(2 << 20))] {
        assert!(pusher.push(&[(0, batch(0, &stray))]).unwrap_err().contains("in no region"));
        write_region(&mut pusher, region, false, &[(0, "in")]);
    }
    shuffle.commit(0..1);
    assert_eq!(read(&shuffle, 0), "inin");
}

#[test]
fn a_soft_threshold_moves_no_writer_and_a_drain_does() {
    let worker = Worker::start(&[]);
    let mut shuffle = map_partitions(&worker);
    shuffle.request.split_threshold = 20;
    shuffle.request.split_mode = SplitMode::Soft.into();
    let mut pusher = shuffle.reserve(0..1).pusher();
    write_region(&mut pusher, 0, false, &[(0, "well past the threshold"); 3]);
    assert_eq!(step(&mut pusher, Step::Start { region: 1, broadcast: false }), Ok(Bytes::new()));

    let _drain = worker.creel.command(["drain"]).start();
    wait_until("it drains", || shuffle.try_reserve(0..1).status() == Status::WorkerShutdown);
    pusher.store(0, &batch(0, "the open region goes on"));
    step(&mut pusher, Step::Finish).unwrap();
    assert_eq!(step(&mut pusher, Step::Start { region: 2, broadcast: false }), Ok(MOVE_ON));
}

#[test]
fn a_broadcast_region_goes_on_across_a_restart_and_may_hold_a_large_batch() {
    let mut worker = Worker::start(&[]);
    let (shuffle, large) = (map_partitions(&worker), "x".repeat(2 << 20));
    let mut pusher = shuffle.reserve(0..1).pusher();
    step(&mut pusher, Step::Start { region: 0, broadcast: true }).unwrap();
    pusher.store(0, &batch(0, "before"));
    worker.creel.restart(Signal::TERM);
    [&large, "after"].iter().for_each(|text| pusher.store(0, &batch(0, text)));
    step(&mut pusher, Step::Finish).unwrap();
    shuffle.commit(0..1);
    assert!(read(&shuffle, 5) == format!("before{large}after"));
}

#[test]
fn a_restart_closes_the_connection_of_an_unfinished_stream() {
    let mut worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    write_region(&mut shuffle.reserve(0..1).pusher(), 0, false, &[(0, "kept")]);
    shuffle.commit(0..1);
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let stream_id = open(&mut reader, 0, 0).unwrap();
    assert_eq!(reader.receive().unwrap().header, Header::Backlog { stream_id, batches: 1 });

    worker.creel.restart(Signal::TERM);
    assert_eq!(reader.receive().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    assert_eq!(read(&shuffle, 0), "kept");
}

#[test]
fn initial_credit_is_spent_and_a_closed_stream_sends_no_more() {
    let worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    write_region(&mut shuffle.reserve(0..1).pusher(), 0, false, &[(0, "a"), (0, "b"), (1, "c")]);
    shuffle.commit(0..1);
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let stream_id = open_with_credit(&mut reader, (0, 0), 1).unwrap();
    assert_eq!(reader.receive().unwrap().header, Header::Backlog { stream_id, batches: 2 });
    assert_eq!(reader.receive().unwrap().body, batch(0, "a"));

    reader.send_request(FetchRequest::End { stream_id }.to_bytes()).unwrap();
    grant(&mut reader, stream_id, 1);
    assert_eq!(reader.answer(), Ok(Bytes::new()));
    let next = open(&mut reader, 1, 1).unwrap();
    assert_eq!(read_to_end(&mut reader, next), "c");
}

#[test]
fn a_full_disk_lets_the_open_region_finish_and_then_moves_the_writer() {
    let storage = Scratch::new();
    let folder = format!("{}:capacity=4m", storage.display());
    let worker = Worker::start(&[("celeborn.worker.storage.dirs", &folder)]);
    let shuffle = map_partitions(&worker);
    let (mut pusher, text) = (shuffle.reserve(0..1).pusher(), "x".repeat(512 << 10));
    write_region(&mut pusher, 0, false, &[(0, text.as_str()); 12]);
    assert_eq!(step(&mut pusher, Step::Start { region: 1, broadcast: false }), Ok(MOVE_ON));
}

#[test]
fn the_replicate_port_which_asks_for_no_secret_takes_no_regions() {
    let worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    let mut pusher = shuffle.reserve(0..1).pusher();
    pusher.connection = Connection::to(shuffle.worker.replicate_port);
    assert!(step(&mut pusher, Step::Start { region: 0, broadcast: true }).is_err());
}

#[test]
fn a_partition_lost_in_a_crash_makes_flink_run_its_producer_again() {
    let mut worker = Worker::start(&[]);
    let shuffle = map_partitions(&worker);
    write_region(&mut shuffle.reserve(0..1).pusher(), 0, false, &[(0, "uncommitted")]);
    worker.creel.restart(Signal::KILL);
    assert_lost(&shuffle);
}

#[test]
fn a_committed_partition_outlives_a_crash_and_a_damaged_one_is_lost() {
    let storage = Scratch::new();
    let mut worker = Worker::start(&[("celeborn.worker.storage.dirs", storage.to_str().unwrap())]);
    let shuffle = map_partitions(&worker);
    write_region(&mut shuffle.reserve(0..1).pusher(), 0, false, &[(0, "committed")]);
    shuffle.commit(0..1);
    worker.creel.restart(Signal::KILL);
    assert_eq!(read(&shuffle, 0), "committed");

    let pack = Command::new("find").arg(&*storage).args(["-name", "pack"]).run().stdout;
    let mut bytes = fs::read(pack.trim_end()).unwrap();
    bytes[20] ^= 1;
    fs::write(pack.trim_end(), bytes).unwrap();
    assert_lost(&shuffle);
}

#[test]
fn hybrid_shuffle_is_refused_with_the_cure() {
    let worker = Worker::start(&[]);
    let mut shuffle = map_partitions(&worker);
    shuffle.request.segments_visible = true;
    let response = shuffle.try_reserve(0..1);
    assert_eq!(response.status(), Status::ReserveSlotsFailed);
    assert!(response.reason.contains("ALL_EXCHANGES_BLOCKING"), "{}", response.reason);
}
