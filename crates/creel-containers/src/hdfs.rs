//! HDFS, for threads that may block. Every call has a time limit.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use creel_model::settings::keys::aggregation as keys;
use creel_model::settings::{SettingError, Settings};
use futures_util::{Stream, TryStreamExt};
pub use hdfs_native::client::FileStatus;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

/// Longer than the client's own rounds of failover, so that it ends only a call that hangs.
const CALL_LIMIT: Duration = Duration::from_secs(300);
const DEFAULT_PORT: u16 = 8020;

/// What a client needs of the node's settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSystems {
    default: String,
    hdfs: BTreeMap<String, String>,
}

impl FileSystems {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        let mut hdfs = BTreeMap::new();
        for key in settings.keys().filter(|key| key.starts_with("dfs.")) {
            // Hadoop trims the items of a list, and the client does not.
            let value = settings.resolved(key)?.unwrap_or_default();
            hdfs.insert(
                key.to_owned(),
                value.split(',').map(str::trim).collect::<Vec<_>>().join(","),
            );
        }
        Ok(Self { default: settings.get(&keys::DEFAULT_FS)?, hdfs })
    }

    /// Fills in what a URL leaves out from the default file system, as `FileSystem.get` does.
    pub fn qualify<'a>(&'a self, scheme: &'a str, authority: &'a str) -> (&'a str, &'a str) {
        let (default_scheme, default_authority, _) = split_url(&self.default);
        match (scheme, authority) {
            ("", "") => (default_scheme, default_authority),
            ("", _) => (default_scheme, authority),
            (_, "") if scheme == default_scheme => (scheme, default_authority),
            _ => (scheme, authority),
        }
    }

    /// The URL of a name service with several NameNodes, or of the one NameNode.
    fn url_of(&self, authority: &str) -> String {
        let is_name_service = self.hdfs.contains_key(&format!("dfs.ha.namenodes.{authority}"));
        let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        match self.hdfs.get(&format!("dfs.namenode.rpc-address.{authority}")) {
            _ if is_name_service || has_port => format!("hdfs://{authority}"),
            Some(address) => format!("hdfs://{address}"),
            None => format!("hdfs://{authority}:{DEFAULT_PORT}"),
        }
    }
}

/// The scheme, authority and path of a Hadoop path. The first two may be empty.
pub fn split_url(url: &str) -> (&str, &str, &str) {
    let (scheme, rest) =
        url.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", url));
    let Some(rest) = rest.strip_prefix("//") else { return (scheme, "", rest) };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (scheme, authority, path)
}

/// One user's connection to one file system.
#[derive(Clone)]
pub struct Hdfs {
    client: Client,
    url: Arc<str>,
    runtime: Arc<Runtime>,
}

impl Hdfs {
    /// Without `user`, acts as `HADOOP_USER_NAME` or else as this process's user.
    pub fn new(
        file_systems: &FileSystems,
        authority: &str,
        user: Option<&str>,
    ) -> io::Result<Self> {
        let url = file_systems.url_of(authority);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name("hdfs").enable_all().build()?;
        let mut builder = ClientBuilder::new()
            .with_url(&url)
            // Or the client would read Hadoop's files again, by rules of its own.
            .with_config_dir("/dev/null")
            .with_config(&file_systems.hdfs)
            .with_io_runtime(runtime.handle().clone());
        if let Some(user) = user {
            builder = builder.with_user(user);
        }
        let client = builder.build().map_err(|error| describe(&url, error))?;
        Ok(Self { client, url: url.into(), runtime: Arc::new(runtime) })
    }

    pub fn status(&self, path: &str) -> io::Result<FileStatus> {
        self.call(self.client.get_file_info(path))
    }

    pub fn list(&self, path: &str) -> io::Result<Vec<FileStatus>> {
        self.call(self.client.list_status(path, false))
    }

    pub fn open(&self, path: &str) -> io::Result<impl Read + use<>> {
        let file = self.call(self.client.read(path))?;
        let _context = self.runtime.enter();
        let packets = Box::pin(file.read_range_stream(0, file.file_length()));
        Ok(Reader {
            packets,
            packet: Bytes::new(),
            missing: file.file_length(),
            hdfs: self.clone(),
        })
    }

