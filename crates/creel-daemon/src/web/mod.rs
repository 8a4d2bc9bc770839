//! A daemon's HTTP port. Only an administrator can change anything there.

pub mod administrators;
mod api;
mod celeborn;
mod jmx;
mod metrics;
mod monitoring;
mod orders;
mod page;
pub mod protection;

use std::sync::Arc;
use std::time::Duration;

use creel_net::{Listener, Server};

pub use self::protection::Protection;
use crate::Daemon;
use crate::node::Node;

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until the server is dropped.
pub fn serve(
    listener: Listener,
    daemon: &Arc<Daemon>,
    node: Option<&Arc<Node>>,
) -> std::io::Result<Server> {
    let own = api::routes().merge(monitoring::routes()).with_state(daemon.clone());
    let mut routes = own.merge(page::routes()).merge(celeborn::routes(daemon, node));
    if let Some(node) = node {
        routes = routes.merge(orders::routes(daemon, node));
    }
    if let Some(role) = node.and_then(|node| node.containers.as_ref()) {
        routes = routes.merge(creel_yarn::web::router(role.yarn.clone()));
    }
    let Protection { tls, login } = node.map(|node| node.web.clone()).unwrap_or_default();
    // This covers every route so far.
    if let Some(login) = login {
        routes = login.guard(routes);
    }
    let containers = node.and_then(|node| node.containers.as_ref());
    if containers.is_some_and(|role| role.yarn.collects_timelines()) {
        routes = routes.merge(creel_yarn::timeline::router());
    }
    creel_net::http::serve(listener, tls.map(|tls| tls.config), routes, REPLY_TIMEOUT)
}
