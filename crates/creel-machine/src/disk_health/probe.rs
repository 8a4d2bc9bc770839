//! One look at a folder. A failed file system still lists and stats, so the probe writes.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::verdict::{Finding, Space};

const PATTERN: [u8; 512] = [0xC5; 512];

pub(super) fn probe(folder: &Path) -> Finding {
    let written = fs::create_dir_all(folder).and_then(|()| write_and_read(folder));
    match (space(folder), written) {
        (Ok(space), Ok(())) => Finding::Writable(space),
        (Ok(space), Err(error)) if is_out_of_space(&error) => Finding::NoSpace(space),
        (_, Err(error)) | (Err(error), _) => Finding::Failed(error),
    }
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn write_and_read(folder: &Path) -> io::Result<()> {
    // Both roles, and several nodes, may probe one folder at once.
    static PROBES: AtomicU64 = AtomicU64::new(0);
    let number = PROBES.fetch_add(1, Ordering::Relaxed);
    let path = folder.join(format!(".creel-probe-{}-{number}", std::process::id()));
    let file = OpenOptions::new().read(true).write(true).create_new(true).open(&path)?;
    fs::remove_file(&path)?;
    file.write_all_at(&PATTERN, 0)?;
    // Only a sync reports a device that fails under the page cache.
    file.sync_data()?;
    let mut read = [0; PATTERN.len()];
    file.read_exact_at(&mut read, 0)?;
    if read == PATTERN { Ok(()) } else { Err(io::Error::other("it read back other bytes")) }
}

fn space(folder: &Path) -> io::Result<Space> {
    let stat = rustix::fs::statvfs(folder)?;
    Ok(Space {
        total_bytes: stat.f_blocks.saturating_mul(stat.f_frsize),
        free_bytes: stat.f_bavail.saturating_mul(stat.f_frsize),
    })
}
