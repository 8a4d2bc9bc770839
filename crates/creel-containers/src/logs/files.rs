//! Containers' logs, which the daemon reads with its own rights from folders that jobs control.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use creel_helper::layout;
use creel_linux::files;
use creel_model::{ContainerId, ExitStatus};
use rustix::fs::FileType;

/// Where one container's logs are. The methods that read them block.
#[derive(Debug, Clone)]
pub struct ContainerLogs {
    pub id: ContainerId,
    pub user: String,
    pub is_application_master: bool,
    pub exit_status: Option<ExitStatus>,
    pub(crate) log_dirs: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogFile {
    pub name: String,
    pub bytes: u64,
    pub modified: SystemTime,
}

/// A file or subfolder in one of a container's log folders.
#[derive(Debug, Clone)]
pub struct LogEntry {
    pub(super) log_dir: PathBuf,
    pub(super) inode: u64,
    pub name: OsString,
    pub is_folder: bool,
}

impl ContainerLogs {
    /// Those of an ended container that no node remembers, so that its user is not known.
    pub fn left_in(log_dirs: Vec<PathBuf>, id: ContainerId) -> Self {
        let exit_status = Some(ExitStatus::INVALID);
        Self { id, user: String::new(), is_application_master: false, exit_status, log_dirs }
    }

    /// The regular files, by name. Of two with one name, that in the first log dir counts.
    pub fn files(&self) -> Vec<LogFile> {
        let folder = self.relative_folder();
        let entries =
            self.log_dirs.iter().flat_map(|dir| files::list_beneath(dir, &folder)).flatten();
        let describe = |entry: files::FolderEntry| {
            let since_epoch =
                Duration::from_secs(entry.modified_epoch_seconds.try_into().unwrap_or(0));
            let modified = UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH);
            Some(LogFile {
                name: entry.name.into_string().ok()?,
                bytes: entry.size_bytes,
                modified,
            })
        };
        let mut logs: Vec<_> = entries
            .filter(|entry| entry.kind == FileType::RegularFile)
            .filter_map(describe)
            .collect();
        logs.sort_by(|a, b| a.name.cmp(&b.name));
        logs.dedup_by(|later, earlier| later.name == earlier.name);
        logs
    }

    /// Opens a log. A symbolic link is refused, as is a hard link to another user's file.
    pub fn open(&self, name: &str) -> io::Result<File> {
        let missing = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("{} has no log named {name:?}", self.id),
            )
        };
        if name.contains('/') {
            return Err(missing());
        }
        let open_in = |log_dir: &PathBuf| self.open_in(log_dir, name.as_ref());
        let is_found = |opened: &io::Result<File>| !matches!(opened, Err(e) if e.kind() == io::ErrorKind::NotFound);
        self.log_dirs.iter().map(open_in).find(is_found).unwrap_or_else(|| Err(missing()))
    }

    /// Every file and subfolder that deleting the logs would destroy. Unlike `files`, this fails on
    /// any error, and includes names that are repeated or are not UTF-8.
    pub fn entries(&self) -> io::Result<Vec<LogEntry>> {
        let mut entries = Vec::new();
        for log_dir in &self.log_dirs {
            for entry in files::list_beneath(log_dir, &self.relative_folder())? {
                let is_folder = entry.kind == FileType::Directory;
                if is_folder || entry.kind == FileType::RegularFile {
                    entries.push(LogEntry {
                        log_dir: log_dir.clone(),
                        inode: entry.inode,
                        name: entry.name,
                        is_folder,
                    });
                }
            }
        }
        Ok(entries)
    }

    /// Opens one of `entries`, with the checks of `open`.
    pub fn open_entry(&self, entry: &LogEntry) -> io::Result<File> {
        self.open_in(&entry.log_dir, &entry.name)
    }

    fn open_in(&self, log_dir: &Path, name: &OsStr) -> io::Result<File> {
        let file = files::open_beneath(log_dir, &self.relative_folder().join(name))?;
        let owner =
            layout::application_logs(log_dir, self.id.application()).symlink_metadata()?.uid();
        if file.metadata()?.uid() == owner {
            Ok(file)
        } else {
            let reason = format!("{name:?} is not the job's own file");
            Err(io::Error::new(io::ErrorKind::PermissionDenied, reason))
        }
    }

    /// The last bytes of a log, as text.
    pub fn tail(&self, name: &str, bytes: u64) -> io::Result<String> {
        let mut file = self.open(name)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
        let mut tail = Vec::new();
        file.take(bytes).read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(&tail).into_owned())
    }

    fn relative_folder(&self) -> PathBuf {
        layout::container_logs(Path::new(""), self.id)
    }
}
