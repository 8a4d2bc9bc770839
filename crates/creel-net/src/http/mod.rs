//! HTTP/1: a server whose peers cannot stay without making progress, and a client.

mod json_client;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

pub use self::json_client::{Call, JsonClient, JsonError};
use crate::tls::ServerConfig;
use crate::{
    Accepted, Busy, Conn, ConnectionLimit, Handler, Listener, Permit, Quota, Server, Session,
};

/// Closes a connection that has had no piece of a reply for `reply_timeout`. Only that counts as
/// progress, so trickling a request does not keep a connection open.
pub fn serve(
    listener: Listener,
    tls: Option<Arc<ServerConfig>>,
    routes: Router,
    reply_timeout: Duration,
) -> io::Result<Server> {
    let limit = ConnectionLimit::new("the web port", Quota::Web.connections());
    // Without this call, the router would build each route anew for each request.
    let site = Site { routes: routes.with_state(()), reply_timeout };
    Ok(Server::start(listener.incoming()?.with_tls(tls), limit, Arc::new(site), Vec::new()))
}

/// Sends one request on a connection of its own. The caller sets the deadline.
pub async fn send(conn: Conn, request: Request<Body>) -> io::Result<Response<Incoming>> {
    let opened = hyper::client::conn::http1::handshake(TokioIo::new(conn)).await;
    let (mut sender, connection) = opened.map_err(io::Error::other)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(io::Error::other)
}

struct Site {
    routes: Router,
    reply_timeout: Duration,
}

impl Handler for Site {
    const ANSWERS_OTHER_ACCOUNTS: bool = true;
    const OUTLIVES_SERVER: bool = true;

    async fn serve(self: &Arc<Self>, peer: &Accepted, _: Session) -> io::Result<Option<Session>> {
        let (admission, permit) = (peer.admission.clone(), peer.permit.clone());
        let routes = TowerToHyperService::new(self.routes.clone());
        let answer = service_fn(move |request: Request<Incoming>| {
            let admitted = admission.clone().map(|()| {
                permit.set_authenticated();
                (permit.busy(), routes.call(request))
            });
            async move {
                match admitted {
                    Ok((_busy, response)) => response.await,
                    Err(other) => Ok((StatusCode::FORBIDDEN, other.to_string()).into_response()),
                }
            }
        });
        let conn = TokioIo::new(TimedConn {
            conn: peer.conn.clone(),
            permit: peer.permit.clone(),
            reply_timeout: self.reply_timeout,
            deadline: Box::pin(sleep(self.reply_timeout)),
            writing: None,
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        // Older Hadoop clients look for `Set-Cookie` in exactly that case.
        http.title_case_headers(true);
        // Browsers leave at any moment, and hyper has answered a bad request by itself.
        drop(http.serve_connection(conn, answer).await);
        Ok(None)
    }
}

/// Fails once the peer has had no piece of a reply for `reply_timeout`.
struct TimedConn {
    conn: Conn,
    permit: Arc<Permit>,
    reply_timeout: Duration,
    deadline: Pin<Box<Sleep>>,
    /// Held while a reply waits for the peer to take it.
    writing: Option<Busy>,
}

impl TimedConn {
    fn in_time<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if poll.is_pending() && self.deadline.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        poll
    }
}

impl AsyncRead for TimedConn {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.conn).poll_read(cx, into);
        self.in_time(cx, poll)
    }
}

impl AsyncWrite for TimedConn {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(bytes)])
    }

    /// Otherwise hyper would copy each reply into a buffer that no bound on replies counts.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.conn).poll_write_vectored(cx, parts);
        self.writing = Some(self.permit.busy()).filter(|_| poll.is_pending());
        if poll.is_ready() {
            let later = Instant::now() + self.reply_timeout;
            self.deadline.as_mut().reset(later);
        }
        self.in_time(cx, poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.conn).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.conn).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_silent_visitor_is_closed_in_time() {
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let mut silent = Conn::connect(listener.local_addr().unwrap()).await.unwrap();
        let _server = serve(listener, None, Router::new(), Duration::from_millis(10)).unwrap();
        assert_eq!(silent.read(&mut [0]).await.unwrap(), 0);
    }
}
