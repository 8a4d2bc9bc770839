//! The ways in which people submit jobs.

use std::fs;
use std::process::Command;

use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::{Run, Scratch, interop, needs_peer, spark};
use serde_json::{Value, json};

use crate::Stack;

const DYNAMIC_ALLOCATION: [&str; 4] = [
    "spark.dynamicAllocation.enabled=true",
    "spark.dynamicAllocation.shuffleTracking.enabled=false",
    "spark.dynamicAllocation.executorIdleTimeout=3s",
    "spark.dynamicAllocation.maxExecutors=1",
];

#[test]
fn a_client_mode_and_a_cluster_mode_job_run_at_once_with_shipped_files() {
    let stack = Stack::start(needs_peer!(SPARK), needs_peer!(CELEBORN_CLIENT));
    let folder = Scratch::new();
    folder.write("list.txt", "ash birch cedar");
    Command::new("tar").args(["czf", "words.tgz", "list.txt"]).current_dir(&folder).run().success();
    let start = |mode: &str, other: &str, settings: &[&str]| {
        let mut submit = stack.submit();
        submit.args(["--deploy-mode", mode]).args(spark::small());
        submit.args(spark::conf_options(settings));
        submit.arg("--py-files").arg(interop("spark/labels.py"));
        submit.arg("--archives").arg(folder.join("words.tgz#words"));
        submit.arg(interop("spark/features.py")).arg(&*folder).args([mode, other]).start()
    };

    let mut jobs = [
        start("client", "cluster", &["spark.executor.instances=1"]),
        start("cluster", "client", &DYNAMIC_ALLOCATION),
    ];
    for job in &mut jobs {
        job.finish().success();
    }

    let [client, cluster] = ["client.json", "cluster.json"].map(|name| {
        serde_json::from_slice::<Value>(&fs::read(folder.join(name)).unwrap()).unwrap()
    });
    let counts = json!({ "ash": 10_000, "birch": 10_000, "cedar": 10_000 });
    assert_eq!([&client["counts"], &cluster["counts"]], [&counts; 2]);
    assert!(client["driver"].is_null() && cluster["driver"].is_string(), "{client} {cluster}");
    assert!(cluster["last_executor"].is_string(), "{cluster}");
    assert_ne!(cluster["first_executor"], cluster["last_executor"]);
    stack.assert_shuffled();
    stack.interrupt();
}

#[test]
fn a_failing_job_shows_the_end_of_its_output_in_the_client() {
    let stack = Stack::start(needs_peer!(SPARK), needs_peer!(CELEBORN_CLIENT));
    let mut submit = stack.submit();
    submit.args(["--deploy-mode", "cluster"]).args(spark::small());
    submit.args(spark::conf_options(&DYNAMIC_ALLOCATION)).arg(interop("spark/failing.py"));

    let client = submit.run().failure();

    client
        .mentions("ValueError: the input has no column named price")
        .mentions("ShutdownHookManager: Shutdown hook called");
}
