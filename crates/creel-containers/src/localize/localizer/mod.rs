//! The process that fetches one application's resources, as its user and with its tokens.
//!
//! Standard input holds the tokens, so they never reach a disk. Standard output is a socket to the daemon.

mod fetch;
mod sparse;
pub(crate) mod tree;
pub(crate) mod untar;
pub(crate) mod unzip;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use creel_fs::{FileSystem, FileSystems, Identity};
use creel_helper::{Failure, Reply, frames};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::tree::Limits;
use self::tree::Tree;
use crate::request::{LocalResource, ResourceUrl, Visibility};

/// The daemon's first message.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalizerConfig {
    pub threads: usize,
    pub limits: Limits,
    pub file_systems: FileSystems,
}

#[derive(Serialize, Deserialize)]
pub struct Download {
    pub resource: LocalResource,
    /// The folder to create. It also names the download in the reply.
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Downloaded {
    pub folder: PathBuf,
    pub bytes: Result<u64, Failure>,
}

/// Returns as soon as the daemon hangs up, which ends the process and any download in it.
pub fn run() -> io::Result<()> {
    let daemon = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    frames::write(&daemon, &Reply::Done)?;
    let Ok(config) = frames::read::<LocalizerConfig>(&daemon) else { return Ok(()) };
    config.file_systems.host_java_client();
    let (queue, downloads) = mpsc::channel();
    let worker = Arc::new(Worker {
        config,
        downloads: Mutex::new(downloads),
        daemon: Mutex::new(daemon.try_clone()?),
    });
    let mut threads = 0;
    while let Ok(download) = frames::read(&daemon) {
        if threads < worker.config.threads {
            let worker = worker.clone();
            std::thread::Builder::new().spawn(move || worker.run())?;
            threads += 1;
        }
        queue.send(download).map_err(io::Error::other)?;
    }
    creel_fs::end_java_client();
    Ok(())
}

struct Worker {
    config: LocalizerConfig,
    downloads: Mutex<mpsc::Receiver<Download>>,
    daemon: Mutex<File>,
}

impl Worker {
    fn run(&self) -> io::Result<()> {
        loop {
            let Ok(download) = self.downloads.lock().recv() else { return Ok(()) };
            let bytes = catch_unwind(AssertUnwindSafe(|| self.download(&download)))
                .unwrap_or_else(|_| Err(Failure::job("the localizer crashed on it")));
            frames::write(&*self.daemon.lock(), &Downloaded { folder: download.folder, bytes })?;
        }
    }

    fn download(&self, Download { resource, folder }: &Download) -> Result<u64, Failure> {
        let public = resource.visibility == Visibility::Public;
        let source = self.connect(&resource.url, public).map_err(Failure::job)?;
        let cannot_create = |error| Failure::in_job_folder("create", folder, error);
        // The daemon's group may enter a private one, to see that the resource is still there.
        DirBuilder::new().mode(0o750).create(folder).map_err(cannot_create)?;
        if public {
            fs::set_permissions(folder, Permissions::from_mode(0o755)).map_err(cannot_create)?;
        }
        let mut tree = Tree::new(folder.clone(), public, self.config.limits);
        fetch::fetch(resource, source.as_ref(), &mut tree)?;
        Ok(tree.bytes())
    }

    /// A localizer serves one user, whose name and tokens are in its environment. Its downloads share
    /// a connection to each file system, and with it the knowledge of which NameNode is active.
    fn connect(&self, url: &ResourceUrl, public: bool) -> io::Result<Arc<dyn FileSystem>> {
        type Connections = BTreeMap<(String, String, bool), Arc<dyn FileSystem>>;
        static CONNECTIONS: Mutex<Connections> = Mutex::new(BTreeMap::new());
        let all = &self.config.file_systems;
        let (scheme, authority) = all.qualify(&url.scheme, &url.authority);
        let key = (scheme.to_owned(), authority.to_owned(), public);
        let mut connections = CONNECTIONS.lock();
        if !connections.contains_key(&key) {
            let identity = if public { Identity::Public } else { Identity::Job };
            connections.insert(key.clone(), all.connect(scheme, authority, identity)?);
        }
        Ok(connections[&key].clone())
    }
}
