//! The daemon's Unix socket: one JSON request and one JSON reply on each connection.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use creel_machine::seats::{Quota, Seat, Seats};
use creel_model::{ContainerId, Resources};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::state_dir::{MEND_INTERVAL, SocketPath, StateDir, Tenant};

const MAX_REQUEST_BYTES: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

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
}

type Reply = Result<Value, String>;

/// Answers one request.
pub struct Responder(oneshot::Sender<Reply>);

impl Responder {
    pub fn send(self, reply: Result<Value>) {
        // The caller may have given up.
        let _ = self.0.send(reply.map_err(|error| format!("{error:#}")));
    }
}

/// The daemon's end. Dropping it removes the socket.
pub struct Server {
    place: Place,
    requests: mpsc::Receiver<(Request, Responder)>,
    acceptor: JoinHandle<()>,
}

#[derive(Clone)]
struct Place {
    dir: PathBuf,
    name: &'static str,
}

impl Place {
    fn file(&self) -> PathBuf {
        self.dir.join(self.name).with_extension("sock")
    }

    fn listen(&self) -> io::Result<UnixListener> {
        let listener = SocketPath::of(self.name, &self.dir)?.listen()?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener)
    }
}

impl Server {
    pub fn listen(dir: &StateDir) -> Result<Self> {
        let place = Place { dir: dir.path.clone(), name: dir.tenant.name() };
        let listener = place
            .listen()
            .with_context(|| format!("cannot make a socket in {}", dir.path.display()))?;
        let (sender, requests) = mpsc::channel(1);
        let acceptor = tokio::spawn(accept(listener, place.clone(), sender));
        Ok(Self { place, requests, acceptor })
    }

    pub async fn next(&mut self) -> Option<(Request, Responder)> {
        self.requests.recv().await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.acceptor.abort();
        let _ = std::fs::remove_file(self.place.file());
    }
}

async fn accept(
    mut listener: UnixListener,
    place: Place,
    requests: mpsc::Sender<(Request, Responder)>,
) {
    let own_uid = rustix::process::geteuid().as_raw();
    let seats = Seats::new("the admin socket", Quota::Admin.connections());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = vanished(place.file()) => {
                listener = place.listen().unwrap_or(listener);
                continue;
            }
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        if stream.peer_cred().is_ok_and(|peer| [0, own_uid].contains(&peer.uid())) {
            let (seat, requests) = (seats.take().await, requests.clone());
            tokio::spawn(async move {
                seat.hold(tokio::time::timeout(PATIENCE, converse(stream, &seat, requests))).await
            });
        }
    }
}

async fn vanished(file: PathBuf) {
    loop {
        tokio::time::sleep(MEND_INTERVAL).await;
        if let Ok(false) = tokio::fs::try_exists(&file).await {
            return;
        }
    }
}

async fn converse(
    mut stream: UnixStream,
    seat: &Seat,
    requests: mpsc::Sender<(Request, Responder)>,
) -> Result<()> {
    let mut request = Vec::new();
    let bytes = (&mut stream).take(MAX_REQUEST_BYTES + 1).read_to_end(&mut request).await?;
    let _busy = seat.busy();
    let reply: Reply = match serde_json::from_slice(&request) {
        _ if bytes as u64 > MAX_REQUEST_BYTES => {
            Err(format!("the request is over the limit of {MAX_REQUEST_BYTES} bytes"))
        }
        Ok(request) => {
            let (responder, reply) = oneshot::channel();
            requests.send((request, Responder(responder))).await.ok().context("stopping")?;
            reply.await?
        }
        Err(error) => Err(format!("the running creel does not know this request: {error}")),
    };
    Ok(stream.write_all(&serde_json::to_vec(&reply)?).await?)
}

/// Asks the daemon in `dir`: the node if there is one, else the master.
pub fn ask<T: DeserializeOwned>(dir: &Path, request: &Request) -> Result<T> {
    let name = dir.display();
    let connect = |tenant: Tenant| {
        std::os::unix::net::UnixStream::connect(SocketPath::of(tenant.name(), dir)?.as_path())
    };
    let is_absent = |error: &io::Error| {
        matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
    };
    let connected = connect(Tenant::Node)
        .or_else(|error| if is_absent(&error) { connect(Tenant::Master) } else { Err(error) });
    let mut stream = match connected {
        Ok(stream) => stream,
        Err(error) if is_absent(&error) => {
            bail!("no creel is running in {name}; start one, or name its folder with --dir")
        }
        Err(error) => bail!("cannot reach the creel in {name} as this user: {error}"),
    };
    let mut exchange = || -> Result<Reply> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&serde_json::to_vec(request)?)?;
        stream.shutdown(Shutdown::Write)?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply)?;
        Ok(serde_json::from_slice(&reply)?)
    };
    let reply = exchange().with_context(|| format!("the creel in {name} did not answer"))?;
    Ok(serde_json::from_value(reply.map_err(|refusal| anyhow!(refusal))?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_has_at_most_60_s() {
        let dir = tempfile::tempdir().unwrap();
        let place = Place { dir: dir.path().into(), name: "node" };
        let listener = place.listen().unwrap();
        let mut unfinished = UnixStream::connect(place.file()).await.unwrap();
        unfinished.write_all(b"{").await.unwrap();
        let (start, (sender, _requests)) = (tokio::time::Instant::now(), mpsc::channel(1));
        tokio::spawn(accept(listener, place, sender));
        assert_eq!(unfinished.read(&mut [0]).await.unwrap(), 0);
        // While the accept or the close is under way, the paused clock may jump to the next timer.
        let (limit, waited) = (Duration::from_secs(60), start.elapsed());
        assert!((limit..limit + 3 * MEND_INTERVAL).contains(&waited), "{waited:?}");
    }
}
