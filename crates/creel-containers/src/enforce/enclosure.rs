use std::io;
use std::sync::Arc;

use creel_linux::cgroup::Placement;
use creel_linux::process::ProcessId;

use super::Enforcer;
use super::container::Container;
use super::grant::{Outcome, Usage, Warden};

/// The limits around one container. Start its process in [`placement`](Self::placement), then
/// [`watch`](Self::watch), and after it exits, [`finish`](Self::finish).
///
/// Dropping it only stops the watching. The container lives on, for the next daemon to adopt.
pub struct Enclosure {
    enforcer: Enforcer,
    container: Arc<Container>,
    key: u64,
}

impl Enclosure {
    pub(super) fn create(enforcer: Enforcer, container: Container) -> io::Result<Self> {
        let container = Arc::new(container);
        let key = enforcer.0.roster.add(container.clone());
        let enclosure = Self { enforcer, container, key };
        let cgroup = &enclosure.container.cgroup;
        if let Err(error) = cgroup.create().and_then(|()| enclosure.limit()) {
            if cgroup.pids().unwrap_or_default().is_empty() {
                let _ = cgroup.remove();
                return Err(error);
            }
            // An adopted container must not lose its life over a limit that cannot be renewed.
            enclosure.container.report_trouble(format_args!("its limits are not renewed: {error}"));
        }
        Ok(enclosure)
    }

    pub fn placement(&self) -> Placement {
        self.container.cgroup.placement()
    }

    /// Starts enforcing. The container is its cgroup and all descendants of `supervisor`, which
    /// must be a subreaper. Call it also for an adopted container that has ended meanwhile.
    pub fn watch(&self, supervisor: ProcessId, warden: Arc<dyn Warden>) -> io::Result<()> {
        self.container.watch(supervisor, warden)?;
        self.enforcer.0.start_monitor()?;
        self.enforcer.0.roster.examine_soon(self.key);
        self.set_alarm();
        Ok(())
    }

    /// As of the last reading.
    pub fn usage(&self) -> Usage {
        self.container.usage()
    }

    pub fn resize(&self, memory_bytes: u64, vcores: u32) -> io::Result<()> {
        self.container.set_size(memory_bytes, vcores);
        self.limit()?;
        self.set_alarm();
        Ok(())
    }

    /// Sends SIGKILL to all its processes, and waits until they are gone.
    pub fn kill(&self) {
        if let Err(error) = self.container.members().kill() {
            self.container.report_trouble(error);
        }
    }

    /// Kills whatever is left, removes the cgroup, and says whether memory ended the container.
    pub fn finish(&self) -> Outcome {
        let members = self.container.members();
        let outcome = self.container.close();
        let swept = members.sweep();
        let roster = &self.enforcer.0.roster;
        roster.remove(self.key);
        if let Err(error) = swept {
            self.container.report_trouble(format_args!("its cgroup stays for now: {error}"));
            roster.add_leftover(self.container.name.clone(), members.cgroup);
        }
        outcome
    }

    fn limit(&self) -> io::Result<()> {
        let cpu = self.container.limit_cpu(&self.enforcer.0.cpu.lock());
        self.container.limit_memory().and(cpu)
    }

    fn set_alarm(&self) {
        if let Err(error) = self.container.set_alarm() {
            self.container.report_trouble(format_args!("no kernel event will tell of it: {error}"));
        }
        self.enforcer.0.roster.examine_soon(self.key);
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        self.enforcer.0.roster.remove(self.key);
    }
}
