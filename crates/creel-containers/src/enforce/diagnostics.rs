//! The words of a kill: what happened, the figures, and what to change.

use std::time::Instant;

use creel_linux::cgroup::MemoryUse;
use creel_model::events::enforcement::EnforcementEvent;
use creel_model::settings::keys::enforcement as keys;
use creel_model::{ByteSize, EndCause};

use super::eviction::Ranked;
use super::grant::{Grant, Role, Usage};
use super::history::History;
use super::meter::ProcessSize;
use crate::ending::Ending;

/// YARN keeps 10,000 characters of diagnostics.
const MAX_RANKING_LINES: usize = 20;

#[derive(Clone, Copy, Debug)]
pub(super) enum KillReason<'a> {
    OverGrant,
    /// The kernel killed a process at the container's own limit.
    KernelAtGrant,
    OverAddressSpace {
        limit_bytes: u64,
    },
    Evicted {
        used_bytes: u64,
        limit_bytes: u64,
        /// The part of the use that belongs to no container.
        orphaned_bytes: u64,
        ranking: &'a [Ranked],
    },
    /// The kernel killed in it when the node or the machine ran out.
    KernelAbove,
    /// The kernel's buffers for its sockets take it past its grant.
    SocketsOverGrant,
    /// Those buffers alone slow the whole machine's network.
    SocketsOverMachine {
        limit_bytes: u64,
    },
    OverProcesses {
        count: u64,
        limit: u64,
    },
    /// It has the most processes on a node that has run out of them.
    NodeOutOfProcesses {
        count: u64,
        limit: u64,
    },
}

pub(super) struct Case<'a> {
    pub(super) grant: &'a Grant,
    pub(super) history: &'a History,
    pub(super) is_lone_command: bool,
    pub(super) now: Instant,
}

