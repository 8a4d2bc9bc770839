//! What commands print.

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// Writes to standard output. A reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// A remark on standard error, which may be closed. It may quote a job.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "creel: {}", harmless(text));
}

pub fn complain(error: &anyhow::Error) {
    // Some errors repeat their cause in their own text.
    let causes = error.chain().map(ToString::to_string);
    let text =
        causes.reduce(|all, cause| if all.contains(&cause) { all } else { all + ": " + &cause });
    remark(&text.unwrap_or_default());
}

/// Text from a job, without the control characters by which it could steer a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{FFFD}")
}

/// A time as the daemon's log spells it, in UTC.
pub fn clock(epoch_ms: u64) -> String {
    /// The end of the year 9999, after which `humantime` fails.
    const LATEST_MS: u64 = 253_402_300_799_999;
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(epoch_ms.min(LATEST_MS));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// Rows in aligned columns. Cells may hold text from jobs, so no control character passes.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    /// One very long cell must not push its whole column aside.
    const MAX_WIDTH: usize = 72;
    let printable = |cell: String| cell.replace(char::is_control, " ");
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(printable)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.filter(|width| *width <= MAX_WIDTH).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
