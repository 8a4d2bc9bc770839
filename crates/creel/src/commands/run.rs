//! `creel run`: one command as a container, with no daemon.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use creel_containers::Ending;
use creel_containers::enforce::{
    ContainerCgroup, DirectKill, Enforcer, EnforcerConfig, Grant, MemoryMode, Role, Usage,
};
use creel_linux::machine;
use creel_linux::process::{self, ProcessId};
use creel_linux::signals::{Signal, SignalQueue};
use creel_linux::spawn::Spawn;
use creel_model::events::Event;
use creel_model::events::enforcement::EnforcementEvent;
use creel_model::{ByteSize, Events, ExitStatus};
use rustix::process::{Pid, WaitOptions, WaitStatus, kill_process, wait};
use serde::Serialize;

use crate::output::{complain, remark};

const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: ExitStatus = ExitStatus(126);
const NOT_FOUND: ExitStatus = ExitStatus(127);
const KILLED: u8 = 137;

const NAME_PREFIX: &str = "creel-run-";
const FORWARDED: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
];

/// Run one command under memory and CPU limits, with no daemon
#[derive(clap::Args)]
pub struct Args {
    /// Kill it above this much memory, such as 512m or 4g. Page cache does not count
    #[arg(long, value_name = "SIZE", value_parser = memory, allow_hyphen_values = true)]
    memory: Option<ByteSize>,
    /// Its weight against other commands when CPUs are contended
    #[arg(long, value_name = "N", default_value_t = 1, allow_hyphen_values = true)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    vcores: u32,
    /// Cap it at this many cores, even when others are idle
    #[arg(long, value_name = "CORES", value_parser = cores, allow_hyphen_values = true)]
    cpu_limit: Option<f64>,
    /// Kill nothing, but say if --memory would have killed it
    #[arg(long, requires = "memory")]
    observe: bool,
    /// Write its exit status, diagnostics, peak memory and CPU time to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The command and its arguments
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Report {
    exit_status: ExitStatus,
    diagnostics: String,
    #[serde(flatten)]
    usage: Usage,
}

pub fn execute(args: Args) -> ExitCode {
    ExitCode::from(run(&args).inspect_err(complain).unwrap_or(OWN_FAILURE))
}

/// Reports bad arguments in one line, with a code that cannot be taken for the command's own.
pub fn refuse(error: &clap::Error) -> ExitCode {
    let text = error.to_string();
    let first_paragraph = text.lines().take_while(|line| !line.is_empty()).map(str::trim);
    remark(first_paragraph.collect::<Vec<_>>().join(" ").trim_start_matches("error: "));
    ExitCode::from(OWN_FAILURE)
}

fn run(args: &Args) -> Result<u8> {
    let Some((program, arguments)) = args.command.split_first() else {
        bail!("no command to run: give one after --, as in `creel run --memory 1g -- make`");
    };
    let cannot_write =
        || format!("cannot write {}", args.report.clone().unwrap_or_default().display());
    let report_file =
        args.report.as_ref().map(File::create).transpose().with_context(cannot_write)?;
    let signals = SignalQueue::block(&[&FORWARDED[..], &[Signal::CHILD]].concat())?;
    process::become_subreaper().context("cannot adopt orphaned processes")?;

    let cgroup = open_cgroup(args)?;
    let mut command = Command::new(program);
    command.args(arguments);
    let ended = supervise(command, &cgroup, &signals);
    let outcome = cgroup.finish();
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}

    let Ending { exit_status, diagnostics, .. } = outcome.verdict.unwrap_or(ended?);
    if exit_status.0 < 0 {
        remark(&diagnostics);
    }
    if let Some(mut file) = report_file {
        let report = Report { exit_status, diagnostics, usage: outcome.usage };
        writeln!(file, "{}", serde_json::to_string_pretty(&report)?).with_context(cannot_write)?;
    }
    Ok(exit_status.0.try_into().unwrap_or(KILLED))
}

