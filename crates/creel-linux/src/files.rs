//! Work in folders that a container can write to, where any entry may be a planted link.
//!
//! The `root` or `path` given to each function is trusted up to its last component. Beneath that,
//! every step is taken from an open descriptor, and no link is followed.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path};

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, fstat, openat, statat, unlinkat,
};
use rustix::io::Errno;

use crate::error::{Context, if_present};
use crate::reclaim;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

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

/// Opens the regular file `root/relative` for reading.
pub fn open_beneath(root: &Path, relative: &Path) -> io::Result<File> {
    // Without `NONBLOCK`, opening a planted pipe would wait for a writer.
    let opened = descend(root, relative, OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from);
    let regular = opened.and_then(|file| match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
    });
    regular.context("open", root.join(relative))
}

/// Opens the folder `root/relative`, for use with the `*at` system calls.
pub fn open_folder_beneath(root: &Path, relative: &Path) -> io::Result<OwnedFd> {
    descend(root, relative, FOLDER).context("open", root.join(relative))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub size_bytes: u64,
    pub modified_epoch_seconds: i64,
}

/// The entries of the folder `root/relative`, sorted by name.
pub fn list_beneath(root: &Path, relative: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for_each_entry(&open_folder_beneath(root, relative)?, |name, stat| {
        entries.push(Entry {
            name: OsStr::from_bytes(name.to_bytes()).to_owned(),
            kind: FileType::from_raw_mode(stat.st_mode),
            size_bytes: stat.st_size.unsigned_abs(),
            modified_epoch_seconds: stat.st_mtime,
        });
    })
    .context("list", root.join(relative))?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// Removes a file, a link or a whole folder, even one made read-only. It is no error if nothing
/// is there. What cannot be removed does not stop the removal of the rest.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let removed = fs::symlink_metadata(path).and_then(|metadata| match metadata.is_dir() {
        true => walk(path, &mut Remove).and_then(|()| fs::remove_dir(path)),
        false => fs::remove_file(path),
    });
    if_present(removed).map(drop).context("remove", path)
}

/// The summed lengths of the files at or beneath `path`. What cannot be read counts as nothing.
pub fn tree_size(path: &Path) -> u64 {
    measure(path, |stat| stat.st_size.unsigned_abs())
}

/// The space that those files take on their disk, which for a sparse one is less than its length.
pub fn tree_usage(path: &Path) -> u64 {
    measure(path, |stat| u64::try_from(stat.st_blocks).unwrap_or(0).saturating_mul(512))
}

/// Drops the cached pages of the files beneath `path`, outside the folders named `spared`, and tells
/// `dropped` each file's bytes. Dirty pages only start to be written, and go with a later call.
pub fn drop_tree_cache(path: &Path, spared: &CStr, dropped: impl FnMut(u64)) {
    let _ = walk(path, &mut DropCache { spared, dropped });
}

fn measure(path: &Path, size_of: fn(&Stat) -> u64) -> u64 {
    match rustix::fs::lstat(path) {
        Ok(stat) if FileType::from_raw_mode(stat.st_mode).is_dir() => {
            let mut measure = Measure { total: 0, size_of };
            let _ = walk(path, &mut measure);
            measure.total
        }
        other => other.map_or(0, |stat| size_of(&stat)),
    }
}

fn descend(root: &Path, relative: &Path, last: OFlags) -> io::Result<OwnedFd> {
    let mut opened = openat(CWD, root, FOLDER | OFlags::PATH, Mode::empty())?;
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

trait Visitor {
    fn skips(&self, _folder: &CStr) -> bool {
        false
    }

    /// Called before a folder is read. `folder` only names it.
    fn enter(&mut self, _folder: &OwnedFd, _stat: &Stat) {}

    /// Called for each entry; for a folder, after its contents.
    fn visit(&mut self, parent: &OwnedFd, name: &CStr, stat: &Stat) -> io::Result<()>;
}

struct Measure {
    total: u64,
    size_of: fn(&Stat) -> u64,
}

impl Visitor for Measure {
    fn visit(&mut self, _: &OwnedFd, _: &CStr, stat: &Stat) -> io::Result<()> {
        if FileType::from_raw_mode(stat.st_mode).is_file() {
            self.total = self.total.saturating_add((self.size_of)(stat));
        }
        Ok(())
    }
}

struct DropCache<'a, F> {
    spared: &'a CStr,
    dropped: F,
}

