//! A creel node under Hadoop's own ResourceManager, beside Hadoop's own clients.

#![allow(clippy::disallowed_types, reason = "tests play peers on bare sockets")]

mod disruptions;
mod fleet;
mod inputs;
mod master;
mod older;
mod protocol;
mod replacement;
mod site_features;
mod turnstile;

use creel_testkit::creel::Launch;
use creel_testkit::hadoop::Cluster;
use creel_testkit::{Creel, wait_until};
use serde_json::Value;

/// Containers run as whoever runs the test, as they do under the Java node.
fn node(cluster: &Cluster, name: &str, overrides: &[(&str, &str)]) -> Launch {
    Creel::node(&cluster.node_conf(name, overrides)).set("creel.containers.allow-root", true)
}

/// What the active ResourceManager says of a node.
fn report(cluster: &Cluster, node: &Creel) -> Value {
    let status = node.status();
    let nodes = cluster.rest("nodes")["nodes"]["node"].take();
    let mut reports = nodes.as_array().into_iter().flatten();
    reports.find(|report| report["id"] == status["nodes"][0]["id"]).cloned().unwrap_or_default()
}

/// Waits until the scheduler, and not only the node's record, counts that much memory.
#[track_caller]
fn wait_for_memory(cluster: &Cluster, node: &Creel, memory_mb: i64) {
    wait_until(&format!("the ResourceManager counts {memory_mb} MB"), || {
        let report = report(cluster, node);
        let parts = ["usedMemoryMB", "availMemoryMB"].map(|part| report[part].as_i64());
        report["totalResource"]["memory"] == memory_mb
            && parts.into_iter().sum::<Option<i64>>() == Some(memory_mb)
    });
}
