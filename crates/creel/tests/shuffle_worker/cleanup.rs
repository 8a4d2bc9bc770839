//! What the master has ended is deleted, and nothing else is.

use std::thread;

use creel_testkit::shuffle::{Master, RawShuffle, batch};
use creel_testkit::{Run, Scratch, Signal, wait_until};
use creel_wire::celeborn::control::Status;

use crate::disks::Trap;
use crate::{KB, MB, STORAGE, hard_splits, shuffle_file, shuffle_folders, text};

/// Each application ends one shuffle as it begins the next, so it often has none, and deletions
/// run all the time beside files that are just being created.
#[test]
fn cleanup_never_takes_the_files_of_a_new_shuffle() {
    let (master, disk) = (Master::start(), Scratch::new());
    let worker =
        master.worker(&[(STORAGE, text(&disk)), ("celeborn.worker.flusher.buffer.size", "1")]);
    thread::scope(|scope| {
        for application in ["one", "two", "three"] {
            let (master, worker) = (&master, &worker);
            scope.spawn(move || {
                for id in 0..30 {
                    let shuffle = worker.shuffle(application, id);
                    master.register(&shuffle);
                    let batches: Vec<_> =
                        (0..4).map(|partition| (partition, batch(0, partition, 40 * KB))).collect();
                    shuffle.reserve(0..4).pusher().store_within(1, &batches);
                    shuffle.commit(0..4);
                    let mut reader = shuffle.reader();
                    batches.into_iter().for_each(|(partition, batch)| {
                        assert_eq!(reader.read(partition, None), Ok(vec![batch]))
                    });
                    master.unregister(&shuffle);
                }
            });
        }
    });
    wait_until("all is deleted", || shuffle_folders(&disk).is_empty());
    assert_eq!([worker.figure("/disks/0/stored_bytes"), worker.figure("/shuffles")], [0, 0]);
}

#[test]
fn a_bad_disk_delays_only_its_own_cleanup_which_then_spares_a_shuffle_of_the_same_name() {
    let (master, disks) = (Master::start(), [(); 2].map(|()| Scratch::new()));
    let worker = master.worker(&[
        (STORAGE, &disks.each_ref().map(|disk| text(disk)).join(",")),
        ("creel.shuffle.disk-hang-timeout", "1h"),
    ]);
    let [bad, good] = disks
        .each_ref()
        .map(|disk| RawShuffle { mount_point: text(disk).into(), ..worker.shuffle("app", 0) });
    master.register(&bad);
    bad.reserve(0..1);
    good.reserve(1..2);
    let trap = Trap::set(shuffle_file(&disks[0], "0-0-0"));
    (0..2).for_each(|partition| bad.pusher().store(partition, &batch(0, 0, MB)));

    master.unregister(&bad);
    wait_until("the good disk is clean", || shuffle_folders(&disks[1]).is_empty());
    master.register(&bad);
    bad.reserve(0..1).pusher().store(0, &batch(0, 1, 100));
    drop(trap);
    bad.commit(0..1);
    wait_until("the old folder is gone", || shuffle_folders(&disks[0]).len() == 1);
    assert_eq!(bad.read(0), [batch(0, 1, 100)]);
}

#[test]
fn what_ended_while_the_worker_was_down_is_deleted_and_strange_files_are_not() {
    let (master, disk) = (Master::start(), Scratch::new());
    let mut worker = master.worker(&[(STORAGE, text(&disk))]);
    let shuffle = worker.shuffle("app", 0);
    master.register(&shuffle);
    shuffle.reserve(0..1).pusher().store(0, &batch(0, 0, MB));
    worker.creel.stop(Signal::KILL);
    master.unregister(&shuffle);
    let [_without_a_journal, strange] =
        ["app-1.5", "notes"].map(|name| disk.folder(&format!("creel-shuffle/{name}")));

    worker.creel.restart(Signal::KILL);
    wait_until("only the strange folder is left", || shuffle_folders(&disk) == [strange.clone()]);
}

#[test]
fn a_drained_worker_takes_nothing_new_and_serves_until_the_last_shuffle_ends() {
    let master = Master::start();
    let worker = master.worker(&[]);
    let shuffle = worker.shuffle("app", 0);
    master.register(&shuffle);
    let mut pusher = shuffle.reserve(0..1).pusher();
    pusher.store(0, &batch(0, 0, 100));

    let mut drain = worker.creel.command(["drain"]).start();
    wait_until("reservations are refused", || {
        shuffle.try_reserve(0..1).status() == Status::WorkerShutdown
    });
    assert_eq!(pusher.push(&[(0, batch(0, 1, 100))]), hard_splits([0]));
    shuffle.commit(0..1);
    worker.creel.command(["drain", "--timeout", "1ms"]).run().failure();
    assert_eq!(shuffle.read(0), [batch(0, 0, 100)]);
    assert_eq!(drain.exit_status(), None);

    master.unregister(&shuffle);
    drain.finish().success();
}
