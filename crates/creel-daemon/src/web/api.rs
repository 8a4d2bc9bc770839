//! The JSON behind the web page, and behind `creel explain` on a gateway.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use creel_containers::ContainerLogs;
use creel_history::applications::{self, ApplicationSummary};
use creel_history::listing::{self, ContainerSummary};
use creel_history::story::{Id, Moment, Story};
use creel_history::{Journals, Load, explanation, usage};
use creel_net::Identity;
use serde::{Deserialize, Serialize};

use crate::Daemon;
use crate::status::Status;

const TAIL_BYTES: u64 = 4096;
const MAX_LOGS_SHOWN: usize = 20;

type DaemonState = State<Arc<Daemon>>;
/// Present only behind a login.
type Visitor = Option<Extension<Identity>>;
type Reply = Result<Response, (StatusCode, String)>;

#[derive(Serialize)]
struct Overview {
    load: Vec<Load>,
    applications: Vec<ApplicationSummary>,
    containers: Vec<ContainerSummary>,
    decisions: Vec<Moment>,
}

#[derive(Serialize)]
struct Explained {
    explanation: String,
    story: Story,
    logs: Vec<LogTail>,
    /// Whether the log pages have those in full.
    has_log_pages: bool,
    /// The application's own page.
    tracking_url: Option<String>,
}

#[derive(Deserialize)]
struct Period {
    since_ms: u64,
}

#[derive(Serialize)]
struct LogTail {
    name: String,
    bytes: u64,
    tail: String,
}

#[derive(Debug, thiserror::Error)]
#[error("this machine has no record of {0}")]
struct NoRecord(Id);

pub fn routes() -> Router<Arc<Daemon>> {
    Router::new()
        .route("/api/status", get(status))
        .route("/api/overview", get(overview))
        .route("/api/usage", get(usage))
        .route("/api/stories/{id}", get(story))
        .route("/api/explanations/{id}", get(explanation))
}

fn failed(error: impl Into<anyhow::Error>) -> (StatusCode, String) {
    let error = error.into();
    let is_unknown = error.is::<NoRecord>();
    let status = if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
    (status, format!("{error:#}"))
}

fn parse(id: &str) -> Result<Id, (StatusCode, String)> {
    id.parse().map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}")))
}

/// Whose jobs' output a visitor is shown.
#[derive(Debug)]
enum View {
    Everyones,
    Own(String),
    Nobodys,
}

impl View {
    /// Under access lists, a name counts only if a login has proven it.
    async fn of(daemon: &Daemon, visitor: Visitor) -> Self {
        let guarded = daemon.nodes.iter().find(|node| !node.log_access.is_open());
        let Some(node) = guarded else { return Self::Everyones };
        let Some(Extension(Identity::User(name))) = visitor else { return Self::Nobodys };
        if node.log_access.is_administrator(&name).await {
            Self::Everyones
        } else {
            Self::Own(name)
        }
    }

    async fn of_lists(daemon: &Daemon, visitor: Visitor) -> Self {
        let filters_lists = daemon.nodes.iter().any(|node| node.log_access.filters_lists);
        if filters_lists { Self::of(daemon, visitor).await } else { Self::Everyones }
    }

    fn covers(&self, owner: &str) -> bool {
        matches!(self, Self::Everyones) || matches!(self, Self::Own(name) if name == owner)
    }
}

async fn status(State(daemon): DaemonState) -> Json<Status> {
    Json(daemon.status())
}

/// Makes the whole reply on the history's reader thread, so that a visitor who waits in its queue
/// holds no memory.
async fn from_history<T: Serialize>(
    daemon: Arc<Daemon>,
    page: String,
    read: impl FnOnce(&Daemon, &mut Journals) -> anyhow::Result<T> + Send + 'static,
) -> Reply {
    let history = daemon.history.clone();
    let body =
        history.reply_to_visitor(page, move |past| Ok(serde_json::to_vec(&read(&daemon, past)?)?));
    Ok(([(CONTENT_TYPE, "application/json")], body.await.map_err(failed)?).into_response())
}

