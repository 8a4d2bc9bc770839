//! One small program in place of YARN's NodeManager and Celeborn's shuffle worker.

mod commands;
mod fleet;
mod output;
mod progress;

use std::process::ExitCode;

fn main() -> ExitCode {
    let (localize, upload) =
        (creel_containers::run_localizer, creel_yarn::aggregation::run_uploader);
    if let Some(code) = creel_helper::run_hidden_subcommand(localize, upload) {
        return code;
    }
    commands::execute().unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::FAILURE
    })
}
