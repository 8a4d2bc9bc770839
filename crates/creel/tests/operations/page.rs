//! The web page, in a real browser.

use std::process::Command;

use creel_testkit::{Creel, Run, Scratch, guard, wait_until};

use crate::has;
use crate::support::{Job, ScriptedNode};

/// The document once its scripts have run.
fn rendered(url: &str) -> String {
    let profile = Scratch::new();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
        "--virtual-time-budget=2000",
        "--dump-dom",
    ]);
    chromium.args(guard::is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", profile.display())).arg(url).run().success().stdout
}

#[test]
fn the_page_shows_a_live_container_and_keeps_its_output_as_text() {
    if !has("chromium") {
        return;
    }
    let mut node = ScriptedNode::start();
    let id = node.launch(Job::shell("echo '<img src=x onerror=alert(1)>'; sleep 1000"));
    node.wait_until_running(id);
    wait_until("it has been sampled twice", || {
        let story = node.creel.json(&["explain", &id.to_string()]);
        story["containers"][id.to_string()]["samples"][1].is_object()
            && !node.log(id, "stdout").is_empty()
    });

    let machine = rendered(&node.web());
    assert!(machine.contains(&format!(r#"<a href="/containers/{id}">"#)), "{machine}");
    assert!(machine.contains("<b>4 GB</b>advertised"), "{machine}");
    let container = rendered(&format!("{}/containers/{id}", node.web()));
    assert!(container.contains(r#"<polyline class="used""#), "{container}");
    assert!(
        container.contains("&lt;img src=x onerror=alert(1)&gt;") && !container.contains("<img"),
        "{container}"
    );
}

#[test]
fn an_idle_cluster_shows_its_disks_and_its_shuffle_workers() {
    if !has("chromium") {
        return;
    }
    let up = Creel::up().start();
    let page = rendered(up.status()["http"].as_str().unwrap());
    for text in
        ["No container has run here yet.", "No shuffle is stored here.", "/default-rack", "healthy"]
    {
        assert!(page.contains(text), "{text} is not in {page}");
    }
    assert!(!page.contains("NaN") && !page.contains("undefined"), "{page}");
}

#[test]
fn under_access_lists_the_page_shows_none_of_a_jobs_output() {
    for (guarded, expected) in [(false, true), (true, false)] {
        let mut node = ScriptedNode::plan().set("yarn.acl.enable", guarded).start();
        let id = node.launch(Job::shell("echo $((6 * 7))secret >&2; exit 1"));
        node.finished(id);
        let reply =
            creel_testkit::http::get(&format!("{}/api/explanations/{id}", node.web())).unwrap();
        assert_eq!(
            (reply.status, reply.body.contains("42secret")),
            (200, expected),
            "{}",
            reply.body
        );
    }
}
