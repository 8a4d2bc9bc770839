//! One application's file of logs, with the modes of `LogAggregationFileController`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use creel_fs::{FileSystem, FileSystems, Fill, Identity};
use serde::{Deserialize, Serialize};

const ROOT_MODE: u32 = 0o1777;
const FOLDER_MODE: u32 = 0o770;
const FILE_MODE: u32 = 0o640;

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteFile {
    pub file_systems: FileSystems,
    pub scheme: String,
    pub authority: String,
    pub user: String,
    /// The folder of every user's logs.
    pub root: String,
    /// The application's folder.
    pub folder: String,
    /// `host_port`
    pub node: String,
    pub naming: Naming,
    /// How many files of the node stay after a cycle, if not all.
    pub max_files: Option<usize>,
}

/// Readers read every file whose name has the node in it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Naming {
    /// The node's own name. It gets a time too if it is taken, or must sort after those of cycles.
    Last { follows_cycles: bool },
    /// The node's name and this time. If the file exists, the cycle is done.
    Cycle(u64),
}

impl Naming {
    pub fn file_name(self, node: &str) -> String {
        match self {
            Self::Last { .. } => node.to_owned(),
            Self::Cycle(at_ms) => format!("{node}_{at_ms}"),
        }
    }
}

/// What an upload finds before it writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    NoRoot,
    Room,
    AlreadyUploaded,
}

impl RemoteFile {
    pub fn path(&self) -> String {
        format!("{}/{}", self.folder, self.naming.file_name(&self.node))
    }

    pub fn connect_as_user(&self) -> io::Result<Arc<dyn FileSystem>> {
        self.file_systems.connect(&self.scheme, &self.authority, Identity::User(&self.user))
    }

    pub fn look(&self, remote: &dyn FileSystem) -> io::Result<Finding> {
        Ok(if matches!(self.naming, Naming::Cycle(_)) && exists(remote, &self.path())? {
            Finding::AlreadyUploaded
        } else if matches!(exists(remote, &self.root), Ok(false)) {
            Finding::NoRoot
        } else {
            Finding::Room
        })
    }

    /// The root is every user's, so it must not belong to the first job.
    pub fn create_root(&self, group: Option<&str>) -> io::Result<()> {
        let as_node = self.file_systems.connect(&self.scheme, &self.authority, Identity::Node)?;
        as_node.create_shared_folder(&self.root, ROOT_MODE, group)
    }

    /// Has `fill` write the file, which appears whole or not at all.
    pub fn write(&self, remote: &dyn FileSystem, fill: Fill<'_>) -> io::Result<()> {
        let file = self.path();
        remote.create_folders(&self.folder, FOLDER_MODE)?;
        let path = match self.naming {
            // An earlier file may hold logs that have left the node.
            Naming::Last { follows_cycles } if follows_cycles || exists(remote, &file)? => {
                format!("{file}_{}", creel_linux::machine::epoch_ms())
            }
            _ => file,
        };
        // Readers pass over names that end in `.tmp`.
        remote.write(&format!("{}/{}.tmp", self.folder, self.node), &path, FILE_MODE, fill)?;
        // The local logs are deleted next, so the new names must survive a power cut too.
        let mut changed =
            Path::new(&self.folder).ancestors().take_while(|it| *it != Path::new(&self.root));
        changed.try_for_each(|folder| remote.sync_folder(&folder.to_string_lossy()))?;
        if let (Naming::Cycle(_), Some(max_files)) = (self.naming, self.max_files) {
            // After a failure, the next cycle tries again.
            let _ = self.remove_oldest(remote, max_files);
        }
        Ok(())
    }

    fn remove_oldest(&self, remote: &dyn FileSystem, max_files: usize) -> io::Result<()> {
        let time = |name: &String| name.strip_prefix(&self.node)?.strip_prefix('_')?.parse().ok();
        let mut times: Vec<u64> = remote.list(&self.folder)?.iter().filter_map(time).collect();
        times.sort_unstable();
        let mut oldest = times.iter().rev().skip(max_files);
        oldest.try_for_each(|time| {
            remote.remove_file(&format!("{}/{}_{time}", self.folder, self.node))
        })
    }
}

pub fn exists(remote: &dyn FileSystem, path: &str) -> io::Result<bool> {
    match remote.status(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        status => status.map(|_| true),
    }
}
