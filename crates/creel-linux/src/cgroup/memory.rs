//! The memory controller: limits, use, and the kernel's events.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::event::{EventfdFlags, PollFlags, eventfd};
use serde::{Deserialize, Serialize};

use super::{Cgroup, Controller, Folder, Version};
use crate::error::if_present;
use crate::kernel_file::{self, KeptFile, field};

/// v1 shows "no limit" as a number just under 2⁶³.
const V1_UNLIMITED: u64 = 1 << 62;

impl Cgroup {
    /// Limits memory and swap together, or lifts the limit.
    ///
    /// Below what is in use, v1 fails with `ResourceBusy` and v2 kills.
    pub fn set_memory_limit(&self, bytes: Option<u64>) -> io::Result<()> {
        let Some(folder) = self.folder(Controller::Memory) else { return Ok(()) };
        // The swap files are absent where the kernel does not count swap.
        match (folder.version, bytes) {
            (Version::V1, _) => {
                let limit = bytes.map_or("-1".to_owned(), |bytes| bytes.to_string());
                // The limit with swap may never be the lower of the two.
                if_present(folder.write("memory.memsw.limit_in_bytes", -1))?;
                folder.write("memory.limit_in_bytes", &limit)?;
                if_present(folder.write("memory.memsw.limit_in_bytes", &limit))?;
                // v1 counts TCP buffers apart, and only once this has been written.
                if_present(folder.write("memory.kmem.tcp.limit_in_bytes", &limit))?;
            }
            (Version::V2, Some(bytes)) => {
                folder.write("memory.max", bytes)?;
                if_present(folder.write("memory.swap.max", 0))?;
            }
            (Version::V2, None) => {
                folder.write("memory.max", "max")?;
                if_present(folder.write("memory.swap.max", "max"))?;
            }
        }
        Ok(())
    }

    /// Asks the kernel to kill all of its processes if it kills one. Only v2 can, from Linux 4.19.
    pub fn set_die_together(&self, is_on: bool) -> io::Result<()> {
        match self.folder(Controller::Memory).filter(|folder| folder.version == Version::V2) {
            Some(folder) => if_present(folder.write("memory.oom.group", u8::from(is_on))).map(drop),
            None => Ok(()),
        }
    }

    /// The lowest limit on this cgroup or one above it.
    pub fn inherited_memory_limit(&self) -> Option<u64> {
        let folder = self.folder(Controller::Memory)?;
        match folder.version {
            Version::V1 => {
                let read = |path: &Path| kernel_file::read(path.join("memory.stat")).ok();
                let stat = folder.path.ancestors().find_map(read)?;
                field(&stat, "hierarchical_memory_limit").filter(|limit| *limit < V1_UNLIMITED)
            }
            Version::V2 => folder.lowest_limit("memory.max"),
        }
    }

    /// `None` without the memory controller.
    pub fn memory_gauge(&self) -> io::Result<Option<MemoryGauge>> {
        let Some(folder) = self.folder(Controller::Memory) else { return Ok(None) };
        let (beside, events) = match folder.version {
            Version::V1 => ("memory.kmem.usage_in_bytes", "memory.oom_control"),
            Version::V2 => ("memory.swap.current", "memory.events"),
        };
        Ok(Some(MemoryGauge {
            folder: folder.clone(),
            stat: folder.keep("memory.stat")?,
            beside: if_present(folder.keep(beside))?,
            v1_sockets: if_present(folder.keep("memory.kmem.tcp.usage_in_bytes"))?,
            events: folder.keep(events)?,
        }))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    pub anonymous_bytes: u64,
    /// Shared memory and files on tmpfs.
    pub shared_bytes: u64,
    pub swap_bytes: u64,
    pub cache_bytes: u64,
    pub kernel_bytes: u64,
    /// The part of the kernel's memory that holds the buffers of TCP and UDP sockets.
    #[serde(default)]
    pub socket_bytes: u64,
}

impl MemoryUse {
    /// What the kernel cannot reclaim.
    pub fn used_bytes(&self) -> u64 {
        self.anonymous_bytes + self.shared_bytes + self.swap_bytes
    }

