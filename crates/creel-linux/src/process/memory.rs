use std::io;

use super::read_proc;
use crate::kernel_file::kib_field;

/// The memory mapped by one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProcessMemory {
    pub anonymous_bytes: u64,
    pub shared_bytes: u64,
    pub swap_bytes: u64,
    pub file_bytes: u64,
}

impl ProcessMemory {
    /// Cheap to read, but counts in full the pages that it shares with other processes.
    pub fn resident(pid: i32) -> io::Result<Self> {
        let keys = ["RssAnon", "RssShmem", "VmSwap", "RssFile"];
        // A zombie has none of these lines.
        Ok(Self::parse(&read_proc(pid, "status")?, keys).unwrap_or_default())
    }

    /// Divides each page among the processes that share it. This walks the page tables, and needs
    /// the right to trace the process.
    pub fn proportional(pid: i32) -> io::Result<Self> {
        let text = read_proc(pid, "smaps_rollup")?;
        if let Some(memory) = Self::parse(&text, ["Pss_Anon", "Pss_Shmem", "SwapPss", "Pss_File"]) {
            return Ok(memory);
        }
        // Before Linux 5.3 there is one total. Taking all mapped files off it errs on the low side.
        let resident = Self::resident(pid)?;
        let total = kib_field(&text, "Pss").unwrap_or(0).saturating_sub(resident.file_bytes);
        let anonymous_bytes = total.min(resident.anonymous_bytes);
        let swap_bytes = kib_field(&text, "SwapPss").unwrap_or(0);
        Ok(Self { anonymous_bytes, shared_bytes: total - anonymous_bytes, swap_bytes, ..resident })
    }

    /// What the kernel cannot reclaim.
    pub fn used_bytes(&self) -> u64 {
        self.anonymous_bytes + self.shared_bytes + self.swap_bytes
    }

    fn parse(text: &str, [anonymous, shared, swap, file]: [&str; 4]) -> Option<Self> {
        Some(Self {
            anonymous_bytes: kib_field(text, anonymous)?,
            shared_bytes: kib_field(text, shared)?,
            swap_bytes: kib_field(text, swap)?,
            file_bytes: kib_field(text, file)?,
        })
    }
}
