//! The process that supervisors are forked from.
//!
//! Running the binary anew for each would cost milliseconds, and a private copy of its relocated
//! data. The helper cannot fork them itself, since it has threads. A fork server lasts as long as its
//! supervisors, so a node without containers has none.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Arc, Weak};
use std::thread;

use creel_linux::cgroup::Placement;
use creel_linux::features;
use creel_linux::signals::{Signal, SignalQueue};
use creel_linux::spawn::{Side, fork_unwatched, has_one_thread};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use rustix::process::{WaitOptions, setsid, wait};

use crate::failure::Failure;
use crate::supervisor::{self, Plan, Readiness};
use crate::{descriptors, frames, subcommand};

/// The helper's way to get supervisors.
#[derive(Default)]
pub struct Supervisors {
    fork_server: Mutex<Weak<ForkServer>>,
}

impl Supervisors {
    /// Starts a supervisor in `placement`. It waits for its plan, and ends if the result is dropped
    /// before one is sent.
    pub fn start(
        &self,
        program: &Path,
        placement: &Placement,
        status_file: File,
        daemon: &UnixStream,
    ) -> io::Result<Supervisor> {
        let (line, theirs) = UnixStream::pair()?;
        let request = |fork_server: &ForkServer| {
            descriptors::send(
                &fork_server.control,
                &[status_file.as_fd(), daemon.as_fd(), theirs.as_fd()],
            )
        };
        let mut current = self.fork_server.lock();
        let fork_server = match current.upgrade() {
            // Sending fails if the fork server was killed, and a new one is started.
            Some(known) if known.placement == *placement && request(&known).is_ok() => known,
            _ => {
                let new = Arc::new(ForkServer::start(program, placement)?);
                request(&new)?;
                *current = Arc::downgrade(&new);
                new
            }
        };
        Ok(Supervisor { line, _fork_server: fork_server })
    }
}

pub struct Supervisor {
    /// Dropped first, since the fork server's end waits for the supervisor's.
    line: UnixStream,
    _fork_server: Arc<ForkServer>,
}

impl Supervisor {
    pub fn send_plan(&self, plan: &Plan) -> io::Result<()> {
        let readiness: Readiness = frames::read(&self.line)
            .unwrap_or_else(|_| Err(Failure::node("the supervisor ended before it was ready")));
        readiness.map_err(io::Error::other)?;
        frames::write(&self.line, plan)
    }

    pub fn wait(mut self) -> io::Result<()> {
        self.line.read_to_end(&mut Vec::new()).map(drop)
    }
}

struct ForkServer {
    control: OwnedFd,
    placement: Placement,
    process: Child,
}

impl ForkServer {
    fn start(program: &Path, placement: &Placement) -> io::Result<Self> {
        let (control, served) = descriptors::channel()?;
        let mut command =
            subcommand::command(program, subcommand::FORK_SERVER, &(program, placement))?;
        // It outlives the daemon, so it must not hold the daemon's log open.
        command.stdin(served).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
        Ok(Self { control, placement: placement.clone(), process: command.spawn()? })
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        let _ = shutdown(&self.control, Shutdown::Write);
        let _ = self.process.wait();
    }
}

/// The fork server's `main`, from which its supervisors return too. Requests come on standard input.
pub fn run((program, placement): &(PathBuf, Placement)) -> io::Result<()> {
    // What is meant for the daemon, such as a `pkill creel`, must not cost a container. Supervisors
    // inherit the mask, and with it any thread of theirs that would take a child's signal.
    let blocked = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::CHILD];
    drop(SignalQueue::block(&blocked)?);
    setsid()?;
    // Entering the cgroup and probing the kernel are done once here, and each supervisor inherits
    // both.
    let entered = placement.enter();
    features::available();

    while let Some(request) = descriptors::receive(io::stdin())? {
        // Descriptors are missing if this process may open no more. The helper then sees its socket
        // close.
        let Ok(request) = <[_; 3]>::try_from(request) else { continue };
        let [status_file, daemon, helper] = request.map(File::from);
        let started = match &entered {
            Ok(()) if has_one_thread() => fork_unwatched(),
            Ok(()) => run_anew(program, [&status_file, &daemon, &helper]),
            Err(error) => Err(io::Error::other(error.to_string())),
        };
        match started {
            Ok(Side::Parent) => {}
            Ok(Side::Child) => {
                // This closes the child's copy of the control socket. With it open, a dead fork
                // server would seem to take requests.
                rustix::stdio::dup2_stdin(&status_file)?;
                return supervisor::supervise(&status_file, &daemon, &helper);
            }
            Err(error) => drop(frames::write(&helper, &Readiness::Err(Failure::node(error)))),
        }
    }
    // The supervisors are reaped here. Left to a PID 1 that reaps nothing, as in many a Docker
    // image, they would stay as zombies.
    while matches!(wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    Ok(())
}

/// For a fork server that cannot fork, since an emulator or a preloaded library has given it a thread.
fn run_anew(program: &Path, [stdin, stdout, stderr]: [&File; 3]) -> io::Result<Side> {
    let mut command = subcommand::command(program, subcommand::SUPERVISOR, &())?;
    command.stdin(stdin.try_clone()?).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut supervisor = command.spawn()?;
    // If this thread cannot start, the supervisor is reaped when the fork server ends.
    let _ = thread::Builder::new().spawn(move || supervisor.wait());
    Ok(Side::Parent)
}
