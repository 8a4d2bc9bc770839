//! A node's cgroups:
//!
//! ```text
//! <parent>/creel-<node>/supervisors
//! <parent>/creel-<node>/containers          the node's CPU cap, and its limits on memory and processes
//! <parent>/creel-<node>/containers/<name>   one container's weights, cap and limits
//! ```

use std::time::{Duration, Instant};
use std::{io, thread};

use creel_linux::cgroup::{Cgroup, Controller, Gap, Parent};
use creel_model::events::enforcement::MemoryMode;
use creel_model::settings::keys::enforcement as keys;
use parking_lot::Mutex;

use super::config::{Cgroups, EnforcerConfig, NodeLimits};

/// Supervisors end a moment after their containers.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(1);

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
        let (parent, unenforced) = open_parent(config)?;
        let node = config.node.as_ref().map(|node| parent.cgroup.child(&node.name));
        let containers = node.as_ref().map_or(parent.cgroup.clone(), |it| it.child("containers"));
        let node = node.unwrap_or_default();
        let supervisors = node.child("supervisors");
        let hierarchy =
            Self { node, supervisors, containers, unenforced, parent: Mutex::new(Some(parent)) };
        if let Some(node) = &config.node {
            hierarchy.build(config, node).inspect_err(|_| hierarchy.dismantle())?;
        }
        Ok(hierarchy)
    }

    /// Removes the node's cgroups, unless a container is left in them for the next daemon.
    pub(super) fn dismantle(&self) {
        if self.node.child("containers").child_names().is_ok_and(|names| names.is_empty()) {
            let started = Instant::now();
            let is_busy = |error: io::Error| error.kind() == io::ErrorKind::ResourceBusy;
            while self.node.remove().is_err_and(is_busy) && started.elapsed() < SUPERVISOR_TIMEOUT {
                thread::sleep(Duration::from_millis(5));
            }
        }
        self.parent.lock().take();
    }

    fn build(&self, config: &EnforcerConfig, node: &NodeLimits) -> io::Result<()> {
        self.node.create_branch()?;
        self.supervisors.create()?;
        self.containers.create_branch()?;
        // v1 refuses a cap below one further down. Adoption puts those back.
        for name in self.containers.child_names()? {
            self.containers.child(&name).set_cpu_cap(None)?;
        }
        self.containers.set_cpu_cap(config.cpu.node_cap())?;
        self.containers.set_process_limit(node.processes.node)?;

        self.limit_memory(config, node)
    }

    pub(super) fn limit_memory(
        &self,
        config: &EnforcerConfig,
        node: &NodeLimits,
    ) -> io::Result<()> {
        // After a restart with a lower limit, evictions must come before the kernel's kills.
        let in_use = self.containers.memory_gauge()?.map(|gauge| gauge.read()).transpose()?;
        let in_use = in_use.map_or(0, |memory| memory.used_bytes() + memory.kernel_bytes);
        let limit = node.memory.limit_bytes.max(in_use) + node.memory.headroom_bytes;
        self.containers.set_memory_limit((config.mode() != MemoryMode::Observe).then_some(limit))
    }
}

/// Opens the parent cgroup. Also returns what cannot be enforced there, and why.
fn open_parent(config: &EnforcerConfig) -> io::Result<(Parent, Vec<String>)> {
    let mut parent = match &config.cgroups {
        Cgroups::BeneathOwn => Parent::open(None),
        Cgroups::Beneath(path) => Parent::open(Some(path)),
        Cgroups::BeneathSites(path) => {
            let parent = Parent::open(Some(path));
            match parent.gaps.iter().find(|gap| gap.controller != Controller::Pids) {
                Some(Gap { cause, .. }) => {
                    tracing::warn!("{} is not used: {cause}", keys::SITE_HIERARCHY.key());
                    Parent::open(None)
                }
                None => parent,
            }
        }
        Cgroups::Off => {
            let cause = format!("{} is false", keys::CGROUPS_ENABLED.key());
            let lost = [Controller::Memory, Controller::Cpu, Controller::Pids]
                .map(consequence)
                .join(", and ");
            return Ok((Parent::default(), vec![format!("{lost}: {cause}")]));
        }
    };
    // A lone command has no limit on processes.
    parent.gaps.retain(|gap| gap.controller != Controller::Pids || config.node.is_some());
    let Some(first) = parent.gaps.first() else { return Ok((parent, Vec::new())) };
    if matches!(config.cgroups, Cgroups::Beneath(_)) && first.controller != Controller::Pids {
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
        Controller::Pids => {
            "processes are counted through /proc, and the kernel limits them only for each account"
        }
        Controller::Io => "disk time is not shared by weight",
    }
}
