//! Finds all the processes of a container, and ends them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use creel_linux::cgroup::Cgroup;
use creel_linux::process::ProcessId;

use super::grant::{DirectWarden, Warden};

/// Time enough to free a large address space. What outlasts it is stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Members {
    pub(super) cgroup: Cgroup,
    /// Its descendants are members. It is not one itself.
    pub(super) supervisor: Option<ProcessId>,
    pub(super) warden: Arc<dyn Warden>,
}

impl Members {
    pub(super) fn unsupervised(cgroup: Cgroup, warden: Arc<dyn Warden>) -> Self {
        Self { cgroup, supervisor: None, warden }
    }

    pub(super) fn list(&self) -> Vec<ProcessId> {
        let pids = || self.cgroup.pids().unwrap_or_default();
        let mut members: BTreeSet<_> = pids().into_iter().flat_map(ProcessId::of).collect();
        if !members.is_empty() {
            // A pid may have passed to a stranger before its start time was read.
            let confirmed = pids();
            members.retain(|member| confirmed.contains(&member.pid));
        }
        members.extend(self.supervisor.iter().flat_map(|supervisor| supervisor.descendants()));
        members.into_iter().collect()
    }

    /// Kills until none is left, since a process can fork between the listing and the signal.
    pub(super) fn kill(&self) -> io::Result<()> {
        persist(|| self.kill_round(&*self.warden))
    }

    /// One attempt, which neither blocks nor asks the warden.
    pub(super) fn kill_without_waiting(&self) {
        let _ = self.kill_round(&DirectWarden);
    }

    /// Kills them all and removes the cgroup.
    pub(super) fn sweep(&self) -> io::Result<()> {
        persist(|| self.kill_round(&*self.warden).and_then(|()| self.cgroup.remove()))
    }

    /// Succeeds only if there was nobody to kill.
    fn kill_round(&self, warden: &dyn Warden) -> io::Result<()> {
        self.cgroup.kill();
        let members = self.list();
        let Some(first) = members.first() else { return Ok(()) };
        warden.kill(&members)?;
        Err(io::Error::other(format!("process {} does not end after SIGKILL", first.pid)))
    }
}

fn persist(attempt: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < PATIENCE => {
                thread::sleep((started.elapsed() / 2).clamp(Duration::from_millis(1), MAX_PAUSE));
            }
            outcome => return outcome,
        }
    }
}
