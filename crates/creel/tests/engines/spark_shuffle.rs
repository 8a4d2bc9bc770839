use std::path::Path;
use std::process::Command;

use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::{HADOOP, Installed, SPARK, SPARK_4};
use creel_testkit::{
    Creel, Run, Scratch, Signal, free_port, java, long, needs_peer, spark, wait_until,
};

use crate::traffic;

const RIGHT_ANSWER: &str = "sum 4999950000 from 8 map tasks, with 0 failed tasks";

fn every_call_of_the_block_client_is_answered(spark: &Installed) {
    let (scratch, port) = (Scratch::new(), free_port());
    let linked = scratch.join("linked");
    std::os::unix::fs::symlink(scratch.folder("disk"), &linked).unwrap();
    let folders = ["a", "b", "c"].map(|name| linked.join(name).display().to_string());
    let creel = Creel::up()
        .set("yarn.nodemanager.aux-services", "spark3_shuffle")
        .set("spark.shuffle.service.port", port)
        .set("yarn.nodemanager.local-dirs", folders.join(","))
        .start();
    let mut client = java::driver(&["engines/BlockClient.java"], &[spark.classpath()]);
    let classpath = client.get_envs().find(|(name, _)| *name == "CLASSPATH").unwrap().1.unwrap();
    let classpath = format!("{}:{}", creel.conf().display(), classpath.display());
    client.env("CLASSPATH", classpath).args(["spark3_shuffle", &port.to_string()]).arg(&*scratch);
    client.run().success();
    assert!(traffic(&creel, "spark", "served_bytes") > 5 * (9 << 20));
}

#[test]
fn spark_3s_block_client_is_served_under_another_name() {
    every_call_of_the_block_client_is_answered(&needs_peer!(SPARK));
}

#[test]
fn spark_4s_block_client_is_served() {
    long!();
    every_call_of_the_block_client_is_answered(&needs_peer!(SPARK_4));
}

/// Fails rather than run a stage or a task again.
fn two_stages(spark: &Installed, conf: &Path, go: &Path, settings: &[&str]) -> Command {
    let common = [
        "spark.master=yarn",
        &format!("spark.yarn.jars=local:{}", spark.classpath().display()),
        &format!("spark.yarn.stagingDir=file://{}.staging", go.display()),
        "spark.yarn.appMasterEnv.SPARK_LOCAL_IP=127.0.0.1",
        "spark.executorEnv.SPARK_LOCAL_IP=127.0.0.1",
        "spark.ui.enabled=false",
        "spark.shuffle.service.enabled=true",
        "spark.stage.maxConsecutiveAttempts=1",
        "spark.task.maxFailures=1",
        "spark.yarn.scheduler.heartbeat.interval-ms=200",
    ];
    let mut submit = spark::submit(spark, conf);
    submit.args(spark::small()).args(spark::conf_options(&common));
    submit.args(spark::conf_options(settings)).args(["--class", "TwoStages"]);
    submit
        .arg(java::jar(&["engines/TwoStages.java"], &[spark.classpath()]))
        .arg(go)
        .args(["100000", "8"]);
    submit
}

const RELEASE_IDLE_EXECUTORS: [&str; 4] = [
    "spark.dynamicAllocation.enabled=true",
    "spark.dynamicAllocation.shuffleTracking.enabled=false",
    "spark.dynamicAllocation.maxExecutors=1",
    "spark.dynamicAllocation.executorIdleTimeout=1s",
];

/// Returns the bytes that the restarted node served.
fn outlive_the_writers_and_the_node(hadoop: &Installed, spark: &Installed, more: &[&str]) -> u64 {
    let cluster = Cluster::plan(hadoop).set("creel.containers.allow-root", true).start();
    let port = free_port().to_string();
    let service =
        [("yarn.nodemanager.aux-services", "spark_shuffle"), ("spark.shuffle.service.port", &port)];
    let mut node = Creel::node(&cluster.node_conf("creel", &service)).start();
    let (scratch, port) = (Scratch::new(), format!("spark.shuffle.service.port={port}"));
    let settings = [&RELEASE_IDLE_EXECUTORS[..], &[&port], more].concat();
    let mut job = two_stages(spark, &cluster.conf(), &scratch.join("go"), &settings).start();

    job.wait_for_line("written on");
    wait_until("only the master is left", || node.status()["containers_running"] == 1);
    node.restart(Signal::KILL);
    scratch.write("go", "");
    job.finish().success().mentions(RIGHT_ANSWER);

    let served = traffic(&node, "spark", "served_bytes");
    let executors = || node.status()["nodes"][0]["node_local"]["spark_executors"].clone();
    wait_until("the application's executors are forgotten", || executors() == 0);
    served
}

#[test]
fn authenticated_fetches_outlive_the_writers_and_the_node() {
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let settings = ["spark.shuffle.readHostLocalDisk=false", "spark.authenticate=true"];
    assert!(outlive_the_writers_and_the_node(&hadoop, &spark, &settings) > 100_000);
}