fn open_cgroup(args: &Args) -> Result<ContainerCgroup> {
    let mode = match args.memory {
        Some(_) if args.observe => MemoryMode::Observe,
        Some(_) => MemoryMode::Strict,
        None => MemoryMode::Elastic,
    };
    let cores_per_vcore = args.cpu_limit.map(|cores| cores / f64::from(args.vcores));
    let events = Events::new(|event| match event {
        // A kill is explained once the command has ended, beneath its last output.
        Event::Enforcement(EnforcementEvent::Killed { .. }) => {}
        event => remark(&event.to_string()),
    });
    let enforcer = Enforcer::new(EnforcerConfig::for_command(mode, cores_per_vcore), events)?;
    for gap in enforcer.status().unenforced {
        remark(&format!("warning: {gap}"));
    }
    enforcer.remove_empty(|name| owner(name).is_some_and(|owner| !owner.may_be_alive()));

    let ProcessId { pid, start_ticks } = ProcessId::current()?;
    Ok(enforcer.open_cgroup(Grant {
        name: format!("{NAME_PREFIX}{pid}-{start_ticks}"),
        memory_bytes: args.memory.map_or_else(machine::usable_memory_bytes, |size| Ok(size.0))?,
        vcores: args.vcores,
        role: Role::Task,
    })?)
}

/// The `creel run` that made a cgroup. If it was killed, a later `creel run` removes its cgroup.
fn owner(cgroup_name: &str) -> Option<ProcessId> {
    let (pid, start_ticks) = cgroup_name.strip_prefix(NAME_PREFIX)?.split_once('-')?;
    Some(ProcessId { pid: pid.parse().ok()?, start_ticks: start_ticks.parse().ok()? })
}

/// Runs the command to its end, and says how it ended as far as its own status tells.
fn supervise(command: Command, cgroup: &ContainerCgroup, signals: &SignalQueue) -> Result<Ending> {
    let program = command.get_program().display().to_string();
    // It stays in our process group, so that it keeps the terminal and obeys job control.
    let spawn = Spawn { placement: &cgroup.placement(), new_session: false, user: None };
    let child = match spawn.start(command) {
        Ok(child) => child,
        Err(error) if error.raw_os_error().is_some() => {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let diagnostics = format!("cannot run {program}: {error}");
            remark(&diagnostics);
            let exit_status = if is_missing { NOT_FOUND } else { CANNOT_RUN };
            return Ok(Ending::new(exit_status, diagnostics));
        }
        Err(error) => return Err(error.into()),
    };
    cgroup.watch(ProcessId::current()?, Arc::new(DirectKill))?;
    let status = forward_signals_until_exit(child, signals)?;
    Ok(match (status.terminating_signal(), status.exit_status().unwrap_or(0)) {
        (Some(signal), _) => Ending {
            cause: None,
            exit_status: ExitStatus::from_signal(signal),
            diagnostics: format!("{program} was ended by signal {signal}, not by a limit."),
        },
        (None, 0) => Ending::new(ExitStatus::SUCCESS, ""),
        (None, code) => Ending {
            cause: None,
            exit_status: ExitStatus(code),
            diagnostics: format!("{program} exited with code {code}."),
        },
    })
}

fn forward_signals_until_exit(child: Pid, signals: &SignalQueue) -> Result<WaitStatus> {
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == child {
                return Ok(status);
            }
        }
        // The terminal's keys have reached the command already. A hang-up may have reached only us.
        if let Some(received) = signals.wait(None)?
            && received.signal != Signal::CHILD
            && (!received.from_kernel || received.signal == Signal::HUP)
        {
            // It cannot be signalled if it has changed its user, and is then left to end by itself.
            let _ = kill_process(child, received.signal);
        }
    }
}

fn memory(text: &str) -> Result<ByteSize> {
    match text.parse::<ByteSize>()? {
        size if size.as_mb() == 0 => bail!("it must be at least 1m; a bare number counts bytes"),
        size => Ok(size),
    }
}

fn cores(text: &str) -> Result<f64> {
    let cores = text.parse().ok().filter(|cores: &f64| cores.is_finite() && *cores >= 0.001);
    cores.context("it must be a number of cores, such as 0.5 or 2, and at least 0.001")
}
