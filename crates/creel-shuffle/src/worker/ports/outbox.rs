//! The writing side of a connection.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes};
use creel_wire::celeborn::data::Header;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify, mpsc};

use super::inbox::unless_stalled;
use super::transfer::{Progress, Transfer};
use crate::worker::counters::Counters;
use crate::worker::store::{MAX_SLICES, Payload, length};

/// What waits for a peer that takes nothing holds memory. That must be free again well before
/// the pushes behind it time out, which by default is after 120 s.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a request is not met, in words for its sender.
pub type Refusal = Box<dyn std::error::Error + Send + Sync>;

pub enum Reply {
    Frame(Header, Bytes),
    Data(Header, Payload),
    /// A disk thread has sent a part of it, and left the rest in the outbox.
    Begun,
}

impl Reply {
    fn answers_chunk_request(&self) -> bool {
        let (Self::Frame(header, _) | Self::Data(header, _)) = self else { return false };
        matches!(header, Header::ChunkSuccess { .. } | Header::ChunkFailure { .. })
    }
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

pub struct Outbox {
    stream: Arc<TcpStream>,
    counters: Counters,
    /// Whoever holds this lock may write, and must first finish the frame that it holds.
    unfinished: Mutex<Option<Transfer>>,
    /// Answers to chunk requests that are in the queue. No disk thread may overtake them.
    queued_chunks: AtomicUsize,
    cut: Notify,
}

impl Outbox {
    pub fn new(stream: Arc<TcpStream>, counters: Counters) -> Arc<Self> {
        Arc::new(Self {
            stream,
            counters,
            unfinished: Mutex::default(),
            queued_chunks: AtomicUsize::new(0),
            cut: Notify::new(),
        })
    }

    /// Must be told of each answer to a chunk request before it is queued.
    pub fn expect(&self, reply: &Reply) {
        self.queued_chunks.fetch_add(reply.answers_chunk_request().into(), Relaxed);
    }

    /// Returns once no responder is left and all is sent.
    pub async fn send_replies(&self, replies: mpsc::Receiver<Box<Reply>>) -> io::Result<()> {
        tokio::select! {
            biased;
            () = self.cut.notified() => Err(io::Error::other("a disk hangs in the middle of a chunk")),
            sent = self.send_in_turn(replies) => sent,
        }
    }

    /// Replies that are ready together share one write.
    async fn send_in_turn(&self, mut replies: mpsc::Receiver<Box<Reply>>) -> io::Result<()> {
        while let Some(first) = replies.recv().await {
            // A disk thread that hangs may hold the lock.
            let turn = async { Ok(self.unfinished.lock().await) };
            let mut writing = unless_stalled(SEND_TIMEOUT, turn).await?;
            if let Some(transfer) = writing.take() {
                self.finish(transfer).await?;
            }
            let (mut out, mut next) = (Vec::new(), Some(first));
            while let Some(reply) = next {
                self.queued_chunks.fetch_sub(reply.answers_chunk_request().into(), Relaxed);
                match *reply {
                    Reply::Frame(header, body) => {
                        header.encode(body.len(), &mut out);
                        out.extend_from_slice(&body);
                    }
                    Reply::Data(header, payload) => {
                        header.encode(payload.bytes(), &mut out);
                        self.send_data(std::mem::take(&mut out).into(), payload).await?;
                    }
                    Reply::Begun => {}
                }
                next =
                    if out.len() < usize::from(u16::MAX) { replies.try_recv().ok() } else { None };
            }
            send_all(&self.stream, vec![out.into()]).await?;
        }
        Ok(())
    }

    /// Blocks. Lets the disk thread that has just checked a chunk send it too, if the connection is
    /// free. Passing it to the connection and back would cost as much as sending a megabyte.
    /// Returns what is left to reply.
    pub fn send_at_once(&self, header: Header, payload: Payload, file: &File) -> Option<Reply> {
        let writing = self
            .unfinished
            .try_lock()
            .ok()
            .filter(|unfinished| unfinished.is_none() && self.queued_chunks.load(Relaxed) == 0);
        match (writing, payload) {
            (Some(mut writing), Payload::File { disk, path, runs }) => {
                let mut head = Vec::new();
                header.encode(runs.iter().map(length).sum(), &mut head);
                let mut transfer = Transfer::new(head.into(), disk, path, runs);
                // The connection meets an error again when it tries to finish.
                if let Ok(Ok(Progress::Done)) = transfer.advance(&self.stream, file) {
                    self.count(transfer.body_bytes);
                    return None;
                }
                *writing = Some(transfer);
                Some(Reply::Begun)
            }
            (_, payload) => Some(Reply::Data(header, payload)),
        }
    }

    pub fn is_writing(&self) -> bool {
        self.unfinished.try_lock().is_err()
    }

    /// Ends the connection, which is the only way to tell a reader that a frame will never end.
    pub fn cut(&self) {
        let _ = rustix::net::shutdown(&*self.stream, rustix::net::Shutdown::Both);
        self.cut.notify_one();
    }

    async fn send_data(&self, head: Bytes, payload: Payload) -> io::Result<()> {
        let bytes = payload.bytes();
        match payload {
            Payload::Memory(mut pieces) => {
                pieces.insert(0, head);
                send_all(&self.stream, pieces).await.map(|()| self.count(bytes))
            }
            Payload::File { disk, path, runs } => {
                self.finish(Transfer::new(head, disk, path, runs)).await
            }
        }
    }

    async fn finish(&self, transfer: Transfer) -> io::Result<()> {
        let bytes = transfer.body_bytes;
        transfer.finish(&self.stream).await.map(|()| self.count(bytes))
    }

    fn count(&self, bytes: usize) {
        self.counters.served_bytes.add(bytes);
        self.counters.served_chunks.add(1);
    }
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

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_cut_ends_the_replies_that_wait_behind_a_hung_disk_thread() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let outbox = Outbox::new(Arc::new(stream), Counters::default());
        let _hung = outbox.unfinished.lock().await;
        let (replies, queued) = mpsc::channel(1);
        Responder(replies.reserve_owned().await.unwrap()).send(Reply::Begun);
        let (sent, ()) = tokio::join!(outbox.send_replies(queued), async { outbox.cut() });
        assert!(sent.is_err());
    }

    #[tokio::test]
    async fn a_reader_that_takes_nothing_is_given_up_after_a_minute() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::time::pause();
        let more_than_buffers_hold = vec![Bytes::from(vec![0; 1 << 20]); 256];
        let error = send_all(&stream, more_than_buffers_hold).await.unwrap_err();
        assert_eq!(error.to_string(), "it stalled for 60s in the middle of a frame");
    }
}
