//! Takes readings of a container: from its cgroup where it can, else from its processes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use creel_linux::cgroup::{Cgroup, CpuGauge, CpuUse, MemoryGauge, MemoryUse};
use creel_linux::process::{ProcessId, ProcessMemory, Stat};

const MAX_LISTED_PROCESSES: usize = 5;
/// Copy-on-write changes what is shared without changing any resident size.
const MAX_OVERLAP_AGE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reading {
    pub(super) memory: MemoryUse,
    pub(super) physical: Amount,
    pub(super) address_space: Amount,
    pub(super) cpu: CpuUse,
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

    fn add(&mut self, bytes: u64, settled: bool) {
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
        let used_bytes = ProcessMemory::resident(pid).ok()?.used_bytes();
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
    supervisor: ProcessId,
    wants_address_space: bool,
    tick: Duration,
    first_seen: HashMap<ProcessId, Instant>,
    overlap: Option<Overlap>,
}

/// How much the resident sizes of a family counted twice, when that was last worked out.
#[derive(Clone, Copy, Debug)]
struct Overlap {
    at: Instant,
    resident_bytes: u64,
    anonymous_bytes: u64,
    shared_bytes: u64,
}

impl Meter {
    pub(super) fn open(
        cgroup: &Cgroup,
        supervisor: ProcessId,
        tick: Duration,
        wants_address_space: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            memory: cgroup.memory_gauge()?,
            cpu: cgroup.cpu_gauge()?,
            supervisor,
            wants_address_space,
            tick,
            first_seen: HashMap::new(),
            overlap: None,
        })
    }

    pub(super) fn read(&mut self, granted_bytes: u64, now: Instant) -> io::Result<Reading> {
        let mut reading = Reading::default();
        if self.memory.is_none() || self.cpu.is_none() || self.wants_address_space {
            let members = self.read_family(&mut reading, now);
            if self.memory.is_none() {
                self.read_process_memory(&mut reading, &members, granted_bytes, now);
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
        Ok(reading)
    }

    /// Adds up CPU time and address space. Returns each pid, and whether it is older than a tick.
    fn read_family(&mut self, reading: &mut Reading, now: Instant) -> Vec<(i32, bool)> {
        let known = std::mem::take(&mut self.first_seen);
        let mut members = Vec::new();
        for stat in self.supervisor.family() {
            reading.cpu.used += stat.reaped_cpu;
            if stat.id != self.supervisor {
                let first_seen = known.get(&stat.id).copied().unwrap_or(now);
                let settled = now.duration_since(first_seen) >= self.tick;
                self.first_seen.insert(stat.id, first_seen);
                reading.cpu.used += stat.own_cpu;
                reading.address_space.add(stat.virtual_bytes, settled);
                members.push((stat.id.pid, settled));
            }
        }
        members
    }

    /// Resident sizes count a forked page once for each process. Exact sizes cost a walk of the
    /// page tables, so that is done before any kill, and otherwise only when much has changed.
    fn read_process_memory(
        &mut self,
        reading: &mut Reading,
        members: &[(i32, bool)],
        granted_bytes: u64,
        now: Instant,
    ) {
        let (resident, resident_amount) = add_up(members, ProcessMemory::resident);
        let resident_bytes = resident.used_bytes();
        (reading.memory, reading.physical) = (resident, resident_amount);
        if members.len() < 2 {
            return;
        }
        let reusable = self.overlap.filter(|overlap| {
            resident_bytes <= granted_bytes
                && resident_bytes.abs_diff(overlap.resident_bytes) <= overlap.resident_bytes / 16
                && now.duration_since(overlap.at) < MAX_OVERLAP_AGE
        });
        if let Some(overlap) = reusable {
            let memory = &mut reading.memory;
            memory.anonymous_bytes = memory.anonymous_bytes.saturating_sub(overlap.anonymous_bytes);
            memory.shared_bytes = memory.shared_bytes.saturating_sub(overlap.shared_bytes);
            return;
        }
        let exact =
            |pid| ProcessMemory::proportional(pid).or_else(|_| ProcessMemory::resident(pid));
        (reading.memory, reading.physical) = add_up(members, exact);
        self.overlap = Some(Overlap {
            at: now,
            resident_bytes,
            anonymous_bytes: resident
                .anonymous_bytes
                .saturating_sub(reading.memory.anonymous_bytes),
            shared_bytes: resident.shared_bytes.saturating_sub(reading.memory.shared_bytes),
        });
    }
}

fn add_up(
    members: &[(i32, bool)],
    measure: impl Fn(i32) -> io::Result<ProcessMemory>,
) -> (MemoryUse, Amount) {
    let (mut sum, mut amount) = (MemoryUse::default(), Amount::default());
    for &(pid, settled) in members {
        // A process that has just ended uses nothing.
        let memory = measure(pid).unwrap_or_default();
        sum.anonymous_bytes += memory.anonymous_bytes;
        sum.shared_bytes += memory.shared_bytes;
        sum.swap_bytes += memory.swap_bytes;
        sum.cache_bytes += memory.file_bytes;
        amount.add(memory.used_bytes(), settled);
    }
    (sum, amount)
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
