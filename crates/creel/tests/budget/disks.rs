//! The shuffle master sees what containers do to a disk that they share with shuffle.

use std::path::PathBuf;
use std::process::Command;

use creel_testkit::celeborn::Cluster;
use creel_testkit::scripted::{Job, ScriptedNode};
use creel_testkit::{Run, Scratch, guard, needs_root, wait_for, wait_until};

const MB: u64 = 1 << 20;

struct Mounted(PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        drop(Command::new("umount").arg("--lazy").arg(&self.0).status());
    }
}

#[test]
fn spill_and_logs_count_in_the_space_and_load_that_the_master_is_told() {
    needs_root!();
    guard::take_turn();
    let scratch = Scratch::new();
    let (image, disk) = (scratch.join("image"), Mounted(scratch.folder("disk")));
    Command::new("mkfs.ext4").arg("-q").arg(&image).arg("256M").run().success();
    Command::new("mount").arg("-oloop").arg(&image).arg(&disk.0).run().success();
    let cluster = Cluster::start(0, &[]);
    let mut node = ScriptedNode::plan()
        .set("yarn.nodemanager.local-dirs", disk.0.join("local").display())
        .set("yarn.nodemanager.log-dirs", disk.0.join("logs").display())
        .set("celeborn.worker.storage.dirs", disk.0.join("shuffle").display())
        .set("celeborn.master.endpoints", &cluster.endpoints.public)
        .set("celeborn.worker.host", "127.0.0.1")
        .set("creel.shuffle.heartbeat-interval", "100ms")
        .start();
    let told = |figure: &str| cluster.registered().first()?["disks"][0][figure].as_u64();
    let empty = wait_for("the master knows the disk", || told("usable_bytes").filter(|it| *it > 0));

    node.running("fallocate -l 40M spill; fallocate -l 24M $LOG_DIRS/chatter; sleep 600");
    wait_until("the space is gone", || told("usable_bytes") <= Some(empty - 64 * MB));

    let write =
        "dd if=/dev/zero of=load$n bs=1M count=8 oflag=direct,dsync conv=notrunc status=none";
    let load = format!("for n in 1 2 3 4; do for i in $(seq 5000); do {write}; done & done; wait");
    let spiller = node.launch(Job::shell(&load));
    wait_until("the disk counts as slow", || {
        told("flush_nanos").min(told("fetch_nanos")) > Some(0)
    });
    node.stop(spiller);
    wait_until("the disk counts as idle", || told("flush_nanos") == Some(0));
    assert_eq!(node.creel.status()["shuffle_pushed_bytes"], 0);
}
