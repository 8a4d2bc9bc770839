//! Work in folders that a container can write to, where any entry may be a planted link.
//!
//! The `root` or `path` given to each function is trusted up to its last component. Beneath that,
//! every step is taken from an open descriptor, and no link is followed.

pub mod custody;
#[allow(unsafe_code)]
mod lease;
mod tree;

use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

pub use lease::{FileVersion, keep_writers_out};
use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, Stat, openat, openat2, statat,
};
use rustix::io::Errno;
pub use tree::{drop_tree_cache, give_tree, remove_tree, remove_tree_sparing_root, tree_usage};

use crate::error::{Context, if_present};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, opening a planted pipe would wait for a writer.
const READ: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY);
/// The kernel's own limit on the links in one path.
pub(crate) const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives a power cut.
    Synced,
    /// Survives only a crash of the process.
    Unsynced,
}

/// Puts `bytes` at `path` in one step, readable by its owner alone. A reader sees the old contents
/// or the new. A path must have one writer at a time.
pub fn replace(path: &Path, bytes: &[u8], durability: Durability) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let sync = |file: &File| match durability {
        Durability::Synced => file.sync_all(),
        Durability::Unsynced => Ok(()),
    };
    let write = || {
        if_present(fs::remove_file(&draft))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        sync(&file)?;
        fs::rename(&draft, path)?;
        sync(&File::open(path.with_file_name("."))?)
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft))).context("write", path)
}

/// A path that stays with an open file or folder, whatever is renamed.
pub fn pinned(opened: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", opened.as_fd().as_raw_fd()).into()
}

/// Opens the regular file `root/relative` for reading.
pub fn open_beneath(root: &Path, relative: &Path) -> io::Result<File> {
    let opened = descend(root, relative, READ).and_then(regular);
    opened.map(|(file, _)| file).context("open", root.join(relative))
}

