//! Gives a process one job's tokens, and no other way to prove who it is.
//!
//! HDFS's client takes tokens only from the file that its environment names, so each application's
//! work on HDFS needs a process of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command};

use creel_linux::user::User;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::subcommand;

pub const NO_TOKENS: &[u8] = b"HDTS\0\0\0";

/// A token file that never reaches a disk. It becomes the process's standard input.
pub fn in_memory(tokens: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("tokens", MemfdFlags::CLOEXEC)?);
    // Java's client cannot read an empty file.
    file.write_all(if tokens.is_empty() { NO_TOKENS } else { tokens }).map(|()| file)
}

/// Starts the process that uploads one application's logs, with `socket` as its standard output.
/// It has the caller's account, unless root names `account`. It is killed if the calling thread ends first.
pub fn start_uploader(
    user: &str,
    tokens: &[u8],
    socket: OwnedFd,
    account: Option<&User>,
) -> io::Result<Child> {
    let mut command = subcommand::command(Path::new("/proc/self/exe"), subcommand::UPLOADER, &())?;
    account.inspect(|account| account.assume_in(&mut command));
    act_for(user, &mut command).stdin(in_memory(tokens)?).stdout(socket).spawn()
}

pub(crate) fn act_for<'a>(user: &str, command: &'a mut Command) -> &'a mut Command {
    command
        .env("HADOOP_USER_NAME", user)
        .env("HADOOP_TOKEN_FILE_LOCATION", "/proc/self/fd/0")
        // Kerberos would otherwise look for the account's own tickets and keys.
        .env("KRB5CCNAME", "MEMORY:none")
        .env("KRB5_CLIENT_KTNAME", "MEMORY:none")
}
