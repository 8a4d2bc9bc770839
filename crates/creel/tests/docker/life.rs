//! From launch to removal, a container in an image is like any other.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use creel_model::ContainerId;
use creel_testkit::docker::Docker;
use creel_testkit::scripted::{Job, ScriptedNode, local_file};
use creel_testkit::{Signal, needs_peer, needs_root, wait_until};
use creel_wire::yarn::{ResourceType, Visibility};

use crate::{REGISTRY, engine_with_image, in_image, plan, with};

#[track_caller]
pub fn assert_ends(node: &mut ScriptedNode, id: ContainerId, exit_status: i32, words: &str) {
    let status = node.finished(id);
    assert!(status.exit_status == exit_status && status.diagnostics.contains(words), "{status:?}");
}

fn running(node: &ScriptedNode, script: &str) -> ContainerId {
    let id = node.launch(in_image(script));
    wait_until("it prints", || !node.log(id, "stdout").is_empty());
    id
}

#[test]
fn it_runs_as_its_user_with_its_folders_and_is_limited_stopped_and_adopted() {
    needs_root!();
    let engine = engine_with_image(needs_peer!(Docker));
    let mut node = plan(&engine).start();

    let file = local_file(
        &node.scratch.write("shipped", "shipped\n"),
        ResourceType::File,
        Visibility::Public,
    );
    let shown = node.scratch.write("readable/shown", "shown\n");
    let script = "cat /made-for link /placed /shown; id -un; echo $LANG; grep NoNewPrivs /proc/self/status; \
        touch tmp/own; grep -c ' /shown ro' /proc/self/mountinfo; test -e $PWD/../../../../../nmPrivate || exit 7";
    let mounts = format!("link:/placed,{}:/shown:ro", shown.display());
    let id = node.launch(with(in_image(script).link("link", file), "MOUNTS", &mounts));
    assert_ends(&mut node, id, 7, "");
    let expected = "jobs\nshipped\nshipped\nshown\nnobody\nC.UTF-8\nNoNewPrivs:\t1\n1\n";
    assert_eq!(node.log(id, "stdout"), expected, "{}", node.log(id, "stderr"));

    let id = node.launch(in_image("head -c 400M /dev/zero | tail -n 1"));
    assert_ends(&mut node, id, -104, "of 256 MB physical memory used");

    let go = "until [ -e $LOG_DIRS/go ]; do sleep 0.1; done";
    let exits = running(&node, &format!("echo up; {go}; exit 9"));
    let grows = running(&node, &format!("echo up; {go}; head -c 400M /dev/zero | tail -n 1"));
    let stays =
        running(&node, "trap 'echo asked' TERM; echo up; while :; do sleep 0.02 || :; done");
    node.restart(Signal::KILL);
    [exits, grows].iter().for_each(|id| fs::write(node.log_path(*id, "go"), "").unwrap());
    assert_ends(&mut node, exits, 9, "");
    assert_ends(&mut node, grows, -104, "physical memory used");
    node.stop(stays);
    assert_ends(&mut node, stays, -105, "");
    wait_until("the engine has no container left", || {
        engine.ask(&["ps", "--all", "--quiet"]).is_empty()
    });
    assert_eq!(engine.staging_dir().read_dir().unwrap().count(), 0);
}

#[test]
fn limits_hold_for_the_job_alone_even_if_it_replaces_the_images_shell() {
    needs_root!();
    let engine = engine_with_image(needs_peer!(Docker));
    let mut node = plan(&engine).set("yarn.nodemanager.vmem-check-enabled", true).start();
    let grows = "#!/bin/dash\nsleep 3; head -c 400M /dev/zero | tail -n 1; sleep 600\n";
    let shell = node.scratch.write("readable/shell", grows);
    fs::set_permissions(&shell, fs::Permissions::from_mode(0o755)).unwrap();
    let mount = format!("{}:/usr/local/sbin/bash:ro", shell.display());
    let job = with(with(in_image("true"), "MOUNTS", &mount), "TMPFS_MOUNTS", "/usr/local/sbin");
    let id = node.launch(job);
    assert_ends(&mut node, id, -104, "physical memory used");

    let reserves = "import mmap, time; m = mmap.mmap(-1, 2**31); time.sleep(600)";
    let small = node.launch(in_image("sleep 4"));
    let large = node.launch(in_image(&format!("python3 -c '{reserves}'")));
    assert_ends(&mut node, large, -103, "virtual memory used");
    assert_ends(&mut node, small, 0, "");
}

#[test]
fn a_container_hears_sigterm_and_has_its_time_to_end() {
    needs_root!();
    let engine = engine_with_image(needs_peer!(Docker));
    let mut node =
        plan(&engine).set("yarn.nodemanager.sleep-delay-before-sigkill.ms", 600_000).start();
    // As with an engine's JVM, the shell that started it ends at once.
    let child =
        "trap 'trap : TERM; sleep 1 || sleep 1; echo asked; exit' TERM; echo up; sleep 600 & wait";
    let id = running(&node, &format!("bash -c \"{child}\" & wait"));
    node.stop(id);
    assert_ends(&mut node, id, -105, "");
    assert_eq!(node.log(id, "stdout"), "up\nasked\n");
}

#[test]
fn a_missing_image_or_a_dead_engine_fails_only_that_container() {
    needs_root!();
    let mut engine = engine_with_image(needs_peer!(Docker));
    let mut node = plan(&engine).set("creel.containers.max-launch-failures", 1).start();
    let missing = format!("{}/missing", *REGISTRY);
    let id = node.launch(with(in_image("true"), "IMAGE", &missing));
    assert_ends(&mut node, id, 125, &format!("Docker cannot run {missing}: Unable to find image"));

    let (plain, orphan) = (node.running("sleep 600"), running(&node, "echo up; sleep 600"));
    engine.process.stop(Signal::KILL);
    assert_ends(&mut node, orphan, 125, "Docker cannot run");
    let id = node.launch(in_image("true"));
    assert_ends(&mut node, id, 125, "Cannot connect to the Docker daemon");

    let id = node.launch(Job::shell("true"));
    assert_ends(&mut node, id, 0, "");
    node.stop(plain);
    assert_ends(&mut node, plain, -105, "");
}

#[test]
fn a_container_that_waits_for_a_hung_engine_can_be_stopped() {
    needs_root!();
    let mut engine = engine_with_image(needs_peer!(Docker));
    let mut node = plan(&engine).start();
    engine.process.signal(Signal::STOP);
    let id = node.launch(in_image("echo ran"));
    node.wait_until_running(id);
    node.stop(id);
    assert_ends(&mut node, id, -105, "");
    engine.process.signal(Signal::CONT);
    assert_eq!(engine.ask(&["ps", "--quiet"]) + &node.log(id, "stdout"), "");
}
