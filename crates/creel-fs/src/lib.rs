//! Reads and writes a job's file systems: HDFS, `viewfs://` and the node's own by itself, and any
//! other through the site's Hadoop client. Every call blocks.
//!
//! [`FileSystems`] holds the node's settings, and connects to the [`FileSystem`] that a URL names.

mod hdfs;
mod java;
mod local;
mod public;
mod schemes;
mod view;

use std::fs::File;
use std::io::{self, Read, Write};

pub use java::{end_java_client, needs_java};
pub use public::{require_public, require_readable};
pub use schemes::{FileSystems, Identity, split_url};

/// One file system, as one [`Identity`] sees it. Paths are absolute.
pub trait FileSystem: Send + Sync {
    fn status(&self, path: &str) -> io::Result<FileStatus>;
    /// The names in a folder.
    fn list(&self, path: &str) -> io::Result<Vec<String>>;
    fn open(&self, path: &str) -> io::Result<Contents>;
    /// Creates a folder and its missing parents, all with `mode`.
    fn create_folders(&self, path: &str, mode: u32) -> io::Result<()>;
    /// Creates a folder that many users write to. It gets exactly `mode`, and on HDFS `group` too.
    fn create_shared_folder(&self, path: &str, mode: u32, group: Option<&str>) -> io::Result<()>;
    /// Has `fill` write the file `partial`, and renames that to `path` once it is whole and durable.
    /// After a failure, `partial` is removed.
    fn write(&self, partial: &str, path: &str, mode: u32, fill: Fill<'_>) -> io::Result<()>;
    fn remove_file(&self, path: &str) -> io::Result<()>;
    /// Makes the names in a folder survive a power cut.
    fn sync_folder(&self, path: &str) -> io::Result<()>;
}

/// Writes the contents of a new file.
pub type Fill<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

pub struct FileStatus {
    pub is_folder: bool,
    pub modified_ms: i64,
    /// Unix permission bits.
    pub mode: u32,
}

/// A local file is told apart because it can be copied by the kernel, and unzipped in place.
pub enum Contents {
    File(File),
    Stream(Box<dyn Read>),
}

impl Read for Contents {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Stream(stream) => stream.read(buffer),
        }
    }
}
