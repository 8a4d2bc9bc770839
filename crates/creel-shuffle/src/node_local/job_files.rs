//! Reaches the files that jobs write, on the threads of the disk that holds them.
//!
//! A job may plant anything in its folders, and creel can read every job's. So no link is
//! followed, and a file must belong to the owner of its application's folder.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use creel_linux::files::{list_beneath, open_folder_beneath, open_within, reach_folder_beneath};
use creel_machine::disk_threads::{DiskPool, DiskThreads};
use rustix::fs::{AtFlags, fstat};

use super::transfer::on_disk;

struct Disk {
    root: PathBuf,
    /// The root with its links resolved, which is how Spark names it.
    real_root: PathBuf,
    threads: DiskThreads,
}

pub struct Disks(Vec<Arc<Disk>>);

impl Disks {
    pub fn new(roots: &[PathBuf], pool: &DiskPool) -> Self {
        let disk = |root: &PathBuf| Disk {
            root: root.clone(),
            real_root: resolve_links(root),
            threads: pool.threads_for(root),
        };
        Self(roots.iter().map(disk).map(Arc::new).collect())
    }

    /// Adds to `known` those of an application's `folders` that it lacks.
    pub fn add_folders(&self, known: &mut Vec<JobPath>, folders: &[PathBuf]) {
        for folder in folders {
            if known.iter().all(|known| known.full() != *folder) {
                known.extend(self.0.iter().find_map(|disk| {
                    let application = folder.strip_prefix(&disk.root).ok()?.into();
                    Some(JobPath { disk: disk.clone(), application, within: PathBuf::new() })
                }));
            }
        }
    }
}

/// Resolves as much of `path` as exists yet.
fn resolve_links(path: &Path) -> PathBuf {
    let resolve = |existing: &Path| {
        Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
    };
    let mut ancestors = path.ancestors().filter(|it| !creel_linux::hung_folders::contains(it));
    ancestors.find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// A path at or beneath an application's folder.
#[derive(Clone)]
pub struct JobPath {
    disk: Arc<Disk>,
    application: Arc<Path>,
    within: PathBuf,
}

impl JobPath {
    pub fn join(&self, more: impl AsRef<Path>) -> Self {
        Self { within: self.within.join(more), ..self.clone() }
    }

    /// The absolute `path`, if it lies at or beneath this one.
    pub fn locate(&self, path: &Path) -> Option<Self> {
        let Disk { root, real_root, .. } = &*self.disk;
        let rest = [root, real_root]
            .into_iter()
            .find_map(|root| path.strip_prefix(root.join(self.relative())).ok())?;
        rest.components().all(|step| matches!(step, Component::Normal(_))).then(|| self.join(rest))
    }

    fn relative(&self) -> PathBuf {
        self.application.join(&self.within)
    }

    pub fn full(&self) -> PathBuf {
        self.disk.root.join(self.relative())
    }

    pub fn shares_disk_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.disk, &other.disk)
    }

    pub fn threads(&self) -> &DiskThreads {
        &self.disk.threads
    }

    /// Opens the file and hands it to `read`, with its length, in one turn on its disk.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(File, u64) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let path = self.clone();
        on_disk(&self.disk.threads, move || Opener::default().read(&path, read)).await
    }

    /// The names in this folder that are text.
    pub async fn list(&self) -> io::Result<Vec<String>> {
        let (root, relative) = (self.disk.root.clone(), self.relative());
        let entries = on_disk(&self.disk.threads, move || list_beneath(&root, &relative)).await?;
        Ok(entries.into_iter().filter_map(|entry| entry.name.into_string().ok()).collect())
    }

    pub async fn remove(&self) -> io::Result<()> {
        let (root, relative) = (self.disk.root.clone(), self.relative());
        on_disk(&self.disk.threads, move || {
            let parts = relative.parent().zip(relative.file_name());
            let (folder, name) = parts.ok_or(io::ErrorKind::InvalidInput)?;
            Ok(rustix::fs::unlinkat(open_folder_beneath(&root, folder)?, name, AtFlags::empty())?)
        })
        .await
    }
}

/// Opens files of one disk. It keeps the last application's folder open, and knows its owner.
#[derive(Default)]
pub struct Opener(Option<(Arc<Path>, OwnedFd, u32)>);

impl Opener {
    /// Blocks.
    pub fn read<T>(
        &mut self,
        path: &JobPath,
        read: impl FnOnce(File, u64) -> io::Result<T>,
    ) -> io::Result<T> {
        let failed = |verb, error: io::Error| {
            io::Error::new(error.kind(), format!("{verb} {}: {error}", path.full().display()))
        };
        let (_, folder, owner) = match &mut self.0 {
            Some(open) if open.0 == path.application => open,
            other => {
                let folder = reach_folder_beneath(&path.disk.root, &path.application)?;
                let owner = fstat(&folder)?.st_uid;
                other.insert((path.application.clone(), folder, owner))
            }
        };
        let (file, metadata) =
            open_within(folder, &path.within).map_err(|error| failed("open", error))?;
        let result = match metadata.uid() == *owner {
            true => read(file, metadata.len()),
            false => Err(io::Error::other("it belongs to another user than its application")),
        };
        result.map_err(|error| failed("read", error))
    }
}
