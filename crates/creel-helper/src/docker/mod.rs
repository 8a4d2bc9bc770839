//! Containers that run in an image.
//!
//! The engine starts a shell in the image, which waits. The supervisor moves it into the
//! container's cgroups, and only then lets it run the launch script. So limits and kills
//! work as for any container, with either of the engine's cgroup drivers.
//!
//! The container's leader is a relay, which has the job's account and passes the daemon's signals
//! to the supervisor. The container so has a leader while its image is still being pulled.

mod engine;
mod mounts;
mod rules;
mod staging;

use std::io::{self, PipeReader, Write};
use std::path::Path;
use std::process::Command;

use creel_linux::signals::{Signal, SignalQueue};
use rustix::process::set_parent_process_death_signal;
use serde::{Deserialize, Serialize};

pub(crate) use self::engine::DockerPlan;
pub use self::mounts::Mount;
pub use self::rules::DockerRules;
pub(crate) use self::rules::plan;
use crate::subcommand;

/// What the daemon asks for, on behalf of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DockerRequest {
    pub image: String,
    pub always_pulls: bool,
    pub network: String,
    /// One of the engine's own, such as `nvidia`.
    pub runtime: Option<String>,
    pub hostname: Option<String>,
    pub ports: Vec<String>,
    /// Beside the job's own folders.
    pub mounts: Vec<Mount>,
    pub tmpfs: Vec<String>,
    pub capabilities: Vec<String>,
    pub is_privileged: bool,
    pub sees_host_pids: bool,
}

/// The pipe gives each signal's number as a byte, and ends with the relay.
pub(crate) fn relay_command(program: &Path) -> io::Result<(Command, PipeReader)> {
    let (reader, writer) = io::pipe()?;
    let mut relay = subcommand::command(program, subcommand::RELAY, &())?;
    relay.stdout(writer);
    Ok((relay, reader))
}

/// The relay's `main`.
pub(crate) fn relay() -> io::Result<()> {
    let signals = SignalQueue::block(&[Signal::TERM, Signal::QUIT])?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    loop {
        if let Some(received) = signals.wait(None)? {
            io::stdout().write_all(&[received.signal.as_raw().try_into().unwrap_or(0)])?;
            io::stdout().flush()?;
        }
    }
}
