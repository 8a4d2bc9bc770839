//! The sending side of a connection, which one writer at a time holds for a whole frame.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use creel_net::{Conn, Transfer};
use creel_wire::celeborn::data::Header;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::worker::counters::Counters;
use crate::worker::store::{AtHand, Disk, Payload};

/// How long a peer may take no bytes. Unsent data holds memory, which must be free again well
/// before the pushes that wait for it time out, by default after 120 s.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(60);
/// A fast reader yields its disk thread after this much. A chunk of the default size takes one turn.
const TURN_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Writer {
    conn: Conn,
    lock: Arc<Mutex<()>>,
}

impl Writer {
    pub fn new(conn: Conn) -> Self {
        Self { conn, lock: Arc::default() }
    }

    /// Waits for those that asked earlier.
    pub async fn lock(&self) -> WriteGuard {
        self.guard(self.lock.clone().lock_owned().await)
    }

    pub fn try_lock(&self) -> Option<WriteGuard> {
        self.lock.clone().try_lock_owned().ok().map(|held| self.guard(held))
    }

    pub fn is_locked(&self) -> bool {
        self.lock.try_lock().is_err()
    }

    pub fn cut(&self) {
        self.conn.cut();
    }

    fn guard(&self, _held: OwnedMutexGuard<()>) -> WriteGuard {
        WriteGuard { conn: self.conn.clone(), is_mid_frame: false, _held }
    }
}

/// Dropped in the middle of a frame, it cuts the connection. The peer would otherwise take the next
/// frame for the rest of this one.
pub struct WriteGuard {
    conn: Conn,
    is_mid_frame: bool,
    _held: OwnedMutexGuard<()>,
}

impl WriteGuard {
    /// `pieces` must add up to whole frames.
    pub async fn send(mut self, pieces: Vec<Bytes>) -> io::Result<()> {
        self.is_mid_frame = true;
        self.conn.send_all(pieces, SEND_TIMEOUT).await?;
        self.is_mid_frame = false;
        Ok(())
    }

    /// Starts a frame of batches. Nothing is sent yet.
    pub fn begin(mut self, header: &Header, payload: Payload) -> DataFrame {
        let (bytes, mut head) = (payload.bytes(), Vec::new());
        header.encode(bytes, &mut head);
        self.is_mid_frame = true;
        let unsent = match payload {
            Payload::Memory(mut pieces) => {
                pieces.insert(0, head.into());
                Unsent::Memory(pieces)
            }
            Payload::File { disk, path, runs } => {
                Unsent::File { transfer: Transfer::new(head.into(), runs), disk, path }
            }
        };
        DataFrame { guard: self, bytes, unsent }
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        if self.is_mid_frame {
            self.conn.cut();
        }
    }
}

/// A frame of batches that has the connection to itself until it is sent.
pub struct DataFrame {
    guard: WriteGuard,
    bytes: usize,
    unsent: Unsent,
}

enum Unsent {
    Memory(Vec<Bytes>),
    File { transfer: Transfer, disk: Arc<Disk>, path: PathBuf },
}

impl DataFrame {
    /// Blocks. Sends what the socket takes now, from the thread that has checked the batches.
    pub fn send_first(&mut self, AtHand { file, copy }: AtHand) -> io::Result<()> {
        let (Unsent::File { transfer, disk, .. }, conn) = (&mut self.unsent, &self.guard.conn)
        else {
            return Ok(());
        };
        match copy.filter(|_| !conn.has_layer()) {
            Some(copy) => timed(transfer, disk, |transfer| transfer.begin_from(conn, copy)),
            None => timed(transfer, disk, |transfer| transfer.advance(conn, file, TURN_BYTES)),
        }
    }

    /// Sends the rest. A file is opened anew for each turn on its disk's threads, so that a slow
    /// reader holds neither a thread nor a descriptor.
    pub async fn finish(self, counters: &Counters) -> io::Result<()> {
        let Self { mut guard, bytes, unsent } = self;
        match unsent {
            Unsent::Memory(pieces) => guard.conn.send_all(pieces, SEND_TIMEOUT).await?,
            Unsent::File { transfer, disk, path } => {
                let turn = |mut transfer: Transfer, path: PathBuf| {
                    let (conn, own_disk) = (guard.conn.clone(), disk.clone());
                    disk.run(&disk.sends, move || {
                        let advance =
                            |it: &mut Transfer| it.advance(&conn, &File::open(&path)?, TURN_BYTES);
                        timed(&mut transfer, &own_disk, advance)?;
                        Ok((transfer, path))
                    })
                };
                transfer.finish(&guard.conn, SEND_TIMEOUT, path, turn).await?;
            }
        }
        guard.is_mid_frame = false;
        counters.served_bytes.add(bytes);
        counters.served_chunks.add(1);
        Ok(())
    }
}

/// Counts what `send` takes and sends in the disk's timings.
fn timed(
    transfer: &mut Transfer,
    disk: &Disk,
    send: impl FnOnce(&mut Transfer) -> io::Result<()>,
) -> io::Result<()> {
    let (started, unsent) = (Instant::now(), transfer.unsent_file_bytes());
    send(transfer)?;
    disk.record_read(started, unsent - transfer.unsent_file_bytes());
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    async fn pair() -> (Writer, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let conn = Conn::connect(listener.local_addr().unwrap()).await.unwrap();
        (Writer::new(conn), listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_reader_that_takes_nothing_is_given_up_after_a_minute() {
        let (writer, _peer) = pair().await;
        tokio::time::pause();
        let more_than_buffers_hold = vec![Bytes::from(vec![0; 1 << 20]); 256];
        let error = writer.lock().await.send(more_than_buffers_hold).await.unwrap_err();
        assert_eq!(error.to_string(), "it stalled for 60s in the middle of a frame");
    }

    #[tokio::test]
    async fn nothing_follows_a_frame_that_was_given_up() {
        let (writer, mut peer) = pair().await;
        writer.lock().await.send(vec!["whole".into()]).await.unwrap();
        let frame = writer.lock().await.begin(&Header::Heartbeat, Payload::Memory(Vec::new()));
        assert!(writer.try_lock().is_none());
        drop(frame);
        writer.lock().await.send(vec!["next".into()]).await.unwrap_err();
        let mut received = String::new();
        peer.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "whole");
    }
}
