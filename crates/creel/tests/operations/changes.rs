//! Reloads, switches and resizes of a node that runs, and what it says of itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use creel_testkit::{Creel, Run, Scratch, Signal, creel, http, needs_root, wait_until};

use crate::killed_for_memory;
use crate::support::{Job, ScriptedNode};

#[test]
fn a_reload_changes_the_memory_mode_under_a_container_and_names_what_needs_a_restart() {
    needs_root!();
    let mut node = ScriptedNode::start();
    let go = node.scratch.join("go");
    let grow = format!(
        "until [ -e {} ]; do sleep 0.05; done; (head -c 200m /dev/zero; sleep 600) | tail",
        go.display()
    );
    let id = node.launch(Job::shell(&grow).size(64, 1));
    node.wait_until_running(id);
    node.configure("creel.memory.mode", "observe");
    node.configure("creel.containers.max-processes", 5000);
    let reloaded = node.creel.command(["reload"]).run().success();
    assert_eq!(
        reloaded.stderr,
        "creel: these have changed, and need a restart: creel.containers.max-processes\n"
    );

    fs::write(go, "").unwrap();
    wait_until("it has outgrown its grant", || {
        node.creel.json(&["ps"])[0]["memory_bytes"].as_u64() > Some(190 << 20)
    });
    assert_eq!(node.creel.json(&["report"])["observed_kills"], 1);
    node.configure("creel.memory.mode", "strict");
    node.creel.command(["reload"]).run().success();
    assert_eq!(node.finished(id).exit_status, -104);
}

#[test]
fn what_observe_mode_let_pass_kills_nothing_once_it_is_over() {
    needs_root!();
    let mut node = ScriptedNode::plan().set("creel.containers.max-processes", 64).start();
    node.creel.command(["switch", "kills", "off"]).run().success();
    let [go, calm] = ["go", "calm"].map(|name| node.scratch.join(name));
    let surge = "(for i in $(seq 99); do sleep 2 & done); sleep 4";
    let script = format!(
        "sh -c '{surge}'; touch {}; until [ -e {} ]; do sleep 0.05; done",
        calm.display(),
        go.display()
    );
    let id = node.launch(Job::shell(&script));
    wait_until("it was noted", || node.creel.json(&["report"])["observed_kills"] == 1);
    wait_until("it is calm", || calm.exists());
    node.creel.command(["switch", "kills", "on"]).run().success();
    fs::write(go, "").unwrap();
    assert_eq!(node.finished(id).exit_status, 0);
}

#[test]
fn a_switch_outlasts_reloads_and_restarts_until_it_is_undone() {
    needs_root!();
    let mut node = ScriptedNode::plan().set("creel.budget.mode", "on").start();
    let modes = |node: &ScriptedNode| {
        let status = node.creel.status()["nodes"][0].take();
        format!("{} {}", status["budget"]["mode"], status["enforcement"]["memory_mode"])
    };
    node.creel.command(["switch", "overcommit", "off"]).run().success();
    assert_eq!(modes(&node), r#"null "strict""#);
    node.creel.command(["switch", "kills", "off"]).run().success();
    node.creel.command(["reload"]).run().success();
    node.restart(Signal::KILL);
    assert_eq!(modes(&node), r#"null "observe""#);
    node.creel
        .command(["status"])
        .run()
        .success()
        .mentions("switched off until `creel switch kills on`");
    for what in ["kills", "overcommit"] {
        node.creel.command(["switch", what, "on"]).run().success();
    }
    assert_eq!(modes(&node), r#""on" "strict""#);
    killed_for_memory(&mut node);

    let order = serde_json::json!({ "kills": false });
    let claimed = http::post(&format!("{}/api/orders?user.name=root", node.web()), "", &order);
    assert_eq!(claimed.unwrap().status, 403);
}

#[test]
fn a_size_beyond_the_machine_is_warned_of_and_can_be_undone() {
    let node = ScriptedNode::start();
    let resized = node.creel.command(["resize", "--memory", "500t"]).run().success();
    resized.mentions("it was resized to 500 TB, but the machine has ");
    node.creel.command(["resize", "--reset"]).run().success().mentions("offers 4096 MB");
    assert_eq!(node.creel.status()["nodes"][0]["yarn"]["sized_by"], "settings");
}

#[test]
fn an_unhealthy_node_says_so_first() {
    let plan = ScriptedNode::plan();
    let script = plan.scratch().write("check", "#!/bin/sh\necho ERROR the fan has stopped\n");
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let node = plan.set("yarn.nodemanager.health-checker.script.path", script.display()).start();
    let first_line =
        || node.creel.command(["status"]).run().success().stdout.lines().next().unwrap().to_owned();
    wait_until("its status leads with the fault", || first_line().contains("the fan has stopped"));
    if crate::has("chromium") {
        let mut browser = crate::browser::Browser::open(&node.web());
        browser.await_text("main > :first-child", "This node is not well");
        browser.await_text("main > :first-child", "the fan has stopped");
    }
}

#[test]
fn a_node_whose_only_shuffle_disk_is_broken_says_so_first() {
    let up = Creel::up().set("celeborn.worker.monitor.disk.check.interval", "200ms").start();
    let disk = up.dir().join("up.tmp/node-1/shuffle");
    wait_until("a file takes the disk's place", || {
        fs::remove_dir_all(&disk).and_then(|()| fs::write(&disk, "")).is_ok()
    });
    let fault = "no shuffle disk can take new data";
    wait_until("its status leads with the fault", || {
        up.command(["status"]).run().success().stdout.lines().next().unwrap().contains(fault)
    });
    if crate::has("chromium") {
        let mut browser = crate::browser::Browser::open(up.status()["http"].as_str().unwrap());
        browser.await_text("main > :first-child", fault);
    }
}

#[test]
fn a_second_creel_up_gets_its_own_folder_and_less_memory_and_each_keeps_its_address() {
    needs_root!();
    let home = Scratch::new();
    fs::set_permissions(&home, PermissionsExt::from_mode(0o777)).unwrap();
    let program = home.join("program");
    fs::copy(creel::binary(), &program).unwrap();
    let start = || {
        let mut up = std::process::Command::new(&program);
        up.arg("up").env("HOME", &*home).env("XDG_STATE_HOME", &*home);
        let mut up = creel_testkit::as_nobody(&up).start();
        let line = up.wait_for_line("ready with");
        let (size, rest) = line.split_once("ready with ").unwrap().1.split_once(" and ").unwrap();
        let size: creel_model::ByteSize =
            size.split([' ', '.']).next().map(|it| format!("{it}g")).unwrap().parse().unwrap();
        (up, size.as_mb(), rest.split(['/', ';']).nth(2).unwrap().to_owned())
    };
    let ((mut first, first_mb, address), (second, second_mb, _)) = (start(), start());
    assert!(second.stderr().contains("creel-2 and the memory that is left"), "{}", second.log());
    assert!(second_mb <= (first_mb / 4).max(4096), "{second_mb} of {first_mb}");
    first.stop(Signal::TERM);
    assert_eq!(start().2, address);
}
