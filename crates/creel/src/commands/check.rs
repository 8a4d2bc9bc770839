//! `creel check`.

use std::process::ExitCode;

use anyhow::Result;
use creel_daemon::preflight::machine::{self, Finding, Outcome};
use creel_daemon::preflight::{self, Effect, JudgedSetting, Support, login, trust};
use creel_settings::Sources;
use serde::Serialize;

use super::arguments::{DirArg, RolesArg};
use crate::output;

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
    /// Also runs one real container, as a job would
    #[arg(long)]
    launch: bool,
    /// Lists every key and every check, and not only those that need attention
    #[arg(long)]
    all: bool,
    /// Prints the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    /// Whether the node would start, and could log in.
    ok: bool,
    settings: Vec<JudgedSetting>,
    checks: Vec<Finding>,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let dir = args.dir.path()?;
    let settings = args.sources.load(&dir)?;
    let roles = args.roles.resolve(&settings);
    let judged = preflight::judge(&settings, roles);
    let admitted = judged.iter().all(|setting| setting.support != Support::Refused);
    // The machine is judged by the settings, so those must be sound first.
    let checks = match admitted {
        true => machine::inspect(&settings, &dir, roles, args.launch),
        false => trust::files(&settings),
    };
    let ok = admitted && checks.iter().all(|finding| finding.outcome != Outcome::Error);
    let report = Report { ok, settings: judged, checks };
    if args.json {
        output::print_json(&report)
    } else {
        output::print(&describe(&report, args.all))
    }?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(Report { ok, settings, checks }: &Report, shows_all: bool) -> String {
    let mut settings = Vec::from_iter(settings);
    settings.sort_by_key(|it| (it.support != Support::Refused, it.effect.is_none(), it.effect));
    let needs_attention =
        |it: &JudgedSetting| it.is_missed() || it.effect.is_none() && it.note.is_some();
    let (urgent, rest): (Vec<&JudgedSetting>, Vec<_>) =
        settings.iter().partition(|it| needs_attention(it));
    let (faults, sound): (Vec<_>, Vec<_>) = checks.iter().partition(|it| it.outcome != Outcome::Ok);
    let findings = |findings: &[&Finding]| {
        creel_model::table(findings.iter().map(|Finding { check, outcome, detail }| {
            [format!("{outcome:?}").to_lowercase(), check.to_string(), detail.clone()]
        }))
    };
    let row = |it: &&JudgedSetting| {
        let note = String::from_iter(it.note.iter().map(|note| format!(": {note}")));
        [
            label(it).to_owned(),
            format!("{} = {}", it.key, it.value.trim()),
            format!("{}{note}", it.source),
        ]
    };
    let urgent_lines = urgent.iter().map(|it| {
        format!(
            "{}: {} ({})\n  {}\n",
            label(it),
            it.key,
            it.source,
            it.note.as_deref().unwrap_or_default()
        )
    });
    let mut parts = vec![String::from_iter(urgent_lines), findings(&faults)];
    if shows_all {
        parts.extend([creel_model::table(rest.iter().map(row)), findings(&sound)]);
    } else {
        let [honoured, unneeded, foreign] = ["honoured", "not needed", "other program's"]
            .map(|name| rest.iter().filter(|it| label(it) == name).count());
        parts.push(format!(
            "{honoured} keys are honoured, {unneeded} are not needed and {foreign} are other programs'. {} checks pass. --all lists them.\n",
            sound.len()
        ));
    }

    let errors = checks.iter().filter(|finding| finding.outcome == Outcome::Error);
    let verdict = match Vec::from_iter(errors.map(|finding| finding.check))[..] {
        [] if *ok => "would start",
        [login::CHECK] => "would fail to log in",
        _ => "would refuse to start",
    };
    let lost = Vec::from_iter(urgent.iter().filter(|it| it.is_missed()).map(|it| it.key.as_str()));
    let losses = if lost.is_empty() {
        String::new()
    } else {
        format!(", and loses what these ask for: {}", lost.join(", "))
    };
    parts.push(format!("creel node {verdict}{losses}.\n"));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn label(setting: &JudgedSetting) -> &'static str {
    match (setting.support, setting.effect) {
        (Support::Refused, _) => "refused",
        (_, Some(Effect::Lost)) => "lost",
        (_, Some(Effect::NotNeeded)) => "not needed",
        (_, Some(Effect::OtherProgram)) => "other program's",
        (_, None) => "honoured",
    }
}
