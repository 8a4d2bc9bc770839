//! Keeps the daemon's resident memory near what it uses.

use std::time::Duration;
use std::{io, thread};

use creel_linux::reclaim;

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Call it before any other thread starts. It has a thread of its own, since trimming a large heap
/// takes a while.
pub fn keep_small() -> io::Result<()> {
    reclaim::bound_arenas();
    let trim = || {
        thread::sleep(TRIM_INTERVAL);
        if let Err(error) = reclaim::release_program_pages() {
            tracing::debug!("cannot unmap the code that only the start needed: {error}");
        }
        loop {
            reclaim::trim_heap();
            thread::sleep(TRIM_INTERVAL);
        }
    };
    thread::Builder::new().name("creel-trim".into()).spawn(trim).map(drop)
}
