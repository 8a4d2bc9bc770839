//! Reads frames within bounds of memory and time. Each protocol parses and limits its own lengths.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::consume_budget;

use crate::conn::{unless_stalled, would_block};
use crate::{Conn, Layer, Permit};

/// All the buffer that an idle connection has. It lets one read end a body and begin the next frame.
pub const READ_AHEAD_BYTES: usize = 1024;
const DISCARD_BYTES: usize = 32 << 10;
/// What is allocated on a length alone, for a frame outside a budget and for one within. The rest
/// of the buffer grows as the bytes arrive.
const FIRST_ALLOCATION_BYTES: usize = 8 << 10;
const FIRST_BUDGETED_ALLOCATION_BYTES: usize = 4 << 20;

/// The memory that the large frames of all of a port's connections may hold together.
///
/// Unauthenticated peers have a separate budget. One that announces a frame and stalls then cannot
/// starve established connections.
#[derive(Clone)]
pub struct FrameBudget {
    small_frame_bytes: usize,
    authenticated: Arc<Semaphore>,
    unauthenticated: Arc<Semaphore>,
}

impl FrameBudget {
    /// Frames up to `small_frame_bytes` draw on neither budget, and so never wait.
    pub fn new(
        small_frame_bytes: usize,
        authenticated_bytes: usize,
        unauthenticated_bytes: usize,
    ) -> Self {
        let [authenticated, unauthenticated] = [authenticated_bytes, unauthenticated_bytes]
            .map(|bytes| Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))));
        Self { small_frame_bytes, authenticated, unauthenticated }
    }
}

/// A frame's share of a [`FrameBudget`]. Keep it for as long as the frame.
pub type Reservation = Option<OwnedSemaphorePermit>;

/// The reading side of a connection. Bodies go straight from the socket into their buffers.
pub struct FrameReader {
    conn: Conn,
    ahead: Vec<u8>,
    stall_timeout: Option<Duration>,
    budget: Option<(FrameBudget, Arc<Permit>)>,
}

impl FrameReader {
    /// `unread` is what an earlier reader of the connection had read ahead.
    pub fn new(conn: Conn, unread: Vec<u8>) -> Self {
        Self { conn, ahead: unread, stall_timeout: None, budget: None }
    }

    /// Limits each read within a frame. Without this, the caller sets a deadline around the frame.
    pub fn with_stall_timeout(self, timeout: Duration) -> Self {
        Self { stall_timeout: Some(timeout), ..self }
    }

    /// `permit` tells, for each large frame, which of the two budgets it draws on.
    pub fn with_budget(self, budget: &FrameBudget, permit: &Arc<Permit>) -> Self {
        Self { budget: Some((budget.clone(), permit.clone())), ..self }
    }

    /// [`Conn::add_layer`], between two frames.
    pub fn add_layer(&mut self, layer: impl Layer) -> io::Result<()> {
        self.conn.add_layer(layer, std::mem::take(&mut self.ahead))
    }

    pub fn into_unread(self) -> Vec<u8> {
        self.ahead
    }

    /// What has been read ahead.
    pub fn unread(&self) -> &[u8] {
        &self.ahead
    }

