//! Sends slices of jobs' files down a socket. Files are touched only on the threads of their disk.
//!
//! A large slice goes by `sendfile`. For a small one, the change of threads and the packet would
//! cost more than a copy, so those that are asked for together are read together and share a write.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use creel_machine::disk_threads::DiskThreads;
use creel_machine::ledger::Account;
use creel_net::{Conn, Transfer, malformed};

use super::job_files::{JobPath, read_each};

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
/// The most that a service holds of small slices, so that readers that stall leave the ledger to
/// pushes. Beyond this they go by `sendfile` too.
const MAX_LOADED_BYTES: usize = 16 << 20;

pub async fn on_disk<T: Send + 'static>(
    threads: &DiskThreads,
    job: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "the disk does not respond");
    tokio::time::timeout(DISK_TIMEOUT, threads.run(job)).await.map_err(late)?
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

/// A slice that is next in line to be sent.
pub enum Staged {
    Loaded(io::Result<Bytes>),
    InFile(Slice),
}

/// Reads those of `slices` that are small, as far as `memory` has room to spare.
pub async fn stage(slices: Vec<Slice>, memory: &Account) -> Vec<Staged> {
    let mut reads = Vec::new();
    let leave_in_file = |slice: Slice| {
        let is_small = |bytes: &usize| {
            *bytes <= SMALL_SLICE_BYTES && memory.held_bytes() + bytes <= MAX_LOADED_BYTES
        };
        let bytes = usize::try_from(slice.extent.length).ok().filter(is_small);
        let Some(mut buffer) = bytes.and_then(|bytes| memory.spare_buffer(bytes)) else {
            return Some(Staged::InFile(slice));
        };
        reads.push((slice.path, move |file: File, size| {
            slice.extent.check(size)?;
            file.read_exact_at(&mut buffer, slice.extent.offset)?;
            Ok(buffer.freeze())
        }));
        None
    };
    let in_files = Vec::from_iter(slices.into_iter().map(leave_in_file));
    let mut loaded = read_each(reads).await.into_iter().map(Staged::Loaded);
    in_files.into_iter().filter_map(|in_file| in_file.or_else(|| loaded.next())).collect()
}

/// Writes replies in order. What is in memory waits for the next large slice, or for [`Self::flush`].
pub struct Sender<'a> {
    conn: &'a Conn,
    unsent: Vec<Bytes>,
}

impl<'a> Sender<'a> {
    pub fn new(conn: &'a Conn) -> Self {
        Self { conn, unsent: Vec::new() }
    }

    pub fn push(&mut self, bytes: impl Into<Bytes>) {
        self.unsent.push(bytes.into());
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.conn.send_all(std::mem::take(&mut self.unsent), STALL_TIMEOUT).await
    }

    /// Sends `head` and then the slice. The outer error is the connection's. With the inner one the
    /// file could not be read, and not even `head` was sent.
    pub async fn send(&mut self, head: Bytes, staged: Staged) -> io::Result<io::Result<()>> {
        match staged {
            Staged::Loaded(read) => Ok(read.map(|bytes| self.unsent.extend([head, bytes]))),
            Staged::InFile(slice) => {
                self.flush().await?;
                send_from_file(self.conn, head, slice).await
            }
        }
    }
}

async fn send_from_file(conn: &Conn, head: Bytes, slice: Slice) -> io::Result<io::Result<()>> {
    let Slice { path, extent } = slice;
    let turn_bytes = if conn.has_layer() { ENCRYPTED_TURN_BYTES } else { TURN_BYTES };
    // A disk job that has hung may wake up after its request was refused. Whichever of the two sets
    // this first gives the only reply.
    let is_answered = Arc::new(AtomicBool::new(false));
    let (own_conn, own_is_answered) = (conn.clone(), is_answered.clone());
    let first_turn = path.read(move |file, size| {
        extent.check(size)?;
        if own_is_answered.swap(true, Relaxed) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let run = extent.offset..extent.offset + extent.length;
        let mut transfer = Transfer::new(head, [run; 1].into());
        transfer.advance(&own_conn, &file, turn_bytes)?;
        Ok((transfer, file))
    });
    let (transfer, file) = match first_turn.await {
        Ok(begun) => begun,
        Err(error) if is_answered.swap(true, Relaxed) => return Err(error),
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
