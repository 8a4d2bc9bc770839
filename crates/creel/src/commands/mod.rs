//! The command line. Each command has a file, with its arguments and its `execute`.

mod check;
mod status;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Runs containers and serves shuffle on a worker machine of a Spark or Hadoop cluster.
#[derive(Parser)]
#[command(name = "creel", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    Status(status::Args),
}

pub fn execute() -> Result<ExitCode> {
    match Cli::parse().command {
        Command::Check(args) => check::execute(args),
        Command::Status(args) => status::execute(args),
    }
}
