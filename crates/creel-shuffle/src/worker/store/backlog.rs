//! The batches of a location that are not yet written.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use creel_machine::ledger::Lease;

use super::disk::Disk;

/// It counts against the disk's room for as long as it exists.
pub struct Backlog {
    /// Each is one batch or one index.
    pub pieces: VecDeque<Bytes>,
    pub bytes: u64,
    /// Pays for the pieces that are copies. The others are pooled buffers, which pay for themselves.
    lease: Option<Lease>,
    disk: Arc<Disk>,
}

impl Backlog {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { pieces: VecDeque::new(), bytes: 0, lease: None, disk }
    }

    pub fn push(&mut self, piece: Bytes, lease: Option<Lease>) {
        self.disk.unwritten_bytes.fetch_add(piece.len() as u64, Relaxed);
        self.bytes += piece.len() as u64;
        self.pieces.push_back(piece);
        match (&mut self.lease, lease) {
            (Some(held), Some(lease)) => held.merge(lease),
            (held @ None, lease) => *held = lease,
            (Some(_), None) => {}
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.disk.unwritten_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
