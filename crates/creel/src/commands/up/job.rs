//! The command that `creel up` runs against its cluster.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use creel_daemon::signals::Signals;
use creel_linux::process::ProcessId;
use rustix::process::Signal;
use tokio::process::{Child, Command};

use super::environment::{Changes, LOOPBACK_VARIABLES};
use super::watchdog::{Leftover, Watchdog};
use crate::output;

/// How long a job has to end by itself once it has been told to.
const GRACE: Duration = Duration::from_secs(10);

pub struct Job(Child);

impl Job {
    /// If it cannot, says why and gives the exit code that a shell would.
    pub fn start(
        command: &[OsString],
        dir: &Path,
        changes: &Changes,
        watchdog: &Watchdog,
    ) -> Result<Self, ExitCode> {
        let mut job = Command::new(&command[0]);
        job.args(&command[1..]).envs(LOOPBACK_VARIABLES).env("CREEL_DIR", dir);
        for (name, value) in &changes.0 {
            match value {
                Some(value) => job.env(name, value),
                None => job.env_remove(name),
            };
        }
        let job = job.spawn().map(Self).map_err(|error| {
            output::remark(&format!("cannot run {}: {error}", command[0].display()));
            ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        })?;
        job.process().inspect(|process| watchdog.watch(&Leftover::Command(*process)));
        Ok(job)
    }

    /// Waits for its end, and gives its exit code as a shell would.
    pub async fn finish(self, signals: &mut Signals) -> u8 {
        let (process, Self(mut child)) = (self.process(), self);
        let signal = loop {
            tokio::select! {
                status = child.wait() => return exit_code(status),
                signal = signals.next() => {
                    // The terminal sends Ctrl-C to the job as well, and a shell may want to live on.
                    if signal != Signal::INT || !is_in_foreground() {
                        break signal;
                    }
                }
            }
        };

        let family: Vec<_> =
            process.into_iter().flat_map(|p| [vec![p], p.descendants()].concat()).collect();
        let signal_all = |signal| family.iter().for_each(|member| drop(member.signal(signal)));
        signal_all(signal);
        tokio::select! {
            _ = tokio::time::timeout(GRACE, child.wait()) => {}
            _ = signals.next() => {}
        }
        signal_all(Signal::KILL);
        exit_code(child.wait().await)
    }

    fn process(&self) -> Option<ProcessId> {
        ProcessId::of(self.0.id()?.cast_signed()).ok()
    }
}

fn is_in_foreground() -> bool {
    let foreground =
        File::open("/dev/tty").ok().and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    foreground == Some(rustix::process::getpgrp())
}

fn exit_code(status: io::Result<std::process::ExitStatus>) -> u8 {
    let code =
        status.ok().and_then(|status| status.code().or_else(|| Some(128 + status.signal()?)));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)
}
