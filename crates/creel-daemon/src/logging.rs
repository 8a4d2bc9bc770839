//! The daemon's log, on standard error.

use std::io::IsTerminal;
use std::sync::OnceLock;

use anyhow::Result;
use creel_model::Settings;
use creel_model::events::{Event, Severity};
use creel_model::settings::keys::daemon::{LOG_FORMAT, LOG_LEVEL, LogFormat};
use serde_json::json;
use tracing::Level;
use tracing::field::display;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::log_writer::LogWriter;

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn start(settings: &Settings) -> Result<()> {
    let (level, format) = (settings.get(&LOG_LEVEL)?, settings.get(&LOG_FORMAT)?);
    let level: Level = level.parse().map_err(|_| {
        settings.invalid(&LOG_LEVEL, format!("{level:?} is not error, warn, info, debug or trace"))
    })?;
    let log = tracing_subscriber::fmt()
        .with_writer(|| LogWriter)
        .with_target(false)
        .with_max_level(level)
        // A closed or full log must not take the daemon with it.
        .log_internal_errors(false);
    // Raft logs each message, and each failed one as an error. The master says what they amount to.
    let of_raft = if level == Level::TRACE { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets = Targets::new().with_default(level).with_target("openraft", of_raft);
    let has_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match FORMAT.get_or_init(|| format) {
        LogFormat::Text => log.with_ansi(has_colour).finish().with(targets).init(),
        LogFormat::Json => log.json().flatten_event(true).finish().with(targets).init(),
    }
    Ok(())
}

/// Logs an event. Its sentence names its subject, so only a JSON log gets the ids as fields too.
pub fn log(event: &Event) {
    let in_json = Some(event).filter(|_| FORMAT.get() == Some(&LogFormat::Json));
    let subject = in_json.map(|event| event.describe().subject());
    let application = subject.and_then(|it| it.application()).map(display);
    let container = subject.and_then(|it| it.container()).map(display);
    let kind = in_json.and_then(kind_of);
    match event.describe().severity() {
        Severity::Detail => tracing::debug!(kind, application, container, "{event}"),
        Severity::Notice => tracing::info!(kind, application, container, "{event}"),
        Severity::Warning => tracing::warn!(kind, application, container, "{event}"),
    }
}

/// Such as `container.finished`.
fn kind_of(event: &Event) -> Option<String> {
    let data = json!(event);
    let (area, fields) = data.as_object()?.iter().next()?;
    Some(format!("{area}.{}", fields["kind"].as_str()?))
}