    /// Creates a folder and its missing parents, all with `mode`.
    pub fn create_folders(&self, path: &str, mode: u32) -> io::Result<()> {
        self.call(self.client.mkdirs(path, mode, true))
    }

    pub fn set_access(&self, path: &str, mode: u32, group: Option<&str>) -> io::Result<()> {
        self.call(self.client.set_permission(path, mode))?;
        group.map_or(Ok(()), |_| self.call(self.client.set_owner(path, None, group)))
    }

    /// Creates or replaces a file.
    pub fn create(&self, path: &str, mode: u32) -> io::Result<Writer> {
        let options = WriteOptions::default().permission(mode).overwrite(true);
        Ok(Writer { file: self.call(self.client.create(path, options))?, hdfs: self.clone() })
    }

    /// Replaces `to` if it exists.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.call(self.client.rename(from, to, true))
    }

    pub fn remove_file(&self, path: &str) -> io::Result<()> {
        self.call(self.client.delete(path, false)).map(drop)
    }

    fn call<T>(&self, call: impl Future<Output = hdfs_native::Result<T>>) -> io::Result<T> {
        match self.runtime.block_on(async { tokio::time::timeout(CALL_LIMIT, call).await }) {
            Ok(outcome) => outcome.map_err(|error| describe(&self.url, error)),
            Err(_) => Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("{} gave no answer in {CALL_LIMIT:?}", self.url),
            )),
        }
    }
}

fn describe(url: &str, error: HdfsError) -> io::Error {
    let kind = match error {
        HdfsError::FileNotFound(_) => io::ErrorKind::NotFound,
        _ => io::ErrorKind::Other,
    };
    // The NameNode's stack trace follows the first line.
    let text = error.to_string();
    io::Error::new(kind, format!("{url}: {}", text.lines().next().unwrap_or_default()))
}

struct Reader {
    packets: Pin<Box<dyn Stream<Item = hdfs_native::Result<Bytes>>>>,
    packet: Bytes,
    /// The part of the file's length that no packet has brought yet.
    missing: usize,
    hdfs: Hdfs,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.packet.is_empty() && self.missing > 0 {
            let packet = self.hdfs.call(self.packets.try_next())?;
            self.packet = packet.ok_or(io::ErrorKind::UnexpectedEof)?;
            self.missing = self.missing.saturating_sub(self.packet.len());
        }
        (&mut self.packet).reader().read(buffer)
    }
}

/// A file that is complete only after [`Writer::close`].
pub struct Writer {
    file: FileWriter,
    hdfs: Hdfs,
}

impl Writer {
    pub fn close(mut self) -> io::Result<()> {
        self.hdfs.call(self.file.close())
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hdfs.call(self.file.write_bytes(Bytes::copy_from_slice(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_systems() -> FileSystems {
        let settings = Settings::default()
            .with("fs.defaultFS", "hdfs://main/")
            .with("dfs.ha.namenodes.main", " a, b ")
            .with("dfs.namenode.rpc-address.archive", "cold:9000");
        FileSystems::from_settings(&settings).unwrap()
    }

    #[test]
    fn a_url_takes_what_it_lacks_from_the_default_file_system() {
        let file_systems = file_systems();
        for (url, expected) in [
            ("/a:b", ("hdfs", "main", "/a:b")),
            ("hdfs:///a", ("hdfs", "main", "/a")),
            ("hdfs://other:1/a", ("hdfs", "other:1", "/a")),
            ("file:/a", ("file", "", "/a")),
        ] {
            let (scheme, authority, path) = split_url(url);
            let (scheme, authority) = file_systems.qualify(scheme, authority);
            assert_eq!((scheme, authority, path), expected);
        }
    }

    #[test]
    fn a_name_without_a_port_is_a_name_service_or_else_a_host() {
        let file_systems = file_systems();
        assert_eq!(file_systems.hdfs["dfs.ha.namenodes.main"], "a,b");
        assert_eq!(
            ["main", "archive", "host", "host:1"].map(|name| file_systems.url_of(name)),
            ["hdfs://main", "hdfs://cold:9000", "hdfs://host:8020", "hdfs://host:1"]
        );
    }
}
