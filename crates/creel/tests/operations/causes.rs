//! What leads an explanation, for containers that only stand in for an engine's.

use creel_model::ContainerId;
use creel_testkit::history::{Past, Task};
use creel_testkit::{Run, Scratch, creel, needs_root};
use creel_wire::yarn::{ResourceType, Visibility};

use crate::support::{APPLICATION, Job, ScriptedNode, local_file};

/// A node tells the engine from the command's words.
const EXECUTOR: &str = ": CoarseGrainedExecutorBackend -Xmx1g";

fn explained(node: &mut ScriptedNode, id: ContainerId) -> String {
    node.finished(id);
    node.creel.command(["explain", &id.to_string()]).run().success().stdout
}

#[test]
fn each_cause_leads_and_an_unknown_one_shows_its_evidence() {
    let mut node = ScriptedNode::plan()
        .set("creel.containers.max-application-disk", "2m")
        .set("creel.containers.disk-use-interval", "50ms")
        .start();
    let file = node.scratch.write("vanished.jar", "");
    let vanished = local_file(&file, ResourceType::File, Visibility::Application);
    std::fs::remove_file(file).unwrap();
    for (job, lead) in [
        (Job::shell("no-such-program"), "A container could not run its command."),
        (Job::shell("true").link("job.jar", vanished), "A container could not download a file."),
        (Job::shell("echo hello >/dev/full"), "A container found a disk full."),
        (
            Job::shell(&format!(
                "{EXECUTOR}; echo 12:00 ERROR Executor: a task failed >&2; echo hello >/dev/full; true"
            )),
            "A Spark executor found a disk full.",
        ),
        (
            Job::shell("echo the moon is wrong >&2; exit 3"),
            "A container failed by itself. creel does not know why. Its last words follow.\nthe moon is wrong\n",
        ),
        (
            Job::shell("head -c 3M /dev/urandom >spill; sleep 600").application(2),
            "A container was stopped by creel for its application's use of the local disks.",
        ),
    ] {
        let id = node.launch(job);
        let told = explained(&mut node, id);
        assert!(told.starts_with(lead), "{told}");
    }
    node.creel.command(["drain", "--timeout=0s"]).run();
    let id = node.launch(Job::shell("true").application(3));
    assert!(
        explained(&mut node, id).starts_with("A container was handed back by a node that drains.")
    );
}

#[test]
fn steady_growth_is_called_a_leak_and_the_machine_is_shown_as_it_was_before() {
    needs_root!();
    let mut node = ScriptedNode::start();
    // It grows by the clock, so a slow machine bends no line.
    let leak = "python3 -c 'import time\nheld, start = [], time.time()\nwhile True:\n  \
        time.sleep(0.02); held += [bytearray(b\"x\" * 99999) for _ in range(len(held), int((time.time() - start) * 80))]'";
    let script = node.scratch.write("leak.sh", leak);
    let id = node.launch(Job::shell(&format!("sh {}", script.display())).size(128, 1));
    let told = explained(&mut node, id);
    assert!(told.lines().take(4).any(|line| line.contains("That looks like a leak")), "{told}");
    assert!(told.contains("Running containers (1) were granted 128 MB"), "{told}");
}

#[test]
fn no_container_is_told_to_shrink_after_a_run_in_which_another_failed() {
    let suggested_mb = |exit_status| {
        let dir = Scratch::new();
        let mut past = Past::of(&dir);
        past.add(Task::succeeded(APPLICATION, 2));
        past.add(Task { exit_status, ..Task::succeeded(APPLICATION, 3) });
        past.succeed(APPLICATION);
        drop(past);
        let told = creel::command(["advise", "--json", "--dir"]).arg(&*dir).run().success().stdout;
        serde_json::from_str::<serde_json::Value>(&told).unwrap()[0]["suggested_mb"].take()
    };
    assert_eq!([0, 1].map(suggested_mb), [1024, 4096]);
}
