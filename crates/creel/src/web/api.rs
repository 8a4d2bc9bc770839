//! The JSON behind the web page, and behind `creel explain` on a gateway.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use creel_containers::ContainerLogs;
use serde_json::{Value, json};

use crate::daemon::status::Status;
use crate::daemon::{Asker, Daemon};
use crate::history::explanation;
use crate::history::story::{Id, Story};

const TAIL_BYTES: u64 = 4096;
const MAX_LOGS_SHOWN: usize = 20;

type Shared = State<Arc<Daemon>>;
type Reply<T> = Result<Json<T>, (StatusCode, String)>;

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/api/status", get(status))
        .route("/api/overview", get(overview))
        .route("/api/stories/{id}", get(story))
        .route("/api/explanations/{id}", get(explanation))
}

fn failed(error: impl Into<anyhow::Error>) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
}

fn parse(id: &str) -> Result<Id, (StatusCode, String)> {
    id.parse().map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}")))
}

/// These routes know no visitor's name, so under access lists they show no job's output at all.
fn guards_logs(daemon: &Daemon) -> bool {
    daemon.nodes.iter().any(|node| node.guards_logs)
}

async fn status(State(daemon): Shared) -> Json<Status> {
    Json(daemon.status())
}

async fn overview(State(daemon): Shared) -> Reply<Value> {
    let containers = daemon.containers(Asker::Visitor, true).await.map_err(failed)?;
    let (load, decisions) = (daemon.history.recent_load(), daemon.history.recent_decisions());
    Ok(Json(json!({ "load": load, "containers": containers, "decisions": decisions })))
}

/// An empty story is no error: a gateway asks every node, and most never saw the application.
async fn story(State(daemon): Shared, Path(id): Path<String>) -> Reply<Story> {
    let id = parse(&id)?;
    let mut story = daemon
        .read_history(Asker::Visitor, move |folder| Story::read(folder, id))
        .await
        .map_err(failed)?;
    if guards_logs(&daemon) {
        // Unless the node itself ended a container, its diagnostics quote the job's output.
        let quoting = story.containers.values_mut().filter(|it| it.killed_ms().is_none());
        quoting.for_each(|container| container.diagnostics.clear());
    }
    Ok(Json(story))
}

async fn explanation(State(daemon): Shared, Path(id): Path<String>) -> Reply<Value> {
    let logs = match parse(&id)? {
        Id::Container(container) if !guards_logs(&daemon) => daemon.logs(container),
        _ => None,
    };
    let Json(story) = story(State(daemon), Path(id.clone())).await?;
    if story.is_empty() {
        return Err((StatusCode::NOT_FOUND, format!("this machine has no record of {id}")));
    }
    let logs = tokio::task::spawn_blocking(move || logs.as_ref().map(tails).unwrap_or_default());
    let logs = logs.await.map_err(failed)?;
    Ok(Json(json!({ "explanation": explanation::explain(&story), "story": story, "logs": logs })))
}

fn tails(logs: &ContainerLogs) -> Vec<Value> {
    let mut files = logs.files();
    files.retain(|file| file.bytes > 0);
    // What the job said matters more than how it was started.
    files.sort_by_key(|file| file.name.ends_with(".sh"));
    files.truncate(MAX_LOGS_SHOWN);
    let describe = |file: creel_containers::LogFile| {
        let tail = logs.tail(&file.name, TAIL_BYTES).unwrap_or_else(|error| error.to_string());
        json!({ "name": file.name, "bytes": file.bytes, "tail": tail })
    };
    files.into_iter().map(describe).collect()
}
