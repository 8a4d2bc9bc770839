//! Stands in for the collectors of the timeline service v2.
//!
//! An application master that publishes to that service waits for a collector on its own node, and
//! tries each entity for half a minute before it gives up. This one answers at once, and stores
//! nothing.

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use creel_model::Settings;
use creel_model::settings::keys::containers::AUX_SERVICES;
use futures_util::StreamExt;

pub const SERVICE: &str = "timeline_collector";

pub fn is_asked_for(settings: &Settings) -> bool {
    settings.get(&AUX_SERVICES).is_ok_and(|names| names.iter().any(|name| name == SERVICE))
}

/// It needs no login, since it neither shows nor keeps anything. Masters have no ticket to give.
pub fn router() -> Router {
    Router::new().route("/ws/v2/timeline/{*rest}", any(discard))
}

/// A client that is answered in the middle of its request would take that for a failure.
async fn discard(body: Body) {
    let mut pieces = body.into_data_stream();
    while let Some(Ok(_)) = pieces.next().await {}
}
