//! The small text files of `/proc` and the cgroup file systems.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, malformed};

/// Twice the longest `memory.stat` of today's kernels.
const MAX_KEPT_FILE_BYTES: usize = 4096;

/// A path as `mountinfo` spells it.
pub(crate) fn unescape(path: &str) -> std::path::PathBuf {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\").into()
}

/// Reads a whole file. Process names and paths in it need not be UTF-8.
pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    // These files report no size, so `fs::read` would begin with 32 bytes and take many calls.
    let mut bytes = Vec::with_capacity(MAX_KEPT_FILE_BYTES);
    let read = File::open(&path).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    // A process that ends between the open and the read gives ESRCH.
    let read = read.map_err(|error| match error.raw_os_error() {
        Some(libc::ESRCH) => io::ErrorKind::NotFound.into(),
        _ => error,
    });
    read.context("read", &path)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number that is all of a file. `None` also for `max`.
pub(crate) fn number(path: impl AsRef<Path>) -> Option<u64> {
    read(path).ok()?.trim_end().parse().ok()
}

/// Writes a value in one call, as control files require.
pub(crate) fn write(path: impl AsRef<Path>, value: impl Display) -> io::Result<()> {
    let value = value.to_string();
    let file = File::options().write(true).open(&path);
    file.and_then(|mut file| file.write_all(value.as_bytes()))
        .context(format_args!("write \"{value}\" to"), path)
}

/// The number after `key`, in lines such as `anon 4096` or `RssAnon:  4 kB`.
pub(crate) fn field(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':']))?;
    rest.split_ascii_whitespace().next()?.parse().ok()
}

/// A [`field`] that the kernel gives in kB, as bytes.
pub(crate) fn kib_field(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.checked_mul(1024)
}

/// A file held open, so that each reading costs one system call and no path lookup.
#[derive(Debug)]
pub(crate) struct KeptFile {
    file: File,
    path: PathBuf,
}

impl KeptFile {
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { file: File::open(&path).context("open", &path)?, path })
    }

    pub(crate) fn parse<T>(&self, parse: impl FnOnce(&str) -> Option<T>) -> io::Result<T> {
        let mut buffer = [0; MAX_KEPT_FILE_BYTES];
        let length = self.file.read_at(&mut buffer, 0).context("read", &self.path)?;
        str::from_utf8(&buffer[..length]).ok().and_then(parse).ok_or_else(|| malformed(&self.path))
    }

    pub(crate) fn number(&self) -> io::Result<u64> {
        self.parse(|text| text.trim_end().parse().ok())
    }
}

impl AsFd for KeptFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_not_confused_with_a_longer_key() {
        let text = "oom_kill_disable 1\noom_kill 7\nRssAnon:\t    12 kB\n";
        assert_eq!(field(text, "oom_kill"), Some(7));
        assert_eq!(field(text, "oom"), None);
        assert_eq!(kib_field(text, "RssAnon"), Some(12_288));
    }
}
