//! Spark in cluster mode, across a creel node and Hadoop's own NodeManager.

use std::process::Command;

use creel_testkit::hadoop::{Hdfs, Plan};
use creel_testkit::peers::Installed;
use creel_testkit::peers::{HADOOP, RESOURCE_MANAGER_3_3, RESOURCE_MANAGER_3_5, SPARK, SPARK_4};
use creel_testkit::{Run, Scratch, interop, long, needs_peer, needs_root, spark};

use crate::{aggregated_logs, plan, run_as_user, start_node};

#[test]
fn on_hadoop_3_4_with_a_name_service() {
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let hdfs = Hdfs::start_highly_available(&hadoop);
    runs_on_both_nodes(plan(&hadoop, &hdfs), &spark, &[&installed_jars(&spark)]);
}

#[test]
fn on_hadoop_3_3_with_the_fair_scheduler_and_sparks_jars_staged_too() {
    long!();
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let release = needs_peer!(RESOURCE_MANAGER_3_3);
    let hdfs = Hdfs::start(&hadoop);
    runs_on_both_nodes(
        plan(&hadoop, &hdfs).resource_manager(&release).fair_scheduler(),
        &spark,
        &[],
    );
}

#[test]
fn on_hadoop_3_5_with_spark_4() {
    long!();
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK_4));
    let release = needs_peer!(RESOURCE_MANAGER_3_5);
    let hdfs = Hdfs::start(&hadoop);
    let plan = plan(&hadoop, &hdfs).resource_manager(&release);
    runs_on_both_nodes(plan, &spark, &[&installed_jars(&spark)]);
}

/// Spares the upload of Spark's 300 MB.
fn installed_jars(spark: &Installed) -> String {
    format!("spark.yarn.jars=local:{}", spark.classpath().display())
}

fn runs_on_both_nodes(plan: Plan, spark: &Installed, settings: &[&str]) {
    // Room for the driver and one executor, but not for two executors.
    let cluster = plan.set("yarn.nodemanager.resource.memory-mb", 2560).start();
    let executors = ["spark.executor.instances=2", "spark.executor.memoryOverhead=896m"];
    let _java = cluster.start_node_manager(&cluster.node_conf("java", &[]));
    let _creel = start_node(&cluster, &[]);
    let nodes = cluster.wait_for_nodes(2);

    let folder = Scratch::new();
    folder.write("list.txt", "ash birch");
    Command::new("tar").args(["czf", "words.tgz", "list.txt"]).current_dir(&folder).run().success();
    let mut submit = spark::submit(spark, &cluster.conf());
    submit.args(["--master", "yarn", "--deploy-mode", "cluster"]);
    submit.args(spark::small()).args(spark::on_loopback());
    submit.args(spark::conf_options(&[&executors, settings].concat()));
    submit.args(spark::conf_options(&[
        "spark.yarn.maxAppAttempts=1",
        "spark.executor.maxNumFailures=1",
        "spark.stage.maxConsecutiveAttempts=1",
        // Both nodes are `localhost`, but their executors are different users, and creel's may
        // not open the other's files.
        "spark.shuffle.readHostLocalDisk=false",
        "spark.scheduler.minRegisteredResourcesRatio=1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime=180s",
    ]));
    submit.arg("--py-files").arg(interop("spark/labels.py"));
    submit
        .arg("--archives")
        .arg(folder.join("words.tgz#words"))
        .arg(interop("spark/every_node.py"));
    run_as_user(submit).success().mentions("-> hdfs://");

    let logs = aggregated_logs(&cluster);
    assert!(logs.contains("The counts are [('ash', 15000), ('birch', 15000)]"), "{logs}");
    for node in nodes {
        let line = format!("A task ran on {}\n", node["id"].as_str().unwrap());
        assert!(logs.contains(&line), "no {line:?} in\n{logs}");
    }
}
