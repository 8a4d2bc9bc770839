//! The routes that monitoring systems and load balancers poll.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use creel_history::History;
use creel_linux::machine::epoch_ms;
use creel_shuffle::master::Master;

use super::metrics::{self, Readings};
use crate::Daemon;

const PROMETHEUS: [(axum::http::HeaderName, &str); 1] =
    [(CONTENT_TYPE, "text/plain; version=0.0.4")];

type DaemonState = State<Arc<Daemon>>;

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/metrics", get(|daemon| async { (PROMETHEUS, metrics::own(&readings(daemon))) }))
        .route(
            "/metrics/prometheus",
            get(|daemon| async { (PROMETHEUS, metrics::with_celeborns(&readings(daemon))) }),
        )
        .route(
            "/metrics/json",
            get(|daemon| async { Json(metrics::celeborn_json(&readings(daemon), epoch_ms())) }),
        )
        .route("/jmx", get(jmx))
        .route("/health", get(health))
        .route("/ready", get(ready))
}

async fn jmx(
    daemon: DaemonState,
    Query(query): Query<HashMap<String, String>>,
) -> Json<serde_json::Value> {
    Json(super::jmx::beans(&readings(daemon), query.get("qry").map(String::as_str)))
}

fn readings(State(daemon): DaemonState) -> Readings {
    let runs_containers = daemon.nodes.iter().any(|node| node.containers.is_some());
    let history = runs_containers.then_some(&daemon.history);
    Readings {
        status: daemon.status(),
        load: history.map(|it| it.recent_load().pop().unwrap_or_default()),
        counters: history.map(History::counters),
    }
}

/// Whether every role could work if it were given some. A drain or a lost peer is no fault.
async fn health(State(daemon): DaemonState) -> (StatusCode, String) {
    let mut faults = Vec::from_iter(master_fault(&daemon));
    for node in &daemon.nodes {
        let health = node.containers.as_ref().map(|role| role.containers.health());
        faults.extend(health.filter(|health| !health.healthy).map(|health| health.report));
        faults.extend(node.shuffle.as_ref().and_then(|role| role.worker.fault()));
    }
    verdict(faults)
}

/// Whether new work can reach every role. A master needs no worker for that, since workers may
/// find it only through a load balancer that waits for this answer.
async fn ready(State(daemon): DaemonState) -> (StatusCode, String) {
    let mut obstacles = Vec::from_iter(daemon.master.as_ref().and_then(Master::obstacle));
    for role in daemon.nodes.iter().flat_map(|node| &node.containers) {
        let (summary, yarn) = (role.containers.summary(), role.yarn.status());
        let sickness = (!summary.health.healthy).then_some(summary.health.report);
        obstacles.extend(summary.refusing.or(sickness));
        if !yarn.registered {
            obstacles.push("not registered with a ResourceManager".into());
        } else if let Some(problem) = yarn.problem {
            obstacles.push(format!("not in touch with the ResourceManager: {problem}"));
        }
    }
    for role in daemon.nodes.iter().flat_map(|node| &node.shuffle) {
        obstacles.extend(role.worker.obstacles());
    }
    verdict(obstacles)
}

fn master_fault(daemon: &Daemon) -> Option<String> {
    Some(daemon.master.as_ref()?.fault()?.to_string())
}

fn verdict(obstacles: Vec<String>) -> (StatusCode, String) {
    match obstacles.is_empty() {
        true => (StatusCode::OK, "ok\n".into()),
        false => (StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n"),
    }
}
