//! HDFS, for threads that may block, with the time limits, failover and retries of Java's client.

mod blocks;
mod config;
mod login;
mod name_service;
mod protection;
mod reader;
mod retry;
mod writer;

use std::io;
use std::sync::Arc;

use hdfs_native::Client;
use hdfs_native::client::FileStatus as HdfsStatus;

pub use self::config::HdfsSettings;
pub use self::login::Keytab;
use self::name_service::NameService;
use self::reader::Reader;
use self::writer::Writer;
use crate::java::JavaFiles;
use crate::{Contents, FileStatus, FileSystem, Fill, Identity};

/// One user's connection to one file system.
#[derive(Clone)]
pub struct Hdfs {
    service: Arc<NameService>,
    /// Reads and writes in encryption zones, whose keys come from a provider of the site's choice.
    zones: Option<JavaFiles>,
}

impl Hdfs {
    pub fn new(
        hdfs: &HdfsSettings,
        authority: &str,
        identity: Identity<'_>,
        zones: Option<JavaFiles>,
    ) -> io::Result<Self> {
        let service = Arc::new(NameService::new(hdfs, authority, hdfs.login(identity))?);
        Ok(Self { service, zones })
    }

    fn zones_after(&self, error: io::Error) -> io::Result<&JavaFiles> {
        self.zones.as_ref().filter(|_| error.kind() == io::ErrorKind::Unsupported).ok_or(error)
    }

    fn file_info(&self, path: &str) -> io::Result<HdfsStatus> {
        self.call(async |client| client.get_file_info(path).await)
    }

    /// Replaces `to` if it exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let source = self.file_info(from)?;
        let has_arrived = || self.file_info(to).is_ok_and(|target| is_same_file(&source, &target));
        match self.call(async |client| client.rename(from, to, true).await) {
            // The call is repeated if its answer is lost, and then finds nothing to rename.
            Err(error) if error.kind() == io::ErrorKind::NotFound && has_arrived() => Ok(()),
            outcome => outcome,
        }
    }

    /// Makes a call that may safely reach the NameNodes more than once.
    fn call<T>(&self, call: impl AsyncFn(&Client) -> hdfs_native::Result<T>) -> io::Result<T> {
        self.service.with_retries(|active| self.service.await_answer(call(&active.client)))
    }
}

impl FileSystem for Hdfs {
    fn status(&self, path: &str) -> io::Result<FileStatus> {
        let info = self.file_info(path)?;
        let modified_ms = info.modification_time.cast_signed();
        Ok(FileStatus { is_folder: info.isdir, modified_ms, mode: info.permission.into() })
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
        let children = self.call(async |client| client.list_status(path, false).await)?;
        Ok(children.iter().map(|child| name(&child.path)).collect())
    }

    fn open(&self, path: &str) -> io::Result<Contents> {
        match Reader::open(self.clone(), path) {
            Ok(reader) => Ok(Contents::Stream(Box::new(reader))),
            Err(error) => self.zones_after(error)?.open(path),
        }
    }

    fn create_folders(&self, path: &str, mode: u32) -> io::Result<()> {
        self.call(async |client| client.mkdirs(path, mode, true).await)
    }

    fn create_shared_folder(&self, path: &str, mode: u32, group: Option<&str>) -> io::Result<()> {
        self.create_folders(path, mode)?;
        self.call(async |client| client.set_permission(path, mode).await)?;
        match group {
            Some(_) => self.call(async |client| client.set_owner(path, None, group).await),
            None => Ok(()),
        }
    }

    fn write(&self, partial: &str, path: &str, mode: u32, fill: Fill<'_>) -> io::Result<()> {
        let mut file = match Writer::create(self.service.clone(), partial, mode) {
            Ok(file) => file,
            Err(error) => return self.zones_after(error)?.write(partial, path, mode, fill),
        };
        fill(&mut file)
            .and_then(|()| file.close())
            .and_then(|()| self.rename(partial, path))
            .inspect_err(|_| drop(self.remove_file(partial)))
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        self.call(async |client| client.delete(path, false).await).map(drop)
    }

    /// A NameNode has stored each change before it answers.
    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

/// The client does not reveal a file's id, so this goes by what a rename keeps and a write changes.
fn is_same_file(one: &HdfsStatus, other: &HdfsStatus) -> bool {
    (one.modification_time, one.length) == (other.modification_time, other.length)
}
