//! All that the helper can be asked to do.

use std::path::PathBuf;
use std::time::Duration;

use creel_linux::cgroup::Placement;
use creel_linux::files::FileVersion;
use creel_linux::process::ProcessId;
use creel_model::{ApplicationId, ByteSize, ContainerId};
use serde::{Deserialize, Serialize};

use crate::docker::DockerRequest;
use crate::failure::Failure;
use crate::layout;
use crate::status_file::Processes;

/// A request on the socket for signals names no more than this many processes.
pub const MAX_PROCESSES_PER_SIGNAL: usize = 128;

/// Each process that is held costs the helper two descriptors.
pub const MAX_HELD_PROCESSES: usize = 32;

/// `user` is always the job's user. The helper decides which account that stands for.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with the locked status file. After each [`LaunchStage`] the helper replies, and goes on only
    /// if the daemon confirms. A supervisor then takes over the conversation.
    Launch(Box<Launch>),
    /// Comes with the job's tokens. A localizer takes over the conversation.
    Localize {
        user: String,
        application: ApplicationId,
        local_dirs: Vec<PathBuf>,
        public: bool,
    },
    SignalGroup {
        user: String,
        leader: ProcessId,
        signal: Signal,
    },
    Kill {
        user: String,
        processes: Vec<ProcessId>,
    },
    /// Cuts a container's logs down to their last `keep_bytes` in all.
    TrimLogs {
        user: String,
        container: ContainerId,
        log_dir: PathBuf,
        keep_bytes: u64,
    },
    /// Removes one of a container's logs, if it is still that version and nobody has it open for writing.
    RemoveClosedLog {
        user: String,
        container: ContainerId,
        log_dir: PathBuf,
        name: String,
        version: FileVersion,
    },
    /// Writes `creel.log` among a container's logs.
    NoteInLogs {
        user: String,
        container: ContainerId,
        log_dir: PathBuf,
        text: String,
    },
    /// Lets the daemon read the logs that an application has closed to it.
    ShareLogs {
        user: String,
        application: ApplicationId,
        log_dir: PathBuf,
    },
    Remove(PathBuf),
    /// Asks for the space that each tree takes, which its owner could hide from the daemon.
    Measure(Vec<PathBuf>),
    /// Asks for the disk traffic of the containers with these users and supervisors.
    MeasureIo {
        device: u64,
        supervisors: Vec<(String, ProcessId)>,
    },
    /// Asks in which kernel function a process sleeps.
    FindWait {
        user: String,
        process: ProcessId,
    },
    /// Asks for a JVM's counters. The open file follows the reply.
    OpenCounters {
        user: String,
        process: ProcessId,
    },
    /// Asks for a connection to a JVM's attach socket, which follows the reply.
    Attach {
        user: String,
        process: ProcessId,
    },
    /// Removes the attach socket of a JVM that has ended.
    RemoveAttachSocket {
        user: String,
        process: ProcessId,
    },
    /// Stops the processes until the daemon hangs up, but for some seconds at most.
    Hold {
        user: String,
        processes: Vec<ProcessId>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub container: ContainerId,
    pub user: String,
    pub home: Home,
    /// Every disk on which the container gets a folder.
    pub local_dirs: Vec<PathBuf>,
    pub log_dirs: Vec<PathBuf>,
    pub script: String,
    pub keep_script: bool,
    #[serde(with = "crate::base64_text")]
    pub tokens: Vec<u8>,
    pub stores: Vec<ProvidedStore>,
    /// Each link's name, and its target.
    pub links: Vec<(String, PathBuf)>,
    pub placement: Placement,
    pub supervisor_placement: Placement,
    pub kill_grace: Duration,
    pub docker: Option<DockerRequest>,
}

/// A keystore or truststore for the working folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProvidedStore {
    pub kind: StoreKind,
    #[serde(with = "crate::base64_text")]
    pub contents: Vec<u8>,
    #[serde(with = "crate::base64_text")]
    pub password: Vec<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum StoreKind {
    Keystore,
    Truststore,
}

impl StoreKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Keystore => "keystore",
            Self::Truststore => "truststore",
        }
    }

    pub fn file(self) -> String {
        format!("yarn_provided.{}", self.name())
    }

    pub fn password_file(self) -> String {
        format!("{}.password", self.file())
    }
}

/// A launch that was given up on a hung disk wakes when the disk returns. By then the container may
/// run, so the helper must ask before it replaces the working folder, and before it starts anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LaunchStage {
    /// The application's folders and the log folders, on every disk. Making them again does no harm.
    SharedFolders,
    WorkingFolder,
}

impl LaunchStage {
    pub const ALL: [Self; 2] = [Self::SharedFolders, Self::WorkingFolder];
}

/// A part of a launch that touches one disk.
#[derive(Debug, Clone)]
pub enum LaunchStep {
    Application(PathBuf),
    Logs(PathBuf),
    WorkingFolder(PathBuf),
}

impl Launch {
    pub fn script_path(&self) -> PathBuf {
        let folder = layout::working_folder(&self.home.local_dir, &self.user, self.container);
        // A job's own file of that name would replace the script, and run in its place.
        let is_taken = self.links.iter().any(|(name, _)| name == layout::SCRIPT);
        folder.join(if is_taken { "tmp" } else { "" }).join(layout::SCRIPT)
    }

    pub fn steps(&self, stage: LaunchStage) -> Vec<LaunchStep> {
        let Home { local_dir, log_dir } = self.home.clone();
        if stage == LaunchStage::WorkingFolder {
            return vec![LaunchStep::WorkingFolder(local_dir)];
        }
        let local = self.local_dirs.iter().filter(|dir| **dir != self.home.local_dir).cloned();
        let logs = self.log_dirs.iter().filter(|dir| **dir != self.home.log_dir).cloned();
        let spares = local.map(LaunchStep::Application).chain(logs.map(LaunchStep::Logs));
        [LaunchStep::Application(local_dir), LaunchStep::Logs(log_dir)]
            .into_iter()
            .chain(spares)
            .collect()
    }
}

/// The local dir that holds a container's working folder, and the log dir that `<LOG_DIR>` is in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    pub local_dir: PathBuf,
    pub log_dir: PathBuf,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(Failure),
    Started(Processes),
    Exited(i32),
    Sizes(Vec<ByteSize>),
    Io(Vec<DiskIo>),
    Wait(Option<String>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DiskIo {
    /// Read and written so far, on any device.
    pub bytes: u64,
    pub has_file_on_device: bool,
}

/// The signals that YARN lets a caller send.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// Makes a JVM print its threads.
    Quit,
    Terminate,
    Kill,
}
