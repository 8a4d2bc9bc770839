//! What vendors' settings turn on: scripts for labels and attributes, retries, and the timeline service v2.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::HADOOP;
use creel_testkit::{PrivateNetwork, Run, Scratch, needs_peer, needs_root, wait_until};
use serde_json::json;

use crate::{node, report};

#[test]
fn scripts_give_the_label_and_the_attributes_and_change_them() {
    let (hadoop, folder) = (needs_peer!(HADOOP), Scratch::new());
    let cluster = Cluster::plan(&hadoop)
        .set("yarn.node-labels.enabled", true)
        .set("yarn.node-labels.configuration-type", "distributed")
        .set("yarn.node-labels.fs-store.root-dir", format!("file://{}/labels", folder.display()))
        .set(
            "yarn.node-attribute.fs-store.root-dir",
            format!("file://{}/attributes", folder.display()),
        )
        .start();
    cluster.yarn(&["rmadmin", "-addToClusterNodeLabels", "fast,slow"]).run().success();
    let script = folder.write("describe", "#!/bin/sh\nsleep 0.3; cat \"$1\"\n");
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    let said = folder.write("said", "NODE_PARTITION:fast\nNODE_ATTRIBUTE:os,STRING,el8\n");
    let mut node = node(&cluster, "creel", &[]);
    for provider in
        ["node-labels", "node-attributes"].map(|it| format!("yarn.nodemanager.{it}.provider"))
    {
        node = node
            .set(&provider, "script")
            .set(&format!("{provider}.script.path"), script.display())
            .set(&format!("{provider}.script.opts"), said.display())
            .set(&format!("{provider}.fetch-interval-ms"), 100);
    }
    let mut node = node.start();
    assert_eq!(cluster.wait_for_nodes(1)[0]["nodeLabels"], json!(["fast"]));
    let is_described = |node: &creel_testkit::Creel, label: &str, system: &str| {
        let report = report(&cluster, node);
        let attribute =
            json!([{ "prefix": "nm.yarn.io", "name": "os", "type": "STRING", "value": system }]);
        report["nodeLabels"] == json!([label])
            && report["nodeAttributesInfo"]["nodeAttributeInfo"] == attribute
    };
    wait_until("the first description counts", || is_described(&node, "fast", "el8"));

    let say = |text| fs::rename(folder.write("next", text), &said).unwrap();
    say("NODE_PARTITION:slow\nNODE_ATTRIBUTE:os,STRING,el9\n");
    wait_until("the second counts", || is_described(&node, "slow", "el9"));
    say("NODE_PARTITION:slow\nNODE_ATTRIBUTE:os\n");
    node.process.wait_for_line("is not name,STRING,value");
    assert!(is_described(&node, "slow", "el9"));
}

#[test]
fn masters_that_publish_timelines_do_not_wait_and_a_retry_policy_is_followed() {
    needs_root!();
    let (hadoop, folder) = (needs_peer!(HADOOP), Scratch::new());
    // MapReduce's master listens on every interface.
    let _network = PrivateNetwork::enter();
    let writer =
        "org.apache.hadoop.yarn.server.timelineservice.storage.FileSystemTimelineWriterImpl";
    let cluster = Cluster::plan(&hadoop)
        .set("yarn.timeline-service.enabled", true)
        .set("yarn.timeline-service.hostname", "localhost")
        .set("yarn.timeline-service.version", "2.0f")
        .set("yarn.timeline-service.writer.class", writer)
        .set("yarn.timeline-service.fs-writer.root-dir", folder.join("timeline").display())
        .set("yarn.nodemanager.aux-services", "mapreduce_shuffle,timeline_collector")
        .start();
    let _node = node(&cluster, "creel", &[]).start();
    cluster.wait_for_nodes(1);

    let tries = folder.join("tries");
    let script =
        folder.write("flaky.sh", format!("echo >>{0}; [ $(wc -l <{0}) = 3 ]", tries.display()));
    let mut shell = cluster.distributed_shell(1, &format!("sh {}", script.display()));
    // The policy 1 retries every error.
    shell.args(["-container_retry_policy", "1", "-container_max_retries", "2"]);
    shell.run().success();
    assert_eq!(fs::read_to_string(tries).unwrap(), "\n\n\n");

    let mut count = cluster.example("wordcount");
    count.arg("-Dmapreduce.job.emit-timeline-data=true");
    count.arg(folder.write("words", "ash ash")).arg(folder.join("counts")).run().success();
    assert_eq!(fs::read_to_string(folder.join("counts/part-r-00000")).unwrap(), "ash\t2\n");
    wait_until("the masters have ended", || {
        cluster.rest("metrics")["clusterMetrics"]["containersAllocated"] == 0
    });

    let logged = |text: &str| {
        let mut grep = std::process::Command::new("grep");
        grep.args(["-rhE", text]).arg(cluster.conf().with_file_name("creel/logs")).run().stdout
    };
    assert_eq!(logged("Updated timeline service address").lines().count(), 2);
    assert_eq!(logged("(ERROR|WARN|Exception).*[Tt]imeline|TimelineClient has reached"), "");
}