async fn overview(State(daemon): DaemonState, visitor: Visitor) -> Reply {
    let view = View::of_lists(&daemon, visitor).await;
    from_history(daemon, format!("overview {view:?}"), move |daemon, past| {
        let mut containers = listing::with_finished(daemon.containers(true), past)?;
        containers.retain(|container| view.covers(&container.user));
        let mut applications = applications::list(&containers, past)?;
        applications.retain(|application| view.covers(&application.user));
        // Decisions name everyone's containers.
        let decisions = matches!(view, View::Everyones).then(|| daemon.history.recent_decisions());
        let (load, decisions) = (daemon.history.recent_load(), decisions.unwrap_or_default());
        Ok(Overview { load, applications, containers, decisions })
    })
    .await
}

async fn usage(
    State(daemon): DaemonState,
    Query(Period { since_ms }): Query<Period>,
    visitor: Visitor,
) -> Reply {
    let view = View::of_lists(&daemon, visitor).await;
    from_history(daemon, format!("usage {since_ms} {view:?}"), move |_, past| {
        let mut usage = usage::read(past, since_ms)?;
        usage.retain(|_, application| view.covers(&application.user));
        Ok(usage)
    })
    .await
}

/// An empty story is no error: a gateway asks every node, and most never saw the application.
async fn story(State(daemon): DaemonState, Path(id): Path<String>, visitor: Visitor) -> Reply {
    let (id, view) = (parse(&id)?, View::of(&daemon, visitor).await);
    let page = format!("story {id} {view:?}");
    from_history(daemon, page, move |_, past| visible_story(&view, past, id)).await
}

fn visible_story(view: &View, past: &mut Journals, id: Id) -> anyhow::Result<Story> {
    let mut story = Story::read(past, id)?;
    let hidden = story.containers.values_mut().filter(|it| !view.covers(&it.user));
    // Unless the node itself ended a container, its diagnostics quote the job's output.
    let quoting = hidden.filter(|it| it.killed_ms().is_none());
    quoting.for_each(|container| container.diagnostics.clear());
    Ok(story)
}

async fn explanation(
    State(daemon): DaemonState,
    Path(id): Path<String>,
    visitor: Visitor,
) -> Reply {
    let (id, view) = (parse(&id)?, View::of(&daemon, visitor).await);
    let container = if let Id::Container(container) = id { Some(container) } else { None };
    let known = container.and_then(|it| daemon.logs(it));
    let has_log_pages = known.is_some();
    let logs =
        known.or_else(|| Some(ContainerLogs::left_in(daemon.earlier_log_dirs.clone(), container?)));
    let logs = logs.filter(|logs| view.covers(&logs.user));
    let tracking_url =
        daemon.resource_manager.as_ref().map(|it| format!("{it}/proxy/{}/", id.application()));
    // Logs are not read on the history's reader thread, where a hung log disk would block every
    // page.
    let logs = tokio::task::spawn_blocking(move || logs.as_ref().map(tails).unwrap_or_default());
    let logs = logs.await.map_err(failed)?;
    from_history(daemon, format!("explanation {id} {view:?}"), move |_, past| {
        let story = visible_story(&view, past, id)?;
        anyhow::ensure!(!story.is_empty(), NoRecord(id));
        Ok(Explained {
            explanation: explanation::explain(&story),
            story: story.without_briefs(),
            logs,
            has_log_pages,
            tracking_url,
        })
    })
    .await
}

fn tails(logs: &ContainerLogs) -> Vec<LogTail> {
    let mut files = logs.files();
    files.retain(|file| file.bytes > 0);
    // What the job said matters more than how it was started.
    files.sort_by_key(|file| file.name.ends_with(".sh"));
    files.truncate(MAX_LOGS_SHOWN);
    let describe = |file: creel_containers::LogFile| {
        let tail = logs.tail(&file.name, TAIL_BYTES).unwrap_or_else(|error| error.to_string());
        LogTail { name: file.name, bytes: file.bytes, tail }
    };
    files.into_iter().map(describe).collect()
}
