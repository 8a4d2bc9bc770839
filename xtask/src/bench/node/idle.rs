//! The memory of a node with both roles, registered and idle, beside the two Java daemons'.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use creel_testkit::celeborn::{JavaMasters, start_java_worker};
use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::HADOOP;
use creel_testkit::{Creel, wait_until};

use crate::bench::usage::{own_processes, proportional_mib};
use crate::bench::{Figure, celeborn_home, in_turn};

const ROUNDS: usize = 5;
/// Long enough for each periodic duty to have run since the daemon unmapped the code of its start.
pub const SETTLING_TIME: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(2);

pub fn run() -> Result<Vec<Figure>> {
    // Both masters are Java's. One that ran creel's binary would carry a share of the node's pages.
    let Some(home) = celeborn_home() else { return Ok(vec![]) };
    let masters = JavaMasters::start(&home, 1, &[]);
    let cluster = Cluster::plan(&HADOOP.fetch()?).start();
    let node_manager = cluster.start_node_manager(&cluster.node_conf("java", &[]));
    let worker = start_java_worker(&home, &masters.endpoints, &[]);
    let node = Creel::node(&cluster.node_conf("creel", &[]))
        .set("celeborn.master.endpoints", &masters.endpoints.public)
        .set("celeborn.worker.host", "127.0.0.1")
        .set("celeborn.worker.http.host", "127.0.0.1")
        .set("celeborn.worker.http.port", 0)
        .start();
    cluster.wait_for_nodes(2);
    wait_until("the worker registers", || node.shuffle_status()["master"].is_string());

    sleep(SETTLING_TIME);
    let mut of_creel = || {
        sleep(PAUSE);
        proportional_mib(&own_processes(&node))
    };
    let mut of_java = || proportional_mib(&[node_manager.pid(), worker.process.pid()]);
    let [creel, peer] = in_turn(ROUNDS, [&mut of_creel, &mut of_java])?;
    Ok(vec![Figure { name: "idle_memory", unit: "MiB", creel, peer, ..Figure::default() }])
}
