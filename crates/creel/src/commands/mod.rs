//! The command line. Each command has a file, with its arguments and its `execute`.

mod advise;
mod arguments;
mod check;
mod drain;
mod explain;
mod finder;
mod fleet_status;
mod hold_cgroup;
mod log_in;
mod logs;
mod manual;
mod master;
mod node;
mod ps;
mod reload;
mod report;
mod resize;
mod run;
mod stateful_set;
mod status;
mod switch;
mod top;
mod up;
mod workers;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use creel_daemon::handover;

/// Runs containers and serves shuffle on a worker machine of a Spark or Hadoop cluster.
#[derive(Parser)]
#[command(name = "creel", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Up(up::Args),
    Node(node::Args),
    Master(master::Args),
    Check(check::Args),
    Status(status::Args),
    Ps(ps::Args),
    Top(top::Args),
    Logs(logs::Args),
    Explain(explain::Args),
    Advise(advise::Args),
    Report(report::Args),
    Switch(switch::Args),
    Resize(resize::Args),
    Reload(reload::Args),
    Drain(drain::Args),
    Workers(workers::Args),
    Manual(manual::Args),
    Completions(manual::CompletionArgs),
    /// Holds a stopped node's sockets for its successor
    #[command(hide = true)]
    KeepSockets {
        grace_ms: u64,
    },
    /// Keeps the cgroup of a systemd unit in being, as the parent of containers
    #[command(hide = true)]
    HoldCgroup,
    /// Tries a Kerberos login for `creel check`
    #[command(hide = true)]
    LogIn(log_in::Args),
    /// Writes the settings of one Spark submission to `creel up`, from within Spark's scripts
    #[command(hide = true)]
    PrepareSpark(up::spark_submit::Args),
    /// Ends what a `creel up` that is killed leaves behind
    #[command(hide = true)]
    WatchUp,
}

pub fn execute() -> Result<ExitCode> {
    let is_run = std::env::args_os().nth(1).is_some_and(|command| command == "run");
    let cli = match Cli::try_parse() {
        Err(error) if is_run && error.use_stderr() => return Ok(run::refuse(&error)),
        parsed => parsed.unwrap_or_else(|error| error.exit()),
    };
    match cli.command {
        // These choose their own exit code.
        Command::Run(args) => return Ok(run::execute(args)),
        Command::Up(args) => return up::execute(args),
        Command::Check(args) => return check::execute(args),
        Command::LogIn(args) => return log_in::execute(args),
        Command::Node(args) => node::execute(args),
        Command::Master(args) => master::execute(args),
        Command::Status(args) => status::execute(args),
        Command::Ps(args) => ps::execute(args),
        Command::Top(args) => top::execute(args),
        Command::Logs(args) => logs::execute(args),
        Command::Explain(args) => explain::execute(args),
        Command::Advise(args) => advise::execute(args),
        Command::Report(args) => report::execute(args),
        Command::Switch(args) => switch::execute(args),
        Command::Resize(args) => resize::execute(args),
        Command::Drain(args) => drain::execute(args),
        Command::Workers(args) => workers::execute(args),
        Command::Reload(args) => reload::execute(args),
        Command::Manual(args) => manual::execute(args, Cli::command()),
        Command::Completions(args) => manual::complete(args, Cli::command()),
        Command::KeepSockets { grace_ms } => handover::hold(Duration::from_millis(grace_ms)),
        Command::HoldCgroup => hold_cgroup::execute(),
        Command::PrepareSpark(args) => up::spark_submit::execute(args),
        Command::WatchUp => up::watchdog::execute(),
    }?;
    Ok(ExitCode::SUCCESS)
}
