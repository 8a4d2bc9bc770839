//! Serves each application's own web pages under `/proxy/<application>/`.
//!
//! Engines put that prefix before every link, so their pages work only through here.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{HOST, LOCATION};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use creel_model::ApplicationId;
use creel_net::{Conn, Listener, Server, http};
use creel_wire::yarn_scheduler::{ApplicationReport, ApplicationState};

use super::driver::{Driver, proxy_base};
use super::reports::Reporter;

/// Until the first byte of an application's answer.
const ANSWER_TIME: Duration = Duration::from_secs(60);

type ForwardError = Box<dyn std::error::Error + Send + Sync>;

pub fn serve(listener: Listener, driver: Arc<Driver>) -> io::Result<Server> {
    http::serve(listener, None, Router::new().fallback(answer).with_state(driver), 2 * ANSWER_TIME)
}

async fn answer(State(driver): State<Arc<Driver>>, request: Request) -> Response {
    let target = request.uri().path_and_query().map_or("", |target| target.as_str()).to_owned();
    let Some((id, rest)) = split_target(&target) else {
        return (StatusCode::NOT_FOUND, "Applications are at /proxy/<id>/\n").into_response();
    };
    let report = driver.with(|cluster, now| {
        let reporter = Reporter { driver: &driver, cluster, now };
        cluster.application(id).map(|it| (reporter.application(it), it.kills.clone()))
    });
    let (report, kills) = match report {
        Ok(report) => report,
        Err(refusal) => return (StatusCode::NOT_FOUND, refusal.to_string()).into_response(),
    };
    let base = proxy_base(id);
    match origin(&report) {
        None => summary(id, &report, kills).into_response(),
        // Relative links need the slash.
        Some(_) if !rest.starts_with('/') => {
            Redirect::temporary(&format!("{base}/{rest}")).into_response()
        }
        Some(origin) => {
            let forwarded =
                tokio::time::timeout(ANSWER_TIME, forward(&origin, &base, rest, request));
            forwarded.await.unwrap_or_else(|late| Err(late.into())).unwrap_or_else(|error| {
                let reason = format!("{id} does not answer at {origin}: {error}\n");
                (StatusCode::BAD_GATEWAY, reason).into_response()
            })
        }
    }
}

fn split_target(target: &str) -> Option<(ApplicationId, &str)> {
    let target = target.strip_prefix("/proxy/")?;
    // `AmIpFilter` adds this when it sends a direct visitor here.
    let target = target.strip_prefix("redirect/").unwrap_or(target);
    let (id, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
    Some((id.parse().ok()?, rest))
}

/// Where a running application serves plain HTTP. Masters may leave the scheme out.
fn origin(report: &ApplicationReport) -> Option<Uri> {
    let url = report.original_tracking_url.as_str();
    let url = url.strip_prefix("http://").unwrap_or(url);
    let is_served = report.state() == ApplicationState::Running && url != "N/A";
    format!("http://{url}").parse().ok().filter(|_| is_served && !url.contains("://"))
}

fn summary(id: ApplicationId, report: &ApplicationReport, kills: Option<(u32, String)>) -> String {
    let ApplicationReport { name, diagnostics, original_tracking_url, .. } = report;
    let (state, status) = (report.state(), report.final_status());
    let kills =
        kills.map(|(count, why)| format!("Containers killed: {count}. The first:\n{why}\n"));
    let kills = kills.unwrap_or_default();
    format!(
        "{id} ({name})\nState: {state:?}\nFinal status: {status:?}\n{kills}\
         Its own page: {original_tracking_url}\n\n{diagnostics}\n"
    )
}

async fn forward(
    origin: &Uri,
    base: &str,
    rest: &str,
    mut request: Request,
) -> Result<Response, ForwardError> {
    let authority = origin.authority().ok_or("it has no host")?;
    let host = authority.host().trim_matches(['[', ']']);
    let conn = Conn::connect((host, authority.port_u16().unwrap_or(80))).await?;
    *request.uri_mut() = if rest == "/" { origin.path() } else { rest }.parse()?;
    request.headers_mut().insert(HOST, authority.as_str().parse()?);
    let mut response = http::send(conn, request).await?;
    if let Some(location) = response.headers_mut().get_mut(LOCATION)
        && let Some(moved) = relocate(location.to_str()?, authority.as_str(), base)
    {
        *location = HeaderValue::try_from(moved)?;
    }
    Ok(response.map(Body::new))
}

/// Keeps a redirect to one of the application's own pages behind the proxy.
fn relocate(location: &str, authority: &str, base: &str) -> Option<String> {
    let path = location.strip_prefix(&format!("http://{authority}")).unwrap_or(location);
    let path = path.strip_prefix(base).unwrap_or(path);
    (path.starts_with('/') && !path.starts_with("//")).then(|| format!("{base}{path}"))
}

#[cfg(test)]
mod tests {
    use creel_model::{Events, Settings};
    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::SchedulerConfig;

    #[test]
    fn only_redirects_to_the_application_itself_gain_the_prefix() {
        let moved = |location| relocate(location, "host:4040", "/proxy/a");
        for own in ["http://host:4040/jobs/", "/jobs/", "http://host:4040/proxy/a/jobs/"] {
            assert_eq!(moved(own).as_deref(), Some("/proxy/a/jobs/"), "{own}");
        }
        for other in ["http://host:40400/logs", "//host/logs", "jobs/"] {
            assert_eq!(moved(other), None, "{other}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_visitor_stays_at_most_120_s_without_a_reply() {
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let config = SchedulerConfig::from_settings(&Settings::default()).unwrap();
        let driver = Arc::new(Driver::new(config, address, Events::discard()));
        let mut silent = Conn::connect(address).await.unwrap();
        let start = tokio::time::Instant::now();
        let _server = serve(listener, driver).unwrap();
        assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(start.elapsed().as_secs(), 120);
    }
}
