//! `creel node` itself, started as root with no word about users.

use std::fs;

use creel_linux::process::ProcessId;
use creel_linux::user::User;
use creel_testkit::{Signal, http, needs_root, wait_until};

use crate::support::{Job, ScriptedNode};

#[test]
fn it_drops_root_and_still_adopts_stops_and_serves_other_users_containers() {
    needs_root!();
    let mut node = ScriptedNode::plan().set("creel.containers.allow-root", false).start();
    let daemon =
        |node: &ScriptedNode| ProcessId::of(node.creel.process.pid().cast_signed()).unwrap();
    let account = User::by_uid(daemon(&node).uid().unwrap()).unwrap().unwrap();
    assert!(["creel", "yarn", "daemon"].contains(&account.name.as_str()), "{account:?}");

    let go = node.scratch.join("go");
    let exits = node.running(&format!("until [ -e {} ]; do sleep 0.1; done; exit 7", go.display()));
    let stays = node.running("id -un; trap '' TERM; sleep 600");
    wait_until("its output", || node.log(stays, "stdout") == "nobody\n");
    node.restart(Signal::KILL);
    let log =
        http::get(&format!("{}/ws/v1/node/containers/{stays}/logs/stdout", node.web())).unwrap();
    assert!(log.body.contains("nobody\n"), "{}", log.body);

    let is_helper = |process: &ProcessId| {
        fs::read_to_string(format!("/proc/{}/comm", process.pid))
            .is_ok_and(|name| name == "creel-helper\n")
    };
    daemon(&node).descendants().into_iter().find(is_helper).unwrap().signal(Signal::KILL).unwrap();
    node.creel.process.finish().failure().mentions("helper");
    fs::write(go, "").unwrap();

    node.restart(Signal::KILL);
    assert_eq!(node.finished(exits).exit_status, 7);
    node.stop(stays);
    assert_eq!(node.finished(stays).exit_status, -105);
    let fresh = node.launch(Job::shell("true"));
    assert_eq!(node.finished(fresh).exit_status, 0);
}
