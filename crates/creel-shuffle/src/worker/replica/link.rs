//! One connection to a replica worker.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use creel_net::{BufferGauge, Conn, FrameReader};
use creel_wire::celeborn::data::{Frame, Header, PushFailure};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{Answer, Outgoing, PeerAddress};
use crate::frames::read_frame;
use crate::transport::Transport;
use crate::worker::ports::{Failure, SEND_TIMEOUT};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_MESSAGES_PER_WRITE: usize = 64;

type Awaited = Mutex<HashMap<i64, oneshot::Sender<Answer>>>;

pub async fn run(
    transport: Transport,
    buffers: BufferGauge,
    peer: PeerAddress,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
) {
    let connecting = Box::pin(transport.connect((&peer.host, peer.port), Some(&buffers)));
    let connected = timeout(CONNECT_TIMEOUT, connecting).await;
    let conn = match connected.unwrap_or_else(|late| Err(late.into())) {
        Ok(conn) => conn,
        Err(error) => {
            // Only a refusal, by TCP or by TLS, is known to come from the peer.
            let kind = match error.kind() {
                io::ErrorKind::ConnectionRefused | io::ErrorKind::InvalidData => {
                    PushFailure::ReplicaUnreachable
                }
                _ => PushFailure::ReplicaDisconnected,
            };
            let failure = Failure::new(kind, format!("{peer}: {error}"));
            outgoing.close();
            while let Some(message) = outgoing.recv().await {
                if let Some((_, waiter)) = message.awaited {
                    drop(waiter.send(Err(failure.clone())));
                }
            }
            return;
        }
    };
    let reader = FrameReader::new(conn.clone(), Vec::new());
    let awaited = Awaited::default();
    let result = tokio::select! {
        result = write_pushes(&conn, &mut outgoing, &awaited) => result,
        result = read_replies(reader, &awaited) => result,
    };
    if let Err(error) = result
        && !awaited.lock().is_empty()
    {
        tracing::warn!("lost the connection to the replica worker {peer}: {error}");
    }
}

async fn write_pushes(
    conn: &Conn,
    outgoing: &mut mpsc::UnboundedReceiver<Outgoing>,
    awaited: &Awaited,
) -> io::Result<()> {
    let mut messages = Vec::new();
    while outgoing.recv_many(&mut messages, MAX_MESSAGES_PER_WRITE).await > 0 {
        let mut pieces = Vec::new();
        for message in messages.drain(..) {
            let mut awaited = awaited.lock();
            if awaited.len() == awaited.capacity() {
                awaited.retain(|_, waiter| !waiter.is_closed());
            }
            awaited.extend(message.awaited);
            pieces.extend(message.pieces);
        }
        conn.send_all(pieces, SEND_TIMEOUT).await?;
    }
    Ok(())
}

async fn read_replies(mut reader: FrameReader, awaited: &Awaited) -> io::Result<()> {
    while reader.has_more().await? {
        let (Frame { header, body }, _) =
            read_frame(&mut reader, usize::MAX, MAX_REPLY_BYTES).await?;
        let (request_id, answer) = match header {
            Header::RpcResponse { request_id } => (request_id, Ok(body)),
            Header::RpcFailure { request_id, error } => {
                (request_id, Err(Failure::of_replica(&error)))
            }
            _ => continue,
        };
        if let Some(waiter) = awaited.lock().remove(&request_id) {
            drop(waiter.send(answer));
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
