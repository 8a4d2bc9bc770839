//! The daemon's view of a supervisor, whether it launched it or found it after a restart.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use creel_helper::status_file::{Processes, Status};
use creel_helper::{Failure, Launch, LaunchStage, Reply, Request};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use crate::disks::{Deadline, Disk, store};
use crate::helper::{Conversation, Helper, frames};
use crate::host::Host;

/// How often to look at a supervisor that has not yet written its first status.
const STARTING_POLL: Duration = Duration::from_millis(10);
const STARTING_TIMEOUT: Duration = Duration::from_secs(10);
/// How often to look at a supervisor whose status file, and so its lock, is out of reach.
const LOCKLESS_POLL: Duration = Duration::from_millis(500);

pub struct Supervised {
    pub processes: Processes,
    channel: Channel,
}

enum Channel {
    Socket(UnixStream),
    Lock(Option<File>),
}

/// The disks that one attempt at a launch depends on.
pub struct Attempt {
    /// The disk of the working folder and the status file.
    pub home: Disk,
    pub all: Vec<Disk>,
    pub deadline: Deadline,
    /// An earlier attempt was given up, and its supervisor may still have the status file.
    pub is_repeated: bool,
}

impl Supervised {
    /// If this fails for a hung disk, nothing has been started and nothing will be.
    pub async fn launch(
        helper: &Helper,
        launch: Launch,
        status_path: PathBuf,
        Attempt { home, all, deadline, is_repeated }: Attempt,
    ) -> Result<Self, Failure> {
        let status_file = home.call(deadline, move || {
            if is_repeated {
                let _ = std::fs::remove_file(&status_path);
            }
            create_status_file(&status_path)
                .map_err(|error| Failure::disk("create", &status_path, error))
        });
        let (request, status_file) = (Request::Launch(Box::new(launch)), status_file.await??);
        let mut conversation = helper.converse(request, Some(status_file)).await?;
        for stage in LaunchStage::ALL {
            let disks = match stage {
                LaunchStage::SharedFolders => &all[..],
                LaunchStage::WorkingFolder => std::slice::from_ref(&home),
            };
            (_, conversation) = conversation.hear(disks, deadline).await?;
            conversation.confirm().await?;
        }
        match conversation.hear(&[], deadline).await? {
            (Reply::Started(processes), Conversation(socket)) => {
                Ok(Self { processes, channel: Channel::Socket(socket) })
            }
            (other, _) => Err(Failure::node(format!("the supervisor answered {other:?}"))),
        }
    }

    /// Finds the supervisor that an earlier daemon launched, alive or not. `None` means that the
    /// container never started. `recorded` is what that daemon knew.
    pub fn adopt(
        status_path: Option<PathBuf>,
        recorded: Option<Processes>,
    ) -> Result<Option<Self>, Failure> {
        let file = match status_path.map(File::open) {
            // It may have started, and must not start twice.
            Some(Err(error)) if recorded.is_none() && is_shortage(&error) => {
                return Err(Failure::node(format!("The container was lost in a restart: {error}")));
            }
            opened => opened.and_then(Result::ok),
        };
        let processes = match (&file, recorded) {
            (Some(file), None) => first_status(file, STARTING_TIMEOUT)?,
            _ => recorded,
        };
        Ok(processes.map(|processes| Self { processes, channel: Channel::Lock(file) }))
    }

    /// The container's exit code, or `None` if its supervisor ended without leaving one.
    /// `status_path` is asked for the status file if its disk was away at the adoption.
    pub async fn exit_code(
        self,
        host: &Host,
        status_path: impl FnOnce() -> Option<PathBuf> + Send + 'static,
    ) -> Option<i32> {
        let file = match self.channel {
            Channel::Socket(mut socket) => {
                return match frames::receive(&mut socket).await {
                    Ok(Reply::Exited(code)) => Some(code),
                    _ => None,
                };
            }
            Channel::Lock(file) => file,
        };
        let supervisor = self.processes.supervisor;
        let (sender, exit_code) = oneshot::channel();
        let waiter = host.spawn_waiter(
            supervisor,
            Box::new(move || {
                let file = file.filter(|file| file.lock_shared().is_ok());
                while file.is_none() && supervisor.may_be_alive() && !sender.is_closed() {
                    thread::sleep(LOCKLESS_POLL);
                }
                let file = file.or_else(|| open_patiently(&status_path()?, || sender.is_closed()));
                let status = file.as_ref().and_then(Status::read);
                let _ = sender.send(status.and_then(|status| status.exit_code));
            }),
        );
        // Without a thread to wait on, the exit code is lost. The container must still run to its end.
        while waiter.is_err() && supervisor.may_be_alive() {
            host.sleep(LOCKLESS_POLL).await;
        }
        exit_code.await.ok()?
    }
}

/// Waits out a shortage of descriptors.
fn open_patiently(path: &Path, is_given_up: impl Fn() -> bool) -> Option<File> {
    loop {
        match File::open(path) {
            Err(error) if is_shortage(&error) && !is_given_up() => thread::sleep(LOCKLESS_POLL),
            opened => return opened.ok(),
        }
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

fn create_status_file(path: &Path) -> io::Result<File> {
    const BLOCK_BYTES: u64 = 4096;
    let create = || File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let file = store::with_parent(path, create)?;
    file.try_lock()?;
    // The supervisor must be able to write even if the disk fills.
    match fallocate(&file, FallocateFlags::KEEP_SIZE, 0, BLOCK_BYTES) {
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(file),
        Err(errno) => Err(errno.into()),
    }
}

fn first_status(file: &File, timeout: Duration) -> Result<Option<Processes>, Failure> {
    let deadline = Instant::now() + timeout;
    loop {
        // The lock is tested before the status is read. Otherwise a supervisor could start and end
        // between the two looks.
        let in_use = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        match Status::read(file) {
            None if in_use && Instant::now() < deadline => thread::sleep(STARTING_POLL),
            None if in_use => {
                return Err(Failure::node(
                    "The container was lost in a restart: its supervisor left no status.",
                ));
            }
            status => return Ok(status.map(|status| status.processes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mute_supervisor_is_neither_waited_for_without_end_nor_taken_for_absent() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("status");
        let held = create_status_file(&path).unwrap();
        let look = || first_status(&File::open(&path).unwrap(), STARTING_POLL);
        assert!(look().is_err());
        held.unlock().unwrap();
        assert_eq!(look(), Ok(None));
    }
}
