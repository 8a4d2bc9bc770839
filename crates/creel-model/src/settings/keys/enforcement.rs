//! Keys of cgroups, CPU and memory.

use std::path::PathBuf;
use std::time::Duration;

use crate::ByteSize;
use crate::events::enforcement::MemoryMode;
use crate::settings::{FromSetting, InvalidValue, settings};

settings! {
    /// Whether to use cgroups. Without them, memory is watched through `/proc` and CPU is not limited.
    CGROUPS_ENABLED: bool = "creel.cgroups.enabled", default "true";
    /// The cgroup that creel's own go beneath, by default the one it was started in. An absolute
    /// path starts at each hierarchy's root, a relative one at that default.
    CGROUPS_PARENT: Option<PathBuf> = "creel.cgroups.parent";
    /// The same as a path from each hierarchy's root, where the key above is unset and Hadoop's node
    /// would use cgroups: under `LinuxContainerExecutor`, with one of the next three keys.
    SITE_HIERARCHY: Option<PathBuf> = "yarn.nodemanager.linux-container-executor.cgroups.hierarchy";
    /// `CgroupsLCEResourcesHandler` makes that path count.
    RESOURCES_HANDLER: Option<String> = "yarn.nodemanager.linux-container-executor.resources-handler.class";
    /// True makes that path count. creel limits CPU either way.
    CPU_CGROUP: bool = "yarn.nodemanager.resource.cpu.enabled", default "false";
    /// True makes that path count. creel limits memory either way.
    MEMORY_CGROUP: bool = "yarn.nodemanager.resource.memory.enabled", default "false";
    /// Root's consent to that path, as `yarn-hierarchy` in the `[cgroups]` section of
    /// `container-executor.cfg`.
    ROOTS_HIERARCHY: Option<PathBuf> = "cgroups.yarn-hierarchy", formerly "yarn-hierarchy";
    /// It must be false: creel uses the cgroups that are mounted, wherever they are.
    MOUNT_CGROUPS: bool = "yarn.nodemanager.linux-container-executor.cgroups.mount", default "false";
    /// The part of the machine's logical CPUs that all containers together may use.
    CPU_PERCENT: u32 = "yarn.nodemanager.resource.percentage-physical-cpu-limit", default "100";
    /// Caps each container at its vcores' share of the node's CPUs, even when the rest are idle.
    STRICT_CPU: bool = "yarn.nodemanager.linux-container-executor.cgroups.strict-resource-usage",
        default "false";
    /// Caps each container at this many cores for each vcore, whatever the node's vcores. A reload
    /// applies it to running containers.
    CORES_PER_VCORE: Option<f64> = "creel.cpu.cores-per-vcore";
    /// `strict` kills a container above its grant, `elastic` only when the node is full, and
    /// `observe` never. Unset, it is `strict` unless one of the next two keys says otherwise.
    MEMORY_MODE: Option<MemoryMode> = "creel.memory.mode";
    /// True means the `elastic` memory mode.
    ELASTIC_MEMORY: bool = "yarn.nodemanager.elastic-memory-control.enabled", default "false";
    /// False means the `elastic` memory mode.
    PHYSICAL_CHECK: bool = "yarn.nodemanager.pmem-check-enabled", default "true";
    /// Kills containers for their address space. Hadoop's default is true, which kills healthy JVMs.
    VIRTUAL_CHECK: bool = "yarn.nodemanager.vmem-check-enabled", default "false";
    /// The address space allowed for each byte granted, where that check is on.
    VIRTUAL_RATIO: f64 = "yarn.nodemanager.vmem-pmem-ratio", default "2.1";
    /// Memory kept from containers, for the system and other daemons. By default a tenth of the
    /// machine's, and at most 8 GB.
    MEMORY_RESERVE: Option<ByteSize> = "creel.memory.reserve";
    /// Containers are evicted when together they use more than this. It is never above the
    /// machine's memory less the reserve, and does not follow the size advertised.
    NODE_MEMORY_LIMIT: Option<ByteSize> = "creel.memory.node-limit";
    /// A container that reaches this many processes and threads is killed. By default 10,000, or
    /// half of the next key's value or of `ulimit -u` if that is less.
    MAX_PROCESSES: Option<u64> = "creel.containers.max-processes";
    /// The processes and threads of all containers together. By default what the machine or the
    /// parent cgroup allows, less a reserve for the system.
    NODE_MAX_PROCESSES: Option<u64> = "creel.containers.node-max-processes";
    /// How often every container is measured. Kernel events and fast growth bring that forward.
    MONITOR_INTERVAL: Duration = "yarn.nodemanager.container-monitor.interval-ms", default "1000";
}

impl FromSetting for MemoryMode {
    fn from_setting(text: &str) -> Result<Self, InvalidValue> {
        match text.to_ascii_lowercase().as_str() {
            "strict" => Ok(Self::Strict),
            "elastic" => Ok(Self::Elastic),
            "observe" => Ok(Self::Observe),
            _ => Err(InvalidValue::new(text, "strict, elastic or observe")),
        }
    }
}
