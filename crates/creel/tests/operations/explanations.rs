//! `creel explain`, and the history behind it.

use std::io::{Read, Write};
use std::net::TcpListener;

use creel_testkit::peers::SPARK;
use creel_testkit::{
    Creel, Run, Scratch, Signal, creel, http, interop, long, needs_peer, needs_root, spark,
    wait_until,
};
use creel_wire::yarn::{ResourceType, Visibility};
use serde_json::json;

use crate::killed_for_memory;
use crate::support::{APPLICATION, Job, ScriptedNode, local_file};

#[test]
fn a_kill_is_explained_also_after_a_restart_and_with_no_daemon() {
    needs_root!();
    let mut node = ScriptedNode::start();
    let earlier = killed_for_memory(&mut node);
    let id = killed_for_memory(&mut node).to_string();
    let explain = |creel: &Creel| creel.command(["explain", &id]).run().success();

    let told = explain(&node.creel)
        .mentions("was killed by creel for using more memory than its grant (-104)")
        .mentions("was granted 64 MB and 1 vcore")
        .mentions(&format!("killed {earlier}"))
        .mentions("Ask for 128 MB");
    assert!(node.log(earlier, "creel.log").contains("physical memory used"));
    assert!(
        node.finished(earlier)
            .diagnostics
            .contains(&format!("{}/containers/{earlier}", node.web()))
    );

    node.restart(Signal::KILL);
    assert!(explain(&node.creel).stdout.starts_with(told.stdout.split("\n\n").next().unwrap()));
    let overview = || http::get(&format!("{}/api/overview", node.web())).unwrap().body;
    wait_until("the page recalls the kill", || overview().contains(&format!("killed {earlier}")));
    node.creel.stop(Signal::TERM);
    explain(&node.creel).mentions("Ask for 128 MB");
    assert_eq!(node.creel.json(&["ps", "--all"])[1]["exit_status"], -104);
}

#[test]
fn an_application_is_told_why_its_containers_could_not_start() {
    let mut node = ScriptedNode::start();
    let file = node.scratch.write("vanished.jar", "");
    let resource = local_file(&file, ResourceType::File, Visibility::Application);
    std::fs::remove_file(file).unwrap();
    for _ in 0..2 {
        let id = node.launch(Job::shell("true").link("job.jar", resource.clone()));
        assert_eq!(node.finished(id).exit_status, -1000);
    }
    let explain = node.creel.command(["explain", &APPLICATION.to_string()]);
    explain.run().success().mentions("vanished.jar");
}

#[test]
fn a_gateway_gathers_an_application_from_the_nodes_that_its_resource_manager_lists() {
    needs_root!();
    let mut nodes = [ScriptedNode::start(), ScriptedNode::start()];
    let killed = killed_for_memory(&mut nodes[0]);
    // Each scripted manager numbers from the same start, so the second node skips a number.
    nodes[1].manager.grant(&Job::shell("true"));
    let running = nodes[1].running("sleep 1000");

    let manager = TcpListener::bind("127.0.0.1:0").unwrap();
    let (conf, address) = (Scratch::new(), manager.local_addr().unwrap());
    let listed = [nodes[0].web(), nodes[1].web(), "http://127.0.0.1:1".into()]
        .map(|url| json!({ "nodeHTTPAddress": url.trim_start_matches("http://") }));
    std::thread::spawn(move || {
        for mut client in manager.incoming().flatten().take(4) {
            assert!(client.read(&mut [0; 4096]).unwrap() > 0);
            write!(client, "HTTP/1.0 200 OK\r\n\r\n{}", json!({ "nodes": { "node": listed } }))
                .unwrap();
        }
    });

    let mut explain = creel::command(["explain", &killed.application().to_string()]);
    explain.arg(format!("-Dyarn.resourcemanager.webapp.address={address}"));
    explain.run().success().mentions("1 of 3 nodes");
    explain.arg("--conf").arg(&*conf);
    let told =
        explain.run().success().mentions(&format!("{killed} was killed")).mentions("1 of 3 nodes");
    let first = nodes[0].web().replace("http://", "Its node is ");
    told.mentions(&running.to_string()).mentions(&first);
}

#[test]
fn the_time_that_a_container_waited_for_the_cpu_is_told() {
    needs_root!();
    let has_v2 = std::fs::read_to_string("/proc/self/cgroup").unwrap().contains("0::");
    let kernel_counts_it = has_v2 && std::fs::read("/proc/pressure/cpu").is_ok();
    let mut node = ScriptedNode::start();
    // Two processes on one core, each until it has had a second of it.
    let spin = "taskset -c 0 sh -c 'ulimit -t 1; while :; do :; done'";
    let id = node.launch(Job::shell(&format!("{spin} & {spin}; wait")));
    node.finished(id);

    let story = node.creel.json(&["explain", &id.to_string()]);
    let waited = story["containers"][id.to_string()]["stalls"]["cpu_seconds"].as_f64();
    assert_eq!(waited > Some(0.1), kernel_counts_it, "{story}");
    let told = node.creel.command(["explain", &id.to_string()]).run().success().stdout;
    assert_eq!(told.contains(" s for CPU"), kernel_counts_it, "{told}");
}

#[test]
fn an_unknown_or_malformed_id_gets_one_line() {
    let dir = Scratch::new();
    let explain = |id| creel::command(["explain", id, "--dir"]).arg(&*dir).run().failure();
    explain("application_1_0001").mentions("there is no record of application_1_0001");
    explain("job_1").mentions("is not an id of the form application_");
}

#[test]
fn the_setting_that_explain_suggests_makes_a_killed_spark_job_pass() {
    long!();
    needs_root!();
    let spark = needs_peer!(SPARK);
    let dir = Scratch::new();
    let submit = |settings: &[&str]| {
        let mut up = creel::command(["up", "--dir"]);
        up.arg(&*dir).arg("--").arg(spark.home.join("bin/spark-submit")).args(spark::small());
        up.args(spark::conf_options(&["spark.executor.instances=1", "spark.task.maxFailures=1"]));
        up.args(spark::conf_options(settings)).arg(interop("operations/hungry.py"));
        spark::set_environment(&spark, &mut up);
        up.run()
    };

    let log = submit(&[]).failure().mentions("physical memory used").stderr;
    let id = log.split_whitespace().find(|word| word.starts_with("application_")).unwrap();
    let id = id.trim_end_matches(|c: char| !c.is_ascii_digit());
    let told = creel::command(["explain", id, "--dir"]).arg(&*dir).run().success();
    let told = told.mentions("This Spark executor").mentions("more memory than its grant").stdout;
    let setting =
        told.lines().map(str::trim).find(|line| line.starts_with("spark.executor.memoryOverhead="));

    submit(&[setting.unwrap()]).success().mentions("held 1000 MB");
}
