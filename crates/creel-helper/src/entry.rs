//! Where each hidden subcommand starts.

use std::io;
use std::process::ExitCode;

use creel_linux::user::User;
use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};

use crate::subcommand::{FORK_SERVER, HELPER, LOCALIZER, RELAY, SUPERVISOR, UPLOADER};
use crate::{docker, fork_server, server, supervisor};

/// An archive's names and index are read into memory, and may claim any size.
const MAX_LOCALIZER_HEAP_BYTES: u64 = 1 << 30;

/// Runs the subcommand that this process was started as, if it is hidden. `main` calls it first.
/// `localize` is the work of a localizer, and is called once that has given up root. `upload` is
/// that of an uploader, which never has it.
pub fn run_hidden_subcommand(
    localize: fn() -> io::Result<()>,
    upload: fn() -> io::Result<()>,
) -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    let (name, argument) =
        (arguments.next()?.into_string().ok()?, arguments.next()?.into_string().ok()?);
    let run: &dyn Fn(&str) -> io::Result<()> = match name.as_str() {
        HELPER => &|argument| server::run(serde_json::from_str(argument)?),
        FORK_SERVER => &|argument| fork_server::run(&serde_json::from_str(argument)?),
        RELAY => &|_| docker::relay(),
        SUPERVISOR => &|_| supervisor::run(),
        LOCALIZER => &move |argument| {
            confine_localizer(serde_json::from_str(argument)?).and_then(|()| localize())
        },
        UPLOADER => &move |_| {
            // The next daemon repeats the upload, and the two must not write the same file.
            set_parent_process_death_signal(Some(Signal::KILL))?;
            confine_localizer(None).and_then(|()| upload())
        },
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

/// Limits this process's memory, and gives up root for `account`.
fn confine_localizer(account: Option<User>) -> io::Result<()> {
    let inherited = getrlimit(Resource::Data).maximum.unwrap_or(u64::MAX);
    let limit = Some(MAX_LOCALIZER_HEAP_BYTES.min(inherited));
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?;
    creel_linux::spawn::become_killable()?;
    account.as_ref().map_or(Ok(()), User::assume)
}
