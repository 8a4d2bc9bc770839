//! A folder of root's in which the sources of a container's mounts are bound while it starts.
//!
//! The engine mounts by path, and a job can change where its own paths lead. It cannot change these.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use creel_linux::process::ProcessId;
use rustix::mount::{
    MountPropagationFlags, UnmountFlags, mount_bind_recursive, mount_change, unmount,
};

use super::mounts::{Resolved, identity, open};

/// Dropping it removes the folder. A container that has started keeps its mounts.
pub(super) struct Staging(PathBuf);

impl Staging {
    pub(super) fn create(root: &Path) -> io::Result<Self> {
        let ProcessId { pid, start_ticks } = ProcessId::current()?;
        let folder = root.join(format!("{pid}-{start_ticks}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let is_abandoned = |folder: &PathBuf| owner(folder).is_some_and(|it| !it.may_be_alive());
        entries(root).filter(is_abandoned).map(Self).for_each(drop);
        Ok(Self(folder))
    }

    /// Where the engine's client writes the container's id.
    pub(super) fn id_file(&self) -> PathBuf {
        self.0.join("id")
    }

    /// Returns the engine's option for each mount.
    pub(super) fn bind(&self, mounts: &[Resolved]) -> io::Result<Vec<String>> {
        let bind = |(number, (mount, checked)): (usize, &Resolved)| {
            let source = open(&mount.source)?;
            if identity(&source)? != *checked {
                return Err(io::Error::other("a mount changed after it was checked"));
            }
            let place = self.0.join(number.to_string());
            if source.metadata()?.is_dir() {
                fs::create_dir(&place)?;
            } else {
                File::create_new(&place)?;
            }
            mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), &place)?;
            Ok(mount.option(&place))
        };
        mounts.iter().enumerate().map(bind).collect()
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        for place in entries(&self.0) {
            // While it is shared, unmounting it would also unmount what lies beneath its source.
            let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
            let _ =
                mount_change(&place, private).and_then(|()| unmount(&place, UnmountFlags::DETACH));
            let _ = fs::remove_dir(&place).or_else(|_| fs::remove_file(&place));
        }
        let _ = fs::remove_dir(&self.0);
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn owner(folder: &Path) -> Option<ProcessId> {
    let (pid, start_ticks) = folder.file_name()?.to_str()?.split_once('-')?;
    Some(ProcessId { pid: pid.parse().ok()?, start_ticks: start_ticks.parse().ok()? })
}
