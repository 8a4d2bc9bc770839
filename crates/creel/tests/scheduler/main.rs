//! The embedded scheduler, as Hadoop's and Spark's own clients see it.

use std::fs;
use std::path::Path;
use std::process::Command;

use creel_testkit::peers::{HADOOP, Installed, SPARK};
use creel_testkit::{
    Creel, Finished, Run, Scratch, as_nobody, http, interop, java, needs_peer, needs_root, spark,
    wait_until,
};

const NOBODY: &str = "65534";

fn cluster_of_4096_mb() -> creel_testkit::creel::Launch {
    Creel::up().set("yarn.nodemanager.resource.memory-mb", 4096)
}

fn client(hadoop: &Installed, conf: &Path, arguments: &[&str]) -> Command {
    let mut client =
        java::driver(&["scheduler/SchedulerClient.java"], &[conf.into(), hadoop.classpath()]);
    client.args(arguments);
    client
}

fn yarn_application(hadoop: &Installed, creel: &Creel, arguments: &[&str]) -> Finished {
    let mut yarn = java::command(&[creel.conf(), hadoop.classpath()]);
    yarn.args(["org.apache.hadoop.yarn.client.cli.ApplicationCLI", "application"]);
    yarn.args(arguments).run()
}

/// What the client printed after `label`.
#[track_caller]
fn outcome<'a>(client: &'a Finished, label: &str) -> &'a str {
    let line = client.stdout.lines().find_map(|line| line.strip_prefix(&format!("{label}: ")));
    line.unwrap_or_else(|| panic!("no {label} in {}", client.report()))
}

#[test]
fn yarn_application_lists_reports_and_kills() {
    let hadoop = needs_peer!(HADOOP);
    let creel = cluster_of_4096_mb().start();
    let submitted = client(&hadoop, &creel.conf(), &["submit", "256", "sleep 600"]).run().success();
    let id = submitted.stdout.lines().last().unwrap();
    wait_until("the master runs", || creel.status()["containers_running"] == 1);

    let yarn = |arguments: &[&str]| yarn_application(&hadoop, &creel, arguments);
    yarn(&["-list", "-appTypes", "shell"]).success().mentions(id).mentions("errand");
    yarn(&["-kill", id]).success();
    wait_until("the master is gone", || creel.status()["containers_running"] == 0);
    yarn(&["-status", id]).success().mentions("State : KILLED").mentions("Killed by");
    assert!(!yarn(&["-list"]).success().stdout.contains(id));
    yarn(&["-status", "application_1_0001"]).failure().mentions("doesn't exist");
}

#[test]
fn yarn_rmadmin_resizes_a_node() {
    let hadoop = needs_peer!(HADOOP);
    let creel = cluster_of_4096_mb().start();
    let resize = |node: &str| {
        let mut yarn = java::command(&[creel.conf(), hadoop.classpath()]);
        yarn.args(["org.apache.hadoop.yarn.client.cli.RMAdminCLI", "-updateNodeResource"]);
        yarn.args([node, "6144", "3"]).run()
    };
    resize("127.0.0.1:1").failure().mentions("there is no node 127.0.0.1:1");
    resize(creel.status()["nodes"][0]["id"].as_str().unwrap()).success();
    assert_eq!(creel.status()["scheduler"]["capacity"]["memory_mb"], 6144);
    wait_until("the node takes the size", || creel.status()["memory_mb"] == 6144);
}

#[test]
fn a_failing_master_is_retried_and_its_last_words_reach_the_client() {
    let hadoop = needs_peer!(HADOOP);
    let creel = cluster_of_4096_mb().start();
    let command = "echo failing in $CONTAINER_ID > <LOG_DIR>/stderr; exit 13";
    let run = client(&hadoop, &creel.conf(), &["run", "256", command]).run().success();
    let run = run.mentions("FAILED FAILED after 2 attempts").mentions("exited with code 13");
    let last_words = run.stdout.lines().find(|line| line.contains("failing in container_"));
    assert!(last_words.is_some_and(|line| line.contains("_02_000001")), "{}", run.report());
}

