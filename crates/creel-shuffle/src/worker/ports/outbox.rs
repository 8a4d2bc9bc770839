//! A connection's queue of replies.

use std::io;

use bytes::Bytes;
use creel_wire::celeborn::data::Header;
use tokio::sync::mpsc;

use super::writer::Writer;
use crate::worker::counters::Counters;
use crate::worker::store::Payload;

const SHARED_WRITE_BYTES: usize = 64 << 10;

pub enum Reply {
    Frame(Header, Bytes),
    Data(Header, Payload),
    /// A reply that bypassed the queue broke off, which ends the connection.
    Broken(io::Error),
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

/// Returns once no responder is left and all is sent. Frames that are ready together share one write.
pub async fn send_replies(
    writer: &Writer,
    counters: &Counters,
    mut replies: mpsc::Receiver<Box<Reply>>,
) -> io::Result<()> {
    let mut next = None;
    while let Some(first) = match next.take() {
        None => replies.recv().await,
        taken => taken,
    } {
        match *first {
            Reply::Frame(header, body) => {
                let (guard, mut out) = (writer.lock().await, Vec::new());
                append(&header, &body, &mut out);
                while out.len() < SHARED_WRITE_BYTES
                    && let Ok(reply) = replies.try_recv()
                {
                    let Reply::Frame(header, body) = &*reply else {
                        next = Some(reply);
                        break;
                    };
                    append(header, body, &mut out);
                }
                guard.send(vec![out.into()]).await?;
            }
            Reply::Data(header, payload) => {
                writer.lock().await.begin(&header, payload).finish(counters).await?;
            }
            Reply::Broken(error) => return Err(error),
        }
    }
    Ok(())
}

fn append(header: &Header, body: &[u8], out: &mut Vec<u8>) {
    header.encode(body.len(), out);
    out.extend_from_slice(body);
}
