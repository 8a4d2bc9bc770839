//! The binary's hidden subcommands. Each takes one argument, in JSON, and starts no runtime.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use serde::Serialize;

pub const HELPER: &str = "__helper";
pub const FORK_SERVER: &str = "__fork-server";
pub const SUPERVISOR: &str = "__supervisor";
pub const RELAY: &str = "__relay";
pub const LOCALIZER: &str = "__localizer";
pub const UPLOADER: &str = "__uploader";

pub fn command(program: &Path, name: &str, argument: &impl Serialize) -> io::Result<Command> {
    let mut command = Command::new(program);
    command.arg0("creel").arg(name).arg(serde_json::to_string(argument)?).env_clear();
    // The times in a zip file are local times.
    if [HELPER, LOCALIZER].contains(&name) {
        command.envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)));
    }
    Ok(command)
}
