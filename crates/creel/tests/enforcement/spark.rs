//! What a Spark job sees of a kill and of an eviction.

use creel_testkit::peers::{self, Installed};
use creel_testkit::{Creel, Finished, Run, interop, needs_peer, spark};

use crate::support::assert_mentions;

/// Runs a job whose one task takes 2 GB in its first attempt.
fn overrun(installed: &Installed, up: &Creel, max_task_failures: u32) -> Finished {
    let mut submit = spark::submit(installed, &up.conf());
    submit.args(spark::small()).args(spark::conf_options(&[
        format!("spark.task.maxFailures={max_task_failures}"),
        "spark.executor.instances=1".into(),
        "spark.dynamicAllocation.enabled=false".into(),
        "spark.ui.enabled=false".into(),
    ]));
    submit.arg(interop("spark/overrun.py")).run().success().mentions("done in attempt 1")
}

fn kills(up: &Creel) -> Vec<i64> {
    let listing = up.json(&["ps", "--all"]);
    let containers = listing.as_array().or(listing["containers"].as_array()).unwrap();
    let statuses = containers.iter().filter_map(|container| container["exit_status"].as_i64());
    statuses.filter(|status| (-104..=-102).contains(status)).collect()
}

#[test]
fn the_driver_logs_an_executors_overrun_with_creels_figures() {
    let installed = needs_peer!(peers::SPARK);
    let up = Creel::up().start();
    let log = overrun(&installed, &up, 2).stderr;

    let phrase = "Container killed by YARN for exceeding physical memory limits. ";
    assert_mentions(&log, &[phrase]);
    let figures = log.split(phrase).nth(1).unwrap().lines().next().unwrap();
    assert_mentions(figures, &[" of 896 MB physical memory used"]);
    assert_eq!(kills(&up), [-104]);

    let tracking_url = log.split("tracking URL: ").nth(1).unwrap().lines().next().unwrap();
    let page = || creel_testkit::http::get(tracking_url).unwrap().body;
    creel_testkit::wait_until("its tracking URL tells of the kill", || {
        page().contains("Containers killed: 1")
    });
    assert_mentions(&page(), &["Explanation: http://"]);
}

#[test]
fn an_evicted_executor_costs_the_job_no_task_failure() {
    let installed = needs_peer!(peers::SPARK);
    let up =
        Creel::up().set("creel.memory.mode", "elastic").set("creel.memory.node-limit", "1300m");
    let up = up.start();
    overrun(&installed, &up, 1).mentions("Not counting this failure");
    assert_eq!(kills(&up), [-102]);
}
