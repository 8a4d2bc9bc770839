//! Sends a frame whose body lies in a file, without copying it unless it must be encrypted.
//!
//! `sendfile` can block on the disk, so it runs on the disk's threads. Those never wait for the
//! socket: when it is full they hand the transfer back, and the connection's task waits.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustix::net::SendFlags;
use rustix::net::sockopt::set_tcp_cork;
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::conn::{unless_stalled, would_block};
use crate::{Conn, SEALED_BATCH_BYTES};

/// What is still to be sent of one frame.
pub struct Transfer {
    head: Bytes,
    runs: VecDeque<Range<u64>>,
    /// Several runs need a cork to share packets.
    is_scattered: bool,
    /// The connection's layer holds a batch that the socket has not taken yet.
    is_batch_unsent: bool,
    connection_error: Option<io::Error>,
}

impl Transfer {
    /// `head`, followed by these ranges of a file.
    pub fn new(head: Bytes, mut runs: VecDeque<Range<u64>>) -> Self {
        runs.retain(|run| !run.is_empty());
        let is_scattered = runs.len() > 1;
        Self { head, runs, is_scattered, is_batch_unsent: false, connection_error: None }
    }

    pub fn unsent_file_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.end - run.start).sum()
    }

    fn is_done(&self) -> bool {
        let is_sent = self.head.is_empty() && self.runs.is_empty() && !self.is_batch_unsent;
        is_sent && self.connection_error.is_none()
    }

    /// Calls `turn` whenever the socket has room, until all is sent. `turn` must [`advance`] the
    /// transfer on a thread that may block, and give back both that and `file`.
    ///
    /// [`advance`]: Self::advance
    pub async fn finish<F, T: Future<Output = io::Result<(Self, F)>>>(
        mut self,
        conn: &Conn,
        stall_timeout: Duration,
        mut file: F,
        turn: impl Fn(Self, F) -> T,
    ) -> io::Result<()> {
        while !self.is_done() {
            self.connection_error.take().map_or(Ok(()), Err)?;
            unless_stalled(Some(stall_timeout), conn.stream().writable()).await?;
            (self, file) = turn(self, file).await?;
        }
        Ok(())
    }

    /// Blocks. Sends until the socket is full or `max_bytes` have left, after which a fast reader
    /// yields the thread to others.
    ///
    /// An error is the file's. One of the connection is kept for [`Self::finish`], so that a reader
    /// that leaves puts no disk under suspicion.
    pub fn advance(&mut self, conn: &Conn, file: &File, max_bytes: usize) -> io::Result<()> {
        let sent = if conn.has_layer() {
            self.copy(conn, file, max_bytes)
        } else {
            self.send(conn.stream(), file, max_bytes)
        };
        self.keep_connection_error(sent)
    }

    /// Begins the transfer with what the socket takes of `copy`, which holds the bytes of all its
    /// ranges. Only for a connection without a layer.
    pub fn begin_from(&mut self, conn: &Conn, copy: &[u8]) -> io::Result<()> {
        let sent = conn.try_send(&[&self.head, copy].map(IoSlice::new)).map(|mut sent| {
            sent -= self.head.split_to(sent.min(self.head.len())).len();
            while let Some(whole) = self.runs.pop_front_if(|run| length(run) <= sent) {
                sent -= length(&whole);
            }
            self.runs.front_mut().into_iter().for_each(|run| run.start += sent as u64);
        });
        self.keep_connection_error(sent)
    }

    fn keep_connection_error(&mut self, sent: io::Result<()>) -> io::Result<()> {
        match sent {
            Err(error) if would_block(&error) => {}
            Err(error) if is_of_the_connection(&error) => self.connection_error = Some(error),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Passes the file to the layer, a batch at a time. While the socket is full, only the layer
    /// holds a batch, and there it is counted.
    fn copy(&mut self, conn: &Conn, file: &File, mut max_bytes: usize) -> io::Result<()> {
        if self.is_batch_unsent {
            conn.try_send(&[])?;
            self.is_batch_unsent = false;
        }
        while !self.is_done() && max_bytes > 0 {
            let mut batch = Vec::from(std::mem::take(&mut self.head));
            while let (Some(run), filled @ ..SEALED_BATCH_BYTES) =
                (self.runs.front_mut(), batch.len())
            {
                let count = length(run).min(SEALED_BATCH_BYTES - filled);
                batch.resize(filled + count, 0);
                file.read_exact_at(&mut batch[filled..], run.start)?;
                run.start += count as u64;
                self.runs.pop_front_if(|run| run.is_empty());
            }
            self.head = batch.split_off(batch.len().min(SEALED_BATCH_BYTES)).into();
            self.is_batch_unsent = true;
            let sent = conn.try_send(&[IoSlice::new(&batch)])?;
            self.is_batch_unsent = false;
            max_bytes = max_bytes.saturating_sub(sent);
        }
        Ok(())
    }

    fn send(&mut self, stream: &TcpStream, file: &File, mut max_bytes: usize) -> io::Result<()> {
        // Only packets are at stake, so a socket that has no cork will do.
        let cork = |on| _ = self.is_scattered.then(|| set_tcp_cork(stream, on));
        while !self.head.is_empty() {
            cork(true);
            let mut flags = SendFlags::NOSIGNAL;
            flags.set(SendFlags::MORE, !self.runs.is_empty());
            let send = || Ok(rustix::net::send(stream, &self.head, flags)?);
            self.head.advance(stream.try_io(Interest::WRITABLE, send)?);
        }
        while let Some(run) = self.runs.front_mut() {
            if max_bytes == 0 {
                return Ok(());
            }
            let count = length(run).min(max_bytes);
            let send = || Ok(rustix::fs::sendfile(stream, file, Some(&mut run.start), count)?);
            match stream.try_io(Interest::WRITABLE, send)? {
                0 => return Err(io::Error::other("a file shrank while it was being sent")),
                sent => max_bytes -= sent,
            }
            self.runs.pop_front_if(|run| run.is_empty());
        }
        cork(false);
        Ok(())
    }
}

fn length(run: &Range<u64>) -> usize {
    usize::try_from(run.end - run.start).unwrap_or(usize::MAX)
}

/// `sendfile` does not say which of its ends failed.
fn is_of_the_connection(error: &io::Error) -> bool {
    use io::ErrorKind::*;

    matches!(
        error.kind(),
        BrokenPipe
            | ConnectionReset
            | ConnectionAborted
            | NotConnected
            | TimedOut
            | HostUnreachable
            | NetworkUnreachable
    )
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;
    use std::io::Write;

    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::conn::tests::pair;

    /// Sends runs of ten digits, three bytes in each turn. Returns how many turns went well.
    async fn send(conn: &Conn, runs: [Range<u64>; 3]) -> (usize, io::Result<()>) {
        let (mut file, turns) = (tempfile::tempfile().unwrap(), Cell::new(0));
        file.write_all(b"0123456789").unwrap();
        let turn = |mut transfer: Transfer, file| {
            let advanced = transfer.advance(conn, &file, 3).inspect(|()| turns.update(|n| n + 1));
            ready(advanced.map(|()| (transfer, file)))
        };
        let transfer = Transfer::new("head".into(), runs.into());
        let outcome = transfer.finish(conn, Duration::from_secs(60), file, turn).await;
        (turns.get(), outcome)
    }

    #[tokio::test]
    async fn the_file_supplies_what_the_socket_did_not_take_of_a_copy() {
        let (conn, mut peer) = pair().await;
        let bytes = Vec::from_iter((0..=250_u8).cycle().take(48 << 20));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        let runs = [3..1000, 2000..bytes.len()];
        let copy = runs.clone().map(|run| &bytes[run]).concat();
        let runs = runs.map(|run| run.start as u64..run.end as u64);
        let mut transfer = Transfer::new("head".into(), runs.into());
        conn.stream().writable().await.unwrap();
        transfer.begin_from(&conn, &copy).unwrap();
        assert!((1..copy.len() as u64 - 1000).contains(&transfer.unsent_file_bytes()));

        let turn = |mut transfer: Transfer, file| {
            ready(transfer.advance(&conn, &file, usize::MAX).map(|()| (transfer, file)))
        };
        let mut received = vec![0; 4 + copy.len()];
        let sending = transfer.finish(&conn, Duration::from_secs(60), file, turn);
        tokio::try_join!(sending, peer.read_exact(&mut received)).unwrap();
        assert!(received[..4] == *b"head" && received[4..] == copy);
    }

    #[tokio::test]
    async fn runs_are_sent_in_turns_and_only_a_bad_file_fails_a_turn() {
        let (conn, mut peer) = pair().await;
        assert!(matches!(send(&conn, [1..5, 5..5, 7..10]).await, (3, Ok(()))));
        let mut received = [0; 11];
        peer.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"head1234789");

        let (turns, beyond) = send(&conn, [0..1, 20..21, 0..1]).await;
        assert!(turns == 0 && beyond.unwrap_err().to_string().contains("shrank"));
        conn.cut();
        let (turns, cut) = send(&conn, [0..1, 2..3, 4..5]).await;
        assert_eq!((turns, cut.unwrap_err().kind()), (1, io::ErrorKind::BrokenPipe));
    }
}
