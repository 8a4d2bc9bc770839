//! Holds containers to their CPU, memory and processes, and kills only the right one.
//!
//! An [`Enforcer`] owns a node's cgroups and its monitor, and gives each container an
//! [`ContainerCgroup`]. The decisions are in `limits`, `history`, `eviction` and `diagnostics`, which do
//! no I/O. Calls block on the kernel, mostly for less than a millisecond.

mod cgroup;
mod config;
mod diagnostics;
mod eviction;
mod family_memory;
mod grant;
mod hierarchy;
mod history;
mod limits;
mod members;
mod meter;
mod monitor;
mod remains;
mod site_hierarchy;
mod watched;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use creel_linux::cgroup::{Controller, Placement, Version};
use creel_linux::features::{self, Features};
use creel_machine::budget::Load;
use creel_model::events::enforcement::EnforcementEvent;
pub use creel_model::events::enforcement::MemoryMode;
use creel_model::{ByteSize, Events, Resources};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::cgroup::ContainerCgroup;
pub use self::config::EnforcerConfig;
pub use self::grant::{DirectKill, Grant, KillHandler, Outcome, Role, Usage};
use self::hierarchy::Hierarchy;
use self::limits::CpuPolicy;
use self::members::Members;
use self::monitor::{Monitor, WatchList};
pub use self::site_hierarchy::site_hierarchy;
use self::watched::WatchedContainer;

#[derive(Clone)]
pub struct Enforcer(Arc<EnforcerState>);

struct EnforcerState {
    config: Arc<EnforcerConfig>,
    hierarchy: Hierarchy,
    /// Held while caps are written, so that the last change wins in every cgroup.
    cpu: Mutex<CpuPolicy>,
    watch_list: Arc<WatchList>,
    monitor: Mutex<Option<JoinHandle<()>>>,
    events: Events,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnforcerStatus {
    pub memory_mode: MemoryMode,
    /// The cgroup version that serves each controller, if any does.
    pub memory_cgroup: Option<Version>,
    pub cpu_cgroup: Option<Version>,
    pub pids_cgroup: Option<Version>,
    /// Whether the kernel has a weight by which containers share disk time.
    #[serde(default)]
    pub has_disk_weights: bool,
    /// The limits on processes and threads: of one container, and of all together.
    pub max_processes: Option<u64>,
    pub node_max_processes: Option<u64>,
    /// Granted to containers that have ended, but whose processes are stuck in the kernel.
    #[serde(default)]
    pub withheld_bytes: u64,
    pub kernel_features: Features,
    pub node_memory_limit_bytes: Option<u64>,
    pub node_cores: f64,
    /// What containers are capped at, if they are.
    pub cores_per_vcore: Option<f64>,
    /// What cannot be enforced here, with the cause and the cure.
    pub unenforced: Vec<String>,
}

impl Enforcer {
    /// Creates the node's cgroups, or opens those of an earlier run. It starts no thread yet.
    ///
    /// On v2 this process must be alone in its cgroup, so call it before starting any other.
    pub fn new(config: EnforcerConfig, events: Events) -> io::Result<Self> {
        let watch_list = Arc::new(WatchList::new()?);
        let hierarchy = Hierarchy::create(&config)?;
        let (cpu, mode) = (config.cpu, config.mode());
        if let Some(node) = &config.node {
            let CpuPolicy { cpus, percent, .. } = cpu;
            let (cores, memory) = (cpu.node_cores(), ByteSize(node.memory.limit_bytes));
            events.emit(EnforcementEvent::NodeLimits { cpus, percent, cores, memory, mode });
        }
        let (config, cpu, monitor) = (Arc::new(config), Mutex::new(cpu), Mutex::new(None));
        Ok(Self(Arc::new(EnforcerState { config, hierarchy, cpu, watch_list, monitor, events })))
    }

    /// Gives the node's cgroups to the user that the daemon is about to become.
    pub fn delegate_to(&self, uid: u32, gid: u32) -> io::Result<()> {
        self.0.hierarchy.node.delegate_to(uid, gid)
    }

    /// Where supervisors run: beside the containers, outside their limits.
    pub fn supervisor_placement(&self) -> Placement {
        self.0.hierarchy.supervisors.placement()
    }

    /// Creates a container's cgroup with its limits, or opens it again after a restart.
    pub fn open_cgroup(&self, grant: Grant) -> io::Result<ContainerCgroup> {
        let EnforcerState { config, hierarchy, events, .. } = &*self.0;
        let cgroup = hierarchy.containers.child(&grant.name);
        ContainerCgroup::create(
            self.clone(),
            WatchedContainer::new(grant, cgroup, config.clone(), events.clone()),
        )
    }

    /// Clears away the node's cgroups that have no [`ContainerCgroup`]. Call it after recovery.
    pub fn remove_strays(&self) {
        let containers = self.0.hierarchy.node.child("containers");
        let in_use = self.0.watch_list.containers();
        for name in containers.child_names().unwrap_or_default() {
            if !in_use.iter().any(|container| container.name == name) {
                let cgroup = containers.child(&name);
                let used = cgroup.memory_gauge().ok().flatten().and_then(|gauge| gauge.read().ok());
                let used = ByteSize(used.map_or(0, |memory| memory.used_bytes()));
                let members = Members::unsupervised(cgroup);
                self.0.watch_list.remains.add(name, members, used);
            }
        }
        self.0.watch_list.remains.sweep();
        if self.withheld().0 > 0 {
            // The monitor goes on sweeping, and so ends the withholding.
            let _ = self.0.start_monitor();
        }
    }

    /// The memory of containers that have ended, but whose processes are stuck in the kernel.
    pub fn withheld(&self) -> ByteSize {
        self.0.watch_list.remains.withheld()
    }

