//! Serves one endpoint on one control port.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use creel_net::{
    Accepted, Busy, Conn, ConnectionLimit, FrameBudget, FrameReader, Handler, Identity, Incoming,
    Parked, Quota, Reservation, Server, Session,
};
use creel_wire::celeborn::control::{
    Call, ControlError, encode_existence, encode_redirect, encode_reply,
};
use creel_wire::celeborn::data::{Frame, Header, NameError, RpcBody};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{AuthError, Authenticator, Gate};
use crate::frames::read_frame;

/// Frames up to this size draw on no budget, so heartbeats never wait behind large frames.
pub(super) const SMALL_FRAME_BYTES: usize = 64 << 10;
/// Room for a commit that names the attempts of several million maps.
pub(super) const MAX_FRAME_BYTES: usize = 64 << 20;
/// How long a frame may take to arrive or to leave, once it has begun.
const FRAME_TIMEOUT: Duration = Duration::from_secs(60);
/// With this many requests unanswered, a connection is not read.
const MAX_REQUESTS_IN_PROGRESS: usize = 256;
/// What all the large frames of one port may hold together.
const FRAME_BUDGET_BYTES: usize = 4 * MAX_FRAME_BYTES;
const UNAUTHENTICATED_BUDGET_BYTES: usize = 2 * MAX_FRAME_BYTES;
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a stopping server waits for requests in progress.
const PARK_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) trait Endpoint: Send + Sync + 'static {
    const CONNECTIONS: Quota;

    /// Runs to its end even if the caller disconnects.
    fn answer(
        &self,
        caller: Identity,
        body: RpcBody,
    ) -> impl Future<Output = Result<RpcBody, ControlRefusal>> + Send;
}

/// Its text goes to the caller, where Java raises it as an `IOException`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ControlRefusal {
    #[error(transparent)]
    Unreadable(#[from] ControlError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("this port has no endpoint named {0}")]
    NoSuchEndpoint(String),
    #[error("creel does not serve messages of type {0} on this port")]
    Unsupported(i32),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    /// The endpoint's own reason.
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

/// Tells the caller to ask another master.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct NotLeader {
    pub cause: String,
    /// The leader's addresses for applications and for workers, if there is a leader.
    pub leader: Option<[String; 2]>,
}

impl ControlRefusal {
    pub fn failed(reason: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Failed(reason.into())
    }
}

/// Dropping it stops the server.
pub(crate) struct RpcServer(Server);

impl RpcServer {
    pub fn start<E: Endpoint>(
        name: &'static str,
        endpoint: Arc<E>,
        authenticator: Option<Arc<Authenticator>>,
        incoming: Incoming,
        adopted: Vec<Parked>,
    ) -> Self {
        let limit = ConnectionLimit::new(name, E::CONNECTIONS.connections());
        let budget =
            FrameBudget::new(SMALL_FRAME_BYTES, FRAME_BUDGET_BYTES, UNAUTHENTICATED_BUDGET_BYTES);
        let port = Arc::new(Port { name, endpoint, authenticator, budget });
        Self(Server::start(incoming, limit, port, adopted))
    }

    /// Stops accepting, answers the requests in progress, and gives up the connections.
    pub async fn park(&self) -> Vec<Parked> {
        self.0.park(PARK_TIMEOUT).await
    }
}

struct Port<E> {
    name: &'static str,
    endpoint: Arc<E>,
    authenticator: Option<Arc<Authenticator>>,
    budget: FrameBudget,
}

