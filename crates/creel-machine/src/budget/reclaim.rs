//! Turns memory that is merely unneeded into memory that is free.

use std::ffi::CStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use creel_linux::{files, reclaim};

/// YARN's name for folders of localized jars and archives, which running containers keep reading.
const HOT_FOLDER: &CStr = c"filecache";
const MIN_REST: Duration = Duration::from_millis(100);
/// However many files there are, passes over them run for at most one part in this many of the time.
const REST_PER_EFFORT: u32 = 4;
/// Trimming walks the whole heap, so it waits until it is worth this much.
const MIN_TRIM_BYTES: u64 = 8 << 20;

/// Writes out and drops the cached pages of shuffle files, spill and logs.
///
/// The kernel would drop clean pages by itself. Dirty ones it must write first, and a cgroup that
/// fills faster than that is out of memory.
pub(super) struct CacheReclaimer {
    folders: Arc<[PathBuf]>,
    freed_bytes: Arc<AtomicU64>,
    pass: Option<JoinHandle<()>>,
}

impl CacheReclaimer {
    pub(super) fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders: folders.into(), freed_bytes: Arc::default(), pass: None }
    }

    pub(super) fn freed_bytes(&self) -> u64 {
        self.freed_bytes.load(Relaxed)
    }

    /// Starts a pass unless one is under way. It has its own thread, since a disk may hang.
    pub(super) fn reclaim(&mut self) {
        if self.pass.as_ref().is_some_and(|pass| !pass.is_finished()) {
            return;
        }
        let (folders, freed_bytes) = (self.folders.clone(), self.freed_bytes.clone());
        let pass = move || {
            let started = Instant::now();
            for folder in &*folders {
                let count = |bytes| _ = freed_bytes.fetch_add(bytes, Relaxed);
                files::drop_tree_cache(folder, HOT_FOLDER, count);
            }
            thread::sleep(MIN_REST.max(started.elapsed() * (REST_PER_EFFORT - 1)));
        };
        // Without a thread to spare, the next tick tries again.
        self.pass = thread::Builder::new().name("creel-reclaim".into()).spawn(pass).ok();
    }
}

/// Buffers that shuffle frees stay in the daemon's heap, where no container can use them.
#[derive(Default)]
pub(super) struct HeapTrimmer {
    /// The most that shuffle has held since the last trim.
    kept_bytes: u64,
}

impl HeapTrimmer {
    pub(super) fn follow(&mut self, held_bytes: u64, allowed_bytes: u64) {
        self.kept_bytes = self.kept_bytes.max(held_bytes);
        if self.kept_bytes >= held_bytes.max(allowed_bytes).saturating_add(MIN_TRIM_BYTES) {
            reclaim::trim_heap();
            self.kept_bytes = held_bytes;
        }
    }
}
