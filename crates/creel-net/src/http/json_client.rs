//! Reads the JSON of Hadoop's and creel's web ports, through TLS and SPNEGO where they have those.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use creel_linux::gssapi::{self, Cause, Login};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, WWW_AUTHENTICATE};
use hyper::{Request, Response, StatusCode, Version};
use tokio::task::spawn_blocking;
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use crate::Conn;
use crate::tls::{self, ClientConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct JsonClient {
    pub tls: Option<Arc<ClientConfig>>,
    /// How long the server may send nothing.
    pub reply_timeout: Duration,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub path: &'a str,
    /// JSON, which makes it a `POST`.
    pub body: Option<&'a str>,
    pub token: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Late(#[from] Elapsed),
    #[error("it answered {0:?} {1}")]
    Status(Version, StatusCode),
    #[error("it refuses: {0}")]
    Refused(String),
    #[error("it demands Kerberos: {0}{cure}", cure = if .0.cause == Cause::NoTicket { "; run kinit" } else { "" })]
    Kerberos(gssapi::Error),
    #[error("it did not prove that it has the key of its HTTP principal")]
    Unproven,
}

impl JsonClient {
    /// Fails on any status but 200. A server that asks for a login gets the caller's ticket.
    pub async fn get(&self, server: (&str, u16), path: &str) -> Result<Vec<u8>, JsonError> {
        self.call(server, Call { path, ..Call::default() }).await
    }

    pub async fn call(&self, server: (&str, u16), call: Call<'_>) -> Result<Vec<u8>, JsonError> {
        let mut response =
            self.ask(server, call, call.token.map(|it| format!("Bearer {it}"))).await?;
        if response.status() == StatusCode::UNAUTHORIZED && negotiation(&response).is_some() {
            response = self.ask_with_ticket(server, call).await?;
        }
        let (version, status) = (response.version(), response.status());
        let body = self.read(response).await;
        if status == StatusCode::OK {
            return body;
        }
        let reply = body.ok().and_then(|it| serde_json::from_slice::<serde_json::Value>(&it).ok());
        Err(match reply.as_ref().and_then(|it| it["message"].as_str()) {
            // Hadoop's servers explain a missing page in the same form.
            Some(message) if status != StatusCode::NOT_FOUND => JsonError::Refused(message.into()),
            _ => JsonError::Status(version, status),
        })
    }

    async fn read(&self, response: Response<Incoming>) -> Result<Vec<u8>, JsonError> {
        let (mut body, mut bytes) =
            (Limited::new(response.into_body(), self.max_bytes), Vec::new());
        while let Some(frame) = timeout(self.reply_timeout, body.frame()).await? {
            let data = frame.map_err(io::Error::other)?.into_data();
            bytes.extend_from_slice(&data.unwrap_or_default());
        }
        Ok(bytes)
    }

    async fn ask_with_ticket(
        &self,
        server: (&str, u16),
        call: Call<'_>,
    ) -> Result<Response<Incoming>, JsonError> {
        let host = server.0.to_lowercase();
        let initiate = move || {
            Login::Caller.initiate(&format!("HTTP/{host}@{}", gssapi::realm_of_host(&host)?))
        };
        let initiated = spawn_blocking(initiate).await.map_err(io::Error::from)?;
        let (mut context, token) = initiated.map_err(JsonError::Kerberos)?;
        let response = self
            .ask(server, call, Some(format!("Negotiate {}", BASE64_STANDARD.encode(token))))
            .await?;
        let proof = negotiation(&response).and_then(|text| BASE64_STANDARD.decode(text).ok());
        if response.status() == StatusCode::OK
            && proof.is_none_or(|it| context.finish(&it).is_err())
        {
            return Err(JsonError::Unproven);
        }
        Ok(response)
    }

    async fn ask(
        &self,
        (host, port): (&str, u16),
        call: Call<'_>,
        authorization: Option<String>,
    ) -> Result<Response<Incoming>, JsonError> {
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let mut request =
            Request::get(call.path).header(HOST, authority).header(ACCEPT, "application/json");
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        if call.body.is_some() {
            request = request.method("POST").header(CONTENT_TYPE, "application/json");
        }
        let request = request
            .body(call.body.map_or_else(Body::empty, |it| it.to_owned().into()))
            .map_err(io::Error::other)?;
        let conn = connect(host, port).await?;
        if let Some(config) = &self.tls {
            timeout(self.reply_timeout, tls::connect(&conn, config.clone(), host)).await??;
        }
        Ok(timeout(self.reply_timeout, super::send(conn, request)).await??)
    }
}

/// What follows `Negotiate` in a challenge.
fn negotiation(response: &Response<Incoming>) -> Option<&str> {
    let mut challenges = response.headers().get_all(WWW_AUTHENTICATE).iter();
    challenges.find_map(|it| Some(it.to_str().ok()?.strip_prefix("Negotiate")?.trim()))
}

/// Each address has its own deadline, so that a silent one does not hide the next.
async fn connect(host: &str, port: u16) -> io::Result<Conn> {
    for address in tokio::net::lookup_host((host, port)).await? {
        if let Ok(Ok(conn)) = timeout(CONNECT_TIMEOUT, Conn::connect(address)).await {
            return Ok(conn);
        }
    }
    Err(io::Error::other("cannot connect"))
}

#[cfg(test)]
mod tests {
    use axum::Router;

    use super::*;
    use crate::Listener;

    #[tokio::test]
    async fn the_client_takes_only_a_success_within_its_limit() {
        let (listener, minute) = (Listener::bind("127.0.0.1:0").unwrap(), Duration::from_secs(60));
        let address = ("127.0.0.1", listener.local_addr().unwrap().port());
        let routes = Router::new().route("/list", axum::routing::get(async || "[1]"));
        let _server = crate::http::serve(listener, None, routes, minute).unwrap();
        let client = |max_bytes| JsonClient { tls: None, reply_timeout: minute, max_bytes };
        assert_eq!(client(3).get(address, "/list").await.unwrap(), b"[1]");
        client(2).get(address, "/list").await.unwrap_err();
        let missing = client(3).get(address, "/other").await.unwrap_err();
        assert_eq!(missing.to_string(), "it answered HTTP/1.1 404 Not Found");
    }
}
