//! The names in a daemon's folder, the one that `--dir` gives.

use std::ffi::OsStr;

pub const CONTAINERS: &str = "containers";
pub const DRAINING: &str = "draining";
pub const HISTORY: &str = "history";
pub const PORTS: &str = "ports";
pub const SHUFFLE: &str = "shuffle";
pub const SPARK_EXECUTORS: &str = "spark-executors";
pub const SWITCHES: &str = "switches";
pub const YARN: &str = "yarn";
pub const MASTER: &str = "master";
pub const UP_CONF: &str = "conf";
pub const UP_LOGS: &str = "logs";
pub const UP_SCRATCH: &str = "up.tmp";

/// What a node keeps beside its lock and its socket.
pub const OF_NODE: &[&str] =
    &[CONTAINERS, DRAINING, HISTORY, PORTS, SHUFFLE, SPARK_EXECUTORS, SWITCHES, YARN];
/// What a master keeps beside its lock and its socket.
pub const OF_MASTER: &[&str] = &[MASTER];

/// Whether a daemon's folder may hold `name`. Locks, sockets and drafts add a suffix to these names.
pub fn may_hold(name: &OsStr) -> bool {
    let others: &[&str] = &[UP_CONF, UP_LOGS, UP_SCRATCH, "handover", "lost+found", "node"];
    let mut stems = [OF_NODE, OF_MASTER, others].into_iter().flatten();
    stems.any(|stem| name.as_encoded_bytes().starts_with(stem.as_bytes()))
}