impl Case<'_> {
    pub(super) fn verdict(&self, cause: KillReason<'_>) -> Ending {
        let kind = match cause {
            _ if self.is_kernel_memory(cause) => EndCause::KernelMemory,
            KillReason::OverGrant
            | KillReason::KernelAtGrant
            | KillReason::SocketsOverGrant
            | KillReason::SocketsOverMachine { .. } => EndCause::OverGrant,
            KillReason::OverProcesses { .. } => EndCause::Processes,
            KillReason::OverAddressSpace { .. } => EndCause::VirtualMemory,
            KillReason::Evicted { .. }
            | KillReason::KernelAbove
            | KillReason::NodeOutOfProcesses { .. } => EndCause::Eviction,
        };
        let mut lines = vec![self.headline(cause)];
        if !matches!(
            cause,
            KillReason::OverProcesses { .. } | KillReason::NodeOutOfProcesses { .. }
        ) {
            lines.extend([self.breakdown(cause), self.processes(cause), self.growth()]);
        }
        if let KillReason::Evicted { ranking, orphaned_bytes, limit_bytes, .. } = cause {
            // A smaller remainder may be only what grew between two readings.
            if orphaned_bytes > limit_bytes / 8 {
                lines.push(
                    EnforcementEvent::Clogged { orphaned: ByteSize(orphaned_bytes) }.to_string(),
                );
            }
            lines.push("Order of eviction:".to_owned());
            lines.extend(self.ranking(ranking));
        }
        lines.push(self.advice(cause));
        Ending::of(kind, lines.join("\n"))
    }

    /// Spark's `YarnAllocator` looks for "X of Y physical memory used", or "virtual".
    fn headline(&self, cause: KillReason<'_>) -> String {
        let Grant { name, memory_bytes, .. } = self.grant;
        let usage = &self.history.usage;
        let share = |used, limit| format!("{} of {}", for_spark(used), for_spark(limit));
        let physical = |used| format!("{} physical memory used", share(used, *memory_bytes));
        match cause {
            KillReason::OverGrant => format!(
                "Container {name} is running beyond physical memory limits: {}.",
                physical(usage.memory_bytes)
            ),
            KillReason::KernelAtGrant | KillReason::SocketsOverGrant
                if self.is_kernel_memory(cause) =>
            {
                let MemoryUse { kernel_bytes, socket_bytes, .. } = usage.breakdown;
                let purpose = if socket_bytes >= kernel_bytes / 2 {
                    "the buffers of its network sockets".to_owned()
                } else {
                    format!(
                        "its sockets, pipes, open files and {} processes and threads",
                        usage.processes
                    )
                };
                format!(
                    "Container {name} is running beyond physical memory limits: {}, of which {} is \
                     kernel memory that cannot be reclaimed, for {purpose}.",
                    physical((usage.memory_bytes + kernel_bytes).max(*memory_bytes)),
                    ByteSize(kernel_bytes),
                )
            }
            KillReason::SocketsOverMachine { limit_bytes } => format!(
                "Container {name} holds {} of kernel memory in the buffers of its network sockets. \
                 Above {}, the kernel slows every connection of the machine.",
                ByteSize(usage.breakdown.socket_bytes),
                ByteSize(limit_bytes),
            ),
            KillReason::OverProcesses { count, limit } => format!(
                "Container {name} has reached its limit on processes and threads: {count} of {limit}."
            ),
            KillReason::NodeOutOfProcesses { count, limit } => format!(
                "Container {name} is evicted because the node is short of processes and threads: \
                 its containers have {count} of {limit}. This one has the most, {}.",
                usage.processes
            ),
            KillReason::KernelAtGrant | KillReason::SocketsOverGrant => format!(
                "Container {name} is running beyond physical memory limits: {}, \
                 and the kernel refused it more.",
                physical(usage.peak_memory_bytes)
            ),
            KillReason::OverAddressSpace { limit_bytes } => format!(
                "Container {name} is running beyond virtual memory limits: {} virtual memory used.",
                share(usage.virtual_bytes, limit_bytes)
            ),
            KillReason::Evicted { used_bytes, limit_bytes, .. } => format!(
                "Container {name} is evicted because the node is short of memory: its containers \
                 use {}. This one uses {} granted.",
                share(used_bytes, limit_bytes),
                share(usage.memory_bytes, *memory_bytes)
            ),
            KillReason::KernelAbove => format!(
                "Container {name} is evicted because the kernel killed one of its processes when \
                 the node ran out of memory. Its peak was {} granted.",
                share(usage.peak_memory_bytes, *memory_bytes)
            ),
        }
    }

    /// Whether the kernel's memory for it, and not its own, explains why it ran out. At its limit
    /// the kernel has already freed the part that can be reclaimed.
    fn is_kernel_memory(&self, cause: KillReason<'_>) -> bool {
        let kernel_bytes = self.history.usage.breakdown.kernel_bytes;
        match cause {
            KillReason::KernelAtGrant => kernel_bytes > self.grant.memory_bytes / 4,
            _ => matches!(
                cause,
                KillReason::SocketsOverGrant | KillReason::SocketsOverMachine { .. }
            ),
        }
    }

    fn breakdown(&self, cause: KillReason<'_>) -> String {
        let Usage { peak_memory_bytes, breakdown, .. } = self.history.usage;
        let by_kernel = matches!(cause, KillReason::KernelAtGrant | KillReason::KernelAbove);
        let (cache, kernel) = (ByteSize(breakdown.cache_bytes), ByteSize(breakdown.kernel_bytes));
        let rest = if self.is_kernel_memory(cause) {
            format!(", kernel {kernel}. Not counted as use: cache {cache}")
        } else {
            format!(". Not counted as use: cache {cache}, kernel {kernel}")
        };
        format!(
            "Memory: peak {}; {}anonymous {}, shared and tmpfs {}, swap {}{rest}.",
            ByteSize(peak_memory_bytes),
            if by_kernel { "at the last reading " } else { "" },
            ByteSize(breakdown.anonymous_bytes),
            ByteSize(breakdown.shared_bytes),
            ByteSize(breakdown.swap_bytes),
        )
    }

    fn processes(&self, cause: KillReason<'_>) -> String {
        let describe = |process: &ProcessSize| {
            let bytes = match cause {
                KillReason::OverAddressSpace { .. } => process.virtual_bytes,
                _ => process.used_bytes,
            };
            format!("{} (pid {}) {}", process.name.escape_debug(), process.pid, ByteSize(bytes))
        };
        format!("Largest processes: {}.", listed(self.history.largest.iter().map(describe)))
    }

    fn growth(&self) -> String {
        let describe = |&(at, bytes): &(Instant, u64)| {
            format!("{} {:.2} s before", ByteSize(bytes), self.now.duration_since(at).as_secs_f64())
        };
        format!("Growth: {}.", listed(self.history.growth.iter().map(describe)))
    }

    fn ranking(&self, ranking: &[Ranked]) -> Vec<String> {
        let shown = ranking.iter().enumerate().filter(|(index, entry)| {
            *index < MAX_RANKING_LINES || entry.candidate.name == self.grant.name
        });
        let line = |(index, Ranked { candidate, evicted }): (usize, &Ranked)| {
            let role = match candidate.role {
                Role::ReduceTask => "reduce task",
                Role::Task => "task",
                Role::ApplicationMaster => "application master",
            };
            format!(
                "  {}. {}: {role}, {} {} its grant of {}, {:.1} s of CPU, {}",
                index + 1,
                candidate.name,
                ByteSize(candidate.used_bytes),
                if candidate.is_over_grant() { "over" } else { "within" },
                ByteSize(candidate.granted_bytes),
                candidate.cpu.as_secs_f64(),
                if *evicted { "evicted" } else { "kept" },
            )
        };
        shown.map(line).collect()
    }

    fn advice(&self, cause: KillReason<'_>) -> String {
        let ask_for_more = match self.grant.role {
            _ if self.is_lone_command => "To give it more, raise --memory.",
            Role::ApplicationMaster => {
                "To give it more, raise spark.driver.memoryOverhead, spark.yarn.am.memoryOverhead \
                 or yarn.app.mapreduce.am.resource.mb."
            }
            Role::ReduceTask => "To give it more, raise mapreduce.reduce.memory.mb.",
            Role::Task => {
                "To give it more, raise spark.executor.memoryOverhead or mapreduce.map.memory.mb."
            }
        };
        match cause {
            KillReason::SocketsOverMachine { .. } => {
                "Look for sockets that it never reads or closes, or raise net.ipv4.tcp_mem on the node."
                    .to_owned()
            }
            _ if self.is_kernel_memory(cause) => {
                format!("Look for sockets or pipes that it never reads or closes. {ask_for_more}")
            }
            KillReason::OverGrant | KillReason::KernelAtGrant => ask_for_more.to_owned(),
            KillReason::OverProcesses { .. } => format!(
                "Look for threads or processes that it never ends, or raise {} on the node.",
                keys::MAX_PROCESSES.key()
            ),
            KillReason::NodeOutOfProcesses { .. } => format!(
                "Look for threads or processes that it never ends, or raise {} and kernel.pid_max on the node.",
                keys::NODE_MAX_PROCESSES.key()
            ),
            KillReason::OverAddressSpace { .. } => format!(
                "Raise {} on the node, or set {} to false.",
                keys::VIRTUAL_RATIO.key(),
                keys::VIRTUAL_CHECK.key()
            ),
            _ if self.is_lone_command => "Run it where more memory is free.".to_owned(),
            _ if self.history.usage.peak_memory_bytes > self.grant.memory_bytes => {
                format!("A container over its grant goes first. {ask_for_more}")
            }
            _ => format!(
                "The job is not at fault. To make this rarer, lower \
                 yarn.nodemanager.resource.memory-mb on the node, or review {} and {}.",
                keys::NODE_MEMORY_LIMIT.key(),
                keys::MEMORY_RESERVE.key()
            ),
        }
    }
}

