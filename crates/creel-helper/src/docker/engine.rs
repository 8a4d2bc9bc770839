//! The supervisor's side: it runs the engine's client, and follows the container to its end.

use std::fs;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use creel_linux::cgroup::Placement;
use creel_linux::process::ProcessId;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use super::mounts::Resolved;
use super::staging::Staging;
use crate::job::Job;
use crate::supervisor::Plan;

/// What Docker's own client exits with when the engine fails.
const ENGINE_FAILED: i32 = 125;
const ENDED: &str = "creel-script-ended";
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Binds only until the container is moved out of the engine's cgroup.
const PROCESS_LIMIT: &str = "--pids-limit=256";
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// Pulling an image prints its progress before the error.
const LINES_OF_CAUSE: usize = 5;
/// Well below the time after which the daemon takes a container for stuck.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);
/// Credential helpers are looked up here.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Serialize, Deserialize)]
pub struct DockerPlan {
    /// The `creel` binary, for the relay.
    pub program: PathBuf,
    pub client: PathBuf,
    pub name: String,
    pub options: Vec<String>,
    pub image: String,
    pub mounts: Vec<Resolved>,
    pub staging_dir: PathBuf,
    pub error_log: PathBuf,
}

enum Happening {
    Signal(Signal),
    RelayEnded,
    /// With the first process in the image, which still waits.
    Confined(io::Result<ProcessId>),
    ScriptEnded,
    /// What the script left behind has ended, or has had its time.
    Swept,
    /// With its exit code and its last words.
    ClientEnded(Option<i32>, String),
}

impl DockerPlan {
    /// Returns the container's exit code. The cause of a failure of the engine goes among its logs.
    pub fn run(&self, plan: &Plan, relayed: PipeReader) -> i32 {
        self.follow(plan, relayed).unwrap_or_else(|error| {
            let job = Job { user: "", account: plan.account.clone(), daemon: None };
            let text = format!("Docker cannot run {}: {error}\n", self.image);
            let _ = job.write_log(&self.error_log, &text);
            self.remove();
            ENGINE_FAILED
        })
    }

    fn follow(&self, plan: &Plan, relayed: PipeReader) -> io::Result<i32> {
        let (sender, happenings) = mpsc::channel();
        let staging = Staging::create(&self.staging_dir)?;
        let (client, mut gate) = self.start_client(plan, &staging, &sender)?;
        let (_is_followed, is_followed) = mpsc::channel();
        let (docker, placement, id_file) =
            (self.clone(), plan.placement.clone(), staging.id_file());
        spawn(&sender, move |_| {
            let first = docker.await_start(&id_file, &is_followed);
            Happening::Confined(first.and_then(|first| docker.confine(first, &placement)))
        })?;
        spawn(&sender, move |sender| {
            let signals = BufReader::new(relayed).bytes().map_while(Result::ok);
            let signals = signals.filter_map(|number| Signal::from_named_raw(number.into()));
            for signal in signals.filter(|it| [Signal::TERM, Signal::QUIT].contains(it)) {
                let _ = sender.send(Happening::Signal(signal));
            }
            Happening::RelayEnded
        })?;
        let (mut staging, mut first) = (Some(staging), None::<ProcessId>);
        let outcome = loop {
            match happenings.recv().map_err(io::Error::other)? {
                Happening::Confined(Ok(process)) => {
                    first = Some(process);
                    // If this fails, the client has ended and says why.
                    let _ = gate.write_all(b"\n");
                    staging.take();
                }
                Happening::ScriptEnded => {
                    let grace = plan.kill_grace;
                    spawn(&sender, move |_| {
                        first.inspect(|first| sweep(*first, grace));
                        Happening::Swept
                    })?;
                }
                Happening::Swept => drop(gate.write_all(b"\n")),
                Happening::Confined(Err(error)) => break Err(error),
                Happening::Signal(Signal::TERM) if first.is_none() => break Ok(Signal::TERM),
                Happening::Signal(signal) => {
                    let group =
                        first.filter(|it| it.is_alive()).and_then(|it| Pid::from_raw(it.pid));
                    let _ = group.map(|group| kill_process_group(group, signal));
                }
                Happening::RelayEnded => break Ok(Signal::KILL),
                Happening::ClientEnded(Some(code), last_words)
                    if first.is_some_and(|it| !it.is_alive())
                        && (code != ENGINE_FAILED || last_words.is_empty()) =>
                {
                    return Ok(code);
                }
                Happening::ClientEnded(_, last_words) => break Err(io::Error::other(last_words)),
            }
        };
        first.into_iter().chain([client]).for_each(|process| drop(process.signal(Signal::KILL)));
        outcome.map(|signal| {
            self.remove();
            128 + signal.as_raw()
        })
    }

