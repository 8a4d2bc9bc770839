//! Takes readings of a container: from its cgroup where it can, else from its processes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use creel_linux::cgroup::{
    Cgroup, CpuGauge, CpuUse, MemoryGauge, MemoryUse, ProcessCount, ProcessGauge,
};
use creel_linux::process::{ProcessId, Stat, resident_memory};

use super::family_memory::FamilyMemory;

const MAX_LISTED_PROCESSES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reading {
    pub(super) memory: MemoryUse,
    pub(super) physical: Amount,
    pub(super) address_space: Amount,
    pub(super) cpu: CpuUse,
    pub(super) processes: ProcessCount,
    pub(super) oom_kills: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) total_bytes: u64,
    /// Without the processes younger than one tick, which may be a fork that is about to exec.
    pub(super) settled_bytes: u64,
}

impl Amount {
    /// The rule of `ContainersMonitorImpl.isProcessTreeOverLimit`.
    pub(super) fn exceeds(self, limit_bytes: u64) -> bool {
        self.total_bytes > limit_bytes.saturating_mul(2) || self.settled_bytes > limit_bytes
    }

    pub(super) fn add(&mut self, bytes: u64, settled: bool) {
        self.total_bytes = self.total_bytes.saturating_add(bytes);
        self.settled_bytes = self.settled_bytes.saturating_add(if settled { bytes } else { 0 });
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ProcessSize {
    pub(super) pid: i32,
    pub(super) name: String,
    pub(super) used_bytes: u64,
    pub(super) virtual_bytes: u64,
}

/// The largest of these processes, largest first.
pub(super) fn largest(processes: &[ProcessId], by_address_space: bool) -> Vec<ProcessSize> {
    let size = |&ProcessId { pid, .. }: &ProcessId| {
        let used_bytes = resident_memory(pid).ok()?.used_bytes();
        let Stat { name, virtual_bytes, .. } = Stat::read(pid).ok()?;
        Some(ProcessSize { pid, name, used_bytes, virtual_bytes })
    };
    let mut sizes: Vec<_> = processes.iter().filter_map(size).collect();
    sizes
        .sort_by_key(|it| Reverse(if by_address_space { it.virtual_bytes } else { it.used_bytes }));
    sizes.truncate(MAX_LISTED_PROCESSES);
    sizes
}

#[derive(Debug)]
pub(super) struct Meter {
    pub(super) memory: Option<MemoryGauge>,
    cpu: Option<CpuGauge>,
    processes: Option<ProcessGauge>,
    cgroup: Cgroup,
    supervisor: ProcessId,
    wants_address_space: bool,
    tick: Duration,
    first_seen: HashMap<ProcessId, Instant>,
    family_memory: FamilyMemory,
}

impl Meter {
    pub(super) fn open(
        cgroup: &Cgroup,
        supervisor: ProcessId,
        tick: Duration,
        wants_address_space: bool,
    ) -> io::Result<Self> {
        // A container that an earlier release started is outside its new pids cgroup on v1.
        let is_outside = |gauge: &ProcessGauge| {
            gauge.read().is_ok_and(|count| count.current == 0)
                && !supervisor.descendants().is_empty()
        };
        Ok(Self {
            memory: cgroup.memory_gauge()?,
            cpu: cgroup.cpu_gauge()?,
            processes: cgroup.process_gauge()?.filter(|gauge| !is_outside(gauge)),
            cgroup: cgroup.clone(),
            supervisor,
            wants_address_space,
            tick,
            first_seen: HashMap::new(),
            family_memory: FamilyMemory::default(),
        })
    }

    pub(super) fn read(&mut self, granted_bytes: u64, now: Instant) -> io::Result<Reading> {
        let mut reading = Reading::default();
        let lacks_gauge = self.memory.is_none() || self.cpu.is_none() || self.processes.is_none();
        if lacks_gauge || self.wants_address_space {
            let members = self.read_family(&mut reading, now);
            if self.memory.is_none() {
                (reading.memory, reading.physical) =
                    self.family_memory.read(members, granted_bytes, now);
            }
        }
        if let Some(gauge) = &self.memory {
            reading.memory = gauge.read()?;
            reading.physical.add(reading.memory.used_bytes(), true);
            reading.oom_kills = gauge.oom_kills()?;
        }
        if let Some(gauge) = &self.cpu {
            reading.cpu = gauge.read()?;
        }
        if let Some(gauge) = &self.processes {
            reading.processes = gauge.read()?;
        }
        Ok(reading)
    }

    /// The memory in use and the CPU time alone, if cgroups count both.
    pub(super) fn glance(&self) -> Option<(u64, Duration)> {
        let used_bytes = self.memory.as_ref()?.read().ok()?.used_bytes();
        Some((used_bytes, self.cpu.as_ref()?.read().ok()?.used))
    }

    /// A container in an image is in the cgroup without descending from its supervisor, and the
    /// engine's client descends from it without being the job's.
    fn family(&self) -> Vec<Stat> {
        let mut family = self.supervisor.family();
        let mut others = self.cgroup.pids().unwrap_or_default();
        if !others.is_empty() {
            family.retain(|Stat { id, parent_pid, .. }| {
                let is_client =
                    || *parent_pid == self.supervisor.pid && id.uid().is_ok_and(|it| it == 0);
                others.remove(&id.pid) || !is_client()
            });
        }
        family.extend(others.into_iter().flat_map(Stat::read));
        family
    }

    /// Adds up CPU time, address space and threads. Returns each pid, and whether it is older than a tick.
    fn read_family(&mut self, reading: &mut Reading, now: Instant) -> Vec<(i32, bool)> {
        let known = std::mem::take(&mut self.first_seen);
        let mut members = Vec::new();
        for stat in self.family() {
            reading.cpu.used += stat.reaped_cpu;
            if stat.id != self.supervisor {
                let first_seen = known.get(&stat.id).copied().unwrap_or(now);
                let settled = now.duration_since(first_seen) >= self.tick;
                self.first_seen.insert(stat.id, first_seen);
                reading.cpu.used += stat.own_cpu;
                reading.address_space.add(stat.virtual_bytes, settled);
                reading.processes.current += stat.threads;
                members.push((stat.id.pid, settled));
            }
        }
        reading.processes.peak = reading.processes.current;
        members
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn young_processes_count_only_above_twice_the_limit() {
        let exceeds =
            |total_bytes, settled_bytes| Amount { total_bytes, settled_bytes }.exceeds(100);
        assert!(!exceeds(200, 100));
        assert!(exceeds(201, 0));
        assert!(exceeds(101, 101));
    }
}
