//! The folder in which a daemon keeps its state, and through which commands find it.

use std::fs::{self, File, TryLockError};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use creel_linux::user::User;

/// How often a daemon puts back what it needs in its folder, in case that folder has been emptied.
pub const REPAIR_INTERVAL: Duration = Duration::from_secs(2);

/// A node and a master may share a folder, so each has its own lock and socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DaemonKind {
    /// `creel node` or `creel up`.
    Node,
    Master,
}

impl DaemonKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Master => "master",
        }
    }

    /// What this kind of daemon keeps in the folder, beside its lock and its socket.
    pub fn entries(self) -> &'static [&'static str] {
        match self {
            Self::Node => creel_store::folder::OF_NODE,
            Self::Master => creel_store::folder::OF_MASTER,
        }
    }
}

/// The path of a socket in the folder. It goes through an open descriptor, because a socket's
/// path is limited to 107 bytes and a folder's is not.
pub struct SocketPath {
    _folder: File,
    path: PathBuf,
}

impl SocketPath {
    pub fn of(name: &str, dir: &Path) -> std::io::Result<Self> {
        let folder = File::open(dir)?;
        let path = format!("/proc/self/fd/{}/{name}.sock", folder.as_raw_fd()).into();
        Ok(Self { _folder: folder, path })
    }

    pub fn as_path(&self) -> &Path {
        &self.path
    }

    /// The caller must hold the folder's lock. An existing socket is then a dead daemon's, and is
    /// replaced.
    pub fn listen(&self) -> std::io::Result<UnixListener> {
        self.remove();
        let listener = UnixListener::bind(&self.path)?;
        fs::set_permissions(&self.path, PermissionsExt::from_mode(0o600))?;
        Ok(listener)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A folder that no other daemon of the same kind uses while this value lives.
pub struct StateDir {
    pub path: PathBuf,
    pub kind: DaemonKind,
    lock: File,
}

impl StateDir {
    pub fn claim(path: PathBuf, kind: DaemonKind) -> Result<Self> {
        let name = path.display();
        let lock = fs::create_dir_all(&path)
            .and_then(|()| open_lock(&path.join(format!("{}.lock", kind.name()))))
            .with_context(|| format!("cannot write to {name}; choose another folder with --dir"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, kind, lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another creel is running in {name}; stop it, or choose a folder with --dir")
            }
            Err(TryLockError::Error(error)) => bail!("cannot lock {name}: {error}"),
        }
    }

    pub fn is_claimed(path: &Path, kind: DaemonKind) -> bool {
        let lock = File::open(path.join(format!("{}.lock", kind.name())));
        lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The account as which the last daemon of this kind ran here, unless that is `user`. A lock
    /// file of root's in another account's folder was just created, so it names no former owner.
    pub fn former_owner(&self, user: &User) -> std::io::Result<Option<u32>> {
        let owner = self.lock.metadata()?.uid();
        let is_known = owner != 0 || self.path.metadata()?.uid() == 0;
        Ok((is_known && owner != user.uid).then_some(owner))
    }

    pub fn give_lock_to(&self, user: &User) -> std::io::Result<()> {
        fchown(&self.lock, Some(user.uid), Some(user.gid))
    }
}

/// Root opens this in a folder that the daemon's user can write, so no link is followed.
fn open_lock(path: &Path) -> std::io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::RDONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let lock = File::from(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?);
    if lock.metadata()?.nlink() > 1 {
        return Err(std::io::Error::other(format!("{} is a hard link", path.display())));
    }
    // Whoever can open the file can lock it, and keep the next daemon out. This fails for a file of
    // another owner's.
    let _ = lock.set_permissions(PermissionsExt::from_mode(0o600));
    Ok(lock)
}
