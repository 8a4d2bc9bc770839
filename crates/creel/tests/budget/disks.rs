//! The shuffle master sees what containers do to a disk that they share with shuffle.

use creel_testkit::celeborn::Cluster;
use creel_testkit::scripted::{Job, ScriptedNode};
use creel_testkit::{LoopDisk, guard, needs_root, wait_for, wait_until};

const MB: u64 = 1 << 20;

#[test]
fn spill_and_logs_count_in_the_space_and_load_that_the_master_is_told() {
    needs_root!();
    guard::take_turn();
    let disk = LoopDisk::small();
    let cluster = Cluster::start(0, &[]);
    let mut node = ScriptedNode::plan()
        .set("yarn.nodemanager.local-dirs", disk.join("local").display())
        .set("yarn.nodemanager.log-dirs", disk.join("logs").display())
        .set("celeborn.worker.storage.dirs", disk.join("shuffle").display())
        .set("celeborn.master.endpoints", &cluster.endpoints.public)
        .set("celeborn.worker.host", "127.0.0.1")
        .set("creel.shuffle.heartbeat-interval", "100ms")
        .start();
    let told = |figure: &str| cluster.registered().first()?["disks"][0][figure].as_u64();
    let empty = wait_for("the master knows the disk", || told("usable_bytes").filter(|it| *it > 0));

    node.running("fallocate -l 10M spill; fallocate -l 6M $LOG_DIRS/chatter; sleep 600");
    wait_until("the space is gone", || told("usable_bytes") <= Some(empty - 16 * MB));

    let write =
        "dd if=/dev/zero of=load$n bs=1M count=4 oflag=direct,dsync conv=notrunc status=none";
    let load = format!("for n in 1 2 3 4; do for i in $(seq 20000); do {write}; done & done; wait");
    let spiller = node.launch(Job::shell(&load));
    wait_until("the disk counts as slow", || {
        told("flush_nanos").min(told("fetch_nanos")) > Some(0)
    });
    node.stop(spiller);
    wait_until("the disk counts as idle", || told("flush_nanos") == Some(0));
    assert_eq!(node.creel.status()["shuffle_pushed_bytes"], 0);
}