    /// Both versions count shared memory as cache too.
    pub(crate) fn parse_v1(stat: &str, kernel_bytes: u64, socket_bytes: u64) -> Option<Self> {
        let totals = &stat[stat.find("total_cache")?..];
        let shared_bytes = field(totals, "total_shmem")?;
        Some(Self {
            anonymous_bytes: field(totals, "total_rss")?,
            shared_bytes,
            swap_bytes: field(totals, "total_swap").unwrap_or(0),
            cache_bytes: field(totals, "total_cache")?.saturating_sub(shared_bytes),
            kernel_bytes: kernel_bytes + socket_bytes,
            socket_bytes,
        })
    }

    pub(crate) fn parse_v2(stat: &str, swap_bytes: u64) -> Option<Self> {
        let bytes = |key| field(stat, key).unwrap_or(0);
        let shared_bytes = field(stat, "shmem")?;
        // The total is new in Linux 5.18.
        let parts = ["slab", "kernel_stack", "pagetables"];
        let kernel_parts = || parts.map(bytes).into_iter().fold(0, u64::saturating_add);
        Some(Self {
            anonymous_bytes: field(stat, "anon")?,
            shared_bytes,
            // A page that was read back in keeps its place in swap, and would count twice.
            swap_bytes: swap_bytes.saturating_sub(bytes("swapcached")),
            cache_bytes: field(stat, "file")?.saturating_sub(shared_bytes),
            kernel_bytes: field(stat, "kernel")
                .unwrap_or_else(kernel_parts)
                .saturating_add(bytes("sock")),
            socket_bytes: bytes("sock"),
        })
    }
}

/// Reads a cgroup's memory through kept descriptors.
#[derive(Debug)]
pub struct MemoryGauge {
    folder: Folder,
    stat: KeptFile,
    /// The one figure that `memory.stat` lacks: kernel memory on v1, swap on v2.
    beside: Option<KeptFile>,
    v1_sockets: Option<KeptFile>,
    events: KeptFile,
}

impl MemoryGauge {
    pub fn read(&self) -> io::Result<MemoryUse> {
        let beside = self.beside.as_ref().map_or(Ok(0), KeptFile::number)?;
        let sockets = self.v1_sockets.as_ref().map_or(Ok(0), KeptFile::number)?;
        self.stat.parse(|stat| match self.folder.version {
            Version::V1 => MemoryUse::parse_v1(stat, beside, sockets),
            Version::V2 => MemoryUse::parse_v2(stat, beside),
        })
    }

    /// How many of its processes the kernel has killed for want of memory, here or further up.
    pub fn oom_kills(&self) -> io::Result<u64> {
        self.events.parse(|events| field(events, "oom_kill"))
    }

    /// Whether it ran out under its own limit. v1 records only that the limit was touched, which
    /// cache does too, so prefer [`MemoryAlarm::ran_out_itself`] where an alarm was set in time.
    pub fn reached_own_limit(&self) -> io::Result<bool> {
        /// The kernel charges in batches, and gives up on a batch that would pass the limit.
        const SLACK_BYTES: u64 = 2 << 20;
        let number = |file| self.folder.keep(file)?.number();
        match self.folder.version {
            Version::V1 => Ok(number("memory.max_usage_in_bytes")? + SLACK_BYTES
                >= number("memory.limit_in_bytes")?),
            Version::V2 => Ok(self.events.parse(|events| field(events, "oom"))? > 0),
        }
    }

