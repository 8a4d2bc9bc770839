//! The daemon's Unix socket: one JSON request and one JSON reply on each connection.
//!
//! Raw bytes may follow the reply, up to the connection's end.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use creel_model::{ContainerId, Resources};
use creel_net::{Accepted, ConnectionLimit, Handler, Incoming, Quota, Session};
use creel_shuffle::master::Control;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::node::NodeOrder;
use super::state_dir::{DaemonKind, REPAIR_INTERVAL, SocketPath, StateDir};

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    Status,
    /// Without a size, it only asks for the node's status.
    Resize {
        node: Option<String>,
        size: Option<Resources>,
    },
    Reload,
    /// Starts or cancels a drain, or with `None` only asks how it stands.
    Drain {
        node: Option<String>,
        draining: Option<bool>,
    },
    /// With `all`, those that have ended too.
    Containers {
        all: bool,
    },
    /// The next piece of these logs, beyond what the caller has read of each.
    Log {
        container: ContainerId,
        files: Vec<String>,
        offsets: BTreeMap<String, u64>,
    },
    FlushHistory,
    /// For every node of the daemon.
    Switch {
        order: NodeOrder,
    },
    /// For a shuffle master.
    Workers,
    Control {
        control: Control,
    },
}

/// An error of the daemon's as it travels, which the command only prints.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
struct RemoteError(String);

type Reply = Result<Value, RemoteError>;

/// Takes the answer to one request, and the bytes that follow it.
pub type Responder = oneshot::Sender<Result<(Value, Vec<u8>)>>;

/// The daemon's end. Dropping it removes the socket.
pub struct Server {
    file: PathBuf,
    requests: mpsc::Receiver<(Request, Responder)>,
    acceptor: JoinHandle<()>,
}

impl Server {
    pub fn listen(dir: &StateDir) -> Result<Self> {
        let (folder, name) = (dir.path.clone(), dir.kind.name());
        let file = folder.join(name).with_extension("sock");
        let listen = move || Incoming::unix(SocketPath::of(name, &folder)?.listen()?);
        let listener =
            listen().with_context(|| format!("cannot make a socket in {}", dir.path.display()))?;
        let (sender, requests) = mpsc::channel(1);
        let acceptor = tokio::spawn(serve(listener, file.clone(), listen, Relay(sender)));
        Ok(Self { file, requests, acceptor })
    }

    pub async fn next(&mut self) -> Option<(Request, Responder)> {
        self.requests.recv().await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.acceptor.abort();
        let _ = std::fs::remove_file(&self.file);
    }
}

/// Makes the socket anew whenever its file has been removed.
async fn serve(
    listener: Incoming,
    file: PathBuf,
    listen: impl Fn() -> io::Result<Incoming>,
    relay: Relay,
) {
    let limit = ConnectionLimit::new("the admin socket", Quota::Admin.connections());
    let relay = Arc::new(relay);
    let start = |listener| creel_net::Server::start(listener, limit.clone(), relay.clone(), vec![]);
    let mut _server = start(listener);
    loop {
        tokio::time::sleep(REPAIR_INTERVAL).await;
        if let Ok(false) = tokio::fs::try_exists(&file).await
            && let Ok(listener) = listen()
        {
            _server = start(listener);
        }
    }
}

/// Passes each request to the daemon's main loop.
struct Relay(mpsc::Sender<(Request, Responder)>);

impl Handler for Relay {
    /// The reply to a request that ends the daemon must still reach its caller.
    const OUTLIVES_SERVER: bool = true;

    async fn serve(self: &Arc<Self>, peer: &Accepted, _: Session) -> io::Result<Option<Session>> {
        // The caller reports a failure, so the daemon's log need not.
        drop(tokio::time::timeout(REQUEST_TIMEOUT, converse(peer, &self.0)).await);
        Ok(None)
    }
}