    /// Removes the cgroups beside this enforcer's that `is_abandoned` names, if they are empty.
    pub fn remove_empty(&self, is_abandoned: impl Fn(&str) -> bool) {
        let containers = &self.0.hierarchy.containers;
        for name in containers.child_names().unwrap_or_default() {
            let cgroup = containers.child(&name);
            if is_abandoned(&name) && cgroup.pids().is_ok_and(|pids| pids.is_empty()) {
                let _ = cgroup.remove();
            }
        }
    }

    pub fn set_node_vcores(&self, vcores: u32) {
        self.change_cpu(|policy| policy.node_vcores = vcores);
    }

    /// Also for the containers that run.
    pub fn set_mode(&self, mode: MemoryMode) -> io::Result<()> {
        let EnforcerState { config, hierarchy, watch_list, events, .. } = &*self.0;
        if config.replace_mode(mode) == mode {
            return Ok(());
        }
        events.emit(EnforcementEvent::ModeChanged { mode });
        for container in watch_list.containers() {
            match container.follow_mode() {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    container.report_trouble(error)
                }
                _ => watch_list.examine_soon(container.key),
            }
        }
        config.node.iter().try_for_each(|node| hierarchy.limit_memory(config, node))
    }

    pub fn set_cores_per_vcore(&self, cores: Option<f64>) {
        self.change_cpu(|policy| policy.cores_per_vcore = cores);
    }

    /// All containers together, for the budget of a node whose own size is `own_size`.
    pub fn load(&self, own_size: Resources) -> Load {
        let EnforcerState { config, hierarchy, watch_list, cpu, .. } = &*self.0;
        let containers = watch_list.containers();
        let measured = hierarchy.containers.memory_gauge().ok().flatten().map(|gauge| gauge.read());
        let used_bytes = match measured {
            Some(Ok(memory)) => memory.used_bytes(),
            _ => containers.iter().map(|container| container.usage().memory_bytes).sum(),
        };
        let granted = containers.iter().map(|container| container.size()).sum();
        let limit_bytes = config.node.as_ref().map_or(u64::MAX, |node| node.memory.limit_bytes);
        let cores: f64 = containers.iter().map(|container| container.usage().cpu_cores).sum();
        let cpu_percent = cpu.lock().node_cap().map_or(0.0, |cap| (100.0 * cores / cap).min(100.0));
        let evicted_bytes =
            if config.mode() == MemoryMode::Observe { 0 } else { watch_list.evicted_bytes() };
        Load { own_size, granted, used_bytes, limit_bytes, cpu_percent, evicted_bytes }
    }

    /// Evicts when containers together use more than `bytes`, or than the node's limit if that is lower.
    pub fn confine(&self, bytes: Option<u64>) {
        self.0.watch_list.confine(bytes);
    }

    pub fn status(&self) -> EnforcerStatus {
        let EnforcerState { config, hierarchy, cpu, .. } = &*self.0;
        let cpu = *cpu.lock();
        EnforcerStatus {
            memory_mode: config.mode(),
            memory_cgroup: hierarchy.containers.version(Controller::Memory),
            cpu_cgroup: hierarchy.containers.version(Controller::Cpu),
            pids_cgroup: hierarchy.containers.version(Controller::Pids),
            has_disk_weights: hierarchy.containers.has_io_weight(),
            max_processes: config.node.as_ref().map(|node| node.processes.container),
            node_max_processes: config.node.as_ref().map(|node| node.processes.node),
            withheld_bytes: self.withheld().0,
            kernel_features: features::available(),
            node_memory_limit_bytes: config.node.as_ref().map(|node| node.memory.limit_bytes),
            node_cores: cpu.node_cores(),
            cores_per_vcore: cpu.vcore_cap(),
            unenforced: hierarchy.unenforced.clone(),
        }
    }

    /// Stops the monitor, and removes the node's cgroups unless containers live on in them.
    /// Dropping the last clone and the last container cgroup does the same.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }

    fn change_cpu(&self, change: impl FnOnce(&mut CpuPolicy)) {
        let mut policy = self.0.cpu.lock();
        let before = policy.vcore_cap();
        change(&mut policy);
        let cores_per_vcore = policy.vcore_cap();
        if cores_per_vcore == before {
            return;
        }
        for container in self.0.watch_list.containers() {
            match container.limit_cpu(&policy) {
                // A container that is just starting or ending has no cgroup.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    container.report_trouble(error);
                }
                _ => {}
            }
        }
        self.0.events.emit(EnforcementEvent::CpuCapsChanged { cores_per_vcore });
    }
}

impl EnforcerState {
    fn start_monitor(&self) -> io::Result<()> {
        let mut thread = self.monitor.lock();
        if thread.is_none() {
            let gauge = self.config.node.as_ref().map(|_| self.hierarchy.containers.memory_gauge());
            let (watch_list, config) = (self.watch_list.clone(), self.config.clone());
            let monitor =
                Monitor::new(watch_list, config, gauge.transpose()?.flatten(), self.events.clone());
            let builder = thread::Builder::new().name("creel-monitor".into());
            *thread = Some(builder.spawn(|| monitor.run())?);
        }
        Ok(())
    }

    fn shutdown(&self) {
        self.watch_list.close();
        // The monitor may hold the last reference, through a kill handler.
        let monitor = self.monitor.lock().take_if(|it| it.thread().id() != thread::current().id());
        if let Some(monitor) = monitor {
            let _ = monitor.join();
        }
        self.watch_list.remains.sweep();
        self.hierarchy.dismantle();
    }
}

impl Drop for EnforcerState {
    fn drop(&mut self) {
        self.shutdown();
    }
}