    pub fn has_unread(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Waits without a deadline for a frame to begin. Returns false at the end. Safe to cancel.
    pub async fn has_more(&mut self) -> io::Result<bool> {
        // A peer that never pauses must not keep the thread from other tasks.
        consume_budget().await;
        Ok(self.has_unread() || self.receive(&mut []).await?.is_some())
    }

    /// The next `bytes`, which stay unread. They must not exceed [`READ_AHEAD_BYTES`].
    pub async fn peek(&mut self, bytes: usize) -> io::Result<&[u8]> {
        if self.ahead.len() < bytes {
            let timeout = self.stall_timeout;
            let fill = async {
                while self.ahead.len() < bytes {
                    self.receive(&mut []).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
                }
                Ok(())
            };
            unless_stalled(timeout, fill).await?;
        }
        Ok(&self.ahead[..bytes])
    }

    /// Passes over `bytes` that [`Self::peek`] has shown.
    pub fn consume(&mut self, bytes: usize) {
        self.ahead.drain(..bytes);
    }

    /// Waits until the budget has room for a frame of `bytes`.
    pub async fn reserve(&self, bytes: usize) -> io::Result<Reservation> {
        let budget = self.budget.as_ref().filter(|(budget, _)| bytes > budget.small_frame_bytes);
        let Some((budget, permit)) = budget else { return Ok(None) };
        let pool =
            if permit.is_authenticated() { &budget.authenticated } else { &budget.unauthenticated };
        Ok(pool.clone().acquire_many_owned(bytes.try_into().map_err(malformed)?).await.ok())
    }

    /// Reserves and reads `bytes`, which the caller has held to its protocol's limit.
    pub async fn read(&mut self, bytes: usize) -> io::Result<(Vec<u8>, Reservation)> {
        let reservation = self.reserve(bytes).await?;
        let first = match reservation {
            Some(_) => FIRST_BUDGETED_ALLOCATION_BYTES,
            None => FIRST_ALLOCATION_BYTES,
        };
        let (mut frame, timeout) = (vec![0; bytes.min(first)], self.timeout_for(bytes));
        let fill = async {
            let mut received = self.fill(&mut frame).await?;
            while received == frame.len() && received < bytes {
                let more = received.min(bytes - received);
                frame.reserve_exact(more);
                frame.resize(received + more, 0);
                received += self.fill(&mut frame[received..]).await?;
            }
            check_complete(received, bytes)
        };
        unless_stalled(timeout, fill).await?;
        Ok((frame, reservation))
    }

    /// For a caller that accounts for the memory of `out` by itself.
    pub async fn read_exact(&mut self, out: &mut [u8]) -> io::Result<()> {
        let received = unless_stalled(self.timeout_for(out.len()), self.fill(out)).await?;
        check_complete(received, out.len())
    }

    /// A frame that ends with `end`. `None` if the connection ends first, or `max_bytes` hold none.
    pub async fn read_until(
        &mut self,
        end: &[u8],
        max_bytes: usize,
    ) -> io::Result<Option<Vec<u8>>> {
        let mut frame = Vec::new();
        while frame.len() < max_bytes && self.has_more().await? {
            let last = self.ahead.iter().take(max_bytes - frame.len()).position(|byte| {
                frame.push(*byte);
                frame.ends_with(end)
            });
            self.consume(last.map_or(self.ahead.len(), |last| last + 1));
            if last.is_some() {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// Skips bytes without reserving memory, so that a refusal never waits for the budget.
    pub async fn discard(&mut self, mut bytes: usize) -> io::Result<()> {
        bytes -= self.ahead.drain(..bytes.min(self.ahead.len())).len();
        while bytes > 0 {
            unless_stalled(self.stall_timeout, self.conn.readable()).await?;
            match self.conn.try_read(&mut [0; DISCARD_BYTES][..bytes.min(DISCARD_BYTES)]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(read) => bytes -= read,
                Err(error) if would_block(&error) => {}
                Err(error) => return Err(error),
            }
            consume_budget().await;
        }
        Ok(())
    }

    /// Bytes that have already arrived need no timer.
    fn timeout_for(&self, bytes: usize) -> Option<Duration> {
        self.stall_timeout.filter(|_| self.ahead.len() < bytes)
    }

    /// Returns how much of `out` was filled, which is all of it unless the connection ended.
    async fn fill(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut filled = self.ahead.len().min(out.len());
        out[..filled].copy_from_slice(&self.ahead[..filled]);
        self.ahead.drain(..filled);
        while filled < out.len()
            && let Some(read) = self.receive(&mut out[filled..]).await?
        {
            filled += read;
        }
        Ok(filled)
    }

    /// Reads once, into `out` and then into `ahead`. Returns how much `out` got, or `None` at the end.
    async fn receive(&mut self, out: &mut [u8]) -> io::Result<Option<usize>> {
        loop {
            self.conn.readable().await?;
            let kept = self.ahead.len();
            self.ahead.resize(READ_AHEAD_BYTES.max(kept), 0);
            let result = self.conn.try_read_ahead(out, &mut self.ahead[kept..]);
            let read_ahead = result.as_ref().map_or(0, |read| read.saturating_sub(out.len()));
            self.ahead.truncate(kept + read_ahead);
            match result {
                Err(error) if would_block(&error) => {}
                result => return result.map(|read| (read > 0).then(|| read.min(out.len()))),
            }
        }
    }
}

fn check_complete(received: usize, bytes: usize) -> io::Result<()> {
    if received == bytes {
        return Ok(());
    }
    let problem = format!("a frame of {bytes} bytes ends after {received}");
    Err(io::Error::new(io::ErrorKind::UnexpectedEof, problem))
}

/// The error for bytes that break their protocol.
pub fn malformed(problem: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::conn::tests::pair;

    #[tokio::test]
    async fn frames_of_any_size_arrive_whole_and_in_order() {
        let (conn, mut peer) = pair().await;
        let sizes = [0, 1, 1023, 1024, 1025, 8192, 8193, 100_000, 3];
        let frames = sizes.map(|size| Vec::from_iter((0..=250_u8).cycle().take(size)));
        let sent = [&frames.concat()[..], b"a\r\n\r\nbcd\r\n\r\n"].concat();
        tokio::spawn(async move { peer.write_all(&sent).await });
        let mut reader = FrameReader::new(conn, Vec::new());
        for frame in frames {
            assert_eq!(reader.read(frame.len()).await.unwrap().0, frame);
        }
        assert_eq!(reader.read_until(b"\r\n\r\n", 5).await.unwrap().unwrap(), b"a\r\n\r\n");
        assert_eq!(reader.read_until(b"\r\n\r\n", 6).await.unwrap(), None);
    }

    #[tokio::test]
    async fn a_length_alone_costs_no_memory() {
        let mut reader = FrameReader::new(pair().await.0, b"ab".into());
        let error = reader.read(1 << 60).await.unwrap_err();
        assert!(error.to_string().ends_with("bytes ends after 2"), "{error}");
    }
}
