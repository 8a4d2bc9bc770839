//! Sends slices of jobs' files down a socket. Files are touched only on the threads of their disk.
//!
//! A large slice goes by `sendfile`. For a small one, the change of threads and the packet would
//! cost more than a copy, so those that are asked for together are read together and share a write.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use creel_machine::disk_threads::DiskThreads;
use creel_machine::ledger::Account;
use creel_net::{Conn, Transfer, malformed};
use parking_lot::Mutex;

use super::job_files::JobPath;
use super::reads::{Read, Reads};

/// How long a job may wait for its disk: longer than a saturated disk takes, and shorter than a
/// client waits.
const DISK_TIMEOUT: Duration = Duration::from_secs(100);
/// How long the rest of a request may take to arrive, and how long a reader may take nothing.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// A fast reader yields its disk thread to others after this much.
const TURN_BYTES: usize = 4 << 20;
/// The thread also encrypts, and SASL's 3DES is far slower than any disk.
const ENCRYPTED_TURN_BYTES: usize = 256 << 10;
/// The most slices that are read together.
pub const MAX_BATCH: usize = 64;
const SMALL_SLICE_BYTES: usize = 32 << 10;

/// Queues `job` at once.
pub fn on_disk<T: Send + 'static, F: FnOnce() -> io::Result<T> + Send + 'static>(
    threads: &DiskThreads,
    job: F,
) -> impl Future<Output = io::Result<T>> + use<T, F> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "the disk does not respond");
    let done = tokio::time::timeout(DISK_TIMEOUT, threads.run(job));
    async move { done.await.map_err(late)? }
}

/// The bytes of a block, by the word of its index.
#[derive(Clone)]
pub struct Slice {
    pub path: JobPath,
    pub extent: Extent,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
    /// The file has no index, and had this length when it was looked at.
    pub is_whole_file: bool,
}

impl Extent {
    pub fn at(offset: u64, length: u64) -> Self {
        Self { offset, length, is_whole_file: false }
    }

    fn small_bytes(self) -> Option<usize> {
        usize::try_from(self.length).ok().filter(|bytes| *bytes <= SMALL_SLICE_BYTES)
    }

    /// Fails unless a file of `size` bytes can be the one that it describes.
    pub fn check(self, size: u64) -> io::Result<()> {
        let Self { offset, length, is_whole_file } = self;
        if is_whole_file && length != size {
            Err(malformed(format!("it has changed from {length} to {size} bytes")))
        } else if offset.checked_add(length).is_none_or(|end| end > size) {
            Err(malformed(format!("it has {size} bytes, and its index says {offset} + {length}")))
        } else {
            Ok(())
        }
    }
}

/// Writes replies in order. What is in memory waits for the next slice that is not, or for
/// [`Self::flush`].
pub struct Sender<'a> {
    conn: &'a Conn,
    unsent: Vec<Bytes>,
    staged: VecDeque<Slice>,
    /// One for each small slice among those. It gives `None` if memory was short.
    loads: Reads<Option<Bytes>>,
}

impl<'a> Sender<'a> {
    /// Starts to read those of `slices` that are small.
    pub fn new(conn: &'a Conn, slices: impl IntoIterator<Item = Slice>, memory: &Account) -> Self {
        let load = |Slice { path, extent }: &Slice| {
            let (bytes, extent, memory) = (extent.small_bytes()?, *extent, memory.clone());
            let read: Read<_> = Box::new(move |file: File, size| {
                extent.check(size)?;
                let Some(mut buffer) = memory.optional_buffer(bytes) else { return Ok(None) };
                file.read_exact_at(&mut buffer, extent.offset).map(|()| Some(buffer.freeze()))
            });
            Some((path.clone(), read))
        };
        let staged = VecDeque::from_iter(slices);
        let loads = Reads::start(staged.iter().filter_map(load));
        Self { conn, unsent: Vec::new(), staged, loads }
    }

    pub fn push(&mut self, bytes: impl Into<Bytes>) {
        self.unsent.push(bytes.into());
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.conn.send_all(std::mem::take(&mut self.unsent), STALL_TIMEOUT).await
    }

    /// Sends `head` and then the next slice. The outer error is the connection's. With the inner one
    /// the file could not be read, and not even `head` was sent.
    pub async fn send_next(&mut self, head: Bytes) -> io::Result<io::Result<()>> {
        let slice = self.staged.pop_front().expect("each head has its slice");
        if slice.extent.small_bytes().is_some() {
            if !self.loads.is_prompt().await {
                self.flush().await?;
            }
            if let Some(loaded) = self.loads.next().await.and_then(Result::transpose) {
                return Ok(loaded.map(|bytes| self.unsent.extend([head, bytes])));
            }
        }
        self.flush().await?;
        send_from_file(self.conn, head, slice).await
    }
}

async fn send_from_file(conn: &Conn, head: Bytes, slice: Slice) -> io::Result<io::Result<()>> {
    let Slice { path, extent } = slice;
    let turn_bytes = if conn.has_layer() { ENCRYPTED_TURN_BYTES } else { TURN_BYTES };
    // A disk job that has hung may wake up after its request was refused. Whichever of the two takes
    // this first gives the only reply.
    let claim = Arc::new(Mutex::new(Some(conn.clone())));
    let claim_of_job = claim.clone();
    let first_turn = path.read(move |file, size| {
        extent.check(size)?;
        let conn = claim_of_job.lock().take().ok_or(io::ErrorKind::TimedOut)?;
        let run = extent.offset..extent.offset + extent.length;
        let mut transfer = Transfer::new(head, [run; 1].into());
        transfer.advance(&conn, &file, turn_bytes)?;
        Ok((transfer, file))
    });
    let (transfer, file) = match first_turn.await {
        Ok(begun) => begun,
        Err(error) if claim.lock().take().is_none() => return Err(error),
        Err(error) => return Ok(Err(error)),
    };
    let turn = |mut transfer: Transfer, file| {
        let conn = conn.clone();
        on_disk(path.threads(), move || {
            transfer.advance(&conn, &file, turn_bytes)?;
            Ok((transfer, file))
        })
    };
    transfer.finish(conn, STALL_TIMEOUT, file, turn).await.map(Ok)
}
