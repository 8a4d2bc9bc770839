//! Gives memory back to the kernel: files' cached pages, the program's own, and what the allocator keeps.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use rustix::fs::{Advice, fadvise};

/// A file's pages are counted this much at a time, which bounds the memory that counting takes.
const WINDOW_BYTES: usize = 256 << 20;

/// Keeps glibc from holding free memory where [`trim_heap`] cannot reach it. Call it before the first
/// thread starts.
///
/// By default there are up to eight arenas for each core, and each may keep 64 MB free at its top.
pub fn bound_arenas() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        (libc::M_ARENA_MAX, 2),
        (libc::M_TRIM_THRESHOLD, 256 << 10),
        // Setting the one threshold would otherwise fix this one at 128 KB, below the larger buffers.
        (libc::M_MMAP_THRESHOLD, 2 << 20),
    ] {
        // SAFETY: these only change where later allocations go.
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// Unmaps this program's code and constants. They stay in the page cache, and what is still in use
/// is mapped again at its next use. Most of it has run for the last time once a daemon has started.
pub fn release_program_pages() -> io::Result<()> {
    let program = std::fs::read_link("/proc/self/exe")?;
    let maps = crate::kernel_file::read("/proc/self/maps")?;
    let own = maps.lines().filter(|line| line.ends_with(&*program.to_string_lossy()));
    for range in own.filter_map(never_written) {
        let start = ptr::with_exposed_provenance_mut(range.start);
        // SAFETY: the pages are clean copies of the file's, so they come back with the same bytes.
        if unsafe { libc::madvise(start, range.len(), libc::MADV_DONTNEED) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// The addresses of a line in `/proc/self/maps`, if it maps code or a program's first segment. Later
/// read-only segments hold what the loader has relocated.
fn never_written(line: &str) -> Option<Range<usize>> {
    let mut fields = line.split(' ');
    let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
    let [start, end, offset] = [start, end, fields.next()?].map(|it| usize::from_str_radix(it, 16));
    (access == "r-xp" || (access == "r--p" && offset == Ok(0))).then_some(start.ok()?..end.ok()?)
}

/// Returns the heap's free pages. Only glibc needs this, since it would keep them for ever.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Drops a file's clean pages from the cache, and starts to write its dirty ones, which a later call
/// can then drop. Returns the bytes dropped. The kernel hides that figure for another user's file.
pub(crate) fn drop_cached_pages(file: &OwnedFd, length: u64) -> u64 {
    let before = cached_bytes(file, length);
    if before == 0 || fadvise(file, 0, None, Advice::DontNeed).is_err() {
        return 0;
    }
    before.saturating_sub(cached_bytes(file, length))
}

/// Whether the page at `offset` of one's own file is in the cache. It starts no read.
pub fn is_cached(file: impl AsFd, offset: u64) -> bool {
    let page = offset - offset % rustix::param::page_size() as u64;
    cached_within(file.as_fd(), page, 1).is_some_and(|bytes| bytes > 0)
}

fn cached_bytes(file: &OwnedFd, length: u64) -> u64 {
    let count = |offset: u64| {
        let bytes = usize::try_from(length - offset).unwrap_or(usize::MAX).min(WINDOW_BYTES);
        cached_within(file.as_fd(), offset, bytes)
    };
    (0..length).step_by(WINDOW_BYTES).map_while(count).sum()
}

fn cached_within(file: BorrowedFd, offset: u64, bytes: usize) -> Option<u64> {
    let page_bytes = rustix::param::page_size();
    let mut pages = vec![0_u8; bytes.div_ceil(page_bytes)];
    let (descriptor, offset) = (file.as_raw_fd(), offset.try_into().ok()?);
    // SAFETY: the mapping is new, is never accessed, and ends here. `pages` has the one byte for
    // each of its pages that `mincore` writes.
    unsafe {
        let (anywhere, access) = (ptr::null_mut(), libc::PROT_NONE);
        let mapping = libc::mmap(anywhere, bytes, access, libc::MAP_SHARED, descriptor, offset);
        if mapping == libc::MAP_FAILED {
            return None;
        }
        libc::mincore(mapping, bytes, pages.as_mut_ptr());
        libc::munmap(mapping, bytes);
    }
    Some((pages.iter().filter(|flags| *flags & 1 == 1).count() * page_bytes) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_equal_their_file_are_released() {
        let line = |rest| never_written(&format!("1000-3000 {rest} fe:00 7 /usr/bin/creel"));
        assert_eq!(line("r--p 00000000"), Some(0x1000..0x3000));
        assert_eq!(line("r-xp 004d3000"), Some(0x1000..0x3000));
        assert_eq!([line("r--p 0149a000"), line("rw-p 00000000")], [None, None]);

        // Its strings are reached through relocated pointers.
        static TABLE: [&str; 2] = ["still", "there"];
        release_program_pages().unwrap();
        assert_eq!(std::hint::black_box(&TABLE).join(" "), "still there");
    }
}
