//! A history that is large, or on a disk that hangs or is full.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::thread;

use creel_testkit::history::{GRANT_MB, Past, Task, peak_resident_bytes};
use creel_testkit::{
    LoopDisk, Run, Scratch, Signal, creel, http, needs_root, wait_for, wait_until,
};
use serde_json::Value;

use crate::support::{APPLICATION, Job, ScriptedNode};

const MB: u64 = 1 << 20;

/// Restarts a node with the history of `tasks`.
fn give_history(node: &mut ScriptedNode, tasks: impl Iterator<Item = Task>) {
    node.creel.stop(Signal::TERM);
    let mut past = Past::of(&node.creel.dir());
    tasks.for_each(|task| past.add(task));
    drop(past);
    node.restart(Signal::TERM);
}

/// Asks again if a busy machine does not answer within the web port's time limit.
fn visit(url: &str) -> Value {
    wait_for("the page is served", || http::get_json(url).ok())
}

fn bytes_read_by(pid: u32) -> u64 {
    let counters = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[test]
fn one_of_40_000_containers_costs_eight_visitors_little_memory_and_little_reading() {
    needs_root!();
    let mut node = ScriptedNode::plan().hard_memory_limit(1024 * MB).start();
    let task = |number| Task::succeeded(APPLICATION, number);
    let killed = Task { exit_status: -104, ..task(20_000) };
    give_history(&mut node, (1..=40_000).map(|it| if it == 20_000 { killed } else { task(it) }));
    let pid = node.creel.process.pid();
    let (url, idle) = (format!("{}/api/explanations/", node.web()), peak_resident_bytes(pid));
    let view = || {
        let page = visit(&format!("{url}{}", killed.id));
        assert_eq!(page["story"]["containers"][killed.id.to_string()]["exit_status"], -104);
        let growth = peak_resident_bytes(pid) - idle;
        assert!(growth < 32 * MB, "the daemon grew by {} MB", growth / MB);
    };

    view();
    // The daemon looks through the whole history once, for the decisions on its front page.
    let overview = format!("{}/api/overview", node.web());
    wait_until("the start is over", || visit(&overview)["decisions"][0].is_object());
    thread::scope(|visitors| (0..8).for_each(|_| drop(visitors.spawn(view))));

    let before = bytes_read_by(pid);
    view();
    let read = bytes_read_by(pid) - before;
    assert!(read < 20 * MB, "one view read {} MB of a history of 60 MB", read / MB);
}

#[test]
fn advice_on_40_000_containers_counts_them_all_in_little_memory() {
    let (dir, task) = (Scratch::new(), |number| Task::succeeded(APPLICATION, number));
    let mut past = Past::of(&dir);
    (1..=40_000).for_each(|number| past.add(task(number)));
    past.succeed(APPLICATION);
    drop(past);

    let mut advise = Command::new("prlimit");
    advise.arg(format!("--data={}", 48 * MB)).arg(creel::binary());
    advise.args(["advise", "--json", &APPLICATION.to_string(), "--dir"]).arg(&*dir);
    let advice: Value = serde_json::from_str(&advise.run().success().stdout).unwrap();

    assert_eq!(
        (&advice[0]["containers"], &advice[0]["suggested_mb"]),
        (&40_000.into(), &1024.into())
    );
    assert_eq!(advice[0]["freed_mb"], 40_000 * (GRANT_MB - 1024));
}

#[test]
fn a_large_application_lists_what_went_wrong_and_sums_up_the_rest_also_from_a_gateway() {
    let task = |number| match number {
        1200 => Task { exit_status: -104, ..Task::succeeded(APPLICATION, number) },
        2900 => Task { peak_mb: 3000, ..Task::succeeded(APPLICATION, number) },
        2901.. => Task { exit_status: 1, ..Task::succeeded(APPLICATION, number) },
        _ => Task::succeeded(APPLICATION, number),
    };
    let mut nodes = [ScriptedNode::start(), ScriptedNode::start()];
    give_history(&mut nodes[0], (1..=1500).map(task));
    give_history(&mut nodes[1], (1501..=3000).map(task));

    let page = visit(&format!("{}/api/explanations/{APPLICATION}", nodes[0].web()));
    let told = page["explanation"].as_str().unwrap();
    assert!(told.contains(&format!("{} was killed", task(1200).id)), "{told}");
    assert!(told.contains("500 more are not listed") && told.contains("1500 map tasks"), "{told}");

    let mut explain = creel::command(["explain", "--json", &APPLICATION.to_string()]);
    nodes.iter().for_each(|node| _ = explain.args(["--node", &node.web()]));
    let story: Value = serde_json::from_str(&explain.run().success().stdout).unwrap();
    let listed = story["containers"].as_object().unwrap();
    assert_eq!(listed.len(), 1000);
    assert!(
        [1200]
            .into_iter()
            .chain(2900..=3000)
            .all(|it| listed.contains_key(&task(it).id.to_string()))
    );
    let advice = &story["advice"][0];
    assert_eq!(
        [&advice["containers"], &advice["killed_for_memory"], &advice["peak_mb"]],
        [3000, 1, 3000]
    );
}

#[test]
fn containers_run_and_pages_answer_while_the_history_hangs_or_is_full() {
    needs_root!();
    let disk = LoopDisk::small();
    let mut node = ScriptedNode::start();
    node.creel.stop(Signal::TERM);
    let folder = node.creel.dir().join("history");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(disk.join("history")).unwrap();
    symlink(disk.join("history"), folder).unwrap();
    node.restart(Signal::TERM);
    let mut run = |script: &str| {
        let id = node.launch(Job::shell(script));
        node.finished(id);
        let overview = visit(&format!("{}/api/overview", node.web()));
        assert!(overview["decisions"][0]["text"].as_str().unwrap().contains(&id.to_string()));
        format!("{}/api/explanations/{id}", node.web())
    };

    let frozen = disk.freeze();
    let pages = ["exit 3", "exit 4"].map(&mut run);
    drop(frozen);
    for page in pages {
        let told = || visit(&page)["explanation"].to_string();
        wait_until("what waited is written", || told().contains("failed by itself"));
    }

    let mut fill = Command::new("dd");
    fill.args(["if=/dev/zero", "bs=1k", "count=100000"]);
    fill.arg(format!("of={}", disk.join("ballast").display())).run().failure();
    // Together their entries outgrow the journal's last block.
    for _ in 0..4 {
        run("exit 5");
    }
    wait_until("the loss is logged", || node.creel.process.log().contains("cannot keep history"));
}
