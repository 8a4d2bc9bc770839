//! Child processes with captured output.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::wait::poll;
use crate::{Enclosure, wait_for};

/// How long a process may run once it is waited for.
const RUN_LIMIT: Duration = Duration::from_secs(1200);
/// How long a process may take to clean up after SIGTERM, where no enclosure does it instead.
const GRACE: Duration = Duration::from_secs(20);
const LINES_SHOWN: usize = 50;

/// Runs a [`Command`] with captured output, inside an [`Enclosure`] of its own.
///
/// Only the command's program, arguments, folder and added environment are used.
pub trait Run {
    /// Starts it in the background.
    fn start(&self) -> Process;

    /// Runs it to its end.
    #[track_caller]
    fn run(&self) -> Finished {
        self.start().finish()
    }
}

impl Run for Command {
    fn start(&self) -> Process {
        Process::start_in(Arc::default(), self)
    }
}

/// Runs a brief tool that must succeed, without the delay of making an [`Enclosure`].
#[track_caller]
pub(crate) fn execute(tool: &mut Command) {
    let output = tool.output().unwrap_or_else(|error| panic!("start {tool:?}: {error}"));
    assert!(output.status.success(), "{tool:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// `command`, with its arguments and added environment, as the user `nobody`. Needs root.
pub fn as_nobody(command: &Command) -> Command {
    let mut switch = Command::new("setpriv");
    switch.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).current_dir("/");
    switch.arg(command.get_program()).args(command.get_args());
    switch.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    switch
}

/// A running child. Dropping it ends it, and its descendants with the enclosure's last user.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    enclosure: Arc<Enclosure>,
}

impl Process {
    pub fn start_in(enclosure: Arc<Enclosure>, command: &Command) -> Self {
        let name = describe(command);
        let [stdout, stderr] =
            [(); 2].map(|()| NamedTempFile::with_prefix("creel-log-").expect("create a log"));
        let child = enclosure
            .enclose(command)
            .stdin(Stdio::null())
            .stdout(stdout.reopen().expect("open a log"))
            .stderr(stderr.reopen().expect("open a log"))
            .spawn()
            .unwrap_or_else(|error| panic!("start {name}: {error}"));
        Self { name, child, stdout, stderr, enclosure }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn enclosure(&self) -> &Arc<Enclosure> {
        &self.enclosure
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Standard output so far, then standard error.
    pub fn log(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("wait for a child")
    }

    /// Like [`wait_for`], but fails at once if the process ends first.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        let outcome = wait_for(what, || {
            let ended = self.exit_status();
            probe(self).map(Ok).or(ended.map(Err))
        });
        match outcome {
            Ok(value) => value,
            Err(status) => panic!("{} ended ({status}) while waiting until {what}", self.name),
        }
    }

    /// Waits for a line of output that contains `text`, and returns the line.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        self.wait_for(&format!("the log has {text:?}"), |process| {
            let log = process.log();
            let mut whole_lines = log.split_inclusive('\n').filter_map(|l| l.strip_suffix('\n'));
            whole_lines.find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may be a stranger's.
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
    }

    /// Sends `signal` and waits for the end.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Finished {
        self.signal(signal);
        self.finish()
    }

    /// Waits for the end.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let Some(status) = poll(RUN_LIMIT, || self.exit_status()) else {
            panic!("{} still runs after {RUN_LIMIT:?}", self.name);
        };
        Finished { name: self.name.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", report(&self.name, &self.stdout(), &self.stderr()));
        }
        if self.enclosure.groups().is_empty() {
            self.signal(Signal::TERM);
            poll(GRACE, || self.exit_status());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a process left.
#[derive(Debug)]
pub struct Finished {
    name: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts that it exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{}\n{}", self.status, self.report());
        self
    }

    /// Asserts that it did not exit with 0.
    #[track_caller]
    pub fn failure(self) -> Self {
        assert!(!self.status.success(), "it should have failed\n{}", self.report());
        self
    }

    /// Asserts that either stream contains `text`.
    #[track_caller]
    pub fn mentions(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "no {text:?} in the output\n{}", self.report());
        self
    }

    /// The end of both streams, for a failure's message.
    pub fn report(&self) -> String {
        report(&self.name, &self.stdout, &self.stderr)
    }
}

fn read(log: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(log).expect("read a log")).into_owned()
}

/// The command without its options for the JVM, which would drown the rest.
fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words = words.map(|word| word.to_string_lossy());
    let telling = words.filter(|word| !word.starts_with("-X") && !word.starts_with("--add-"));
    format!("`{}`", telling.collect::<Vec<_>>().join(" "))
}

fn report(name: &str, stdout: &str, stderr: &str) -> String {
    let tail = |text: &str| {
        let lines: Vec<_> = text.lines().collect();
        lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
    };
    format!("==== {name}\n---- stdout\n{}\n---- stderr\n{}", tail(stdout), tail(stderr))
}
