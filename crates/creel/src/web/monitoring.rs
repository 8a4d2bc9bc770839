//! The routes that monitoring systems and load balancers poll.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::metrics;
use crate::daemon::Daemon;
use crate::history::now_ms;

const PROMETHEUS: [(axum::http::HeaderName, &str); 1] =
    [(CONTENT_TYPE, "text/plain; version=0.0.4")];

type Shared = State<Arc<Daemon>>;

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/metrics", get(|daemon| async { (PROMETHEUS, metrics::own(&readings(daemon))) }))
        .route(
            "/metrics/prometheus",
            get(|daemon| async { (PROMETHEUS, metrics::with_celeborns(&readings(daemon))) }),
        )
        .route(
            "/metrics/json",
            get(|daemon| async { Json(metrics::celeborn_json(&readings(daemon), now_ms())) }),
        )
        .route("/health", get(health))
        .route("/ready", get(ready))
}

fn readings(State(daemon): Shared) -> Value {
    let mut readings = json!(daemon.status());
    if daemon.nodes.iter().any(|node| node.containers.is_some()) {
        let endings = daemon.history.endings().into_iter();
        readings["endings"] =
            endings.map(|(status, count)| json!({ "status": status, "count": count })).collect();
        readings["load"] = json!(daemon.history.recent_load().last().copied().unwrap_or_default());
    }
    readings
}

async fn health(State(daemon): Shared) -> (StatusCode, String) {
    let healths =
        daemon.nodes.iter().flat_map(|node| &node.containers).map(|role| role.containers.health());
    verdict(healths.filter(|health| !health.healthy).map(|health| health.report).collect())
}

/// Whether new work can reach every role.
async fn ready(State(daemon): Shared) -> (StatusCode, String) {
    let mut obstacles = Vec::new();
    for role in daemon.nodes.iter().flat_map(|node| &node.containers) {
        obstacles.extend(role.containers.summary().refusing);
        if !role.yarn.status().registered {
            obstacles.push("not registered with a ResourceManager".into());
        }
    }
    for role in daemon.nodes.iter().flat_map(|node| &node.shuffle) {
        if role.worker.link().status().master.is_none() {
            obstacles.push("not in touch with a shuffle master".into());
        }
    }
    verdict(obstacles)
}

fn verdict(obstacles: Vec<String>) -> (StatusCode, String) {
    match obstacles.is_empty() {
        true => (StatusCode::OK, "ok\n".into()),
        false => (StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n"),
    }
}
