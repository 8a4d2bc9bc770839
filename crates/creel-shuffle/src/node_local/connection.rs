//! What the connections of both services share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use creel_net::{
    Accepted, Conn, ConnectionLimit, FrameReader, Handler, Incoming, Permit, Quota, Server, Session,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::served::Served;
use super::transfer::STALL_TIMEOUT;

/// What a service has done since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub connections: u64,
    pub served_blocks: u64,
    pub served_bytes: u64,
    pub refused_requests: u64,
}

impl Traffic {
    /// Counts a block for the service, and for its application in `served`.
    pub(super) fn count_block(&mut self, served: &Served, length: u64) {
        served.add(length);
        self.served_blocks += 1;
        self.served_bytes += length;
    }
}

pub trait Protocol: Send + Sync + 'static {
    const NAME: &'static str;

    fn traffic(&self) -> &Mutex<Traffic>;

    /// Answers requests until the peer is done. An error closes this connection alone.
    fn converse(&self, connection: Connection) -> impl Future<Output = io::Result<()>> + Send;
}

pub fn serve<P: Protocol>(incoming: Incoming, protocol: Arc<P>) -> Server {
    let limit = ConnectionLimit::new(P::NAME, Quota::NodeLocalService.connections());
    Server::start(incoming, limit, Arc::new(Port(protocol)), Vec::new())
}

struct Port<P>(Arc<P>);

impl<P: Protocol> Handler for Port<P> {
    async fn serve(self: &Arc<Self>, peer: &Accepted, _: Session) -> io::Result<Option<Session>> {
        self.0.traffic().lock().connections += 1;
        let connection = Connection::new(peer.conn.clone(), peer.permit.clone());
        self.0.converse(connection).await.map(|()| None)
    }
}

pub struct Connection {
    pub conn: Conn,
    pub reader: FrameReader,
    pub permit: Arc<Permit>,
}

impl Connection {
    pub fn new(conn: Conn, permit: Arc<Permit>) -> Self {
        Self { reader: FrameReader::new(conn.clone(), Vec::new()), conn, permit }
    }

    /// False if the peer hangs up, or begins no request within `timeout`.
    pub async fn request_begins(&mut self, timeout: Duration) -> io::Result<bool> {
        tokio::time::timeout(timeout, self.reader.has_more()).await.unwrap_or(Ok(false))
    }

    pub async fn send(&self, bytes: Vec<u8>) -> io::Result<()> {
        self.conn.send_all(vec![bytes.into()], STALL_TIMEOUT).await
    }
}
