//! A blocking HTTP client for the daemons' pages.

use serde_json::Value;

const TIMEOUT_SECONDS: u64 = 60;

#[derive(Debug)]
pub struct Reply {
    pub status: i32,
    pub body: String,
}

/// Follows redirects. Fails only if no reply comes.
pub fn get(url: &str) -> anyhow::Result<Reply> {
    request(url, "*/*")
}

/// Fails unless the reply is a 200 with JSON.
pub fn get_json(url: &str) -> anyhow::Result<Value> {
    let Reply { status, body } = request(url, "application/json")?;
    anyhow::ensure!(status == 200, "GET {url}: {status}: {body}");
    Ok(serde_json::from_str(&body)?)
}

pub fn post(url: &str, authorization: &str, body: &Value) -> anyhow::Result<Reply> {
    let request = minreq::post(url).with_header("Authorization", authorization);
    send(url, request.with_header("Content-Type", "application/json").with_body(body.to_string()))
}

fn request(url: &str, accept: &str) -> anyhow::Result<Reply> {
    send(url, minreq::get(url).with_header("Accept", accept))
}

fn send(url: &str, request: minreq::Request) -> anyhow::Result<Reply> {
    let reply = request.with_timeout(TIMEOUT_SECONDS).send();
    let reply = reply.map_err(|error| anyhow::anyhow!("{url}: {error}"))?;
    Ok(Reply { status: reply.status_code, body: String::from_utf8_lossy(reply.as_bytes()).into() })
}
