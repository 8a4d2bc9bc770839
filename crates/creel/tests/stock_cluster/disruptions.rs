//! A Spark job notices nothing of what operators and crashes do to its cluster.

use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::{HADOOP, SPARK};
use creel_testkit::{Creel, Run, Scratch, Signal, interop, needs_peer, spark, wait_until};
use serde_json::Value;

use crate::turnstile::Turnstile;
use crate::{node, report, wait_for_memory};

/// The application master and two executors, of 1152 MB each, do not fit in 3 GB.
const CONTAINERS: usize = 3;
const TRACKER: &str = "yarn.resourcemanager.resource-tracker.address.rm1";

fn container_ids(node: &Creel) -> Vec<Value> {
    let listed = node.json(&["ps"]);
    listed.as_array().unwrap().iter().map(|container| container["id"].clone()).collect()
}

#[test]
fn no_container_is_lost_to_resizes_a_crash_a_restart_or_a_failover() {
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let mut cluster = Cluster::plan(&hadoop).highly_available().start();
    let turnstile = Turnstile::before(cluster.setting(TRACKER));
    let settings = [("yarn.nodemanager.resource.memory-mb", "4096"), (TRACKER, &turnstile.address)];
    let mut worker = node(&cluster, "worker", &settings).start();
    let folder = Scratch::new();
    let mut submit = spark::submit(&spark, &cluster.conf());
    submit
        .args(["--master", "yarn", "--num-executors", "2"])
        .args(spark::small())
        .args(spark::on_loopback());
    submit.args(spark::conf_options(&[
        &format!("spark.yarn.jars=local:{}", spark.classpath().display()),
        &format!("spark.yarn.stagingDir=file://{}", folder.display()),
        "spark.yarn.am.memoryOverhead=640m",
        "spark.executor.memoryOverhead=640m",
        "spark.locality.wait=0",
        "spark.task.maxFailures=1",
        "spark.yarn.maxAppAttempts=1",
        "spark.ui.enabled=false",
    ]));
    let mut job = submit.arg(interop("spark/held.py")).arg(&*folder).start();
    let is_held = || ["holding-0", "holding-1"].iter().all(|mark| folder.join(mark).exists());
    job.wait_for("both executors are in the second stage", |_| is_held().then_some(()));
    let containers = container_ids(&worker);
    assert_eq!(containers.len(), CONTAINERS);

    let all_is_well = |cluster: &Cluster, worker: &Creel, memory_mb| {
        wait_for_memory(cluster, worker, memory_mb);
        wait_until("the containers are counted", || {
            report(cluster, worker)["numContainers"] == CONTAINERS
        });
        assert_eq!(container_ids(worker), containers);
    };
    all_is_well(&cluster, &worker, 4096);
    for (size, memory_mb) in [("8g", 8192), ("3g", 3072)] {
        turnstile.allow(Some(0));
        let mut resize = worker.command(["resize", "--memory", size, "--json"]).start();
        let own_mb = || worker.status()["nodes"][0]["yarn"]["size"]["memory_mb"].take();
        wait_until("the node has the order", || own_mb() == memory_mb);
        turnstile.allow(Some(2));
        wait_for_memory(&cluster, &worker, memory_mb);
        turnstile.allow(None);
        let resized: Value = serde_json::from_str(&resize.finish().success().stdout).unwrap();
        assert_eq!(resized["memory_mb"], memory_mb, "the command ends once the size is accepted");
        all_is_well(&cluster, &worker, memory_mb);
    }
    worker.restart(Signal::KILL);
    worker.process.wait_for_line("containers reported: 3");
    all_is_well(&cluster, &worker, 3072);
    cluster.restart_resource_manager();
    all_is_well(&cluster, &worker, 3072);
    cluster.fail_over();
    all_is_well(&cluster, &worker, 3072);

    folder.write("release", "");
    let output = job.finish().success().mentions("The sums are [(0, 249500), (1, 250000)]");
    assert!(!output.report().contains("Lost executor"));
    assert_eq!(worker.json(&["ps", "--all"]).as_array().unwrap().len(), CONTAINERS);
}
