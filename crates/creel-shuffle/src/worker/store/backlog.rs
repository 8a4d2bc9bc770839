//! The batches of a location that are not yet written.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::disk::Disk;

/// It counts against the disk's room for as long as it exists.
pub struct Backlog {
    /// Each is one batch or one index.
    pub pieces: VecDeque<Bytes>,
    pub bytes: u64,
    disk: Arc<Disk>,
}

impl Backlog {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { pieces: VecDeque::new(), bytes: 0, disk }
    }

    pub fn push(&mut self, piece: Bytes) {
        self.disk.unwritten_bytes.fetch_add(piece.len() as u64, Relaxed);
        self.bytes += piece.len() as u64;
        self.pieces.push_back(piece);
    }

    /// Takes whole pieces until it has `wanted_bytes` or all, and gives their length too.
    pub fn take_front(&mut self, wanted_bytes: u64) -> (VecDeque<Bytes>, u64) {
        let (mut taken, mut bytes) = (VecDeque::new(), 0);
        while bytes < wanted_bytes
            && let Some(piece) = self.pieces.pop_front()
        {
            bytes += piece.len() as u64;
            taken.push_back(piece);
        }
        self.disk.unwritten_bytes.fetch_sub(bytes, Relaxed);
        self.bytes -= bytes;
        (taken, bytes)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.disk.unwritten_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
