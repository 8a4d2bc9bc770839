//! One small program in place of YARN's NodeManager and Celeborn's shuffle worker.

mod commands;
mod daemon;
mod output;
mod preflight;
mod settings;

use std::process::ExitCode;

fn main() -> ExitCode {
    commands::execute().unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::FAILURE
    })
}
