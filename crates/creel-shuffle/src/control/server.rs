//! Serves one endpoint on one control port.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use creel_machine::seats::{Quota, Seat, Seats};
use creel_wire::celeborn::control::{Call, ControlError, encode_existence, encode_reply};
use creel_wire::celeborn::data::{Frame, Header, NameError, RpcBody};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::frames::{Charge, FRAME_TIMEOUT, FrameReader, MAX_FRAME_BYTES, SMALL_FRAME_BYTES};
use super::{Authenticator, Gate};
use crate::departure::is_departure;

/// With this many requests unanswered, a connection is not read.
const MAX_REQUESTS_IN_PROGRESS: usize = 256;
/// What all the large frames of one port may hold together.
const FRAME_BUDGET_BYTES: usize = 4 * MAX_FRAME_BYTES;
/// The same for first requests, so that those which never end hold up nobody who is at work.
const STRANGERS_BUDGET_BYTES: usize = 2 * MAX_FRAME_BYTES;
const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a stopping server waits for requests in progress.
const PARK_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) trait Endpoint: Send + Sync + 'static {
    const CONNECTIONS: Quota;

    /// Runs to its end even if the caller disconnects.
    fn answer(
        &self,
        caller: Caller,
        body: RpcBody,
    ) -> impl Future<Output = Result<RpcBody, Refusal>> + Send;
}

#[derive(Clone, Debug)]
pub(crate) enum Caller {
    /// On a port without authentication.
    Trusted,
    Application(String),
}

impl Caller {
    pub fn must_be(&self, application: &str) -> Result<(), Refusal> {
        match self {
            Self::Application(caller) if caller != application => {
                Err(Refusal::Forbidden { caller: caller.clone(), role: application.to_owned() })
            }
            _ => Ok(()),
        }
    }

    pub fn must_be_worker(&self) -> Result<(), Refusal> {
        match self {
            Self::Trusted => Ok(()),
            Self::Application(caller) => {
                Err(Refusal::Forbidden { caller: caller.clone(), role: "a worker".to_owned() })
            }
        }
    }
}

/// Its text goes to the caller, where Java raises it as an `IOException`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Unreadable(#[from] ControlError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("this port has no endpoint named {0}")]
    NoSuchEndpoint(String),
    #[error("creel does not serve messages of type {0} on this port")]
    Unsupported(i32),
    #[error("application {caller} may not act as {role}")]
    Forbidden { caller: String, role: String },
    #[error("{0}")]
    Failed(String),
}

/// A connection between two frames with nothing unanswered, which another process can go on serving.
#[derive(Debug)]
pub struct ParkedConnection {
    pub stream: std::net::TcpStream,
    /// Who authenticated on it.
    pub application: Option<String>,
}

impl ParkedConnection {
    fn of(stream: TcpStream, application: Option<String>) -> Option<Self> {
        Some(Self { stream: stream.into_std().ok()?, application })
    }
}

/// Dropping it stops the server.
pub(crate) struct RpcServer {
    running: Mutex<Option<(DropGuard, JoinHandle<Vec<ParkedConnection>>)>>,
}

impl RpcServer {
    pub fn start<E: Endpoint>(
        name: &'static str,
        endpoint: Arc<E>,
        authenticator: Option<Arc<Authenticator>>,
        listener: std::net::TcpListener,
        adopted: Vec<ParkedConnection>,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let stop = CancellationToken::new();
        let port = Arc::new(Port {
            name,
            endpoint,
            authenticator,
            seats: Seats::new(name, E::CONNECTIONS.connections()),
            budget: Arc::new(Semaphore::new(FRAME_BUDGET_BYTES)),
            strangers_budget: Arc::new(Semaphore::new(STRANGERS_BUDGET_BYTES)),
            stop: stop.clone(),
        });
        let mut connections = JoinSet::new();
        for ParkedConnection { stream, application } in adopted {
            let Some(seat) = port.seats.try_take() else { break };
            seat.trust();
            stream.set_nonblocking(true)?;
            connections.spawn(port.clone().serve(TcpStream::from_std(stream)?, seat, application));
        }
        let task = tokio::spawn(port.accept(listener, connections));
        Ok(Self { running: Mutex::new(Some((stop.drop_guard(), task))) })
    }