    /// Also returns the pipe on which a line lets the container go on.
    fn start_client(
        &self,
        plan: &Plan,
        staging: &Staging,
        sender: &Sender<Happening>,
    ) -> io::Result<(ProcessId, io::PipeWriter)> {
        // The shell stays, since the first process in a namespace would ignore a signal for which it
        // has no handler, and must reap orphans. Its end kills all the others, so it waits for the sweep.
        let gate = format!(
            "trap : TERM; umask 027; read -r _ || exit {ENGINE_FAILED}; exec 2>/dev/null; \
             bash \"$0\" </dev/null >/dev/null; code=$?; trap '' TERM; echo {ENDED}; read -r _; exit $code"
        );
        let ((input, to_gate), (output, from_gate), (errors, from_client)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut client = self
            .command(&["run", "--rm", "--interactive", "--sig-proxy=false", "--log-driver=none"])
            .arg(format!("--name={}", self.name))
            .arg(format!("--cidfile={}", staging.id_file().display()))
            .arg(PROCESS_LIMIT)
            .args(&self.options)
            .args(staging.bind(&self.mounts)?)
            .args([&self.image, "bash", "-c", &gate])
            .arg(&plan.script)
            .stdin(input)
            .stdout(from_gate)
            .stderr(from_client)
            .spawn()
            .map_err(|error| io::Error::other(format!("{}: {error}", self.client.display())))?;
        let process = ProcessId::of(client.id().cast_signed())?;
        let announcer = sender.clone();
        thread::Builder::new().spawn(move || {
            // An image's entry point may print first.
            let mut lines = BufReader::new((&output).take(MAX_OUTPUT_BYTES)).split(b'\n');
            if lines.any(|line| line.is_ok_and(|line| line.ends_with(ENDED.as_bytes()))) {
                let _ = announcer.send(Happening::ScriptEnded);
            }
            io::copy(&mut &output, &mut io::sink())
        })?;
        spawn(sender, move |_| {
            let mut said = Vec::new();
            let _ = (&errors).take(MAX_OUTPUT_BYTES).read_to_end(&mut said);
            let _ = io::copy(&mut &errors, &mut io::sink());
            let said = String::from_utf8_lossy(&said);
            let lines = Vec::from_iter(said.lines());
            let last_words = lines[lines.len().saturating_sub(LINES_OF_CAUSE)..].join("\n");
            Happening::ClientEnded(client.wait().ok().and_then(|status| status.code()), last_words)
        })?;
        Ok((process, to_gate))
    }

    /// Asks the engine, since a job can replace the shell in its image. Gives up when the other end
    /// of `is_followed` is dropped.
    fn await_start(&self, id_file: &Path, is_followed: &Receiver<()>) -> io::Result<ProcessId> {
        while is_followed.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let id = fs::read_to_string(id_file).unwrap_or_default();
            if id.is_empty() {
                continue;
            }
            let inspect = ["container", "inspect", "--format={{.State.Pid}}", &id];
            let reply = self.command(&inspect).output()?;
            let Ok(pid @ 1..) = String::from_utf8_lossy(&reply.stdout).trim().parse() else {
                continue;
            };
            // An engine on another machine, or in another namespace, names a stranger.
            return (ProcessId::of(pid).ok())
                .filter(|it| it.cgroups().is_ok_and(|it| it.contains(&id)))
                .ok_or_else(|| {
                    io::Error::other("its process has ended, or is not on this machine")
                });
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    fn confine(&self, first: ProcessId, placement: &Placement) -> io::Result<ProcessId> {
        let present = first.mounted_files()?;
        if !self.mounts.iter().all(|(_, file)| present.contains(file)) {
            let folder = self.staging_dir.display();
            return Err(io::Error::other(format!(
                "the engine does not see the mounts in {folder}"
            )));
        }
        placement.take_over(first).map(|()| first)
    }

    /// The engine removes a container that has ended, but not one that was created and never started.
    fn remove(&self) {
        let (done, is_done) = mpsc::channel();
        let mut remove = self.command(&["rm", "--force", &self.name]);
        let _ = thread::Builder::new().spawn(move || done.send(remove.output()));
        let _ = is_done.recv_timeout(REMOVAL_TIMEOUT);
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.client);
        command.args(arguments).env_clear().env("PATH", PATH).stdin(Stdio::null());
        command
    }
}

/// Asks all but the first process to end, and waits for that.
fn sweep(first: ProcessId, grace: Duration) {
    let started = Instant::now();
    first.descendants().iter().for_each(|process| drop(process.signal(Signal::TERM)));
    while !first.descendants().is_empty() && started.elapsed() < grace {
        thread::sleep(POLL_INTERVAL);
    }
}

/// Runs `work` on a thread, and reports what it ends with.
fn spawn(
    sender: &Sender<Happening>,
    work: impl FnOnce(&Sender<Happening>) -> Happening + Send + 'static,
) -> io::Result<()> {
    let sender = sender.clone();
    thread::Builder::new().spawn(move || sender.send(work(&sender))).map(drop)
}