#[test]
fn a_silent_master_is_killed() {
    let hadoop = needs_peer!(HADOOP);
    let creel = cluster_of_4096_mb()
        .set("yarn.am.liveness-monitor.expiry-interval-ms", 2000)
        .set("yarn.resourcemanager.am.max-attempts", 1)
        .start();
    // The client fails its own submission if the application is over before its first look.
    client(&hadoop, &creel.conf(), &["run", "256", "sleep 600"]).run().mentions("silent for 2s");
    wait_until("the master is gone", || creel.status()["containers_running"] == 0);
}

#[test]
fn requests_are_normalized_and_oversized_ones_refused_with_both_numbers() {
    let hadoop = needs_peer!(HADOOP);
    let creel = cluster_of_4096_mb()
        .set("yarn.scheduler.minimum-allocation-mb", 1024)
        .set("yarn.scheduler.increment-allocation-mb", 1024)
        .start();
    let refused = client(&hadoop, &creel.conf(), &["submit", "4097", "true"]).run().failure();
    refused.mentions("InvalidResourceRequestException").mentions("4097 MB").mentions("4096 MB");

    let master = client(&hadoop, &creel.conf(), &["master"]).run().success();
    assert_eq!(outcome(&master, "granted"), "<memory:2048, vCores:1>");
    assert_eq!(outcome(&master, "node"), "<memory:2048, vCores:1>");
    assert_eq!(outcome(&master, "queue"), "0.5");
    for (label, expected) in [
        ("oversized", "4097 MB and 1 vcore is above the maximum allocation of 4096 MB"),
        ("forged", "password is wrong"),
        ("ended", "has ended"),
    ] {
        assert!(outcome(&master, label).contains(expected), "{}", master.report());
    }
    master.mentions("FINISHED SUCCEEDED after 1 attempts: done");
}

#[test]
fn another_uid_is_refused_on_every_port_even_under_the_owners_name() {
    needs_root!();
    let hadoop = needs_peer!(HADOOP);
    let creel = cluster_of_4096_mb().start();
    let conf = Scratch::new();
    conf.write("yarn-site.xml", fs::read(creel.conf().join("yarn-site.xml")).unwrap());

    let mut stranger = as_nobody(&client(&hadoop, &conf, &["every-port"]));
    let stranger = stranger.env("HADOOP_USER_NAME", "root").run().success();

    for port in ["client", "master", "tracker", "admin"] {
        let refusal = outcome(&stranger, port);
        assert!(refusal.contains("serves only uid 0") && refusal.contains(NOBODY), "{refusal}");
    }
    assert_eq!(outcome(&stranger, "web"), "403");
    assert_eq!(creel.status()["scheduler"]["totals"]["applications_submitted"], 0);
}

#[test]
fn sparks_web_ui_works_at_its_tracking_url() {
    let (hadoop, installed) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let creel = cluster_of_4096_mb().start();
    let mut driver = spark::submit(&installed, &creel.conf())
        .args(["--conf", "spark.dynamicAllocation.enabled=true", "--conf", "spark.ui.port=0"])
        .args(["--driver-java-options", &java::QUICK_START.join(" ")])
        .arg(interop("scheduler/idle_driver.py"))
        .start();
    let started = driver.wait_for_line("started application_");
    let id = started.trim_start_matches("started ");
    let web = creel.status()["scheduler"]["web"].as_str().unwrap().to_owned();

    // Spark learns its prefix from its master, a moment after it starts.
    let style = format!("/proxy/{id}/static/webui.css");
    wait_until("the jobs page links through the proxy", || {
        let page = http::get(&format!("{web}/proxy/{id}")).unwrap();
        page.body.contains("idle driver") && page.body.contains(&style)
    });
    assert_eq!(http::get(&format!("{web}{style}")).unwrap().status, 200);
    let applications = http::get_json(&format!("{web}/proxy/{id}/api/v1/applications")).unwrap();
    assert_eq!(applications[0]["id"], id);

    yarn_application(&hadoop, &creel, &["-kill", id]).success();
    assert!(http::get(&format!("{web}/proxy/{id}/")).unwrap().body.contains("State: Killed"));
}
