//! A process that outlives a `creel up` that is killed, and ends what that leaves behind.
//!
//! It reads [`Leftover`]s from a pipe, whose closing tells it that `creel up` has gone.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use creel_linux::cgroup::{Leaf, leave_inherited_leaf};
use creel_linux::process::ProcessId;
use creel_linux::signals::{Signal, SignalQueue};
use serde::{Deserialize, Serialize};

use super::conf_folder::OWN_PREFIX;

/// A process that waits for a dead disk cannot be killed, and is left to the next start.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Something that must not outlast `creel up`.
#[derive(Serialize, Deserialize)]
pub enum Leftover {
    /// A process, with its descendants.
    Command(ProcessId),
    Node {
        local_dirs: Vec<PathBuf>,
        cgroups: Vec<PathBuf>,
    },
    /// Removed last, since its records are the only way to a container that outlasts SIGKILL.
    Scratch(PathBuf),
}

/// Held by `creel up` and its watchdog together, so that the next start waits for both.
pub struct StartLock(File);

impl StartLock {
    /// The caller must hold the state folder. This then waits only for the watchdog of an earlier
    /// start.
    pub fn take(conf: &Path) -> Result<Self> {
        let path = conf.join(format!("{OWN_PREFIX}lock"));
        let lock = || {
            fs::create_dir_all(conf)?;
            let file = File::options().append(true).create(true).mode(0o600).open(&path)?;
            file.lock().map(|()| Self(file))
        };
        lock().with_context(|| format!("cannot lock {}", path.display()))
    }
}

pub struct Watchdog {
    process: Child,
    /// On cgroup v2 the watchdog shares this process's leaf, which can go only after it.
    _leaf: Option<Arc<Leaf>>,
}

impl Watchdog {
    /// On cgroup v2, call it only once the nodes have their cgroups.
    pub fn start(start_lock: &StartLock) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("creel").arg("watch-up").env_clear().current_dir("/");
        // A signal for the whole process group, as `timeout` sends, must not reach it.
        command.stdin(Stdio::piped()).stdout(start_lock.0.try_clone()?).process_group(0);
        let process = command.spawn().context("cannot start the watchdog")?;
        Ok(Self { process, _leaf: Leaf::hold() })
    }

    pub fn watch(&self, leftover: &Leftover) {
        let line = serde_json::json!(leftover).to_string() + "\n";
        if let Some(Err(error)) =
            self.process.stdin.as_ref().map(|mut it| it.write_all(line.as_bytes()))
        {
            tracing::warn!("the watchdog has gone: {error}");
        }
    }

    /// For when everything has been stopped in good order.
    pub fn dismiss(mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The watchdog's `main`.
pub fn execute() -> Result<()> {
    let _ignored = SignalQueue::block(&[Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT])?;
    let _ = rustix::thread::set_name(c"creel-watchdog");
    let lines = io::stdin().lock().lines().map_while(Result::ok);
    let leftovers: Vec<Leftover> =
        lines.filter_map(|line| serde_json::from_str(&line).ok()).collect();

    let deadline = Instant::now() + KILL_TIMEOUT;
    while leftovers.iter().filter(|leftover| !leftover.end()).count() > 0 {
        anyhow::ensure!(Instant::now() < deadline, "some processes of creel up cannot be killed");
        std::thread::sleep(POLL_INTERVAL);
    }
    leave_inherited_leaf();
    for leftover in &leftovers {
        if let Leftover::Scratch(folder) = leftover {
            creel_linux::files::remove_tree(folder)?;
        }
    }
    Ok(())
}

impl Leftover {
    /// Returns whether nothing is left of it.
    fn end(&self) -> bool {
        match self {
            Self::Command(process) => {
                kill_family(*process);
                !process.may_be_alive()
            }
            Self::Node { local_dirs, cgroups } => {
                let running: usize =
                    local_dirs.iter().map(|dir| creel_containers::kill_abandoned(dir)).sum();
                running == 0 && cgroups.iter().filter(|it| remove_cgroup(it).is_err()).count() == 0
            }
            Self::Scratch(_) => true,
        }
    }
}

/// Kills a process and its descendants. All are stopped first, or a child that is forked meanwhile
/// would escape.
fn kill_family(root: ProcessId) {
    let mut stopped = BTreeSet::new();
    loop {
        let family = [vec![root], root.descendants()].concat();
        let new = Vec::from_iter(family.into_iter().filter(|member| stopped.insert(*member)));
        // One that has changed its user cannot be stopped, and might fork for ever.
        let signalled = new.iter().filter(|member| member.signal(Signal::STOP).is_ok());
        if signalled.count() == 0 {
            break;
        }
    }
    stopped.iter().for_each(|member| drop(member.signal(Signal::KILL)));
}

fn remove_cgroup(folder: &Path) -> io::Result<()> {
    let Ok(entries) = fs::read_dir(folder) else { return Ok(()) };
    let mut children = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    children.try_for_each(|child| remove_cgroup(&child))?;
    fs::remove_dir(folder)
}
