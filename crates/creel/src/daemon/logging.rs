//! The daemon's log, on standard error.

use std::io::IsTerminal;

use anyhow::Result;
use creel_model::Settings;
use creel_model::settings::keys::daemon::LOG_LEVEL;
use tracing::Level;

pub fn start(settings: &Settings) -> Result<()> {
    let level = settings.get(&LOG_LEVEL)?;
    let level: Level = level.parse().map_err(|_| {
        settings.invalid(&LOG_LEVEL, format!("{level:?} is not error, warn, info, debug or trace"))
    })?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .with_max_level(level)
        // A closed or full log must not take the daemon with it.
        .log_internal_errors(false)
        .init();
    Ok(())
}
