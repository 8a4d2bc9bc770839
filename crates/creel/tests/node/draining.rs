//! A draining node takes nothing new, kills nothing, and says what it waits for.

use creel_model::{ExitStatus, Resources};
use creel_testkit::{Run, free_port};
use creel_wire::yarn::BytesEntry;

use crate::support::{APPLICATION, Job, ScriptedNode};

const NOTHING: Resources = Resources::new(0, 0);

fn wait_for_size(node: &mut ScriptedNode, size: Resources) {
    let counts = |script: &crate::support::Script| script.is_registered && script.size == size;
    node.wait_for("the ResourceManager counts the size", |script| counts(script).then_some(()));
}

#[test]
fn a_drain_waits_for_containers_and_outlasts_a_restart_of_the_resource_manager() {
    let mut node = ScriptedNode::start();
    let id = node.running("sleep 600");
    let mut drain = node.creel.command(["drain"]).start();
    drain.wait_for_line("containers: 1");
    wait_for_size(&mut node, NOTHING);
    node.manager.script().restart();
    wait_for_size(&mut node, NOTHING);
    assert_eq!(drain.exit_status(), None);

    node.stop(id);
    drain.finish().success().mentions("is drained");
    node.creel.command(["drain", "--cancel"]).run().success().mentions("takes work again");
    wait_for_size(&mut node, ScriptedNode::SIZE);
    node.running("sleep 600");
}

#[test]
fn without_admin_rights_it_advertises_the_minimum_returns_containers_and_says_so() {
    let mut node = ScriptedNode::start();
    node.manager.script().denies_admin_calls = true;
    let drained = node.creel.command(["drain"]).run().success();
    drained
        .mentions("advertises 128 MB and 1 vcore and returns new containers with -102")
        .mentions("not an administrator");
    assert_eq!(node.manager.script().size, Resources::new(128, 1));
    let late = node.launch(Job::shell("true"));
    assert_eq!(node.finished(late).exit_status, ExitStatus::PREEMPTED.0);
}

#[test]
fn a_deadline_or_a_cancellation_ends_the_wait_and_kills_nothing() {
    let mut node = ScriptedNode::start();
    node.running("sleep 600");
    node.creel.command(["drain", "--timeout", "10ms"]).run().failure().mentions("the time is up");
    let mut drain = node.creel.command(["drain"]).start();
    drain.wait_for_line("containers: 1");
    node.creel.command(["drain", "--cancel"]).run().success();
    drain.finish().failure().mentions("was cancelled");
    assert_eq!(node.creel.status()["containers_running"], 1);
}

#[test]
fn a_drain_waits_for_an_application_whose_shuffle_files_are_served_here() {
    let mut node = ScriptedNode::plan()
        .set("yarn.nodemanager.aux-services", "spark_shuffle")
        .set("spark.shuffle.service.port", free_port())
        .start();
    let mut executor = Job::shell("true");
    executor.context.service_data.push(BytesEntry { key: "spark_shuffle".into(), value: vec![] });
    for job in [executor, Job::shell("true").application(2)] {
        let id = node.launch(job);
        node.finished(id);
    }
    let mut drain = node.creel.command(["drain"]).start();
    drain.wait_for_line("applications with shuffle files here: 1");
    node.manager.script().next_reply.finished_applications.push(APPLICATION.into());
    drain.finish().success();
}
