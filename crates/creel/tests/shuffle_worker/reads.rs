//! Ranges, checksums, and partitions that stay in memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use creel_testkit::shuffle::{Worker, batch, split_batches};
use creel_testkit::{Scratch, Signal, wait_until};
use creel_wire::celeborn::data::fetch::FetchRequest;
use creel_wire::celeborn::data::{ChunkSlice, Frame, Header};
use rustix::fs::{Advice, fadvise};

use crate::{KB, MB, OVERHEAD_BYTES, STORAGE, shuffle_file, stall, text};

/// The summed lengths of the files at or beneath `path`. What vanishes meanwhile counts as nothing.
fn tree_size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| tree_size(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

const MEMORY_FILES: (&str, &str) = ("celeborn.worker.directMemoryRatioForMemoryFileStorage", "0.5");

#[test]
fn every_range_of_maps_is_exact_on_disk_and_in_memory() {
    const MAPS: i32 = 6;
    for setting in [
        ("creel.shuffle.verify-reads", "true"),
        ("creel.shuffle.verify-reads", "false"),
        MEMORY_FILES,
    ] {
        let worker = Worker::start(&[
            setting,
            ("celeborn.shuffle.chunk.size", "100k"),
            ("celeborn.worker.flusher.buffer.size", "200k"),
        ]);
        let shuffle = worker.shuffle("app", 0);
        let (mut pusher, mut random) =
            (shuffle.reserve(0..1).pusher(), fastrand::Rng::with_seed(1));
        let mut pushed = Vec::new();
        for number in 0..600 {
            // Map 3 has no batches.
            let map = random.choice([0, 1, 1, 2, 4, 5]).unwrap();
            let bytes =
                if number == 300 { 2 * MB } else { random.choice([16, 40, 300, 20 * KB]).unwrap() };
            pusher.store(0, &pushed.push_mut((map, batch(map, number, bytes))).1);
        }
        shuffle.commit(0..1);
        let mut reader = shuffle.reader();
        for maps in (0..=MAPS).flat_map(|start| (start..=MAPS).map(move |end| start..end)) {
            let expected = pushed
                .iter()
                .filter(|(map, _)| maps.contains(&map.cast_signed()))
                .map(|(_, batch)| batch);
            assert!(
                reader.read(0, Some(maps.clone())).unwrap().iter().eq(expected),
                "{maps:?} with {setting:?}"
            );
        }
        wait_until("the streams are closed", || worker.figure("/open_streams") == 0);
    }
}

#[test]
fn a_reader_that_picks_chunks_is_refused_on_both_copies_also_after_a_restart() {
    let mut workers = [(); 2].map(|()| Worker::start(&[]));
    let (single, mut primary) = (workers[0].shuffle("app", 0), workers[0].shuffle("app", 1));
    let replica = primary.replicate_to(&workers[1].address);
    replica.reserve(0..1);
    for shuffle in [&single, &primary] {
        shuffle.reserve(0..1).pusher().store(0, &batch(0, 0, 100));
        shuffle.commit(0..1);
    }
    replica.commit(0..1);

    for restart in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        if let Some(signal) = restart {
            workers.iter_mut().for_each(|worker| worker.creel.restart(signal));
        }
        // The second of three parts, as the client first asks for it and as it tries again.
        for maps in [Range { start: 3, end: 1 }, -1..-1] {
            assert_eq!(single.reader().read(0, Some(maps.clone())), Ok(vec![batch(0, 0, 100)]));
            for copy in [&primary, &replica] {
                let refusal = copy.reader().open(0, Some(maps.clone())).unwrap_err();
                assert!(refusal.contains("optimizeSkewedPartitionRead.enabled=false"), "{refusal}");
                assert_eq!(copy.reader().read(0, Some(0..1)), Ok(vec![batch(0, 0, 100)]));
            }
        }
    }
}

#[test]
fn range_readers_of_a_huge_partition_need_no_budget_and_no_second_copy() {
    const BUDGET: usize = 8 * MB;
    const READERS: u32 = 16;
    const BATCHES: u32 = 80;
    let storage = Scratch::new();
    let worker = Worker::start(&[
        ("creel.shuffle.memory", "8m"),
        ("creel.shuffle.stall-timeout", "1h"),
        (STORAGE, text(&storage)),
    ]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..2).pusher();
    for number in 0..BATCHES {
        (0..READERS).for_each(|map| pusher.store_within(32, &[(0, batch(map, number, 64 * KB))]));
    }
    pusher.wait_for_fewer_than(1);
    shuffle.commit(0..1);
    let _stalled = [(); 8].map(|()| stall(&shuffle, 1, MB, KB));
    wait_until("pushes are paused", || worker.figure("/buffers/waiting") > 0);

    thread::scope(|scope| {
        for map in 0..READERS {
            let mut reader = shuffle.reader();
            scope.spawn(move || {
                let read = reader.read(0, Some(map.cast_signed()..map.cast_signed() + 1)).unwrap();
                assert!(read.into_iter().eq((0..BATCHES).map(|number| batch(
                    map,
                    number,
                    64 * KB
                ))));
            });
        }
    });
    assert!(worker.figure("/buffers/waiting") > 0);
    assert!(worker.peak_memory_bytes() <= (BUDGET + OVERHEAD_BYTES) as u64);
    let stored = tree_size(&storage) as f64;
    assert!((10.0..10.01).contains(&(stored / BUDGET as f64)), "{stored} bytes are on disk");
}