impl<E: Endpoint> Handler for Port<E> {
    async fn serve(
        self: &Arc<Self>,
        Accepted { conn, permit, stop, .. }: &Accepted,
        session: Session,
    ) -> io::Result<Option<Session>> {
        let mut gate = Gate::new(self.authenticator.clone(), session.application);
        let authenticate_by = Instant::now() + AUTHENTICATION_TIMEOUT;
        let mut reader =
            FrameReader::new(conn.clone(), Vec::new()).with_budget(&self.budget, permit);
        let mut replies = Replies { conn: conn.clone(), in_progress: JoinSet::new() };
        loop {
            replies.send_until_fewer_than(MAX_REQUESTS_IN_PROGRESS).await?;
            let max_bytes = if gate.is_open() { MAX_FRAME_BYTES } else { SMALL_FRAME_BYTES };
            let next = tokio::select! {
                next = replies.send_during(next_frame(&mut reader, max_bytes, stop)) => next?,
                () = sleep_until(authenticate_by), if !gate.is_open() => {
                    let problem = format!("it did not authenticate within {AUTHENTICATION_TIMEOUT:?}");
                    return Err(io::Error::other(problem));
                }
            };
            let Some((frame, reservation)) = next else { break };
            match frame.header {
                Header::Heartbeat => replies.send(&frame).await?,
                Header::RpcRequest { request_id } if gate.is_open() => {
                    permit.set_authenticated();
                    let busy = permit.busy();
                    let reply =
                        self.clone().dispatch(gate.identity().clone(), frame.body, reservation);
                    replies
                        .in_progress
                        .spawn(async move { (reply_frame(request_id, reply.await), busy) });
                }
                Header::RpcRequest { request_id } => {
                    let reply = self.answer_unauthenticated(&mut gate, frame.body).await;
                    replies.send(&reply_frame(request_id, reply)).await?;
                }
                _ => return Err(io::Error::other("it sent a frame that is not a control request")),
            }
        }
        replies.send_until_fewer_than(1).await?;
        let application = gate.identity().application().map(str::to_owned);
        Ok(Some(Session { application, unread: Vec::new() }))
    }
}

impl<E: Endpoint> Port<E> {
    /// Even an unauthenticated peer may check the endpoint's name. From 0.7.0 on, `MasterClient`
    /// hides why that check failed, so the refusal waits for the request itself, which it logs.
    async fn answer_unauthenticated(
        &self,
        gate: &mut Gate,
        request: Bytes,
    ) -> Result<Bytes, ControlRefusal> {
        match Call::decode(request.clone()) {
            Ok(Call::CheckExistence { endpoint }) => Ok(encode_existence(endpoint == self.name)),
            _ => Ok(gate.handle(request).await?),
        }
    }

    /// Answers in a task of its own, which outlives the connection and confines a panic.
    fn dispatch(
        self: Arc<Self>,
        caller: Identity,
        request: Bytes,
        reservation: Reservation,
    ) -> impl Future<Output = Result<Bytes, ControlRefusal>> + use<E> {
        let task = tokio::spawn(async move {
            let _held = reservation;
            let answer = self.answer(caller, request).await;
            answer
                .inspect_err(|refusal| tracing::warn!("{} refused a request: {refusal}", self.name))
        });
        async { task.await.map_err(ControlRefusal::failed)? }
    }

    async fn answer(&self, caller: Identity, request: Bytes) -> Result<Bytes, ControlRefusal> {
        match Call::decode(request)? {
            Call::CheckExistence { endpoint } => Ok(encode_existence(endpoint == self.name)),
            Call::Message { endpoint, .. } if endpoint != self.name => {
                Err(ControlRefusal::NoSuchEndpoint(endpoint))
            }
            Call::Message { body, .. } => match self.endpoint.answer(caller, body).await {
                Err(ControlRefusal::NotLeader(NotLeader { cause, leader })) => Ok(encode_redirect(
                    &cause,
                    leader.as_ref().map(|[it, internal]| [&**it, &**internal]),
                )),
                answer => Ok(encode_reply(&answer?)),
            },
        }
    }
}

/// `None` if the port stops between two frames.
async fn next_frame(
    reader: &mut FrameReader,
    max_body_bytes: usize,
    stop: &CancellationToken,
) -> io::Result<Option<(Frame, Reservation)>> {
    if !reader.has_unread() {
        let Some(has_more) = stop.run_until_cancelled(reader.has_more()).await else {
            return Ok(None);
        };
        has_more?.then_some(()).ok_or(io::ErrorKind::UnexpectedEof)?;
    }
    // Boxed, so that an idle connection does not carry the state of a frame.
    let frame =
        Box::pin(timeout(FRAME_TIMEOUT, read_frame(reader, SMALL_FRAME_BYTES, max_body_bytes)));
    let late = |_| io::Error::other(format!("a frame did not arrive within {FRAME_TIMEOUT:?}"));
    frame.await.map_err(late)?.map(Some)
}

