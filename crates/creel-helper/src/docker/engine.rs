//! The supervisor's side: it runs the engine's client, and follows the container to its end.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use creel_linux::cgroup::Placement;
use creel_linux::process::ProcessId;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::job::Job;
use crate::supervisor::Plan;

/// What Docker's own client exits with when the engine fails.
const ENGINE_FAILED: i32 = 125;
const READY: &str = "creel-ready";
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
    /// The device and inode of each mount's source, as they were checked.
    pub mounted: Vec<(u64, u64)>,
    pub error_log: PathBuf,
}

enum Happening {
    Signal(Signal),
    RelayEnded,
    /// With the first process in the image, which still waits.
    Confined(io::Result<ProcessId>),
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
        let (client, gate) = self.start_client(plan, &sender)?;
        spawn(&sender, move |sender| {
            let signals = BufReader::new(relayed).bytes().map_while(Result::ok);
            let signals = signals.filter_map(|number| Signal::from_named_raw(number.into()));
            for signal in signals.filter(|it| [Signal::TERM, Signal::QUIT].contains(it)) {
                let _ = sender.send(Happening::Signal(signal));
            }
            Happening::RelayEnded
        })?;
        let (mut gate, mut first) = (Some(gate), None::<ProcessId>);
        let outcome = loop {
            match happenings.recv().map_err(io::Error::other)? {
                Happening::Confined(Ok(process)) => {
                    first = Some(process);
                    // If this fails, the client has ended and says why.
                    let _ = gate.take().map(|mut gate| gate.write_all(b"\n"));
                }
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

    /// Also returns the pipe on which one line lets the container go on.
    fn start_client(
        &self,
        plan: &Plan,
        sender: &Sender<Happening>,
    ) -> io::Result<(ProcessId, io::PipeWriter)> {
        // The shell stays, since the first process in a namespace would ignore a signal for which it
        // has no handler, and must reap orphans.
        let gate = format!(
            "trap : TERM; umask 027; echo {READY}; read -r _ || exit {ENGINE_FAILED}; \
             exec </dev/null >/dev/null 2>&1; bash \"$0\"; exit $?"
        );
        let ((input, to_gate), (output, from_gate), (errors, from_client)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut client = self
            .command(&["run", "--rm", "--interactive", "--sig-proxy=false", "--log-driver=none"])
            .arg(format!("--name={}", self.name))
            .args(&self.options)
            .args([&self.image, "bash", "-c", &gate])
            .arg(&plan.script)
            .stdin(input)
            .stdout(from_gate)
            .stderr(from_client)
            .spawn()
            .map_err(|error| io::Error::other(format!("{}: {error}", self.client.display())))?;
        let process = ProcessId::of(client.id().cast_signed())?;
        let (docker, placement, announcer) = (self.clone(), plan.placement.clone(), sender.clone());
        thread::Builder::new().spawn(move || {
            // An image's entry point may print first.
            let mut lines = BufReader::new((&output).take(MAX_OUTPUT_BYTES)).split(b'\n');
            if lines.any(|line| line.is_ok_and(|line| line.ends_with(READY.as_bytes()))) {
                let _ = announcer.send(Happening::Confined(docker.confine(&placement)));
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

    fn confine(&self, placement: &Placement) -> io::Result<ProcessId> {
        let format = "--format={{.Id}} {{.State.Pid}}";
        let reply = self.command(&["container", "inspect", format, &self.name]).output()?;
        let text = String::from_utf8_lossy(&reply.stdout);
        let found = text.trim().split_once(' ').and_then(|(id, pid)| Some((id, pid.parse().ok()?)));
        let (id, pid) =
            found.ok_or_else(|| io::Error::other(String::from_utf8_lossy(&reply.stderr)))?;
        // An engine on another machine, or in another namespace, names a stranger.
        let first =
            ProcessId::of(pid).ok().filter(|it| it.cgroups().is_ok_and(|it| it.contains(id)));
        let first = first.ok_or_else(|| io::Error::other("its process is not on this machine"))?;
        // The job could have put a link in a source's place after the check.
        let mut present = first.mounted_files()?;
        for file in &self.mounted {
            let found = present.iter().position(|it| it == file);
            present.swap_remove(
                found.ok_or_else(|| io::Error::other("a mount changed after it was checked"))?,
            );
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

/// Runs `work` on a thread, and reports what it ends with.
fn spawn(
    sender: &Sender<Happening>,
    work: impl FnOnce(&Sender<Happening>) -> Happening + Send + 'static,
) -> io::Result<()> {
    let sender = sender.clone();
    thread::Builder::new().spawn(move || sender.send(work(&sender))).map(drop)
}
