//! The binary's hidden subcommands. Each takes one argument, in JSON, and starts no runtime.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use serde::Serialize;

use crate::{helper, launch, localize};

pub const HELPER: &str = "__helper";
pub const NURSERY: &str = "__nursery";
pub const SUPERVISOR: &str = "__supervisor";
pub const LOCALIZER: &str = "__localizer";

/// Runs the subcommand that this process was started as, if it is hidden. `main` calls it first.
pub fn run_hidden_subcommand() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let (name, argument) =
        (arguments.next()?.into_string().ok()?, arguments.next()?.into_string().ok()?);
    let run: fn(&str) -> io::Result<()> = match name.as_str() {
        HELPER => |argument| helper::run(serde_json::from_str(argument)?),
        NURSERY => |argument| launch::run_nursery(&serde_json::from_str(argument)?),
        SUPERVISOR => |_| launch::run_supervisor(),
        LOCALIZER => |argument| localize::run(serde_json::from_str(argument)?),
        _ => return None,
    };
    // Whatever was open when the daemon was started must not reach a job.
    creel_linux::process::close_inherited_descriptors();
    // Otherwise `top` would show `exe`, after `/proc/self/exe`.
    let _ = std::fs::write("/proc/self/comm", name.replace("__", "creel-"));
    Some(match run(&argument) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("creel {name}: {error}");
            ExitCode::FAILURE
        }
    })
}

pub fn command(program: &Path, name: &str, argument: &impl Serialize) -> io::Result<Command> {
    let mut command = Command::new(program);
    command.arg0("creel").arg(name).arg(serde_json::to_string(argument)?).env_clear();
    Ok(command)
}
