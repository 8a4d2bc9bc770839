//! Very many partitions and connections at once.

use std::fs;

use creel_testkit::Signal;
use creel_testkit::shuffle::{Worker, batch};

use crate::{MB, OVERHEAD_BYTES};

const PARTITIONS: u32 = 100_000;
const CONNECTIONS: u32 = 10_000;
const BUDGET: usize = 64 * MB;
/// The overheads that the manual states.
const BYTES_PER_PARTITION: usize = 1024;
const BYTES_PER_CONNECTION: usize = 8192;

#[test]
fn a_hundred_thousand_open_partitions_and_ten_thousand_connections_fit() {
    let limit = creel_linux::machine::raise_descriptor_limit().unwrap();
    assert!(limit >= 16_000, "this test needs a limit of 16,000 open files, not {limit}");
    let mut worker = Worker::start(&[]);
    let shuffle = worker.shuffle("app", 0);
    let groups = || (0..PARTITIONS).step_by(10_000).map(|first| first..first + 10_000);
    groups().for_each(|partitions| _ = shuffle.reserve(partitions));

    // Together the batches are larger than the budget.
    let batch_of = |partition| batch(partition % CONNECTIONS, partition, 700);
    let mut pushers: Vec<_> = (0..CONNECTIONS).map(|_| shuffle.pusher()).collect();
    for (first, pusher) in (0..).zip(&mut pushers) {
        let partitions = (first..PARTITIONS).step_by(CONNECTIONS as usize);
        pusher.send(&Vec::from_iter(partitions.map(|partition| (partition, batch_of(partition)))));
    }
    pushers.iter_mut().for_each(|pusher| pusher.wait_for_fewer_than(1));

    assert_eq!(
        [worker.figure("/disks/0/open_partitions"), worker.figure("/connections")],
        [PARTITIONS, CONNECTIONS].map(u64::from)
    );
    let descriptors =
        fs::read_dir(format!("/proc/{}/fd", worker.creel.process.pid())).unwrap().count();
    let peak = worker.peak_memory_bytes();
    println!("{descriptors} descriptors, and a peak of {} MB", peak >> 20);
    assert!(descriptors < CONNECTIONS as usize + 100);
    assert!(worker.figure("/buffers/peak_used_bytes") <= BUDGET as u64);
    assert!(
        peak <= (BUDGET
            + OVERHEAD_BYTES
            + PARTITIONS as usize * BYTES_PER_PARTITION
            + CONNECTIONS as usize * BYTES_PER_CONNECTION) as u64
    );

    worker.creel.restart(Signal::TERM);
    pushers[9_999].store(0, &batch_of(0));
    assert_eq!(worker.figure("/connections"), u64::from(CONNECTIONS));
    groups().for_each(|partitions| {
        assert_eq!(shuffle.commit(partitions).committed_primary_ids.len(), 10_000)
    });
    let mut reader = shuffle.reader();
    (1..PARTITIONS).step_by(97).for_each(|partition| {
        assert_eq!(reader.read(partition, None), Ok(vec![batch_of(partition)]))
    });
}
