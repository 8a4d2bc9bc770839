//! Clusters of Hadoop 2.10 and 3.2, with everything on Java 8.

use std::fs;

use creel_testkit::hadoop::{Cluster, Plan};
use creel_testkit::peers::{HADOOP_2, Installed, JAVA_8, RESOURCE_MANAGER_3_2, SPARK, yarn_client};
use creel_testkit::{
    Creel, PrivateNetwork, Run, Scratch, interop, long, needs_peer, needs_root, spark, wait_for,
    wait_until,
};

use crate::node;

fn start(plan: Plan, java: &Installed, folder: &Scratch) -> (Creel, Cluster) {
    let cluster = plan
        .set("yarn.log-aggregation-enable", true)
        .set("yarn.nodemanager.remote-app-log-dir", folder.join("logs").display())
        .set("yarn.nodemanager.aux-services", "mapreduce_shuffle")
        .start();
    let node = node(&cluster, "creel", &[]).env("JAVA_HOME", &java.home).start();
    cluster.wait_for_nodes(1);
    (node, cluster)
}

/// What the cluster's own `yarn logs` prints of the application with this name.
fn logs(cluster: &Cluster, name: &str) -> String {
    let id = wait_for("the logs are uploaded", || {
        let all = cluster.rest("apps")["apps"]["app"].take();
        let report = all.as_array()?.iter().find(|report| report["name"] == name)?;
        (report["logAggregationStatus"] == "SUCCEEDED")
            .then(|| report["id"].as_str().map(str::to_owned))?
    });
    cluster.yarn(&["logs", "-applicationId", &id]).run().success().stdout
}

fn spark_runs(cluster: &Cluster, spark: &Installed, java: &Installed, folder: &Scratch) {
    folder.write("release", "");
    let mut submit = spark::submit(spark, &cluster.conf());
    submit.env("JAVA_HOME", &java.home).args(["--master", "yarn", "--deploy-mode", "cluster"]);
    submit.args(spark::small()).args(spark::on_loopback()).args(spark::conf_options(&[
        format!("spark.yarn.jars=local:{}", spark.classpath().display()),
        format!("spark.yarn.stagingDir={}", folder.display()),
        "spark.executor.instances=1".into(),
        "spark.yarn.maxAppAttempts=1".into(),
    ]));
    submit.arg(interop("spark/held.py")).arg(&**folder).run().success();
    let logs = logs(cluster, "held.py");
    assert!(logs.contains("The sums are [(0, 249500), (1, 250000)]"), "{logs}");
    assert!(logs.contains("Java version 1.8"), "{logs}");
}

#[test]
fn hadoop_2_10_runs_spark_and_mapreduce() {
    long!();
    needs_root!();
    let (java, spark, folder) = (needs_peer!(JAVA_8), needs_peer!(SPARK), Scratch::new());
    let hadoop = needs_peer!(HADOOP_2).on_java(&java);
    // MapReduce's master listens on every interface.
    let _network = PrivateNetwork::enter();
    let (node, cluster) = start(Cluster::plan(&hadoop), &java, &folder);
    spark_runs(&cluster, &spark, &java, &folder);

    let words = folder.write("words", "ash birch ash\n".repeat(1000));
    cluster.example("wordcount").arg(words).arg(folder.join("counts")).run().success();
    assert_eq!(
        fs::read_to_string(folder.join("counts/part-r-00000")).unwrap(),
        "ash\t2000\nbirch\t1000\n"
    );
    assert!(logs(&cluster, "word count").contains("MRAppMaster"));
    assert!(
        node.status()["nodes"][0]["node_local"]["mapreduce"]["served_bytes"].as_u64() > Some(0)
    );

    node.command(["resize", "--memory", "3g"]).run().success();
    wait_until("the size is counted", || {
        cluster.rest("metrics")["clusterMetrics"]["totalMB"] == 3072
    });
}

#[test]
fn hadoop_3_2_runs_spark() {
    long!();
    let (java, spark, folder) = (needs_peer!(JAVA_8), needs_peer!(SPARK), Scratch::new());
    let manager = needs_peer!(RESOURCE_MANAGER_3_2).on_java(&java);
    let commands = needs_peer!(yarn_client(manager.version)).on_java(&java);
    let (node, cluster) =
        start(Cluster::plan(&commands).resource_manager(&manager), &java, &folder);
    spark_runs(&cluster, &spark, &java, &folder);
    node.command(["resize", "--memory", "3g"]).run().success();
    wait_until("the size is counted", || {
        cluster.rest("metrics")["clusterMetrics"]["totalMB"] == 3072
    });
}