    /// Stops accepting, answers the requests in progress, and gives up the connections.
    pub async fn park(&self) -> Vec<ParkedConnection> {
        let Some((stop, task)) = self.running.lock().take() else { return Vec::new() };
        drop(stop);
        task.await.unwrap_or_default()
    }
}

struct Port<E> {
    name: &'static str,
    endpoint: Arc<E>,
    authenticator: Option<Arc<Authenticator>>,
    seats: Seats,
    budget: Arc<Semaphore>,
    strangers_budget: Arc<Semaphore>,
    stop: CancellationToken,
}

impl<E: Endpoint> Port<E> {
    async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        mut connections: JoinSet<Option<ParkedConnection>>,
    ) -> Vec<ParkedConnection> {
        let mut parked = Vec::new();
        loop {
            tokio::select! {
                () = self.stop.cancelled() => break,
                Some(ended) = connections.join_next() => parked.extend(ended.ok().flatten()),
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => match self.stop.run_until_cancelled(self.seats.take()).await {
                        Some(seat) => drop(connections.spawn(self.clone().serve(stream, seat, None))),
                        None => parked.extend(ParkedConnection::of(stream, None)),
                    },
                    Err(error) => {
                        tracing::warn!("{} cannot accept a connection: {error}", self.name);
                        sleep(ACCEPT_RETRY).await;
                    }
                },
            }
        }
        let gather = async {
            while let Some(ended) = connections.join_next().await {
                parked.extend(ended.ok().flatten());
            }
        };
        if timeout(PARK_TIMEOUT, gather).await.is_err() {
            tracing::warn!("{} stops with {} connections still busy", self.name, connections.len());
        }
        parked
    }

    async fn serve(
        self: Arc<Self>,
        mut stream: TcpStream,
        seat: Seat,
        application: Option<String>,
    ) -> Option<ParkedConnection> {
        let peer = stream.peer_addr().ok()?;
        let mut gate = self.authenticator.as_ref().map(|authenticator| match application {
            Some(application) => authenticator.resume(application),
            None => authenticator.gate(),
        });
        match seat.hold(self.converse(&mut stream, &seat, &mut gate)).await? {
            Ok(Ending::Parked) => {
                let application = gate.and_then(|gate| gate.application().map(str::to_owned));
                return ParkedConnection::of(stream, application);
            }
            Ok(Ending::Closed) => {}
            Err(error) if is_departure(&error) => {}
            Err(error) => {
                tracing::warn!("{} closed the connection from {peer}: {error}", self.name)
            }
        }
        None
    }

    async fn converse(
        self: &Arc<Self>,
        stream: &mut TcpStream,
        seat: &Seat,
        gate: &mut Option<Gate>,
    ) -> io::Result<Ending> {
        stream.set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(&*stream, true)?;
        let authenticate_by = Instant::now() + AUTHENTICATION_TIMEOUT;
        let budget = if seat.is_trusted() { &self.budget } else { &self.strangers_budget };
        let mut reader = FrameReader::new(budget.clone());
        let mut replies = JoinSet::new();
        loop {
            let caller = match gate {
                Some(gate) => gate.application().map(|name| Caller::Application(name.to_owned())),
                None => Some(Caller::Trusted),
            };
            let has_room = replies.len() < MAX_REQUESTS_IN_PROGRESS;
            let max_bytes = if caller.is_some() { MAX_FRAME_BYTES } else { SMALL_FRAME_BYTES };
            if has_room && let Some((frame, charge)) = reader.take(max_bytes)? {
                match (&frame.header, caller, gate.as_mut()) {
                    (Header::Heartbeat, ..) => send(stream, &frame).await?,
                    (&Header::RpcRequest { request_id }, Some(caller), _) => {
                        seat.trust();
                        reader.draw_on(self.budget.clone());
                        let (busy, reply) =
                            (seat.busy(), self.clone().dispatch(caller, frame.body, charge));
                        replies.spawn(async move { (reply_frame(request_id, reply.await), busy) });
                    }
                    (&Header::RpcRequest { request_id }, None, Some(gate)) => {
                        let reply = self.answer_stranger(gate, frame.body).await;
                        send(stream, &reply_frame(request_id, reply)).await?;
                    }
                    _ => {
                        return Err(io::Error::other(
                            "it sent a frame that is not a control request",
                        ));
                    }
                }
                continue;
            }
            let stopping = self.stop.is_cancelled();
            let winding_down = stopping && reader.is_between_frames();
            if winding_down && replies.is_empty() {
                return Ok(Ending::Parked);
            }
            tokio::select! {
                Some(reply) = replies.join_next() => {
                    let (frame, _busy) = reply?;
                    send(stream, &frame).await?;
                }
                () = self.stop.cancelled(), if !stopping => {}
                () = sleep_until(authenticate_by), if caller.is_none() => {
                    let problem = format!("it did not authenticate within {AUTHENTICATION_TIMEOUT:?}");
                    return Err(io::Error::other(problem));
                }
                open = reader.fill(stream), if has_room && !winding_down => if !open? {
                    return Ok(Ending::Closed);
                },
            }
        }
    }

    /// Even a stranger may check the endpoint's name. From 0.7.0 on, `MasterClient` hides why that
    /// check failed, so the refusal waits for the request itself, whose failure the client logs.
    async fn answer_stranger(&self, gate: &mut Gate, request: Bytes) -> Result<Bytes, String> {
        match Call::decode(request.clone()) {
            Ok(Call::CheckExistence { endpoint }) => Ok(encode_existence(endpoint == self.name)),
            _ => gate.handle(request).await,
        }
    }

    /// Answers in a task of its own, which outlives the connection and confines a panic.
    fn dispatch(
        self: Arc<Self>,
        caller: Caller,
        request: Bytes,
        charge: Charge,
    ) -> impl Future<Output = Result<Bytes, String>> + use<E> {
        let task = tokio::spawn(async move {
            let _held = charge;
            let answer = self.answer(caller, request).await;
            answer
                .inspect_err(|refusal| tracing::warn!("{} refused a request: {refusal}", self.name))
        });
        async {
            task.await.map_err(|panic| panic.to_string())?.map_err(|refusal| refusal.to_string())
        }
    }

    async fn answer(&self, caller: Caller, request: Bytes) -> Result<Bytes, Refusal> {
        match Call::decode(request)? {
            Call::CheckExistence { endpoint } => Ok(encode_existence(endpoint == self.name)),
            Call::Message { endpoint, .. } if endpoint != self.name => {
                Err(Refusal::NoSuchEndpoint(endpoint))
            }
            Call::Message { body, .. } => {
                Ok(encode_reply(&self.endpoint.answer(caller, body).await?))
            }
        }
    }
}

