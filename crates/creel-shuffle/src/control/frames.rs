//! Reads whole frames from a control connection, within bounds of memory and time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use creel_wire::celeborn::data::{Frame, Head};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

/// Frames up to this size draw on no budget, so heartbeats never wait behind large frames.
pub(super) const SMALL_FRAME_BYTES: usize = 64 << 10;
/// Room for a commit that names the attempts of several million maps.
pub(super) const MAX_FRAME_BYTES: usize = 64 << 20;
/// How long a frame may take to arrive or to leave, once it has begun.
pub(super) const FRAME_TIMEOUT: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 8 << 10;

/// The memory that a large frame holds until it is answered.
pub(super) type Charge = Option<OwnedSemaphorePermit>;

pub(super) struct FrameReader {
    buffer: BytesMut,
    budget: Arc<Semaphore>,
    /// The size of the large frame that is arriving.
    large_frame: Option<u32>,
    charge: Charge,
    deadline: Option<Instant>,
}

impl FrameReader {
    /// `budget` counts bytes, and has at least [`MAX_FRAME_BYTES`].
    pub fn new(budget: Arc<Semaphore>) -> Self {
        Self { buffer: BytesMut::new(), budget, large_frame: None, charge: None, deadline: None }
    }

    /// For the large frames to come.
    pub fn draw_on(&mut self, budget: Arc<Semaphore>) {
        self.budget = budget;
    }

    pub fn is_between_frames(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The next frame, if all of it has arrived.
    pub fn take(&mut self, max_bytes: usize) -> io::Result<Option<(Frame, Charge)>> {
        if let Some(frame) = Frame::decode(&mut self.buffer, max_bytes).map_err(io::Error::other)? {
            // A fresh buffer, so that an idle connection does not keep its largest frame's memory.
            self.buffer = self.buffer[..].into();
            (self.large_frame, self.deadline) = (None, None);
            return Ok(Some((frame, self.charge.take())));
        }
        match Head::decode(&self.buffer).map_err(io::Error::other)? {
            Some(head) if head.body_bytes > SMALL_FRAME_BYTES => {
                self.large_frame = head.body_bytes.try_into().ok()
            }
            None if self.buffer.len() > SMALL_FRAME_BYTES => {
                return Err(io::Error::other("a frame's header is too long for a control port"));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Reads once, and gives false if the peer has closed. It loses nothing when cancelled.
    pub async fn fill(&mut self, stream: &TcpStream) -> io::Result<bool> {
        if self.buffer.is_empty() {
            return self.read(stream).await;
        }
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + FRAME_TIMEOUT);
        let stalled = |_| {
            let problem = format!("a frame did not arrive within {FRAME_TIMEOUT:?}");
            io::Error::new(io::ErrorKind::TimedOut, problem)
        };
        timeout_at(deadline, self.read(stream)).await.map_err(stalled)?
    }

    async fn read(&mut self, stream: &TcpStream) -> io::Result<bool> {
        if let (Some(bytes), None) = (self.large_frame, &self.charge) {
            self.charge = self.budget.clone().acquire_many_owned(bytes).await.ok();
        }
        loop {
            stream.readable().await?;
            self.buffer.reserve(READ_BYTES);
            match stream.try_read_buf(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Ok(read? > 0),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_frame_has_a_minute_however_it_trickles_in() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        let mut reader = FrameReader::new(Arc::new(Semaphore::new(MAX_FRAME_BYTES)));
        let mut trickle = async || {
            peer.write_u8(0).await.unwrap();
            assert!(reader.fill(&stream).await.unwrap());
            reader.deadline
        };
        assert_eq!(trickle().await, None, "the wait for a frame to begin is free");
        let (before, deadline, after) = (Instant::now(), trickle().await.unwrap(), Instant::now());
        assert!((before..=after).contains(&(deadline - Duration::from_secs(60))));
        assert_eq!(trickle().await, Some(deadline));

        reader.deadline = Some(after);
        let error = reader.fill(&stream).await.unwrap_err();
        assert_eq!(error.to_string(), "a frame did not arrive within 60s");
    }
}