/// Spark's pattern knows no unit above GB.
fn for_spark(bytes: u64) -> String {
    if bytes >> 40 > 0 { format!("{} GB", bytes >> 30) } else { ByteSize(bytes).to_string() }
}

fn listed(items: impl Iterator<Item = String>) -> String {
    items.reduce(|list, item| format!("{list}, {item}")).unwrap_or_else(|| "none seen".to_owned())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::meter::Reading;
    use super::*;

    const MB: u64 = 1 << 20;

    fn verdict(cause: KillReason<'_>) -> Ending {
        let grant =
            Grant { name: "c1".into(), memory_bytes: 1024 * MB, vcores: 1, role: Role::Task };
        let start = Instant::now();
        let now = start + Duration::from_secs(2);
        let mut history = History::new(start);
        let mut reading = Reading::default();
        reading.memory.anonymous_bytes = 512 * MB;
        history.record(&reading, grant.memory_bytes, start);
        (reading.memory.shared_bytes, reading.memory.cache_bytes) = (1024 * MB, 3 * MB);
        reading.address_space.total_bytes = 2 << 40;
        history.record(&reading, grant.memory_bytes, now);
        let java =
            ProcessSize { pid: 7, name: "java".into(), used_bytes: 500 * MB, virtual_bytes: 0 };
        history.list(vec![java]);
        Case { grant: &grant, history: &history, is_lone_command: false, now }.verdict(cause)
    }

    #[test]
    fn a_kill_gives_sparks_phrase_the_figures_and_the_setting() {
        let expected = "\
Container c1 is running beyond physical memory limits: 1.5 GB of 1 GB physical memory used.
Memory: peak 1.5 GB; anonymous 512 MB, shared and tmpfs 1 GB, swap 0 B. Not counted as use: cache 3 MB, kernel 0 B.
Largest processes: java (pid 7) 500 MB.
Growth: 512 MB 2.00 s before, 1.5 GB 0.00 s before.
To give it more, raise spark.executor.memoryOverhead or mapreduce.map.memory.mb.";
        let Ending { exit_status, diagnostics, .. } = verdict(KillReason::OverGrant);
        assert_eq!((exit_status.0, diagnostics.as_str()), (-104, expected));
    }

    #[test]
    fn terabytes_are_spelt_so_that_spark_finds_them() {
        let verdict = verdict(KillReason::OverAddressSpace { limit_bytes: 2150 * MB });
        assert_eq!(verdict.exit_status.0, -103);
        assert!(verdict.diagnostics.contains("2048 GB of 2.1 GB virtual memory used"));
    }
}
