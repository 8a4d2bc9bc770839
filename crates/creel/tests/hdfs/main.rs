//! A creel node in a Hadoop cluster whose jobs are staged on HDFS or S3, and whose logs go there.

#![allow(clippy::disallowed_types, reason = "tests play peers on bare sockets")]

mod client;
mod rolling;
mod s3;
mod shell;
mod spark;

use std::process::Command;

use creel_testkit::hadoop::{Cluster, Hdfs, Plan};
use creel_testkit::peers::Installed;
use creel_testkit::{Creel, Finished, Run, wait_for};

/// Has no account on the node, and no rights on HDFS beyond her own files.
const USER: &str = "alice";

fn plan(hadoop: &Installed, hdfs: &Hdfs) -> Plan {
    Cluster::plan(hadoop).on(hdfs).set("yarn.log-aggregation-enable", true)
}

/// As in production: a root helper, the daemon under its own account, containers as `nobody`.
fn start_node(cluster: &Cluster, overrides: &[(&str, &str)]) -> Creel {
    Creel::node(&cluster.node_conf("creel", overrides)).set("creel.user", "daemon").start()
}

fn run_as_user(mut command: Command) -> Finished {
    command.env("HADOOP_USER_NAME", USER).run()
}

/// Waits until every node has uploaded the logs of the cluster's only application.
fn uploaded_application(cluster: &Cluster) -> String {
    wait_for("the logs are uploaded", || {
        let report = cluster.rest("apps")["apps"]["app"][0].take();
        let status = report["logAggregationStatus"].as_str().unwrap();
        assert!(!status.contains("FAIL"), "{report}");
        (status == "SUCCEEDED").then(|| report["id"].as_str().unwrap().to_owned())
    })
}

/// What `yarn logs` prints of that application.
fn aggregated_logs(cluster: &Cluster) -> String {
    let application = uploaded_application(cluster);
    run_as_user(cluster.yarn(&["logs", "-applicationId", &application])).success().stdout
}
