//! The writing side of a connection.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use creel_wire::celeborn::data::Header;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::inbox::unless_stalled;
use crate::worker::counters::Counters;
use crate::worker::store::{Disk, MAX_SLICES, Payload, length};

/// What waits for a peer that takes nothing holds memory. That must be free again well before
/// the pushes behind it time out, which by default is after 120 s.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Reply {
    Frame(Header, Bytes),
    Data(Header, Payload),
}

/// A place in a connection's queue of replies. Each request takes one before it is read, which
/// bounds the work that a connection can have in progress. The box keeps an empty queue small.
pub struct Responder(pub mpsc::OwnedPermit<Box<Reply>>);

impl Responder {
    pub fn send(self, reply: Reply) {
        self.0.send(Box::new(reply));
    }

    pub fn answer(self, request_id: i64, answer: Result<Bytes, impl ToString>) {
        self.send(match answer {
            Ok(body) => Reply::Frame(Header::RpcResponse { request_id }, body),
            Err(error) => Reply::Frame(
                Header::RpcFailure { request_id, error: error.to_string() },
                Bytes::new(),
            ),
        });
    }
}

/// Returns once no responder is left and all is sent. Replies that are ready together share one write.
pub async fn send_replies(
    stream: &Arc<TcpStream>,
    mut replies: mpsc::Receiver<Box<Reply>>,
    counters: &Counters,
) -> io::Result<()> {
    while let Some(first) = replies.recv().await {
        let mut out = Vec::new();
        let mut next = Some(first);
        while let Some(reply) = next {
            match *reply {
                Reply::Frame(header, body) => {
                    header.encode(body.len(), &mut out);
                    out.extend_from_slice(&body);
                }
                Reply::Data(header, payload) => {
                    let bytes = payload.bytes();
                    header.encode(bytes, &mut out);
                    send_chunk(stream, std::mem::take(&mut out).into(), payload).await?;
                    counters.served_bytes.add(bytes);
                    counters.served_chunks.add(1);
                }
            }
            next = if out.len() < usize::from(u16::MAX) { replies.try_recv().ok() } else { None };
        }
        send_all(stream, vec![out.into()]).await?;
    }
    Ok(())
}

/// Each piece is dropped as soon as it is sent.
pub async fn send_all(stream: &TcpStream, pieces: Vec<Bytes>) -> io::Result<()> {
    let mut pieces: VecDeque<Bytes> =
        pieces.into_iter().filter(|piece| !piece.is_empty()).collect();
    while !pieces.is_empty() {
        let slices: Vec<_> =
            pieces.iter().take(MAX_SLICES).map(|piece| IoSlice::new(piece)).collect();
        let write = || Ok(rustix::io::writev(stream, &slices)?);
        let mut sent =
            unless_stalled(SEND_TIMEOUT, stream.async_io(Interest::WRITABLE, write)).await?;
        while let Some(whole) = pieces.pop_front_if(|piece| piece.len() <= sent) {
            sent -= whole.len();
        }
        if let Some(partial) = pieces.front_mut() {
            partial.advance(sent);
        }
    }
    Ok(())
}

async fn send_chunk(stream: &Arc<TcpStream>, head: Bytes, payload: Payload) -> io::Result<()> {
    match payload {
        Payload::Memory(mut pieces) => {
            pieces.insert(0, head);
            send_all(stream, pieces).await
        }
        Payload::File { disk, path, runs } => {
            rustix::net::sockopt::set_tcp_cork(stream, true)?;
            send_all(stream, vec![head]).await?;
            send_file(stream, &disk, path, runs).await?;
            Ok(rustix::net::sockopt::set_tcp_cork(stream, false)?)
        }
    }
}

/// `sendfile` can block on the disk, so it runs on the disk's threads; they never wait for the socket.
async fn send_file(
    stream: &Arc<TcpStream>,
    disk: &Arc<Disk>,
    path: PathBuf,
    mut runs: VecDeque<Range<u64>>,
) -> io::Result<()> {
    while !runs.is_empty() {
        unless_stalled(SEND_TIMEOUT, stream.writable()).await?;
        let (stream, measured, path) = (stream.clone(), disk.clone(), path.clone());
        let send = move || {
            let (started, mut total) = (Instant::now(), 0);
            let file = File::open(path)?;
            while let Some(run) = runs.front_mut() {
                let count = length(run);
                match stream.try_io(Interest::WRITABLE, || {
                    Ok(rustix::fs::sendfile(&*stream, &file, Some(&mut run.start), count)?)
                }) {
                    Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                    Ok(sent) => total += sent as u64,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    // The reader's doing, which must not put the disk under suspicion.
                    Err(error) => return Ok(Err(error)),
                }
                runs.pop_front_if(|run| run.is_empty());
            }
            measured.record_read(started, total);
            Ok(Ok(runs))
        };
        runs = disk.run(&disk.reads, send).await??;
    }
    Ok(())
}
