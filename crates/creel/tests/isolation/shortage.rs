//! Stops, kills and heartbeats go on when the daemon can have no new thread or descriptor.

use std::fs::{self, File};
use std::process::Command;

use creel_linux::process::ProcessId;
use creel_testkit::scripted::{Job, ScriptedNode};
use creel_testkit::{LoopDisk, Run, Signal, needs_root, wait_until};

use crate::{MACHINE_PROCESSES, small_node};

/// It forks nothing, and only SIGKILL ends it.
const STUBBORN: &str = "trap '' TERM; echo up; exec sleep 600";

#[test]
fn containers_are_stopped_and_killed_when_no_thread_can_start() {
    needs_root!();
    let mut node = small_node().start();
    let gate = node.scratch.join("gate");
    let hog = node.running(&format!(
        "exec /usr/bin/python3 -c 'import os, time\nprint(flush=True)\n\
         while not os.path.exists({gate:?}): time.sleep(0.05)\nkept = b\"x\" * (260 << 20)\ntime.sleep(600)'"
    ));
    let stubborn = node.running(STUBBORN);
    wait_until("both are under way", || {
        [hog, stubborn].iter().all(|id| !node.log(*id, "stdout").is_empty())
    });

    node.creel.enclosure.limit_processes(1);
    fs::write(gate, "").unwrap();
    node.stop(stubborn);
    assert_eq!(node.finished(stubborn).exit_status, -105);
    assert_eq!(node.finished(hog).exit_status, -104);

    node.creel.enclosure.limit_processes(MACHINE_PROCESSES);
    let newcomer = node.launch(Job::shell("exit 7"));
    assert_eq!(node.finished(newcomer).exit_status, 7);
}

/// It acts as the daemon's own account, since root in a container may not set another's limits.
fn limit_descriptors(node: &ScriptedNode, limit: u32) {
    let pid = node.creel.process.pid();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let id = |name| status.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap();
    let mut prlimit = Command::new("setpriv");
    prlimit.args(["--reuid", id("Uid:"), "--regid", id("Gid:"), "--clear-groups", "prlimit"]);
    prlimit.args([format!("--pid={pid}"), format!("--nofile={limit}:")]).run().success();
}

#[test]
fn a_container_that_was_adopted_without_its_status_file_outlives_a_shortage_of_descriptors() {
    needs_root!();
    let mut node = ScriptedNode::start();
    let id = node.running(STUBBORN);
    // By then the record names its processes.
    node.wait_for_heartbeats(5);
    node.creel.stop(Signal::TERM);
    fs::remove_file(node.scratch.join(format!("local/nmPrivate/creel/supervisors/{id}"))).unwrap();
    node.restart(Signal::KILL);
    node.wait_for_heartbeats(2);

    limit_descriptors(&node, 3);
    // The daemon looks for the supervisor several times meanwhile.
    node.wait_for_heartbeats(20);
    limit_descriptors(&node, 1024);
    node.stop(id);
    assert_eq!(node.finished(id).exit_status, -105);
}

#[test]
fn a_container_is_stopped_when_the_daemon_has_no_descriptor_left() {
    needs_root!();
    // With the helper in a process of its own, and as a thread of the daemon.
    for plan in [small_node(), ScriptedNode::plan()] {
        let mut node = plan.start();
        let stubborn = node.running(STUBBORN);
        wait_until("it is under way", || !node.log(stubborn, "stdout").is_empty());
        limit_descriptors(&node, 3);

        node.manager.script().next_reply.containers_to_stop.push(stubborn.into());
        assert_eq!(node.finished(stubborn).exit_status, -106);
        let heartbeat = node.manager.script().heartbeat.clone().unwrap();
        assert!(heartbeat.status.node_utilization.unwrap().physical_memory_mb > 0);
        let is_sleep =
            |pid: &u32| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"sleep\n");
        let left = node.creel.enclosure.processes().into_iter().filter(is_sleep);
        assert!(!left.flat_map(|pid| ProcessId::of(pid.cast_signed())).any(ProcessId::is_alive));
    }
}

#[test]
fn a_log_on_a_hung_disk_holds_up_no_stop_and_no_heartbeat() {
    needs_root!();
    let disk = LoopDisk::small();
    let log = disk.join("daemon.log");
    File::create(&log).unwrap();
    let mut node = small_node().set("creel.log.level", "debug").logging_to(&log).start();
    let stubborn = node.running(STUBBORN);

    let frozen = disk.freeze();
    node.stop(stubborn);
    assert_eq!(node.finished(stubborn).exit_status, -105);
    let newcomer = node.launch(Job::shell("exit 7"));
    assert_eq!(node.finished(newcomer).exit_status, 7);
    drop(frozen);
    let ended = format!("{newcomer} ended");
    wait_until("the log catches up", || fs::read_to_string(&log).unwrap().contains(&ended));
}
