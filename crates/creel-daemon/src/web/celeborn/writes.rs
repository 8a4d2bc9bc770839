//! The requests of Celeborn's REST API that change something. Each must come from an administrator.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use creel_shuffle::master::{Control, Order};
use creel_wire::celeborn::control::WorkerAddress;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Daemon;
use crate::node::Node;
use crate::web::administrators::{handled, require_one};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkerId {
    host: String,
    rpc_port: u16,
    push_port: u16,
    fetch_port: u16,
    replicate_port: u16,
}

#[derive(Deserialize)]
struct Exclusions {
    add: Option<Vec<WorkerId>>,
    remove: Option<Vec<WorkerId>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    event_type: EventType,
    workers: Vec<WorkerId>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "UPPERCASE",
    expecting = "the type must be IMMEDIATELY, DECOMMISSION, DECOMMISSIONTHENIDLE, GRACEFUL, RECOMMISSION or NONE"
)]
enum EventType {
    None,
    #[serde(untagged)]
    Order(Order),
}

#[derive(Deserialize)]
struct Workers {
    workers: Vec<WorkerId>,
}

#[derive(Deserialize)]
struct Applications {
    apps: Vec<String>,
}

#[derive(Deserialize)]
struct Exit {
    r#type: EventType,
}

impl EventType {
    fn order(self) -> Option<Order> {
        match self {
            Self::None => None,
            Self::Order(order) => Some(order),
        }
    }
}

fn names(workers: Vec<WorkerId>) -> Vec<String> {
    let name = |WorkerId { host, rpc_port, push_port, fetch_port, replicate_port }| {
        WorkerAddress { host, rpc_port, push_port, fetch_port, replicate_port }.to_string()
    };
    workers.into_iter().map(name).collect()
}

pub fn of_master(daemon: &Arc<Daemon>) -> Router {
    let exclude = |Exclusions { add, remove }| Control::Exclude {
        add: names(add.unwrap_or_default()),
        remove: names(remove.unwrap_or_default()),
    };
    let order =
        |it: Event| Control::Order { order: it.event_type.order(), workers: names(it.workers) };
    let forget = |it: Workers| Control::ForgetLost { workers: names(it.workers) };
    let delete = |it: Applications| Control::EndApplications { applications: it.apps };
    Router::new()
        .route("/api/v1/workers/exclude", control(exclude))
        .route("/api/v1/workers/events", control(order))
        .route("/api/v1/workers/remove_unavailable", control(forget))
        .route("/api/v1/applications/delete_apps", control(delete))
        .route_layer(from_fn_with_state(daemon.clone(), require_one))
        .with_state(daemon.clone())
}

fn control<T: DeserializeOwned + Send + 'static>(
    meaning: fn(T) -> Control,
) -> MethodRouter<Arc<Daemon>> {
    post(move |State(daemon): State<Arc<Daemon>>, Json(body)| async move {
        let done = async { anyhow::Ok(daemon.shuffle_master()?.control(meaning(body)).await?) };
        match done.await {
            Ok(subjects) => handled(StatusCode::OK, &format!("done for {}", subjects.join(", "))),
            Err(error) => handled(StatusCode::BAD_REQUEST, &error.to_string()),
        }
    })
}

pub fn of_worker(daemon: &Arc<Daemon>, node: &Arc<Node>) -> Router {
    let exit = async |State(node): State<Arc<Node>>, Json(exit): Json<Exit>| match (
        exit.r#type.order().unwrap_or(Order::Graceful),
        &node.shuffle,
    ) {
        (order @ (Order::Decommission | Order::Graceful | Order::Immediately), Some(role)) => {
            role.worker.link().order(order.into());
            handled(StatusCode::OK, &format!("the worker exits by the order {order:?}"))
        }
        _ => handled(
            StatusCode::BAD_REQUEST,
            "the type must be DECOMMISSION, GRACEFUL or IMMEDIATELY",
        ),
    };
    Router::new()
        .route("/api/v1/workers/exit", post(exit))
        .route_layer(from_fn_with_state(daemon.clone(), require_one))
        .with_state(node.clone())
}
