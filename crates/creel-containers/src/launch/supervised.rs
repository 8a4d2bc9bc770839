//! The daemon's view of a supervisor, whether it launched it or found it after a restart.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use tokio::net::UnixStream;
use tokio::sync::oneshot;

use super::status_file::{Processes, Status};
use crate::failure::Failure;
use crate::helper::{Helper, Launch, Order, Reply};
use crate::{blocking, frames, store};

/// How often to look at a supervisor that has not yet written its first status.
const STARTING_POLL: Duration = Duration::from_millis(10);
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

impl Supervised {
    pub async fn launch(
        helper: &Helper,
        launch: Launch,
        status_path: PathBuf,
    ) -> Result<Self, Failure> {
        let status_file = blocking(move || {
            let create = || {
                File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600)
                    .open(&status_path)
            };
            let locked = store::with_parent(&status_path, create)
                .and_then(|file| Ok(file.try_lock().map(|()| file)?));
            locked.map_err(|error| Failure::disk("create", &status_path, error))
        });
        match helper.converse(Order::Launch(Box::new(launch)), status_file.await?).await? {
            (Reply::Started(processes), socket) => {
                Ok(Self { processes, channel: Channel::Socket(socket) })
            }
            (other, _) => Err(Failure::node(format!("the supervisor answered {other:?}"))),
        }
    }

    /// Finds the supervisor that an earlier daemon launched, alive or not. `None` means that the
    /// container never started. `recorded` is what that daemon knew.
    pub fn adopt(status_path: Option<PathBuf>, recorded: Option<Processes>) -> Option<Self> {
        let file = status_path.and_then(|path| File::open(path).ok());
        let processes = recorded.or_else(|| {
            let file = file.as_ref()?;
            loop {
                // In this order, or a supervisor could start and end between the two looks.
                let in_use = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
                match Status::read(file) {
                    Some(status) => return Some(status.processes),
                    None if in_use => thread::sleep(STARTING_POLL),
                    None => return None,
                }
            }
        })?;
        Some(Self { processes, channel: Channel::Lock(file) })
    }

    /// The container's exit code, or `None` if its supervisor ended without leaving one.
    pub async fn exit_code(self) -> Option<i32> {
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
        // Not on the runtime's blocking pool, whose shutdown would wait for the container.
        let waiter = thread::Builder::new().name("adopted".into()).spawn(move || {
            let file = file.filter(|file| file.lock_shared().is_ok());
            while file.is_none() && supervisor.is_alive() && !sender.is_closed() {
                thread::sleep(LOCKLESS_POLL);
            }
            sender.send(file.as_ref().and_then(Status::read).and_then(|status| status.exit_code))
        });
        waiter.ok()?;
        exit_code.await.ok()?
    }
}
