//! Resources on HDFS.

use std::collections::BTreeMap;
use std::io;

use parking_lot::Mutex;

use super::source::{Contents, Entry, Source};
use crate::hdfs::{FileSystems, Hdfs};

/// A localizer process serves one user, whose name and tokens are in its environment. Its
/// downloads share a connection, and with it the knowledge of which NameNode is active.
pub fn connect(file_systems: &FileSystems, authority: &str) -> io::Result<Hdfs> {
    static CONNECTIONS: Mutex<BTreeMap<String, Hdfs>> = Mutex::new(BTreeMap::new());
    let mut connections = CONNECTIONS.lock();
    if !connections.contains_key(authority) {
        connections.insert(authority.to_owned(), Hdfs::new(file_systems, authority, None)?);
    }
    Ok(connections[authority].clone())
}

impl Source for Hdfs {
    fn stat(&self, path: &str) -> io::Result<Entry> {
        let status = self.status(path)?;
        let modified_ms = status.modification_time.cast_signed();
        Ok(Entry { is_folder: status.isdir, modified_ms, mode: status.permission.into() })
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
        Ok(Hdfs::list(self, path)?.iter().map(|child| name(&child.path)).collect())
    }

    fn open(&self, path: &str) -> io::Result<Contents> {
        Ok(Contents::Stream(Box::new(Hdfs::open(self, path)?)))
    }
}
