//! Sends slices of files down a socket, without copying and on the threads of their disk.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use creel_machine::disk_threads::DiskThreads;
use rustix::net::SendFlags;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;

/// Longer than a saturated disk takes, and shorter than a client waits.
const DISK_TIME: Duration = Duration::from_secs(100);
/// For the rest of a request that has begun, and for a reader to make room.
const STALL_TIME: Duration = Duration::from_secs(120);
/// A fast reader yields its disk thread to others after this much.
const TURN_BYTES: u64 = 4 << 20;

/// A range that is known to lie within an open file.
pub struct Slice {
    pub file: File,
    pub offset: u64,
    pub length: u64,
    pub threads: DiskThreads,
}

pub async fn on_disk<T: Send + 'static>(
    threads: &DiskThreads,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "the disk does not respond");
    tokio::time::timeout(DISK_TIME, threads.run(job)).await.map_err(late)?
}

pub struct Output(Arc<OwnedWriteHalf>);

impl Output {
    pub fn new(socket: OwnedWriteHalf) -> Self {
        Self(Arc::new(socket))
    }

    pub async fn send(&self, bytes: impl Into<Bytes>) -> io::Result<()> {
        let mut bytes = bytes.into();
        while !bytes.is_empty() {
            within_stall_time(self.0.writable()).await?;
            until_full(push_bytes(&self.0, &mut bytes, SendFlags::empty()))?;
        }
        Ok(())
    }

    /// Sends `head` and then `slice`. No thread waits for a slow reader.
    pub async fn send_slice(&self, head: Vec<u8>, mut slice: Slice) -> io::Result<()> {
        let (mut head, threads) = (Bytes::from(head), slice.threads.clone());
        while slice.length > 0 {
            within_stall_time(self.0.writable()).await?;
            let socket = Arc::clone(&self.0);
            (head, slice) = on_disk(&threads, move || {
                let sent = push_bytes(&socket, &mut head, SendFlags::MORE);
                until_full(sent.and_then(|()| push_slice(&socket, &mut slice)))?;
                Ok((head, slice))
            })
            .await?;
        }
        self.send(head).await
    }
}

fn push_bytes(socket: &OwnedWriteHalf, bytes: &mut Bytes, flags: SendFlags) -> io::Result<()> {
    let socket: &TcpStream = socket.as_ref();
    while !bytes.is_empty() {
        let send = || Ok(rustix::net::send(socket, bytes, flags | SendFlags::NOSIGNAL)?);
        let sent = socket.try_io(Interest::WRITABLE, send)?;
        bytes.advance(sent);
    }
    Ok(())
}

fn push_slice(socket: &OwnedWriteHalf, slice: &mut Slice) -> io::Result<()> {
    let socket: &TcpStream = socket.as_ref();
    let count = usize::try_from(slice.length.min(TURN_BYTES)).unwrap_or(usize::MAX);
    let send = || Ok(rustix::fs::sendfile(socket, &slice.file, Some(&mut slice.offset), count)?);
    match socket.try_io(Interest::WRITABLE, send)? {
        0 => return Err(io::Error::other("a file shrank while it was being sent")),
        sent => slice.length -= sent as u64,
    }
    Ok(())
}

fn until_full(result: io::Result<()>) -> io::Result<()> {
    result.or_else(
        |error| if error.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(error) },
    )
}

pub async fn within_stall_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let stalled =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("the peer stalled for {STALL_TIME:?}"));
    tokio::time::timeout(STALL_TIME, step).await.map_err(stalled)?
}
