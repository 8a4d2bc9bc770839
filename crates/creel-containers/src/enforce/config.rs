//! The enforcer's settings, read and checked once.

use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use creel_linux::cgroup::Cgroup;
use creel_linux::machine;
use creel_model::events::enforcement::MemoryMode;
use creel_model::settings::keys::enforcement as keys;
use creel_model::{ByteSize, SettingError, Settings};
use parking_lot::Mutex;

use super::limits::{CpuPolicy, NodeMemory, ProcessLimits};
use super::site_hierarchy;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// How often a lone command is read. Reading it closely is cheap, and makes its peak exact enough
/// to report.
const COMMAND_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct EnforcerConfig {
    pub(super) cgroups: Cgroups,
    /// `None` for a lone command, whose cgroup goes directly beneath the parent so that its weight
    /// counts against other commands.
    pub(super) node: Option<NodeLimits>,
    mode: SharedMode,
    pub(super) cpu: CpuPolicy,
    pub(super) virtual_ratio: Option<f64>,
    pub(super) interval: Duration,
}

/// The one setting here that can change while containers run.
#[derive(Clone, Debug)]
struct SharedMode(Arc<Mutex<MemoryMode>>);

impl From<MemoryMode> for SharedMode {
    fn from(mode: MemoryMode) -> Self {
        Self(Arc::new(mode.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cgroups {
    Off,
    /// Beneath the cgroup that creel was started in, as far as that can be written.
    BeneathOwn,
    /// Beneath a named cgroup, which must provide the memory and CPU controllers.
    Beneath(PathBuf),
    /// Beneath the cgroup of Hadoop's settings if that provides them, and else beneath creel's own.
    BeneathSites(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct NodeLimits {
    pub(super) name: String,
    pub(super) memory: NodeMemory,
    pub(super) processes: ProcessLimits,
    /// One container with this much in socket buffers slows the whole machine's network.
    pub(super) socket_limit_bytes: u64,
}

impl EnforcerConfig {
    /// `node_name` must differ between the nodes of a machine, and stay the same over restarts.
    pub fn from_settings(
        settings: &Settings,
        node_name: &str,
        node_vcores: u32,
    ) -> Result<Self, SettingError> {
        let interval = settings.get(&keys::MONITOR_INTERVAL)?;
        if !(MIN_INTERVAL..=MAX_INTERVAL).contains(&interval) {
            return Err(settings.invalid(&keys::MONITOR_INTERVAL, "it must be from 10 ms to 1 h"));
        }
        let name =
            format!("creel-{}", node_name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        let cgroups = cgroups(settings, &name)?;
        // Limits on the daemon's own cgroup do not bind containers beneath another.
        let parent = match &cgroups {
            Cgroups::BeneathSites(name) if !Cgroup::named(name).may_be_made() => Cgroup::at_start(),
            Cgroups::Beneath(name) | Cgroups::BeneathSites(name) => Cgroup::named(name),
            Cgroups::BeneathOwn | Cgroups::Off => Cgroup::at_start(),
        };
        Ok(Self {
            cgroups,
            node: Some(NodeLimits {
                name,
                memory: node_memory(settings, &parent)?,
                processes: process_limits(settings, &parent)?,
                socket_limit_bytes: machine::tcp_pressure_bytes().unwrap_or(u64::MAX),
            }),
            mode: mode(settings)?.into(),
            cpu: cpu_policy(settings, &parent, node_vcores)?,
            virtual_ratio: virtual_ratio(settings)?,
            interval,
        })
    }

    /// For one command outside any node.
    pub fn for_command(mode: MemoryMode, cores_per_vcore: Option<f64>) -> Self {
        let cpu = CpuPolicy {
            cpus: machine::cores_within(&Cgroup::at_start()),
            percent: 100,
            node_vcores: 1,
            strict: false,
            cores_per_vcore,
        };
        Self {
            cgroups: Cgroups::BeneathOwn,
            node: None,
            mode: mode.into(),
            cpu,
            virtual_ratio: None,
            interval: COMMAND_INTERVAL,
        }
    }

    pub fn mode(&self) -> MemoryMode {
        *self.mode.0.lock()
    }

    /// Returns the mode before.
    pub fn replace_mode(&self, mode: MemoryMode) -> MemoryMode {
        std::mem::replace(&mut self.mode.0.lock(), mode)
    }

    pub fn cores_per_vcore(&self) -> Option<f64> {
        self.cpu.cores_per_vcore
    }
}

fn cgroups(settings: &Settings, node: &str) -> Result<Cgroups, SettingError> {
    // Containers that run already stay where they are, and so does their node until they have ended.
    let has_containers_beneath_own = || {
        let containers = Cgroup::at_start().child(node).child("containers");
        containers.pids().is_ok_and(|pids| !pids.is_empty())
    };
    Ok(match settings.get(&keys::CGROUPS_PARENT)? {
        _ if !settings.get(&keys::CGROUPS_ENABLED)? => Cgroups::Off,
        Some(path) if path.components().any(|part| part == Component::ParentDir) => {
            return Err(settings.invalid(&keys::CGROUPS_PARENT, "it must not contain \"..\""));
        }
        Some(path) => Cgroups::Beneath(path),
        None => match site_hierarchy(settings)? {
            Some(Ok(path)) if !has_containers_beneath_own() => Cgroups::BeneathSites(path),
            _ => Cgroups::BeneathOwn,
        },
    })
}

fn mode(settings: &Settings) -> Result<MemoryMode, SettingError> {
    let elastic = settings.get(&keys::ELASTIC_MEMORY)? || !settings.get(&keys::PHYSICAL_CHECK)?;
    let implied = if elastic { MemoryMode::Elastic } else { MemoryMode::Strict };
    Ok(settings.get(&keys::MEMORY_MODE)?.unwrap_or(implied))
}

fn virtual_ratio(settings: &Settings) -> Result<Option<f64>, SettingError> {
    match (settings.get(&keys::VIRTUAL_CHECK)?, settings.get(&keys::VIRTUAL_RATIO)?) {
        (false, _) => Ok(None),
        (true, ratio) if ratio >= 1.0 => Ok(Some(ratio)),
        (true, _) => Err(settings.invalid(&keys::VIRTUAL_RATIO, "it must be at least 1")),
    }
}

fn cpu_policy(
    settings: &Settings,
    parent: &Cgroup,
    node_vcores: u32,
) -> Result<CpuPolicy, SettingError> {
    // `NodeManagerHardwareUtils` takes anything above 100 as 100.
    let percent = settings.get(&keys::CPU_PERCENT)?.min(100);
    if percent == 0 {
        return Err(settings.invalid(&keys::CPU_PERCENT, "it must be from 1 to 100"));
    }
    let cores_per_vcore = settings.get(&keys::CORES_PER_VCORE)?;
    if cores_per_vcore.is_some_and(|cores| cores <= 0.0) {
        return Err(settings.invalid(&keys::CORES_PER_VCORE, "it must be above 0"));
    }
    let strict = settings.get(&keys::STRICT_CPU)?;
    Ok(CpuPolicy {
        cpus: machine::cores_within(parent),
        percent,
        node_vcores,
        strict,
        cores_per_vcore,
    })
}

fn process_limits(settings: &Settings, parent: &Cgroup) -> Result<ProcessLimits, SettingError> {
    /// No JVM starts with fewer.
    const MIN_PROCESSES: u64 = 16;
    let read = |key| match settings.get(key)? {
        Some(..MIN_PROCESSES) => {
            Err(settings.invalid(key, format!("it must be at least {MIN_PROCESSES}")))
        }
        limit => Ok(limit),
    };
    Ok(ProcessLimits::new(
        machine::processes_within(parent),
        machine::processes_per_account(),
        read(&keys::MAX_PROCESSES)?,
        read(&keys::NODE_MAX_PROCESSES)?,
    ))
}

fn node_memory(settings: &Settings, parent: &Cgroup) -> Result<NodeMemory, SettingError> {
    let machine = machine::memory_bytes_within(parent)
        .map_err(|error| settings.invalid(&keys::NODE_MEMORY_LIMIT, error))?;
    let reserve = settings.get(&keys::MEMORY_RESERVE)?.map(|size| size.0);
    if reserve.is_some_and(|reserve| reserve >= machine) {
        let problem = format!("it leaves nothing of the machine's {}", ByteSize(machine));
        return Err(settings.invalid(&keys::MEMORY_RESERVE, problem));
    }
    let wanted = settings.get(&keys::NODE_MEMORY_LIMIT)?;
    if wanted.is_some_and(|size| size.as_mb() == 0) {
        let problem = "it must be at least 1 MB, and a bare number counts bytes";
        return Err(settings.invalid(&keys::NODE_MEMORY_LIMIT, problem));
    }
    Ok(NodeMemory::new(machine, reserve, wanted.map(|size| size.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(key: &str, value: &str) -> Result<EnforcerConfig, SettingError> {
        EnforcerConfig::from_settings(&Settings::default().with(key, value), "host:8041", 8)
    }

    #[test]
    fn the_defaults_are_strict_memory_and_no_virtual_check() {
        let config = read("unrelated", "key").unwrap();
        assert_eq!((config.mode(), config.virtual_ratio), (MemoryMode::Strict, None));
        assert_eq!(config.node.unwrap().name, "creel-host-8041");
    }

    #[test]
    fn hadoops_keys_choose_the_mode_and_the_virtual_check() {
        assert_eq!(read(keys::ELASTIC_MEMORY.key(), "true").unwrap().mode(), MemoryMode::Elastic);
        assert_eq!(read(keys::PHYSICAL_CHECK.key(), "false").unwrap().mode(), MemoryMode::Elastic);
        assert_eq!(read(keys::VIRTUAL_CHECK.key(), "true").unwrap().virtual_ratio, Some(2.1));
    }

    #[test]
    fn an_unusable_value_is_refused_under_its_key() {
        for (key, value) in [
            (keys::MEMORY_MODE.key(), "lenient"),
            (keys::CPU_PERCENT.key(), "0"),
            (keys::CORES_PER_VCORE.key(), "-1"),
            (keys::MEMORY_RESERVE.key(), "1p"),
            (keys::NODE_MEMORY_LIMIT.key(), "4096"),
            (keys::MAX_PROCESSES.key(), "0"),
            (keys::MONITOR_INTERVAL.key(), "0"),
            (keys::CGROUPS_PARENT.key(), "../up"),
        ] {
            assert_eq!(read(key, value).unwrap_err().key, key);
        }
    }
}
