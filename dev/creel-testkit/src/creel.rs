//! The real `creel` binary.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::peers::tools;
use crate::{Enclosure, Finished, Process, Scratch, Signal};

static BINARY: OnceLock<PathBuf> = OnceLock::new();

/// Names a binary for tests to run, such as a release build.
pub const BINARY_VARIABLE: &str = "CREEL_BINARY";

/// The binary that cargo built beside the running test, unless [`BINARY_VARIABLE`] or [`use_binary`]
/// names another.
pub fn binary() -> &'static Path {
    BINARY.get_or_init(|| {
        let test = env::current_exe().expect("the test's own path");
        let beside = test.ancestors().nth(2).expect("tests lie in deps/").join("creel");
        env::var_os(BINARY_VARIABLE).map_or(beside, PathBuf::from)
    })
}

pub fn use_binary(path: PathBuf) {
    BINARY.set(path).expect("the binary is chosen before its first use");
}

/// `creel` with `arguments`.
pub fn command<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Command {
    command_of(binary(), arguments)
}

fn command_of<S: AsRef<OsStr>>(program: &Path, arguments: impl IntoIterator<Item = S>) -> Command {
    let mut creel = Command::new(program);
    creel.args(arguments).env_remove("CREEL_DIR");
    creel
}

/// A daemon that is not started yet.
#[derive(Debug)]
pub struct Launch {
    program: PathBuf,
    command: Command,
    scratch: Scratch,
    memory_limit_bytes: Option<u64>,
    process_limit: Option<u64>,
}

impl Launch {
    /// `PROGRAM SUBCOMMAND --conf CONF`.
    pub fn new(program: &Path, subcommand: &str, conf: Option<&Path>) -> Self {
        let scratch = Scratch::new();
        let mut command = command_of(program, [subcommand, "--dir"]);
        command.arg(scratch.join("creel")).current_dir(&scratch);
        command.args(conf.iter().flat_map(|conf| [Path::new("--conf"), conf]));
        command.envs(tools::java_home().ok().map(|home| ("JAVA_HOME", home)));
        Self {
            program: program.into(),
            command,
            scratch,
            memory_limit_bytes: None,
            process_limit: None,
        }
    }

    /// Adds `-D key=value`.
    pub fn set(self, key: &str, value: impl Display) -> Self {
        self.arg("-D").arg(format!("{key}={value}"))
    }

    pub fn arg(mut self, argument: impl Into<OsString>) -> Self {
        self.command.arg(argument.into());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn envs<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        self.command.envs(variables);
        self
    }

    /// Has the kernel hold the daemon and all that it starts to `bytes`, as a machine of that size
    /// would.
    pub fn hard_memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit_bytes: Some(bytes), ..self }
    }

    /// The same for processes and threads.
    pub fn hard_process_limit(self, count: u64) -> Self {
        Self { process_limit: Some(count), ..self }
    }

    /// Lowers both its limits on open files.
    pub fn descriptor_limit(self, count: usize) -> Self {
        self.under(&["prlimit", &format!("--nofile={count}")])
    }

    /// Appends its standard error to `file`, where [`Process::log`] does not see it.
    pub fn logging_to(self, file: &Path) -> Self {
        self.under(&["sh", "-c", r#"exec "$@" 2>>"$0""#, &file.to_string_lossy()])
    }

    /// Starts it through `wrapper`, a command that ends by executing its remaining arguments.
    pub fn under(self, wrapper: &[&str]) -> Self {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).current_dir(&self.scratch);
        command.arg(self.command.get_program()).args(self.command.get_args());
        command.envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self { command, ..self }
    }

    /// Starts it, and waits until `creel status` answers.
    #[track_caller]
    pub fn start(self) -> Creel {
        let mut creel = self.spawn();
        creel.wait_until_ready();
        creel
    }

    /// Starts it without waiting.
    pub fn spawn(self) -> Creel {
        let Self { program, command, scratch, memory_limit_bytes, process_limit } = self;
        let enclosure = Arc::new(Enclosure::new());
        if let Some(bytes) = memory_limit_bytes {
            assert!(enclosure.limit_memory(bytes), "no memory cgroup can be written");
        }
        process_limit.inspect(|count| enclosure.limit_processes(*count));
        let process = Process::start_in(enclosure.clone(), &command);
        Creel { process, enclosure, program, command, scratch }
    }
}

/// A running daemon. Dropping it removes its processes, containers, cgroups and files.
#[derive(Debug)]
pub struct Creel {
    // In the order of their removal.
    pub process: Process,
    pub enclosure: Arc<Enclosure>,
    program: PathBuf,
    command: Command,
    scratch: Scratch,
}

impl Creel {
    /// `creel up`.
    pub fn up() -> Launch {
        Launch::new(binary(), "up", None)
    }

    /// `creel node --conf CONF`.
    pub fn node(conf: &Path) -> Launch {
        Launch::new(binary(), "node", Some(conf))
    }

    /// `creel master --conf CONF`.
    pub fn master(conf: &Path) -> Launch {
        Launch::new(binary(), "master", Some(conf))
    }

    /// The daemon's `--dir`.
    pub fn dir(&self) -> PathBuf {
        self.scratch.join("creel")
    }

    /// The client settings that `creel up` wrote.
    pub fn conf(&self) -> PathBuf {
        self.dir().join("conf")
    }

    /// Another `creel` command, addressed to this daemon.
    pub fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut command = command_of(&self.program, arguments);
        command.env("CREEL_DIR", self.dir());
        command
    }

    /// `creel status --json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.json(&["status"])
    }

    /// What `creel ARGUMENTS --json` prints.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let output = self.command(arguments).arg("--json").output().expect("run creel");
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "creel {arguments:?} failed: {stderr}");
        serde_json::from_slice(&output.stdout).expect("creel prints JSON")
    }

    /// Sends `signal` and waits for the daemon's end. Whatever it leaves running stays.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Finished {
        self.process.stop(signal)
    }

    /// Stops it with `signal` if it runs, and starts it again as before, in the same cgroups.
    #[track_caller]
    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.spawn_again();
        self.wait_until_ready();
    }

    /// Starts a daemon that has ended once more, without waiting for it.
    pub fn spawn_again(&mut self) {
        self.process = Process::start_in(self.enclosure.clone(), &self.command);
    }

    /// The same for one whose threads are stuck on a disk, and which so cannot be reaped. Returns it.
    pub fn spawn_successor(&mut self) -> Process {
        std::mem::replace(
            &mut self.process,
            Process::start_in(self.enclosure.clone(), &self.command),
        )
    }

    #[track_caller]
    fn wait_until_ready(&mut self) {
        let mut status = self.command(["status", "--json"]);
        status.stdout(Stdio::null()).stderr(Stdio::null());
        let answers = |_: &Process| status.status().expect("run creel").success().then_some(());
        self.process.wait_for("creel answers", answers);
    }
}