/// The writing side of a connection. Replies leave in the order in which they become ready.
struct Replies {
    conn: Conn,
    in_progress: JoinSet<(Frame, Busy)>,
}

impl Replies {
    async fn send(&mut self, frame: &Frame) -> io::Result<()> {
        timeout(FRAME_TIMEOUT, self.conn.write_all(&frame.to_bytes())).await?
    }

    async fn send_until_fewer_than(&mut self, count: usize) -> io::Result<()> {
        while self.in_progress.len() >= count
            && let Some(reply) = self.in_progress.join_next().await
        {
            let (frame, _busy) = reply?;
            self.send(&frame).await?;
        }
        Ok(())
    }

    /// Waits for `reading`, and meanwhile sends the replies that become ready.
    async fn send_during<T>(
        &mut self,
        reading: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let mut reading = pin!(reading);
        loop {
            let (frame, _busy) = tokio::select! {
                biased;
                Some(reply) = self.in_progress.join_next() => reply?,
                read = &mut reading => return read,
            };
            self.send(&frame).await?;
        }
    }
}

fn reply_frame(request_id: i64, reply: Result<Bytes, ControlRefusal>) -> Frame {
    match reply.map_err(|refusal| refusal.to_string()) {
        Ok(body) => Frame::new(Header::RpcResponse { request_id }, body),
        Err(error) => Frame::new(Header::RpcFailure { request_id, error }, Bytes::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::{SecretFuture, Secrets};

    struct Unused;

    impl Endpoint for Unused {
        const CONNECTIONS: Quota = Quota::NodeLocalService;

        async fn answer(&self, _: Identity, _: RpcBody) -> Result<RpcBody, ControlRefusal> {
            unreachable!()
        }
    }

    impl Secrets for Unused {
        fn look_up<'a>(&'a self, _: &'a str) -> SecretFuture<'a, String> {
            unreachable!()
        }

        fn register<'a>(&'a self, _: &'a str, _: &'a str) -> SecretFuture<'a, ()> {
            unreachable!()
        }
    }

    /// Why, and after how many seconds, a port closes a connection. Its peer sends a zero every
    /// nine seconds from `trickles_from` on.
    async fn ending(
        authenticator: Option<Arc<Authenticator>>,
        trickles_from: u64,
    ) -> (String, u64) {
        let (name, budget) = ("a test's port", FrameBudget::new(0, 0, 0));
        let port = Arc::new(Port { name, endpoint: Arc::new(Unused), authenticator, budget });
        let (ours, mut peer) = tokio::net::UnixStream::pair().unwrap();
        let accepted = Accepted {
            conn: Conn::adopt(ours.into_std().unwrap()).unwrap(),
            permit: Arc::new(ConnectionLimit::new(name, 1).try_acquire().unwrap()),
            peer: String::new(),
            admission: Ok(()),
            stop: CancellationToken::new(),
        };
        let began = Instant::now();
        tokio::spawn(async move {
            // The paused clock jumps to the next timer while a byte is on its way, so one is near.
            for millis in (0..trickles_from * 1000 + 70_000).step_by(100) {
                sleep_until(began + Duration::from_millis(millis)).await;
                if millis.checked_sub(trickles_from * 1000).is_some_and(|it| it % 9000 == 0) {
                    peer.write_u8(0).await.unwrap();
                }
            }
        });
        let error = port.serve(&accepted, Session::default()).await.unwrap_err();
        (error.to_string(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_peer_has_a_minute_to_authenticate() {
        let ending = ending(Some(Authenticator::new(Arc::new(Unused))), 100).await;
        assert_eq!(ending, ("it did not authenticate within 60s".into(), 60));
    }

    #[tokio::test(start_paused = true)]
    async fn a_frame_has_a_minute_however_it_trickles_in() {
        // The wait for a frame to begin is free.
        assert_eq!(ending(None, 100).await, ("a frame did not arrive within 60s".into(), 160));
    }
}
