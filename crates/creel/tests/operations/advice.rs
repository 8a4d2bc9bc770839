//! `creel advise`.

use creel_testkit::history::{Past, Task};
use creel_testkit::{Run, Scratch, Signal, creel, wait_until};
use serde_json::{Value, json};

use crate::support::{Job, ScriptedNode};

fn advise(arguments: &[&str]) -> Value {
    serde_json::from_str(
        &creel::command(["advise", "--json"]).args(arguments).run().success().stdout,
    )
    .unwrap()
}

fn fields<const N: usize>(forecast: &Value, names: [&str; N]) -> Value {
    names.iter().map(|name| forecast[name].clone()).collect()
}

#[test]
fn a_request_becomes_a_grant_a_virtual_limit_and_a_heap() {
    let advice = advise(&["--memory", "1536", "-Dyarn.nodemanager.resource.memory-mb=9g"]);
    let names = ["granted_mb", "wasted_mb", "virtual_limit_mb", "heap_mb", "containers_per_node"];
    assert_eq!(fields(&advice[0], names), json!([2048, 512, 4300.8, 1536, 4]));
}

#[test]
fn sparks_overhead_is_a_tenth_but_at_least_384_mb() {
    let conf = Scratch::new();
    let defaults =
        conf.write("spark-defaults.conf", "spark.executor.memory 8g\nspark.driver.memory 1g\n");
    let advice = advise(&["--conf", defaults.to_str().unwrap()]);
    let names = ["program", "overhead_mb", "requested_mb", "granted_mb"];
    assert_eq!(fields(&advice[0], names), json!(["spark_executor", 819, 9011, 9216]));
    assert_eq!(fields(&advice[1], names), json!(["spark_driver", 384, 1408, 2048]));
    assert!(advice[0]["warnings"][0].as_str().unwrap().contains("more than 8192 MB"), "{advice}");
    let scaled =
        advise(&["-Dspark.executor.memory=4g", "-Dspark.executor.memoryOverheadFactor=0.25"]);
    assert_eq!(scaled[0]["overhead_mb"], 1024);
}

#[test]
fn a_heap_larger_than_its_container_is_warned_of() {
    let advice = advise(&["-Dmapreduce.map.memory.mb=1024", "-Dmapreduce.map.java.opts=-Xmx2g"]);
    assert!(
        advice[0]["warnings"][0]
            .as_str()
            .unwrap()
            .contains("2048 MB is larger than its container of 1024 MB")
    );
}

#[test]
fn mapreduce_sizes_a_task_from_its_heap_and_its_master_has_a_default_heap() {
    let advice = advise(&[
        "-Dmapreduce.map.java.opts=-Xmx3277m",
        "-Dyarn.app.mapreduce.am.resource.mb=1024",
    ]);
    assert_eq!(fields(&advice[0], ["requested_mb", "granted_mb"]), json!([4097, 5120]));
    assert!(advice[1]["warnings"][0].as_str().unwrap().contains("as large as its container"));
}

#[test]
fn a_run_is_advised_from_its_peak_on_the_node_and_from_a_gateway() {
    let mut node = ScriptedNode::start();
    let id = node.launch(Job::shell("sleep 1000").size(1920, 1));
    let peak = || node.creel.json(&["ps"])[0]["peak_memory_bytes"].as_u64();
    wait_until("it has been measured", || peak() > Some(0));
    node.stop(id);
    node.finished(id);

    let application = id.application().to_string();
    let here = node.creel.json(&["advise", &application]);
    assert_eq!(fields(&here[0], ["suggested_mb", "freed_mb"]), json!([1920, 0]));
    assert!(here[0]["reason"].as_str().unwrap().contains("known to have succeeded"));

    node.creel.stop(Signal::TERM);
    let mut past = Past::of(&node.creel.dir());
    past.add(Task::succeeded(id.application(), 2));
    past.succeed(id.application());
    drop(past);
    node.restart(Signal::TERM);
    let here = node.creel.json(&["advise", &application]);
    assert_eq!(fields(&here[0], ["suggested_mb", "freed_mb"]), json!([1024, 3072]));
    assert_eq!(advise(&[&application, "--node", &node.web()]), here);
}

#[test]
fn a_request_above_the_maximum_is_refused_with_both_numbers() {
    let advise =
        creel::command(["advise", "--memory", "9g", "-Dyarn.scheduler.maximum-allocation-mb=8192"]);
    advise.run().failure().mentions("9216 MB").mentions("8192 MB");
}