impl<F: FnMut(u64)> Visitor for DropCache<'_, F> {
    fn skips(&self, folder: &CStr) -> bool {
        folder == self.spared
    }

    fn visit(&mut self, parent: &OwnedFd, name: &CStr, stat: &Stat) -> io::Result<()> {
        // Counting the pages of a huge sparse file would hold up all the rest.
        const MAX_LENGTH_PER_BLOCK: u64 = 4 * 512;
        if FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size > 0 {
            let flags = NO_LINK | OFlags::NONBLOCK | OFlags::NOCTTY;
            let file = openat(parent, name, flags, Mode::empty())?;
            let blocks = u64::try_from(stat.st_blocks).unwrap_or(0);
            let length =
                stat.st_size.unsigned_abs().min(blocks.saturating_mul(MAX_LENGTH_PER_BLOCK));
            (self.dropped)(reclaim::drop_cached_pages(&file, length));
        }
        Ok(())
    }
}

struct Remove;

impl Visitor for Remove {
    fn enter(&mut self, folder: &OwnedFd, stat: &Stat) {
        if !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU) {
            // `chmod` by name would follow a link, and `fchmod` needs a folder that can be opened.
            let by_descriptor = format!("/proc/self/fd/{}", folder.as_raw_fd());
            let _ = fs::set_permissions(by_descriptor, Permissions::from_mode(0o700));
        }
    }

    fn visit(&mut self, parent: &OwnedFd, name: &CStr, stat: &Stat) -> io::Result<()> {
        let is_folder = FileType::from_raw_mode(stat.st_mode).is_dir();
        Ok(unlinkat(parent, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?)
    }
}

/// A folder on the way down from the top of a walk.
struct Level {
    name: CString,
    stat: Stat,
    unvisited: Vec<CString>,
}

/// Visits everything beneath `top` on the same file system, and returns the first failure.
///
/// It climbs back through `..`, so no depth exhausts the stack or the descriptors.
fn walk(top: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
    let mut outcome = Ok(());
    let mut note = |result: io::Result<()>| {
        if outcome.is_ok() {
            outcome = if_present(result).map(drop);
        }
    };
    let top = CString::new(top.as_os_str().as_bytes())?;
    let (mut folder, level) = open_level(CWD, top, None, visitor, &mut note)?;
    let mut levels = vec![level];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.unvisited.pop() {
            let child = open_level(&folder, name, Some(level.stat.st_dev), visitor, &mut note);
            levels.push(level);
            note(child.map(|(opened, level)| {
                folder = opened;
                levels.push(level);
            }));
        } else if let Some(parent) = levels.last() {
            folder = openat(&folder, c"..", FOLDER, Mode::empty())?;
            let reached = fstat(&folder)?;
            if (reached.st_dev, reached.st_ino) != (parent.stat.st_dev, parent.stat.st_ino) {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
            note(visitor.visit(&folder, &level.name, &level.stat));
        }
    }
    outcome
}

/// Opens a folder, visits its files and lists its folders.
fn open_level(
    parent: impl AsFd,
    name: CString,
    device: Option<u64>,
    visitor: &mut impl Visitor,
    note: &mut impl FnMut(io::Result<()>),
) -> io::Result<(OwnedFd, Level)> {
    let named = openat(parent, &name, FOLDER | NO_LINK | OFlags::PATH, Mode::empty())?;
    let stat = fstat(&named)?;
    if device.is_some_and(|device| device != stat.st_dev) {
        return Err(io::Error::new(io::ErrorKind::CrossesDevices, "it holds a mount point"));
    }
    visitor.enter(&named, &stat);
    let folder = openat(&named, c".", FOLDER, Mode::empty())?;
    let mut unvisited = Vec::new();
    for_each_entry(&folder, |name, stat| match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory if visitor.skips(name) => {}
        FileType::Directory => unvisited.push(name.to_owned()),
        _ => note(visitor.visit(&folder, name, stat)),
    })?;
    Ok((folder, Level { name, stat, unvisited }))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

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
        for refused in ["file-link", "folder-link/key", "../secret/key", "/", "pipe", "logs", ""] {
            assert!(open_beneath(&work, refused.as_ref()).is_err(), "{refused}");
        }
        assert!(list_beneath(&work, "folder-link".as_ref()).is_err());
        assert_eq!(list_beneath(&work, "".as_ref()).unwrap().len(), 4);
        assert_eq!(tree_size(&work), 5);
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