enum Ending {
    Closed,
    Parked,
}

fn reply_frame(request_id: i64, reply: Result<Bytes, String>) -> Frame {
    match reply {
        Ok(body) => Frame::new(Header::RpcResponse { request_id }, body),
        Err(error) => Frame::new(Header::RpcFailure { request_id, error }, Bytes::new()),
    }
}

async fn send(stream: &mut TcpStream, frame: &Frame) -> io::Result<()> {
    timeout(FRAME_TIMEOUT, stream.write_all(&frame.to_bytes())).await?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::{SecretFuture, Secrets};

    struct Unused;

    impl Endpoint for Unused {
        const CONNECTIONS: Quota = Quota::NodeLocalService;

        async fn answer(&self, _: Caller, _: RpcBody) -> Result<RpcBody, Refusal> {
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

    #[tokio::test(start_paused = true)]
    async fn a_stranger_has_a_minute_to_authenticate() {
        let port = Arc::new(Port {
            name: "a test's port",
            endpoint: Arc::new(Unused),
            authenticator: None,
            seats: Seats::new("a test's port", 1),
            budget: Arc::new(Semaphore::new(0)),
            strangers_budget: Arc::new(Semaphore::new(0)),
            stop: CancellationToken::new(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut gate = Some(Authenticator::new(Arc::new(Unused)).gate());
        let (seat, began) = (port.seats.take().await, Instant::now());
        let error = port.converse(&mut stream, &seat, &mut gate).await.err().unwrap();
        assert_eq!(error.to_string(), "it did not authenticate within 60s");
        assert_eq!(began.elapsed().as_secs(), 60);
    }
}
