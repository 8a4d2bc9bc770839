use std::fs;
use std::path::Path;
use std::process::Command;

use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::{
    HADOOP, Installed, JAVA_8, SPARK, SPARK_2, SPARK_4, SPARK_YARN_SHUFFLE,
};
use creel_testkit::{
    Creel, PrivateNetwork, Run, Scratch, Signal, free_port, interop, java, long, needs_peer,
    needs_root, spark, wait_until,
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

#[test]
fn reads_from_the_hosts_own_disk_outlive_the_writers_and_the_node() {
    long!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let settings = ["spark.shuffle.readHostLocalDisk=true"];
    // The service only says where the files are.
    assert_eq!(outlive_the_writers_and_the_node(&hadoop, &spark, &settings), 0);
}

#[test]
fn executors_on_a_java_node_manager_fetch_from_creel_and_the_reverse() {
    long!();
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let plug_in = needs_peer!(SPARK_YARN_SHUFFLE);
    let _network = PrivateNetwork::enter();
    let cluster = Cluster::plan(&hadoop)
        .set("yarn.nodemanager.aux-services", "spark_shuffle")
        .set("yarn.nodemanager.resource.memory-mb", 3072)
        .set("creel.containers.allow-root", true)
        .start();
    let jars = format!("{}:{}", plug_in.classpath().display(), spark.classpath().display());
    let java_conf = cluster.node_conf(
        "java",
        &[
            ("spark.shuffle.service.port", "7001"),
            ("yarn.nodemanager.aux-services.spark_shuffle.classpath", &jars),
            (
                "yarn.nodemanager.aux-services.spark_shuffle.class",
                "org.apache.spark.network.yarn.YarnShuffleService",
            ),
        ],
    );
    let _java = cluster.start_node_manager(&java_conf);
    let creel_conf = cluster.node_conf("creel", &[("spark.shuffle.service.port", "7002")]);
    let creel = Creel::node(&creel_conf).env("HADOOP_CONF_DIR", &creel_conf).start();
    cluster.wait_for_nodes(2);

    let scratch = Scratch::new();
    let settings = [
        // One executor fits on each node, and finds that node's port in that node's settings.
        "spark.executor.instances=2",
        "spark.executor.memoryOverhead=1200",
        "spark.executor.extraClassPath=$HADOOP_CONF_DIR",
        "spark.scheduler.minRegisteredResourcesRatio=1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime=180s",
        "spark.shuffle.readHostLocalDisk=false",
        "spark.shuffle.reduceLocality.enabled=false",
    ];
    fs::write(scratch.join("go"), "").unwrap();
    let job = two_stages(&spark, &cluster.conf(), &scratch.join("go"), &settings).run();
    job.success().mentions("written on 2 nodes").mentions(RIGHT_ANSWER);
    assert!(traffic(&creel, "spark", "served_bytes") > 0);
}

#[test]
fn spark_2_4_on_java_8_fetches_after_its_writers_are_gone() {
    long!();
    let (spark, jdk) = (needs_peer!(SPARK_2), needs_peer!(JAVA_8));
    let creel = Creel::up().env("JAVA_HOME", &jdk.home).start();
    let (scratch, tool) = (Scratch::new(), |name| Command::new(jdk.home.join("bin").join(name)));
    let (classes, jar) = (scratch.folder("classes"), scratch.join("job.jar"));
    let mut javac = tool("javac");
    javac.env("CLASSPATH", spark.classpath()).arg("-d").arg(&classes);
    javac.arg(interop("engines/TwoStages.java")).run().success();
    tool("jar").arg("cf").arg(&jar).arg("-C").arg(&classes).arg(".").run().success();

    let jars = format!("spark.yarn.jars=local:{}", spark.classpath().display());
    let settings = [&jars, "spark.shuffle.service.enabled=true", "spark.ui.enabled=false"];
    let mut submit = tool("java");
    spark::set_environment(&spark, &mut submit);
    submit.env("HADOOP_CONF_DIR", creel.conf()).env("SPARK_CONF_DIR", creel.conf());
    submit.env("CLASSPATH", format!("{}:{}", creel.conf().display(), spark.classpath().display()));
    submit.args(java::QUICK_START).arg("org.apache.spark.deploy.SparkSubmit").args(spark::small());
    submit.args(spark::conf_options(&[&settings[..], &RELEASE_IDLE_EXECUTORS].concat()));
    submit
        .args(["--class", "TwoStages"])
        .arg(jar)
        .arg(scratch.write("go", ""))
        .args(["100000", "8"]);
    submit.run().success().mentions(RIGHT_ANSWER);
    assert!(traffic(&creel, "spark", "served_bytes") > 100_000);
}
