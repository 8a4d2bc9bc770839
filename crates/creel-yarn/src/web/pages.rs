//! The log pages under `/node/containerlogs`.

use std::fmt::Write;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Redirect, Response};
use bytes::Bytes;
use creel_model::{ByteSize, ContainerId};
use creel_net::Identity;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::HttpError;
use super::access::logs_for;
use super::log_file::{self, Excerpt};
use crate::node::NodeManager;

const TAIL_BYTES: i64 = 4096;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Deserialize)]
pub(super) struct Window {
    start: Option<i64>,
    end: Option<i64>,
}

pub(super) async fn index(
    State(node): State<NodeManager>,
    Path((container, user)): Path<(String, String)>,
    visitor: Identity,
) -> Result<Response, HttpError> {
    let id = container.parse()?;
    let files = match logs_for(&visitor, &node, id).await {
        Ok(logs) => log_file::list(logs).await,
        Err(refusal) => return moved_or(refusal, &node, id, &user, ""),
    };
    let mut html = head("Logs", id);
    for file in files {
        let tail = link(id, &user, &file.name, &visitor, &format!("start=-{TAIL_BYTES}"));
        let name = escape_text(&file.name);
        let _ = write!(html, "<p><a href=\"{tail}\">{name}</a> ({})</p>", ByteSize(file.bytes));
    }
    Ok(page(html.into()))
}

pub(super) async fn log(
    State(node): State<NodeManager>,
    Path((container, user, file)): Path<(String, String, String)>,
    Query(Window { start, end }): Query<Window>,
    visitor: Identity,
) -> Result<Response, HttpError> {
    let (id, start) = (container.parse()?, start.unwrap_or(-TAIL_BYTES));
    let logs = match logs_for(&visitor, &node, id).await {
        Ok(logs) => logs,
        Err(refusal) => {
            let rest = format!("/{}?start={start}", encode(&file));
            return moved_or(refusal, &node, id, &user, &rest);
        }
    };
    let excerpt = Excerpt::open(logs, &file, start, end.unwrap_or(i64::MAX)).await?;
    let mut html = head(&file, id);
    let (shown, total) = (excerpt.range.end - excerpt.range.start, excerpt.total_bytes);
    if shown < total {
        let whole = link(id, &user, &file, &visitor, "start=0");
        let _ = write!(html, "<p>{shown} of {total} bytes. <a href=\"{whole}\">Show all</a></p>");
    }
    // A browser drops the first newline in `pre`.
    Ok(page(excerpt.between(html + "<pre>\n", "</pre>".to_owned(), escape)))
}

/// Logs that have been uploaded are at the log server, under the path that Hadoop's expects.
fn moved_or(
    refusal: HttpError,
    node: &NodeManager,
    id: ContainerId,
    user: &str,
    rest: &str,
) -> Result<Response, HttpError> {
    match (&refusal, &node.shared.config.web.log_server) {
        (HttpError::NotFound(_), Some(server)) => {
            let (server, node) = (server.trim_end_matches('/'), &node.shared.id);
            let target = format!("{server}/{node}/{id}/{id}/{}{rest}", encode(user));
            Ok(Redirect::temporary(&target).into_response())
        }
        _ => Err(refusal),
    }
}

fn head(what: &str, id: ContainerId) -> String {
    let (title, application) = (escape_text(&format!("{what} of {id}")), id.application());
    format!(
        "<!doctype html><meta charset=\"utf-8\"><meta name=\"color-scheme\" content=\"light dark\">\
         <meta name=\"viewport\" content=\"width=device-width\"><title>{title}</title><h1>{title}</h1>\
         <p><a href=\"/containers/{id}\">What happened to it</a>, \
         and to <a href=\"/applications/{application}\">{application}</a></p>"
    )
}

/// Jobs write what these pages show, so nothing in them may run or load.
fn page(body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'"),
    ];
    (headers, body).into_response()
}

fn link(id: ContainerId, user: &str, file: &str, visitor: &Identity, query: &str) -> String {
    let link = format!("/node/containerlogs/{id}/{}/{}?{query}", encode(user), encode(file));
    match visitor {
        Identity::Unchecked(name) => format!("{link}&amp;user.name={}", encode(name)),
        _ => link,
    }
}

pub(super) fn encode(segment: &str) -> String {
    utf8_percent_encode(segment, RESERVED).to_string()
}

/// Works on bytes, since a chunk of a log can end in the middle of a character.
fn escape(text: Bytes) -> Bytes {
    let mut html = Vec::with_capacity(text.len());
    for byte in text {
        match byte {
            b'&' => html.extend(b"&amp;"),
            b'<' => html.extend(b"&lt;"),
            b'>' => html.extend(b"&gt;"),
            other => html.push(other),
        }
    }
    html.into()
}

fn escape_text(text: &str) -> String {
    String::from_utf8_lossy(&escape(text.to_owned().into())).into_owned()
}
