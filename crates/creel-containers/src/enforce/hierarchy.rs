//! A node's cgroups:
//!
//! ```text
//! <parent>/creel-<node>/supervisors
//! <parent>/creel-<node>/containers          the node's CPU cap and memory limit
//! <parent>/creel-<node>/containers/<name>   one container's weight, cap and limit
//! ```

use std::time::{Duration, Instant};
use std::{io, thread};

use creel_linux::cgroup::{Cgroup, Controller, Gap, Parent};
use creel_model::events::enforcement::MemoryMode;
use creel_model::settings::keys::enforcement as keys;
use parking_lot::Mutex;

use super::config::{Cgroups, EnforcerConfig};
use super::limits::NodeMemory;

/// Supervisors end a moment after their containers.
const SUPERVISOR_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Hierarchy {
    /// Has no folders for a lone command.
    pub(super) node: Cgroup,
    pub(super) supervisors: Cgroup,
    pub(super) containers: Cgroup,
    pub(super) unenforced: Vec<String>,
    parent: Mutex<Option<Parent>>,
}

impl Hierarchy {
    pub(super) fn create(config: &EnforcerConfig) -> io::Result<Self> {
        let (parent, unenforced) = open_parent(&config.cgroups)?;
        let node = config.node.as_ref().map(|node| parent.cgroup.child(&node.name));
        let containers = node.as_ref().map_or(parent.cgroup.clone(), |it| it.child("containers"));
        let node = node.unwrap_or_default();
        let supervisors = node.child("supervisors");
        let hierarchy =
            Self { node, supervisors, containers, unenforced, parent: Mutex::new(Some(parent)) };
        if let Some(node) = &config.node {
            hierarchy.build(config, node.memory).inspect_err(|_| hierarchy.dismantle())?;
        }
        Ok(hierarchy)
    }

    /// Removes the node's cgroups, unless a container is left in them for the next daemon.
    pub(super) fn dismantle(&self) {
        if self.node.child("containers").child_names().is_ok_and(|names| names.is_empty()) {
            let started = Instant::now();
            let is_busy = |error: io::Error| error.kind() == io::ErrorKind::ResourceBusy;
            while self.node.remove().is_err_and(is_busy) && started.elapsed() < SUPERVISOR_PATIENCE
            {
                thread::sleep(Duration::from_millis(5));
            }
        }
        self.parent.lock().take();
    }

    fn build(&self, config: &EnforcerConfig, memory: NodeMemory) -> io::Result<()> {
        self.node.create_branch()?;
        self.supervisors.create()?;
        self.containers.create_branch()?;
        // v1 refuses a cap below one further down. Adoption puts those back.
        for name in self.containers.child_names()? {
            self.containers.child(&name).set_cpu_cap(None)?;
        }
        self.containers.set_cpu_cap(config.cpu.node_cap())?;

        // After a restart with a lower limit, evictions must come before the kernel's kills.
        let in_use = self.containers.memory_gauge()?.map(|gauge| gauge.read()).transpose()?;
        let in_use = in_use.map_or(0, |memory| memory.used_bytes() + memory.kernel_bytes);
        let limit = memory.limit_bytes.max(in_use) + memory.headroom_bytes;
        self.containers.set_memory_limit((config.mode != MemoryMode::Observe).then_some(limit))
    }
}

/// Returns with it what cannot be enforced there, and why.
fn open_parent(choice: &Cgroups) -> io::Result<(Parent, Vec<String>)> {
    let parent = match choice {
        Cgroups::BeneathOwn => Parent::open(None),
        Cgroups::Beneath(path) => Parent::open(Some(path)),
        Cgroups::Off => {
            let cause = format!("{} is false", keys::CGROUPS_ENABLED.key());
            let lost = [Controller::Memory, Controller::Cpu].map(consequence).join(", and ");
            return Ok((Parent::default(), vec![format!("{lost}: {cause}")]));
        }
    };
    let Some(first) = parent.gaps.first() else { return Ok((parent, Vec::new())) };
    if matches!(choice, Cgroups::Beneath(_)) {
        return Err(io::Error::other(format!("{}: {first}", keys::CGROUPS_PARENT.key())));
    }
    let lost: Vec<_> =
        parent.gaps.iter().map(|Gap { controller, .. }| consequence(*controller)).collect();
    let unenforced = format!("{}: {first}", lost.join(", and "));
    Ok((parent, vec![unenforced]))
}

fn consequence(lost: Controller) -> &'static str {
    match lost {
        Controller::Memory => "memory limits are checked through /proc instead of by a cgroup",
        Controller::Cpu | Controller::CpuAccounting => "CPU weights and caps are not enforced",
    }
}