/// As [`open_beneath`], from a folder that is open. Returns what it has learnt of the file too. Its
/// errors name no path.
pub fn open_within(folder: &OwnedFd, relative: &Path) -> io::Result<(File, fs::Metadata)> {
    let descends = relative.components().all(|step| matches!(step, Component::Normal(_)));
    let (flags, rules) = (READ | NO_LINK, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
    match descends.then(|| openat2(folder, relative, flags, Mode::empty(), rules)) {
        Some(Ok(opened)) => regular(opened),
        Some(Err(Errno::NOENT)) => Err(Errno::NOENT.into()),
        // The call came with Linux 5.6, and some sandboxes forbid it.
        _ => regular(descend_from(folder.try_clone()?, relative, READ)?),
    }
}

fn regular(opened: OwnedFd) -> io::Result<(File, fs::Metadata)> {
    let file = File::from(opened);
    let metadata = file.metadata()?;
    match metadata.is_file() {
        true => Ok((file, metadata)),
        false => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
    }
}

/// Opens the folder `root/relative`, for use with the `*at` system calls.
pub fn open_folder_beneath(root: &Path, relative: &Path) -> io::Result<OwnedFd> {
    descend(root, relative, FOLDER).context("open", root.join(relative))
}

/// The same for [`open_within`] alone, which takes no right to list the folder.
pub fn reach_folder_beneath(root: &Path, relative: &Path) -> io::Result<OwnedFd> {
    descend(root, relative, FOLDER | OFlags::PATH).context("open", root.join(relative))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FolderEntry {
    pub name: OsString,
    pub kind: FileType,
    pub inode: u64,
    pub size_bytes: u64,
    pub modified_epoch_seconds: i64,
}

/// The entries of the folder `root/relative`, sorted by name.
pub fn list_beneath(root: &Path, relative: &Path) -> io::Result<Vec<FolderEntry>> {
    let mut entries = Vec::new();
    for_each_entry(&open_folder_beneath(root, relative)?, |name, stat| {
        entries.push(FolderEntry {
            name: OsStr::from_bytes(name.to_bytes()).to_owned(),
            kind: FileType::from_raw_mode(stat.st_mode),
            inode: stat.st_ino,
            size_bytes: stat.st_size.unsigned_abs(),
            modified_epoch_seconds: stat.st_mtime,
        });
    })
    .context("list", root.join(relative))?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

fn descend(root: &Path, relative: &Path, last: OFlags) -> io::Result<OwnedFd> {
    descend_from(openat(CWD, root, FOLDER | OFlags::PATH, Mode::empty())?, relative, last)
}

fn descend_from(mut opened: OwnedFd, relative: &Path, last: OFlags) -> io::Result<OwnedFd> {
    for component in relative.parent().unwrap_or(relative).components() {
        opened = step(&opened, component, FOLDER | OFlags::PATH)?;
    }
    step(&opened, relative.components().next_back().unwrap_or(Component::CurDir), last)
}

fn step(folder: &OwnedFd, component: Component<'_>, flags: OFlags) -> io::Result<OwnedFd> {
    match component {
        Component::Normal(_) | Component::CurDir => {
            Ok(openat(folder, component.as_os_str(), flags | NO_LINK, Mode::empty())?)
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "the path leaves its folder")),
    }
}

fn for_each_entry(folder: &OwnedFd, mut visit: impl FnMut(&CStr, &Stat)) -> io::Result<()> {
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            match statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => visit(name, &stat),
                Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::fs::{mkdirat, mknodat};

    use super::*;

    /// A `work` folder with a file, and with links to the `secret` folder beside it.
    fn planted() -> tempfile::TempDir {
        let top = tempfile::tempdir().unwrap();
        let at = |relative| top.path().join(relative);
        fs::create_dir_all(at("work/logs")).unwrap();
        fs::create_dir(at("secret")).unwrap();
        fs::write(at("secret/key"), "do not read").unwrap();
        fs::write(at("work/logs/stdout"), "hello").unwrap();
        symlink(at("secret"), at("work/folder-link")).unwrap();
        symlink(at("secret/key"), at("work/file-link")).unwrap();
        mknodat(CWD, at("work/pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        top
    }

    #[test]
    fn only_regular_files_inside_the_root_can_be_opened() {
        let top = planted();
        let work = top.path().join("work");
        let file = open_beneath(&work, "logs/stdout".as_ref()).unwrap();
        assert_eq!(io::read_to_string(file).unwrap(), "hello");
        let folder = open_folder_beneath(&work, "".as_ref()).unwrap();
        assert_eq!(open_within(&folder, "logs/stdout".as_ref()).unwrap().1.len(), 5);
        for refused in ["file-link", "folder-link/key", "../secret/key", "/", "pipe", "logs", ""] {
            assert!(open_beneath(&work, refused.as_ref()).is_err(), "{refused}");
            assert!(open_within(&folder, refused.as_ref()).is_err(), "{refused}");
        }
        assert!(list_beneath(&work, "folder-link".as_ref()).is_err());
        assert_eq!(list_beneath(&work, "".as_ref()).unwrap().len(), 4);
        assert_eq!(tree_usage(&work), tree_usage(&work.join("logs/stdout")));
        assert!(tree_usage(&work) >= 5);
    }

    #[test]
    fn cache_is_dropped_and_counted_once_but_not_through_links_or_in_spared_folders() {
        const BYTES: usize = 1 << 20;
        // The temporary folder may be on tmpfs, whose pages cannot be dropped.
        let beside_the_test = std::env::current_exe().unwrap().with_file_name("");
        let top = tempfile::tempdir_in(beside_the_test).unwrap();
        let at = |relative| top.path().join(relative);
        fs::create_dir_all(at("work/hot")).unwrap();
        for name in ["work/spill", "work/hot/jar", "outside"] {
            fs::write(at(name), vec![1; BYTES]).unwrap();
            File::open(at(name)).unwrap().sync_all().unwrap();
        }
        symlink(at("outside"), at("work/link")).unwrap();
        mknodat(CWD, at("work/pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();

        let mut dropped = Vec::new();
        (0..2).for_each(|_| drop_tree_cache(&at("work"), c"hot", |bytes| dropped.push(bytes)));

        assert_eq!(dropped, [BYTES as u64, 0]);
        assert_eq!(fs::read(at("work/spill")).unwrap(), vec![1; BYTES]);
    }

    #[test]
    fn replacing_a_link_leaves_its_target_alone() {
        let top = planted();
        let link = top.path().join("work/file-link");
        replace(&link, b"state", Durability::Synced).unwrap();
        assert_eq!(fs::read(&link).unwrap(), b"state");
        assert_eq!(fs::metadata(&link).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read(top.path().join("secret/key")).unwrap(), b"do not read");
    }

    #[test]
    fn removal_takes_deep_and_locked_folders_and_leaves_what_links_point_to() {
        let top = planted();
        let work = top.path().join("work");
        let mut folder = open_folder_beneath(&work, "".as_ref()).unwrap();
        for _ in 0..3000 {
            mkdirat(&folder, "deeper", Mode::RWXU).unwrap();
            folder = openat(&folder, "deeper", FOLDER, Mode::empty()).unwrap();
        }
        drop(folder);
        fs::set_permissions(work.join("logs"), Permissions::from_mode(0o000)).unwrap();

        remove_tree(&work).unwrap();

        assert!(!work.exists());
        assert!(top.path().join("secret/key").exists());
        remove_tree(&work).unwrap();
    }
}
