//! The web page, in a real browser.

use std::process::Command;

use creel_testkit::celeborn::Cluster;
use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::{
    Creel, Run, Scratch, Signal, guard, http, interop, long, needs_peer, needs_root, spark,
    wait_until,
};

use crate::browser::{self, Browser};
use crate::has;
use crate::support::{Job, ScriptedNode};

/// The document once its scripts have run.
fn rendered(url: &str) -> String {
    browse(url, &["--dump-dom"])
}

fn browse(url: &str, options: &[&str]) -> String {
    let profile = Scratch::new();
    let mut chromium = Command::new("chromium");
    chromium.args(browser::OPTIONS).arg("--virtual-time-budget=2000");
    chromium.args(options);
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
fn the_page_follows_a_spark_job_and_then_tells_what_it_shuffled() {
    if !has("chromium") {
        return;
    }
    let (installed, client) = (needs_peer!(SPARK), needs_peer!(CELEBORN_CLIENT));
    let (up, marks) =
        (Creel::up().arg("--celeborn-client").arg(&client.jar).start(), Scratch::new());
    let mut submit = spark::submit(&installed, &up.conf());
    submit.args(spark::strict(&client)).args(spark::small()).args(["--num-executors", "1"]);
    let mut job = submit.arg(interop("spark/held.py")).arg(&*marks).start();
    job.wait_for("the second stage runs", |_| marks.join("holding-0").exists().then_some(()));

    let status = up.status();
    let web = status["http"].as_str().unwrap();
    let application = status["nodes"][0]["shuffle"]["applications"][0]["id"].as_str().unwrap();
    let page = rendered(web);
    for text in ["spark executor", "running", r#"<polyline class="used""#, application] {
        assert!(page.contains(text), "{text} is not in {page}");
    }
    let mut browser = walk(web, application);
    browser.follow("own page");
    browser.await_true("document.title.includes('Spark Jobs')");
    drop(browser);

    marks.write("release", "");
    job.finish().success();
    wait_until("the shuffle has ended", || up.shuffle_status()["shuffles"] == 0);
    let stored = up.json(&["explain", application])["shuffled"][0]["bytes"].take();
    assert!(stored.as_u64() >= status["shuffle_pushed_bytes"].as_u64(), "{stored}");
    let page = rendered(&format!("{web}/applications/{application}"));
    assert!(page.contains("Remote shuffle stored ") && page.contains(" in 1 shuffle."), "{page}");
}

/// Goes by links alone from the first page to an executor's log, and back to its application.
fn walk(web: &str, application: &str) -> Browser {
    let mut browser = Browser::open(web);
    browser.await_text("h1", "This node ");
    browser.photograph("node");
    browser.follow(application);
    browser.await_true("document.querySelector('polyline.used') !== null");
    browser.photograph("application");
    browser.follow("_000002");
    browser.await_text("main", "This Spark executor");
    browser.follow("stderr");
    browser.await_text("h1", "stderr of container_");
    browser.follow("What happened to it");
    browser.follow("Its application");
    browser
}

#[test]
fn the_page_leads_through_a_job_of_a_stock_resource_manager() {
    long!();
    if !has("chromium") {
        return;
    }
    let (hadoop, installed, marks) =
        (needs_peer!(creel_testkit::peers::HADOOP), needs_peer!(SPARK), Scratch::new());
    let cluster = creel_testkit::hadoop::Cluster::plan(&hadoop).start();
    let node = Creel::node(&cluster.node_conf("creel", &[]))
        .set("creel.containers.allow-root", true)
        .start();
    cluster.wait_for_nodes(1);
    let mut submit = spark::submit(&installed, &cluster.conf());
    submit
        .args(["--master", "yarn", "--num-executors", "1"])
        .args(spark::small())
        .args(spark::on_loopback());
    submit.args(spark::conf_options(&[
        format!("spark.yarn.jars=local:{}", installed.classpath().display()),
        format!("spark.yarn.stagingDir=file://{}", marks.display()),
    ]));
    let mut job = submit.arg(interop("spark/held.py")).arg(&*marks).start();
    job.wait_for("the second stage runs", |_| marks.join("holding-0").exists().then_some(()));
    let application = cluster.rest("apps")["apps"]["app"][0]["id"].take();
    let mut browser = walk(node.status()["http"].as_str().unwrap(), application.as_str().unwrap());
    browser.follow("own page");
    browser.await_true("document.title.includes('Spark Jobs')");
}

#[test]
fn a_refresh_disturbs_nothing_marks_a_kill_and_says_when_figures_are_stale() {
    needs_root!();
    if !has("chromium") {
        return;
    }
    let mut node = ScriptedNode::start();
    let id = node.running("sleep 600");
    let mut browser = Browser::open(&node.web());
    browser.await_text("main", &id.to_string());
    browser.evaluate(&format!(
        "window.chosen = document.querySelector('a[href$={id}]'); chosen.focus(); getSelection().selectAllChildren(chosen)"
    ));
    let killed = crate::killed_for_memory(&mut node);
    browser.await_text("main", "over grant (-104)");
    let is_undisturbed =
        format!("document.activeElement === chosen && getSelection().toString() === '{id}'");
    assert_eq!(browser.evaluate(&is_undisturbed), true);
    browser.await_true("document.querySelector('line.kill') !== null");

    node.creel.process.signal(Signal::STOP);
    browser.await_text("body.stale #trouble", "These figures are from");
    node.creel.process.signal(Signal::CONT);
    browser.await_true("!document.body.classList.contains('stale')");
    browser.follow(&killed.to_string());
    browser.await_text("main", "more memory than its grant");
    browser.photograph("killed");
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
fn a_masters_own_page_shows_its_workers_and_their_disks() {
    if !has("chromium") {
        return;
    }
    let cluster = Cluster::start(2, &[]);
    let page = rendered(cluster.master.status()["http"].as_str().unwrap());
    assert!(page.contains("<b>2</b>workers") && page.contains("Balance"), "{page}");
}

/// With `CREEL_KEEP=1` the pictures stay, to be looked at.
#[test]
fn the_page_is_drawn_light_and_dark_when_empty_and_with_200_containers() {
    long!();
    needs_root!();
    if !has("chromium") {
        return;
    }
    let mut node = ScriptedNode::plan().set("yarn.nodemanager.resource.memory-mb", 1 << 16).start();
    let (web, pictures) = (node.web(), Scratch::new());
    let photograph = |name: &str, path: &str| {
        let [light, dark] = [("light", 1), ("dark", 0)].map(|(theme, scheme)| {
            let file = pictures.join(format!("{name}-{theme}.png"));
            let scheme = format!("--blink-settings=preferredColorScheme={scheme}");
            let shot = format!("--screenshot={}", file.display());
            browse(&format!("{web}{path}"), &["--window-size=1200,1300", &scheme, &shot]);
            std::fs::read(file).unwrap()
        });
        assert!(light != dark, "the theme does not follow the browser's");
    };
    photograph("empty", "/");

    let killed = crate::killed_for_memory(&mut node);
    let start = |index| {
        node.launch(Job::shell(&format!("head -c {}m /dev/zero | tail | sleep 1000", index % 20)))
    };
    let ids: Vec<_> = (0..200).map(start).collect();
    ids.iter().for_each(|id| node.wait_until_running(*id));
    assert_eq!(rendered(&web).matches(r#"<tr data-key="container_"#).count(), 201);
    photograph("full", "/");
    photograph("killed", &format!("/containers/{killed}"));
}

#[test]
fn under_access_lists_the_page_shows_none_of_a_jobs_output() {
    for (guarded, expected) in [(false, true), (true, false)] {
        let mut node = ScriptedNode::plan()
            .set("yarn.acl.enable", guarded)
            .set("yarn.admin.acl", "ops")
            .start();
        let id = node.launch(Job::shell("echo $((6 * 7))secret >&2; exit 1"));
        node.finished(id);
        let reply = http::get(&format!("{}/api/explanations/{id}", node.web())).unwrap();
        assert_eq!(
            (reply.status, reply.body.contains("42secret")),
            (200, expected),
            "{}",
            reply.body
        );
        let described = http::get(&format!("{}/ws/v1/node/containers/{id}", node.web())).unwrap();
        assert!(!guarded || !described.body.contains("42secret"), "{}", described.body);
    }
}