#[test]
fn damage_anywhere_in_a_file_is_a_fetch_failure() {
    let storage = Scratch::new();
    let mut worker = Worker::start(&[(STORAGE, text(&storage))]);
    let shuffle = worker.shuffle("app", 0);
    let batches = [batch(0, 0, 40), batch(1, 0, 40)];
    let mut pusher = shuffle.reserve(0..1).pusher();
    batches.iter().for_each(|batch| pusher.store(0, batch));
    shuffle.commit(0..1);

    let (path, mut reader) = (shuffle_file(&storage, "pack"), shuffle.reader());
    let (sound, file) =
        (fs::read(&path).unwrap(), File::options().write(true).open(&path).unwrap());
    for (offset, byte) in (0..).zip(&sound) {
        file.write_all_at(&[byte ^ 1], offset).unwrap();
        assert!(reader.read(0, None).unwrap_err().contains("fails its checksum"), "byte {offset}");
        let second_map = reader.read(0, Some(1..2));
        assert!(if offset < 40 {
            second_map.unwrap() == batches[1..]
        } else {
            second_map.is_err()
        });
        file.write_all_at(&[*byte], offset).unwrap();
    }
    assert_eq!(reader.read(0, None).unwrap(), batches);
    file.set_len(60).unwrap();
    assert!(reader.read(0, None).is_err());
    worker.creel.process.wait_for_line("cannot serve partition 0-0-0 of shuffle app-0");
}

#[test]
fn a_chunk_of_any_size_is_checked_whether_it_is_cached_or_not() {
    // One fits in the buffer of a check, and the other is as large as a chunk gets by default.
    for batches in [4, 15] {
        let storage = Scratch::new();
        let worker = Worker::start(&[(STORAGE, text(&storage))]);
        let shuffle = worker.shuffle("app", 0);
        let pushed = Vec::from_iter((0..batches).map(|id| batch(0, id, 500 * KB)));
        let mut pusher = shuffle.reserve(0..1).pusher();
        pushed.iter().for_each(|batch| pusher.store(0, batch));
        wait_until("the partition has a file", || tree_size(&storage) > MB as u64);
        shuffle.commit(0..1);
        let file =
            File::options().read(true).write(true).open(shuffle_file(&storage, "0-0-0")).unwrap();
        let read_cold_and_cached = || {
            file.sync_all().unwrap();
            fadvise(&file, 0, None, Advice::DontNeed).unwrap();
            [(); 2].map(|()| shuffle.reader().read(0, None))
        };
        assert!(read_cold_and_cached().into_iter().all(|read| read.unwrap() == pushed));

        let (mut byte, last) = ([0], u64::from(batches) * 500 * KB as u64 - 1);
        file.read_exact_at(&mut byte, last)
            .and_then(|()| file.write_all_at(&[!byte[0]], last))
            .unwrap();
        for read in read_cold_and_cached() {
            assert!(read.unwrap_err().contains("fails its checksum"));
        }
    }
}

#[test]
fn no_chunk_is_served_ahead_of_one_that_failed() {
    let storage = Scratch::new();
    let mut worker =
        Worker::start(&[(STORAGE, text(&storage)), ("celeborn.shuffle.chunk.size", "1")]);
    let shuffle = worker.shuffle("app", 0);
    let batches = [batch(0, 0, 40), batch(0, 1, 40)];
    let mut pusher = shuffle.reserve(0..1).pusher();
    batches.iter().for_each(|batch| pusher.store(0, batch));
    shuffle.commit(0..1);

    let (path, mut reader) = (shuffle_file(&storage, "pack"), shuffle.reader());
    let (byte, file) =
        (fs::read(&path).unwrap()[20], File::options().write(true).open(&path).unwrap());
    let stream = reader.open(0, None).unwrap();
    file.write_all_at(&[byte ^ 1], 20).unwrap();
    assert!(reader.chunk(stream, 0).unwrap_err().contains("fails its checksum"));
    assert!(reader.chunk(stream, 1).unwrap_err().contains("must come first"));
    worker.creel.restart(Signal::TERM);
    assert!(reader.chunk(stream, 1).unwrap_err().contains("must come first"));
    file.write_all_at(&[byte], 20).unwrap();
    assert_eq!([0, 1].map(|number| reader.chunk(stream, number).unwrap()), batches);
}

#[test]
fn a_reader_that_takes_nothing_stalls_only_itself() {
    let worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let large = batch(0, 0, 16 * MB);
    shuffle.reserve(0..1).pusher().store(0, &large);
    shuffle.commit(0..1);
    let stream = shuffle.reader().open(0, None).unwrap();
    let slice =
        ChunkSlice { stream_id: stream.stream_id, chunk_index: 0, offset: 0, length: i32::MAX };
    let mut stalled = [(); 6].map(|()| shuffle.reader());
    for reader in &mut stalled {
        reader.connection.send_request(FetchRequest::Chunk(slice).to_bytes()).unwrap();
    }
    assert!(shuffle.read(0) == [large.clone()]);
    assert!(split_batches(stalled[0].connection.answer().unwrap()) == [large]);
}