async fn converse(peer: &Accepted, requests: &mpsc::Sender<(Request, Responder)>) -> Result<()> {
    let mut stream = peer.conn.clone();
    let mut request = Vec::new();
    let bytes = (&mut stream).take(MAX_REQUEST_BYTES + 1).read_to_end(&mut request).await?;
    let _busy = peer.permit.busy();
    let answer = match serde_json::from_slice(&request) {
        _ if bytes as u64 > MAX_REQUEST_BYTES => {
            Err(anyhow!("the request is over the limit of {MAX_REQUEST_BYTES} bytes"))
        }
        Ok(request) => {
            let (responder, answer) = oneshot::channel();
            requests.send((request, responder)).await.ok().context("stopping")?;
            answer.await?
        }
        Err(error) => Err(anyhow!("the running creel does not know this request: {error}")),
    };
    let (reply, trailing) = match answer {
        Ok((value, bytes)) => (Ok(value), bytes),
        Err(error) => (Err(RemoteError(format!("{error:#}"))), Vec::new()),
    };
    stream.write_all(&serde_json::to_vec(&reply)?).await?;
    Ok(stream.write_all(&trailing).await?)
}

/// Asks the daemon in `dir`: of a node and a master, the one that the request is for.
pub fn ask<T: DeserializeOwned>(dir: &Path, request: &Request) -> Result<T> {
    ask_with_bytes(dir, request).map(|(reply, _)| reply)
}

/// Also returns the bytes that follow the reply.
pub fn ask_with_bytes<T: DeserializeOwned>(dir: &Path, request: &Request) -> Result<(T, Vec<u8>)> {
    let name = dir.display();
    let connect = |kind: DaemonKind| {
        std::os::unix::net::UnixStream::connect(SocketPath::of(kind.name(), dir)?.as_path())
    };
    let is_absent = |error: &io::Error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
    };
    let [first, second] = match request {
        Request::Workers | Request::Control { .. } => [DaemonKind::Master, DaemonKind::Node],
        _ => [DaemonKind::Node, DaemonKind::Master],
    };
    let connected = connect(first)
        .or_else(|error| if is_absent(&error) { connect(second) } else { Err(error) });
    let mut stream = match connected {
        Ok(stream) => stream,
        Err(error) if is_absent(&error) => {
            bail!("no creel is running in {name}; start one, or name its folder with --dir")
        }
        Err(error) => bail!("cannot reach the creel in {name} as this user: {error}"),
    };
    let mut exchange = || -> Result<(Reply, Vec<u8>)> {
        stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        stream.write_all(&serde_json::to_vec(request)?)?;
        stream.shutdown(Shutdown::Write)?;
        let mut received = Vec::new();
        stream.read_to_end(&mut received)?;
        let mut values = serde_json::Deserializer::from_slice(&received).into_iter();
        let reply = values.next().context("it closed the connection")??;
        Ok((reply, received[values.byte_offset()..].to_vec()))
    };
    let (reply, bytes) =
        exchange().with_context(|| format!("the creel in {name} did not answer"))?;
    Ok((serde_json::from_value(reply?)?, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_has_at_most_60_s() {
        let dir = tempfile::tempdir().unwrap();
        let (folder, file) = (dir.path().to_owned(), dir.path().join("node.sock"));
        let listen = move || Incoming::unix(SocketPath::of("node", &folder)?.listen()?);
        let listener = listen().unwrap();
        let mut unfinished = tokio::net::UnixStream::connect(&file).await.unwrap();
        unfinished.write_all(b"{").await.unwrap();
        let (start, (sender, _requests)) = (tokio::time::Instant::now(), mpsc::channel(1));
        tokio::spawn(serve(listener, file, listen, Relay(sender)));
        assert_eq!(unfinished.read(&mut [0]).await.unwrap(), 0);
        // While the accept or the close is under way, the paused clock may jump to the next timer.
        let (limit, waited) = (Duration::from_secs(60), start.elapsed());
        assert!((limit..limit + 3 * REPAIR_INTERVAL).contains(&waited), "{waited:?}");
    }
}
