//! The parent of one container. It holds the exit code, which a restarted daemon could not collect.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use creel_linux::cgroup::Placement;
use creel_linux::process::{ProcessId, become_subreaper};
use creel_linux::signals::{Signal, SignalQueue};
use creel_linux::spawn::Spawn;
use creel_linux::user::User;
use rustix::io::Errno;
use rustix::process::{WaitOptions, WaitStatus, setsid, wait};
use serde::{Deserialize, Serialize};

use crate::docker::{self, DockerPlan};
use crate::failure::Failure;
use crate::frames;
use crate::requests::Reply;
use crate::status_file::{Processes, Status};

/// How soon the sweep looks again for processes that were forked while it killed their parents.
const SWEEP_INTERVAL: Duration = Duration::from_millis(20);
/// Time enough to free a large address space. What outlasts SIGKILL by this is stuck in the kernel.
pub const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub account: Option<User>,
    pub script: PathBuf,
    pub placement: Placement,
    pub kill_grace: Duration,
    pub docker: Option<DockerPlan>,
}

/// The first message to the helper, from the supervisor or from a fork server that could not start
/// one. Only the helper tells the daemon of such a failure, so that no cleanup overtakes the
/// folders that it is making.
pub type Readiness = Result<(), Failure>;

/// The `main` of a supervisor that was not forked, whose standard streams are the three files.
pub fn run() -> io::Result<()> {
    let own = |stream: BorrowedFd<'_>| stream.try_clone_to_owned().map(File::from);
    supervise(&own(io::stdin().as_fd())?, &own(io::stdout().as_fd())?, &own(io::stderr().as_fd())?)
}

/// The plan comes from `helper`, which learns of this process's end when that socket closes.
pub fn supervise(status_file: &File, daemon: &File, helper: &File) -> io::Result<()> {
    let signals = SignalQueue::block(&[Signal::CHILD])?;
    let _ = rustix::thread::set_name(c"creel-supervisor");
    let detached = detach();
    let readiness: Readiness = detached.as_ref().map(drop).map_err(Failure::node);
    frames::write(helper, &readiness)?;
    let supervisor = detached?;
    // If no plan comes, the helper has told the daemon why, or is gone.
    let plan: Plan = frames::read(helper)?;
    let (processes, relayed) = match start(supervisor, &plan) {
        Ok(started) => started,
        Err(error) => {
            let failure = Failure::node(format!("cannot start the container's shell: {error}"));
            let _ = frames::write(daemon, &Reply::Failed(failure));
            return Err(error);
        }
    };
    // The disk may have failed and the daemon may be gone. Either way of reporting is enough. The
    // daemon hears first, since the disk may hang.
    let report = |exit_code, reply| {
        let _ = frames::write(daemon, &reply);
        let _ = Status { processes, exit_code }.write(status_file);
    };
    report(None, Reply::Started(processes));
    let exit_code = match plan.docker.as_ref().zip(relayed) {
        Some((docker, relayed)) => {
            let exit_code = docker.run(&plan, relayed);
            let _ = processes.leader.signal(Signal::KILL);
            exit_code
        }
        None => await_exit(processes.leader)?,
    };
    sweep(processes.supervisor, &signals, plan.kill_grace)?;
    report(Some(exit_code), Reply::Exited(exit_code));
    // A daemon that has adopted the container waits for the lock.
    let _ = status_file.unlock();
    // What is stuck in the kernel stays beneath this process, where the daemon can find it.
    while matches!(wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
    Ok(())
}

fn detach() -> io::Result<ProcessId> {
    setsid()?;
    become_subreaper()?;
    ProcessId::current()
}

/// Under Docker the leader is a relay, and its pipe is returned too.
fn start(supervisor: ProcessId, plan: &Plan) -> io::Result<(Processes, Option<PipeReader>)> {
    let (mut leader, relayed) = match &plan.docker {
        Some(docker) => {
            docker::relay_command(&docker.program).map(|(relay, pipe)| (relay, Some(pipe)))?
        }
        None => {
            let mut shell = Command::new("/bin/bash");
            shell.arg(&plan.script).stdout(Stdio::null());
            (shell, None)
        }
    };
    leader.stdin(Stdio::null()).stderr(Stdio::null());
    let leader =
        Spawn { placement: &plan.placement, new_session: true, user: plan.account.as_ref() }
            .start(leader)?;
    Ok((Processes { supervisor, leader: ProcessId::of(leader.as_raw_pid())? }, relayed))
}

/// Reaps orphans until the leader ends.
fn await_exit(leader: ProcessId) -> io::Result<i32> {
    loop {
        match rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid.as_raw_pid() == leader.pid => return Ok(exit_code(status)),
            _ => {}
        }
    }
}

fn exit_code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0))
}

/// Ends what the leader left behind. Orphans become this process's children, so none can hide.
/// Gives up on those that outlast SIGKILL.
fn sweep(supervisor: ProcessId, signals: &SignalQueue, grace: Duration) -> io::Result<()> {
    let signal_all =
        |signal| supervisor.descendants().iter().for_each(|process| drop(process.signal(signal)));
    let mut deadline = None;
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(Errno::CHILD) => return Ok(()),
            Err(errno) => return Err(errno.into()),
        }
        let deadline = *deadline.get_or_insert_with(|| {
            signal_all(Signal::TERM);
            Instant::now() + grace
        });
        let remaining = deadline.checked_duration_since(Instant::now());
        if remaining.is_none() {
            signal_all(Signal::KILL);
            if deadline.elapsed() > STUCK_AFTER {
                return Ok(());
            }
        }
        signals.wait(Some(remaining.unwrap_or(SWEEP_INTERVAL)))?;
    }
}