    /// An alarm that rings when the cgroup reclaims at its limit or runs out of memory. On v1 it
    /// also rings when use with cache crosses `threshold_bytes`, which takes milliseconds to set.
    pub fn alarm(&self, threshold_bytes: Option<u64>) -> io::Result<MemoryAlarm> {
        if self.folder.version == Version::V2 {
            return Ok(MemoryAlarm(Bell::V2(self.folder.keep("memory.events")?)));
        }
        let counter = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let (bell, ooms, ooms_above) = (counter()?, counter()?, counter()?);
        subscribe(&self.folder, "memory.oom_control", "", &bell)?;
        subscribe(&self.folder, "memory.oom_control", "", &ooms)?;
        let above = Folder { path: self.folder.path.join(".."), ..self.folder.clone() };
        // The root refuses, and has no limit to run into.
        let _ = subscribe(&above, "memory.oom_control", "", &ooms_above);
        subscribe(&self.folder, "memory.pressure_level", "low", &bell)?;
        if let Some(bytes) = threshold_bytes {
            subscribe(&self.folder, "memory.usage_in_bytes", &bytes.to_string(), &bell)?;
        }
        Ok(MemoryAlarm(Bell::V1 { bell, ooms, ooms_above, own_ooms: 0 }))
    }
}

fn subscribe(folder: &Folder, file: &str, argument: &str, counter: &OwnedFd) -> io::Result<()> {
    let source = folder.keep(file)?;
    let (counter, source) = (counter.as_raw_fd(), source.as_fd().as_raw_fd());
    folder.write("cgroup.event_control", format_args!("{counter} {source} {argument}"))
}

/// A descriptor to poll. An alarm proves nothing by itself. It only says that the memory is worth
/// reading now.
#[derive(Debug)]
pub struct MemoryAlarm(Bell);

#[derive(Debug)]
enum Bell {
    /// v1 announces a shortage to every cgroup beneath the one that ran out. So those that the
    /// parent did not hear of are this cgroup's own.
    V1 {
        bell: OwnedFd,
        ooms: OwnedFd,
        ooms_above: OwnedFd,
        own_ooms: i128,
    },
    V2(KeptFile),
}

impl MemoryAlarm {
    pub fn poll_flags(&self) -> PollFlags {
        match self.0 {
            Bell::V1 { .. } => PollFlags::IN,
            Bell::V2(_) => PollFlags::PRI,
        }
    }

    /// Silences it until the next event.
    pub fn reset(&self) {
        match &self.0 {
            Bell::V1 { bell, .. } => drop(take_count(bell)),
            Bell::V2(events) => drop(events.parse(|_| Some(()))),
        }
    }

    /// On v1: whether the cgroup ran out under its own limit since the alarm was set. `None` if it
    /// heard of no shortage at all, or on v2.
    pub fn ran_out_itself(&mut self) -> Option<bool> {
        let Bell::V1 { ooms, ooms_above, own_ooms, .. } = &mut self.0 else { return None };
        let (heard, heard_above) = (take_count(ooms), take_count(ooms_above));
        *own_ooms += i128::from(heard) - i128::from(heard_above);
        (heard > 0 || *own_ooms > 0).then_some(*own_ooms > 0)
    }
}

impl AsFd for MemoryAlarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.0 {
            Bell::V1 { bell, .. } => bell.as_fd(),
            Bell::V2(events) => events.as_fd(),
        }
    }
}

fn take_count(counter: &OwnedFd) -> u64 {
    let mut count = [0; 8];
    rustix::io::read(counter, &mut count).map_or(0, |_| u64::from_ne_bytes(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_page_counts_once_in_both_versions() {
        let v1 = "cache 1\nrss 1\ntotal_cache 70\ntotal_rss 100\ntotal_rss_huge 64\n\
                  total_shmem 20\ntotal_swap 5\n";
        let v2 = "anon 100\nfile 70\nkernel 8\nkernel_stack 2\nsock 1\nshmem 20\nswapcached 3\n";
        let expected = MemoryUse {
            anonymous_bytes: 100,
            shared_bytes: 20,
            swap_bytes: 5,
            cache_bytes: 50,
            kernel_bytes: 9,
            socket_bytes: 1,
        };
        assert_eq!(MemoryUse::parse_v1(v1, 8, 1), Some(expected));
        assert_eq!(MemoryUse::parse_v2(v2, 8), Some(expected));
        assert_eq!(expected.used_bytes(), 125);
    }
}
