use std::io;
use std::time::Duration;

use super::{ProcessId, read_proc};
use crate::error::malformed;
use crate::machine::clock_ticks;

/// What `/proc/PID/stat` says of a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub id: ProcessId,
    pub name: String,
    pub parent_pid: i32,
    /// All its threads have ended, and it waits to be reaped.
    pub exited: bool,
    pub threads: u64,
    pub own_cpu: Duration,
    /// The CPU time of the descendants it has reaped.
    pub reaped_cpu: Duration,
    pub virtual_bytes: u64,
}

impl Stat {
    pub fn read(pid: i32) -> io::Result<Self> {
        Self::parse(pid, &read_proc(pid, "stat")?)
            .ok_or_else(|| malformed(format!("/proc/{pid}/stat")))
    }

    pub fn parse(pid: i32, text: &str) -> Option<Self> {
        // The name may hold spaces, brackets and newlines.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let columns: Vec<&str> = rest.split_ascii_whitespace().collect();
        // Numbered as in proc(5), where the state is the third.
        let column = |number: usize| columns.get(number - 3).copied();
        let count = |number| column(number)?.parse::<u64>().ok();
        let threads = count(20)?;
        Some(Self {
            id: ProcessId { pid, start_ticks: count(22)? },
            name: name.to_owned(),
            parent_pid: column(4)?.parse().ok()?,
            // A process whose first thread has ended shows as a zombie while the others run on.
            exited: matches!(column(3)?, "Z" | "X") && threads <= 1,
            threads,
            own_cpu: clock_ticks(count(14)? + count(15)?),
            reaped_cpu: clock_ticks(count(16)? + count(17)?),
            virtual_bytes: count(23)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_the_columns_after_it() {
        let text = "42 (a) Z 1 (\n) S 7 42 42 0 -1 0 0 0 0 0 150 50 10 20 20 0 3 0 999 4096 1";
        let stat = Stat::parse(42, text).unwrap();
        assert_eq!((stat.name.as_str(), stat.parent_pid, stat.exited), ("a) Z 1 (\n", 7, false));
        assert_eq!((stat.id.start_ticks, stat.threads, stat.virtual_bytes), (999, 3, 4096));
        assert_eq!((stat.own_cpu.as_millis(), stat.reaped_cpu.as_millis()), (2000, 300));
    }
}
