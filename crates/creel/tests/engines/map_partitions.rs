//! Flink's protocol from a bare client, which can withhold credit and lose a partition on cue.

use bytes::Bytes;
use creel_testkit::shuffle::{Connection, Pusher, RawShuffle, Worker};
use creel_testkit::{Scratch, Signal, wait_until};
use creel_wire::celeborn::control::{PartitionType, Status};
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
    let (shuffle_key, file_name) = ("flink-0".into(), "0-0-0".into());
    let open =
        OpenStream { shuffle_key, file_name, start_map: first, end_map: last, ..<_>::default() };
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
fn a_writer_moves_only_between_regions_and_a_refused_batch_is_a_failure() {
    let worker = Worker::start(&[]);
    let mut shuffle = map_partitions(&worker);
    shuffle.request.split_threshold = 20;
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
    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let stream = open(&mut reader, 0, 0).unwrap();
    assert_eq!(read_to_end(&mut reader, stream), "before after");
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

    let mut reader = Connection::to(shuffle.worker.fetch_port);
    let error =
        open(&mut reader, 0, 0).err().unwrap_or_else(|| match reader.receive().unwrap().header {
            Header::StreamFailure { error, .. } => error,
            other => panic!("unexpected {other:?}"),
        });
    assert!(error.contains(PARTITION_LOST), "{error}");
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
