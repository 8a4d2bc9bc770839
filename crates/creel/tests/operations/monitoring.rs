//! Metrics and health routes, and the dashboard and rules that read them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use creel_testkit::{Creel, Run, Scratch, Signal, http, needs_root, wait_until, workspace};
use serde_json::Value;

use crate::support::{Job, ScriptedNode};
use crate::{has, killed_for_memory};

pub fn get(creel: &Creel, path: &str) -> http::Reply {
    http::get(&format!("{}{path}", creel.status()["http"].as_str().unwrap())).unwrap()
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules() {
    if !has("promtool") {
        return;
    }
    let up = Creel::up().arg("--nodes=2").start();
    let scratch = Scratch::new();
    let lint = |path| {
        let metrics = scratch.write("metrics", get(&up, path).body);
        Command::new("sh").args(["-c", r#"promtool check metrics < "$0""#]).arg(metrics).run()
    };
    lint("/metrics").success();
    // Celeborn's own names are camel case, which parses but is frowned on.
    let frowns = lint("/metrics/prometheus").stderr;
    assert!(frowns.lines().all(|line| line.starts_with("metrics_")), "{frowns}");
    let rules = workspace().join("packaging/monitoring/alerts.yml");
    Command::new("promtool").args(["check", "rules"]).arg(rules).run().success();
}

#[test]
fn every_metric_that_the_dashboard_and_the_rules_name_exists() {
    let up = Creel::up().start();
    let metrics = get(&up, "/metrics").body;
    for file in ["dashboard.json", "alerts.yml"] {
        let text = fs::read_to_string(workspace().join("packaging/monitoring").join(file)).unwrap();
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let named: Vec<_> = words.filter(|word| word.starts_with("creel_")).collect();
        assert!(!named.is_empty());
        named
            .iter()
            .for_each(|name| assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}"));
    }
    assert!(
        get(&up, "/metrics/prometheus")
            .body
            .contains("metrics_WorkerCount_Value{role=\"Master\"} 1\n")
    );
    assert!(get(&up, "/metrics/prometheus").body.contains("metrics_ActiveConnectionCount_Count{"));
    assert!(get(&up, "/metrics/json").body.contains(r#""name":"RegisteredShuffleCount""#));
}

#[test]
fn metrics_follow_what_containers_do() {
    needs_root!();
    let mut node = ScriptedNode::start();
    killed_for_memory(&mut node);
    node.running("sleep 1000");
    let (metrics, id) =
        (get(&node.creel, "/metrics").body, node.creel.status()["nodes"][0]["id"].to_string());
    for line in [
        "creel_containers_finished_total{status=\"-104\"} 1".to_owned(),
        format!("creel_containers_running{{node={id}}} 1"),
        format!("creel_memory_granted_bytes{{node={id}}} {}", 256 << 20),
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} is not in\n{metrics}");
    }
    assert!(metrics.contains("\ncreel_containers_started_total 2\n"), "{metrics}");
}

#[test]
fn a_node_without_its_resource_manager_is_healthy_but_not_ready() {
    let up = Creel::up().start();
    wait_until("the cluster is ready", || get(&up, "/ready").status == 200);

    let mut alone = ScriptedNode::plan()
        .set("yarn.resourcemanager.resource-tracker.address", "127.0.0.1:1")
        .spawn();
    alone.creel.process.wait_for_line("has started");
    assert_eq!(get(&alone.creel, "/health").status, 200);
    let ready = get(&alone.creel, "/ready");
    assert_eq!(
        (ready.status, ready.body.as_str()),
        (503, "not registered with a ResourceManager\n")
    );
}

#[test]
fn a_json_log_has_one_object_to_a_line_and_names_what_a_decision_concerns() {
    let mut node = ScriptedNode::plan().set("creel.log.format", "json").start();
    let id = node.launch(Job::shell(r#"printf 'two\n"lines"' >&2; exit 3"#));
    node.creel.process.wait_for_line("container.finished");

    let log = node.creel.stop(Signal::TERM).stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let end = lines.iter().find(|line| line["kind"] == "container.finished").unwrap();
    assert_eq!(end["container"], id.to_string());
    assert_eq!(end["application"], id.application().to_string());
    assert!(["timestamp", "level", "message"].iter().all(|field| end[field].is_string()), "{end}");
}

#[test]
fn an_unhealthy_node_says_why_on_its_health_route() {
    let plan = ScriptedNode::plan();
    let script = plan.scratch().write("check", "#!/bin/sh\necho ERROR the fan has stopped\n");
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let node = plan.set("yarn.nodemanager.health-checker.script.path", script.display()).start();
    wait_until("the script has run", || get(&node.creel, "/health").status == 503);
    assert!(get(&node.creel, "/health").body.contains("the fan has stopped"));
    let ready = get(&node.creel, "/ready");
    assert!(ready.status == 503 && ready.body.contains("the fan has stopped"), "{ready:?}");
}
