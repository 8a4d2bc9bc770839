//! `creel check`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::daemon::RolesArg;
use crate::daemon::state_dir::DirArg;
use crate::output;
use crate::preflight::{self, Judged, Support};
use crate::settings::Sources;

/// Says what `creel node` would make of these settings and this machine
#[derive(clap::Args)]
#[command(after_help = "Example:\n  creel check --conf /etc/hadoop/conf --launch")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    dir: DirArg,
    #[command(flatten)]
    roles: RolesArg,
    /// Prints the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    /// Whether the node would start.
    ok: bool,
    settings: Vec<Judged>,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let dir = args.dir.path()?;
    let settings = args.sources.load(&dir)?;
    let roles = args.roles.resolve(&settings);
    let judged = preflight::judge(&settings, roles);
    let ok = judged.iter().all(|setting| setting.support != Support::Refused);
    let report = Report { ok, settings: judged };
    if args.json { output::print_json(&report) } else { output::print(&describe(&report)) }?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(report: &Report) -> String {
    let mut settings: Vec<_> = report.settings.iter().collect();
    settings.sort_by_key(|setting| (setting.support, setting.is_missed()));
    let rows = settings.into_iter().map(|setting| {
        let note = setting.note.iter().map(|note| format!(": {note}")).collect::<String>();
        let assignment = format!("{} = {}", setting.key, setting.value.trim());
        [setting.support.to_string(), assignment, format!("{}{note}", setting.source)]
    });
    let verdict = if report.ok { "would start" } else { "would refuse to start" };
    format!("{}\ncreel node {verdict}.\n", output::table(rows))
}