#[test]
fn a_file_that_is_cut_while_it_is_sent_ends_the_connection_and_no_other() {
    let storage = Scratch::new();
    let worker = Worker::start(&[(STORAGE, text(&storage))]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..2).pusher();
    // Committed first, so that it lies in the pack ahead of the cut.
    pusher.store(1, &batch(0, 1, KB));
    shuffle.commit(1..2);
    // More than the sockets hold, so that most is unsent when the file is cut.
    pusher.store(0, &batch(0, 0, 96 * MB));
    shuffle.commit(0..1);

    let (mut reader, mut other) = (shuffle.reader(), shuffle.reader());
    let stream_id = reader.open(0, None).unwrap().stream_id;
    let slice = ChunkSlice { stream_id, chunk_index: 0, offset: 0, length: i32::MAX };
    reader.connection.send_request(FetchRequest::Chunk(slice).to_bytes()).unwrap();
    reader.connection.socket().peek(&mut [0]).unwrap();
    let file = File::options().write(true).open(shuffle_file(&storage, "pack")).unwrap();
    file.set_len(80 * MB as u64).unwrap();

    assert_eq!(reader.connection.receive().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    assert_eq!(other.read(1, None), Ok(vec![batch(0, 1, KB)]));
}

#[test]
fn chunks_that_are_asked_for_at_once_come_whole_and_in_order_through_a_full_socket() {
    const CHUNKS: u32 = 24;
    const STREAMS: usize = 3;
    let worker = Worker::start(&[("celeborn.shuffle.chunk.size", "1")]);
    let shuffle = worker.shuffle("app", 0);
    let batches = Vec::from_iter(
        (0..CHUNKS).map(|number| batch(0, number, [3 * MB, 100, 900 * KB][number as usize % 3])),
    );
    let mut pusher = shuffle.reserve(0..1).pusher();
    batches.iter().for_each(|batch| pusher.store(0, batch));
    shuffle.commit(0..1);

    let mut reader = shuffle.reader();
    let streams = [(); STREAMS].map(|()| reader.open(0, None).unwrap().stream_id);
    // Each large chunk comes before a small one. The refusal of one that does not exist must keep
    // its place too.
    let asked = Vec::from_iter((0..CHUNKS).chain([CHUNKS, 0]).map(u32::cast_signed));
    for &chunk_index in &asked {
        for stream_id in streams {
            let slice = ChunkSlice { stream_id, chunk_index, offset: 0, length: i32::MAX };
            reader.connection.send_request(FetchRequest::Chunk(slice).to_bytes()).unwrap();
        }
    }
    let mut answered = BTreeMap::from(streams.map(|stream_id| (stream_id, Vec::new())));
    let mut bytes = 0;
    for _ in 0..asked.len() * STREAMS {
        let Frame { header, body } = reader.connection.receive().unwrap();
        let (Header::ChunkSuccess { slice } | Header::ChunkFailure { slice, .. }) = header else {
            panic!("{header:?} answers no request for a chunk");
        };
        let expected = batches.get(usize::try_from(slice.chunk_index).unwrap());
        assert!(body == expected.cloned().unwrap_or_default());
        answered.get_mut(&slice.stream_id).unwrap().push(slice.chunk_index);
        bytes += body.len() as u64;
    }
    answered.values().for_each(|answered| assert_eq!(*answered, asked));
    wait_until("each is counted once", || worker.figure("/served_bytes") == bytes);
}

#[test]
fn a_small_shuffle_stays_in_memory_until_the_memory_is_needed_or_the_worker_stops() {
    let storage = Scratch::new();
    let mut worker =
        Worker::start(&[MEMORY_FILES, ("creel.shuffle.memory", "8m"), (STORAGE, text(&storage))]);
    let shuffle = worker.shuffle("app", 0);
    let mut pusher = shuffle.reserve(0..3).pusher();
    let (small, on_disk) = (batch(0, 0, MB), || tree_size(&storage));
    pusher.store(0, &small);
    shuffle.commit(0..1);
    assert!(shuffle.read(0) == [small.clone()] && on_disk() < KB as u64);

    let packed = || fs::metadata(shuffle_file(&storage, "pack")).unwrap().len();
    let stalled = [(); 8].map(|()| stall(&shuffle, 1, MB, KB));
    wait_until("the partition is evicted", || packed() > MB as u64);
    assert!(shuffle.read(0) == [small.clone()]);
    drop(stalled);
    wait_until("the memory is free", || worker.figure("/buffers/used_bytes") == 0);

    pusher.store(2, &small);
    shuffle.commit(2..3);
    assert!(packed() < 2 * MB as u64);
    worker.creel.restart(Signal::INT);
    assert!([shuffle.read(0), shuffle.read(2)] == [[small.clone()], [small]]);
}
