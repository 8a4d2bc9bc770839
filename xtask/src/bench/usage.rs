//! What processes cost, as the kernel counts it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use creel_testkit::{Creel, Enclosure, creel};

/// The daemon, its helper, its localizers and its supervisors; not the containers.
pub fn own_processes(daemon: &Creel) -> Vec<u32> {
    let is_creel = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| program == creel::binary())
    };
    daemon.enclosure.processes().into_iter().filter(is_creel).collect()
}

/// Their user and system time so far. `/proc` counts in steps of 10 ms, too coarse for a short load.
#[expect(unsafe_code, reason = "rustix cannot name another process's clock")]
pub fn cpu_seconds(pids: &[u32]) -> Result<f64> {
    let of_one = |pid: &u32| {
        let (mut clock, mut time) = (0, libc::timespec::default());
        // SAFETY: each call writes only to the value that it is lent.
        let is_read = unsafe {
            libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(is_read, "cannot read the CPU time of process {pid}");
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    };
    pids.iter().map(of_one).sum()
}

/// Their proportional set size, which counts a shared page once.
pub fn proportional_mib(pids: &[u32]) -> Result<f64> {
    let of_one = |pid| {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
        let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).context("no Pss")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    };
    pids.iter().map(of_one).sum()
}

/// The CPU of a Java daemon's threads that would cost less in production: the compilers, which
/// fall silent in time, and a worker's heartbeats, which are rarer.
pub fn forgiven_seconds(pid: u32) -> Result<f64> {
    const NAMES: [&str; 3] = ["C1 Compiler", "C2 Compiler", "worker-forward"];

    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = thread?.path();
        let name = fs::read_to_string(thread.join("comm")).unwrap_or_default();
        if NAMES.iter().any(|start| name.starts_with(start)) {
            let times = fs::read_to_string(thread.join("schedstat"))?;
            nanoseconds += times.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
    }
    Ok(nanoseconds / 1e9)
}

/// The CPU of all that has run in `enclosure`, also of processes that have ended.
pub fn enclosed_cpu_seconds(enclosure: &Enclosure) -> Result<f64> {
    let of_group = |group: &PathBuf| {
        let read = |name| fs::read_to_string(group.join(name)).ok();
        let v1 = read("cpuacct.usage").and_then(|nanos| nanos.trim().parse::<f64>().ok());
        let v2 = || read("cpu.stat")?.lines().next()?.strip_prefix("usage_usec ")?.parse().ok();
        v1.map(|nanos| nanos / 1e9).or_else(|| v2().map(|micros: f64| micros / 1e6))
    };
    enclosure.groups().iter().find_map(of_group).context("no cgroup counts CPU time")
}
