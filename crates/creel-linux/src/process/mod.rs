//! Processes, named so that a reused pid is never mistaken for them.

mod disk_io;
mod memory;
mod stat;
#[allow(unsafe_code)]
mod stopped;
mod tree;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open, pidfd_send_signal,
    set_child_subreaper,
};
use serde::{Deserialize, Serialize};

pub use self::memory::{proportional_memory, resident_memory};
pub use self::stat::Stat;
pub use self::stopped::Stopped;
pub use self::tree::all_pids;
use crate::error::{Context, malformed};
use crate::{features, kernel_file};

/// One process, unique until the machine reboots (see [`boot_id`]).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    /// When it started, in clock ticks since boot.
    pub start_ticks: u64,
}

impl ProcessId {
    /// The process that has this pid now. Fails with `NotFound` if there is none.
    pub fn of(pid: i32) -> io::Result<Self> {
        Stat::read(pid).map(|stat| stat.id)
    }

    pub fn current() -> io::Result<Self> {
        Self::of(getpid().as_raw_pid())
    }

    /// False once it has exited, even if it is not reaped yet.
    pub fn is_alive(self) -> bool {
        Stat::read(self.pid).is_ok_and(|stat| stat.id == self && !stat.exited)
    }

    /// Like [`is_alive`](Self::is_alive), but true also if this process cannot look, as when it is
    /// out of descriptors.
    pub fn may_be_alive(self) -> bool {
        match Stat::read(self.pid) {
            Ok(stat) => stat.id == self && !stat.exited,
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// The kernel function in which one of its threads sleeps, if this process may see that.
    pub fn waits_in(self) -> Option<String> {
        let threads = tree::numbered_entries(format!("/proc/{}/task", self.pid));
        let of = |thread| read_proc(self.pid, &format!("task/{thread}/wchan")).ok();
        threads.into_iter().filter_map(of).find(|name| !matches!(name.as_str(), "" | "0"))
    }

    /// Sends a signal. It is no error if the process has gone.
    pub fn signal(self, signal: Signal) -> io::Result<()> {
        let Some(pid) = Pid::from_raw(self.pid.max(0)) else { return Ok(()) };
        // A pidfd pins the process, so opening it before the check leaves no race at all.
        let pinned = features::available().pidfd.then(|| pidfd_open(pid, PidfdFlags::empty()));
        if !self.still_owns_pid()? {
            return Ok(());
        }
        let sent = match pinned {
            Some(Ok(pidfd)) => pidfd_send_signal(pidfd, signal),
            _ => kill_process(pid, signal),
        };
        match sent {
            Err(Errno::SRCH) => Ok(()),
            other => other.context("signal process", self.pid.to_string()),
        }
    }

    /// Its real user. Fails with `NotFound` if it has gone.
    pub fn uid(self) -> io::Result<u32> {
        let status = read_proc(self.pid, "status")?;
        if !self.still_owns_pid()? {
            return Err(io::ErrorKind::NotFound).context("find process", self.pid.to_string());
        }
        let uid = kernel_file::field(&status, "Uid").and_then(|uid| uid.try_into().ok());
        uid.ok_or_else(|| malformed(format!("/proc/{}/status", self.pid)))
    }

    /// Whether it has a handler for `signal`.
    pub fn catches(self, signal: Signal) -> io::Result<bool> {
        let status = read_proc(self.pid, "status")?;
        let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
        let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        Ok(mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1))
    }

    /// The path and the inode number of the first file that it has mapped and that `is_wanted`. A
    /// deleted file's path ends in ` (deleted)`. This needs the right to trace the process.
    pub fn mapped_file(
        self,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<Option<(PathBuf, u64)>> {
        /// A process can make this list hundreds of megabytes long.
        const MAX_LIST_BYTES: u64 = 16 << 20;
        let wanted = |line: &[u8]| {
            let (inode, path) =
                str::from_utf8(line).ok()?.splitn(5, ' ').nth(4)?.split_once(' ')?;
            let path = Some(Path::new(path.trim_start())).filter(|path| is_wanted(path))?;
            Some((path.to_owned(), inode.parse().ok()?))
        };
        let list = File::open(format!("/proc/{}/maps", self.pid))?.take(MAX_LIST_BYTES);
        Ok(BufReader::new(list).split(b'\n').map_while(Result::ok).find_map(|line| wanted(&line)))
    }

    /// The device and inode of what it sees at each of its mount points. Needs root.
    pub fn mounted_files(self) -> io::Result<Vec<(u64, u64)>> {
        let mounts = read_proc(self.pid, "mountinfo")?;
        let points = BTreeSet::from_iter(mounts.lines().filter_map(|line| line.split(' ').nth(4)));
        let file = |point: &str| {
            let path = kernel_file::unescape(&format!("/proc/{}/root{point}", self.pid));
            path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
        };
        Ok(points.into_iter().filter_map(file).collect())
    }

    /// The text of `/proc/<pid>/cgroup`.
    pub fn cgroups(self) -> io::Result<String> {
        read_proc(self.pid, "cgroup")
    }

    /// Its living children, their children and so on.
    pub fn descendants(self) -> Vec<ProcessId> {
        self.family().iter().skip(1).filter(|stat| !stat.exited).map(|stat| stat.id).collect()
    }

    /// The process itself and then its descendants, zombies included. Empty if it has gone.
    pub fn family(self) -> Vec<Stat> {
        tree::family(self)
    }

    fn still_owns_pid(self) -> io::Result<bool> {
        Ok(crate::error::if_present(Self::of(self.pid))? == Some(self))
    }
}

/// Differs after every reboot.
pub fn boot_id() -> io::Result<String> {
    Ok(kernel_file::read("/proc/sys/kernel/random/boot_id")?.trim_end().to_owned())
}

/// Makes orphaned descendants children of this process, so that none escapes its family.
pub fn become_subreaper() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Closes the descriptors, beyond the standard streams, that came through `exec`. Those that Rust
/// code has opened are marked close-on-exec, and stay.
#[allow(unsafe_code)]
pub fn close_inherited_descriptors() {
    let numbers = tree::numbered_entries("/proc/self/fd");
    for number in numbers.into_iter().filter(|number| *number > libc::STDERR_FILENO) {
        // SAFETY: asking for the flags is harmless, and a descriptor without any has no owner here.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
}

/// Sets those of the variables that this process lacks. It sets none if the process may have
/// several threads, since another could be reading them.
#[allow(unsafe_code)]
pub fn complete_environment<'a>(variables: impl Iterator<Item = (&'a String, &'a String)>) {
    if crate::spawn::has_one_thread() {
        for (name, value) in variables.filter(|(name, _)| std::env::var_os(name).is_none()) {
            // SAFETY: no other thread exists.
            unsafe { std::env::set_var(name, value) };
        }
    }
}

fn read_proc(pid: i32, file: &str) -> io::Result<String> {
    kernel_file::read(format!("/proc/{pid}/{file}"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_signal_reaches_only_the_process_with_that_start_time() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let id = ProcessId::of(child.id().cast_signed()).unwrap();
        let earlier_owner = ProcessId { start_ticks: id.start_ticks - 1, ..id };
        let seen = (id.is_alive(), earlier_owner.is_alive(), earlier_owner.uid().is_ok());
        let family = ProcessId::current().unwrap().descendants();

        earlier_owner.signal(Signal::KILL).unwrap();
        id.signal(Signal::TERM).unwrap();

        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
        assert_eq!(seen, (true, false, false));
        assert!(family.contains(&id));
        assert!(!id.is_alive());
        id.signal(Signal::KILL).unwrap();
    }
}
