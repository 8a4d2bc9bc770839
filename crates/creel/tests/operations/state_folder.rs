//! A daemon and its own folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use creel_testkit::{Run, Signal, needs_root, wait_until};

use crate::support::ScriptedNode;

#[test]
fn a_node_whose_folder_is_removed_answers_again_and_keeps_its_identity() {
    let mut node = ScriptedNode::start();
    let (dir, id) = (node.creel.dir(), node.creel.status()["nodes"][0]["id"].clone());
    node.running("sleep 1000");

    fs::rename(&dir, dir.with_extension("lost")).unwrap();
    fs::create_dir_all(&dir).unwrap();

    wait_until("the folder is mended", || {
        ["node.sock", "ports"].iter().all(|it| dir.join(it).exists())
    });
    assert_eq!(node.creel.status()["containers_running"], 1);
    node.restart(Signal::TERM);
    assert_eq!(node.creel.status()["nodes"][0]["id"], id);
}

#[test]
fn a_node_that_gave_up_root_reloads_without_the_executors_file() {
    needs_root!();
    let plan = ScriptedNode::plan().set("creel.user", "daemon");
    let rules = plan.scratch().write("conf/container-executor.cfg", "min.user.id=500");
    fs::set_permissions(rules, PermissionsExt::from_mode(0o400)).unwrap();
    let node = plan.start();
    let pid = node.creel.status()["pid"].to_string();
    assert!(!fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("Uid:\t0"));
    node.creel.command(["reload"]).run().success();
}
