//! The route by which an administrator switches or drains a node from afar.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};

use super::administrators::{handled, require_one};
use crate::Daemon;
use crate::node::{Node, NodeOrder};

pub fn routes(daemon: &Arc<Daemon>, node: &Arc<Node>) -> Router {
    let obey = async |State(node): State<Arc<Node>>, Json(order): Json<NodeOrder>| {
        if order.overcommit.or(order.kills).or(order.drain).is_some() {
            tracing::info!("an administrator orders {}", serde_json::json!(order));
        }
        match node.obey(order).await {
            Ok(drain) => Json(drain).into_response(),
            Err(error) => handled(StatusCode::BAD_REQUEST, &format!("{error:#}")),
        }
    };
    Router::new()
        .route("/api/orders", post(obey))
        .route_layer(from_fn_with_state(daemon.clone(), require_one))
        .with_state(node.clone())
}
