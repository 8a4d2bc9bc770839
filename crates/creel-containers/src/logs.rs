//! Containers' logs, which the daemon reads with its own rights from folders that jobs control.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use creel_linux::files;
use creel_model::{ApplicationId, ByteSize, ContainerId, ExitStatus};
use rustix::fs::FileType;

use crate::layout;
use crate::lifecycle::Ending;

/// Takes a finished application's logs off the node.
pub trait LogAggregator: Send + Sync {
    /// Called once the application's containers have ended, and again if a restart interrupts it.
    /// After `Ok` the local logs are deleted. After `Err` they stay for the retention time.
    fn aggregate(
        &self,
        logs: ApplicationLogs,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;
}

pub struct ApplicationLogs {
    pub application: ApplicationId,
    pub user: String,
    /// Those of its latest container.
    pub credentials: Vec<u8>,
    /// That of its first container.
    pub attachment: Vec<u8>,
    pub containers: Vec<ContainerLogs>,
}

/// The way to one container's logs. `files` and `open` block.
#[derive(Debug, Clone)]
pub struct ContainerLogs {
    pub(crate) id: ContainerId,
    pub(crate) user: String,
    pub(crate) is_application_master: bool,
    pub(crate) exit_status: Option<ExitStatus>,
    pub(crate) log_dirs: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogFile {
    pub name: String,
    pub bytes: u64,
    pub modified: SystemTime,
}

impl ContainerLogs {
    pub fn id(&self) -> ContainerId {
        self.id
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn is_application_master(&self) -> bool {
        self.is_application_master
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.exit_status
    }

    /// The regular files, by name. Of two with one name, that in the first log dir counts.
    pub fn files(&self) -> Vec<LogFile> {
        let folder = self.relative_folder();
        let entries =
            self.log_dirs.iter().flat_map(|dir| files::list_beneath(dir, &folder)).flatten();
        let describe = |entry: files::Entry| {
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
        let open_in = |log_dir: &PathBuf| {
            let file = files::open_beneath(log_dir, &self.relative_folder().join(name))?;
            let owner =
                layout::application_logs(log_dir, self.id.application()).symlink_metadata()?.uid();
            if file.metadata()?.uid() == owner {
                Ok(file)
            } else {
                Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    format!("{name:?} is not the job's own file"),
                ))
            }
        };
        let is_found = |opened: &io::Result<File>| !matches!(opened, Err(e) if e.kind() == io::ErrorKind::NotFound);
        self.log_dirs.iter().map(open_in).find(is_found).unwrap_or_else(|| Err(missing()))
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

#[derive(Debug, Clone, Copy)]
pub struct LogLimit {
    pub interval: Duration,
    pub per_folder: ByteSize,
    pub total: ByteSize,
}

impl LogLimit {
    pub fn judge(&self, sizes: &[ByteSize]) -> Option<Ending> {
        let largest = sizes.iter().copied().max()?;
        let sum = ByteSize(sizes.iter().fold(0, |sum, size| size.0.saturating_add(sum)));
        let checks = [
            (largest, self.per_folder, "dir-size-limit-bytes"),
            (sum, self.total, "total-size-limit-bytes"),
        ];
        let (size, limit, key) = checks.into_iter().find(|(size, limit, _)| size > limit)?;
        let diagnostics = format!(
            "The container wrote {size} of logs, over the limit of {limit}. The end of each log is kept. \
             Log less, or raise yarn.nodemanager.container-log-monitor.{key}."
        );
        Some(Ending::new(ExitStatus::EXCEEDED_LOG_LIMIT, diagnostics))
    }

    /// What is kept in each of `folders` log dirs after a container was stopped for its logs.
    pub fn share(&self, folders: usize) -> u64 {
        self.per_folder.0.min(self.total.0 / folders.max(1) as u64)
    }
}
