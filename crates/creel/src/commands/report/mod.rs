//! `creel report`.

mod figures;
mod rendering;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use creel_history::usage::{self, Usage};
use creel_linux::machine::epoch_ms;
use creel_model::Settings;
use creel_settings::Sources;
use serde_json::Value;

use self::figures::{Launches, Report};
use super::arguments::DirArg;
use super::finder;
use crate::fleet::{self, FEW, Fleet, QUICK, SLOW};
use crate::output;

const NODE_METRICS: &str = "/jmx?qry=Hadoop:service=NodeManager,name=NodeManagerMetrics";

/// Adds up granted against used memory, and failures by their cause
///
/// With --conf it asks every node of that cluster, and compares creel's with Hadoop's own.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  creel report --since 24h --conf /etc/hadoop/conf --html report.html"
)]
pub struct Args {
    /// How far back it looks, as far as the nodes' histories reach
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
    since: Duration,
    #[command(flatten)]
    dir: DirArg,
    #[command(flatten)]
    sources: Sources,
    /// Also writes one page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Prints every row as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<()> {
    let (dir, since_ms) = (
        args.dir.path()?,
        epoch_ms().saturating_sub(args.since.as_millis().try_into().unwrap_or(u64::MAX)),
    );
    let report = match fleet::is_named(&args.sources) {
        true => fleet::block_on(gather(&args.sources.load(&dir)?, since_ms))?,
        false => Report::of(usage::read(&mut finder::history(&dir), since_ms)?, &[]),
    };
    let period = humantime::format_duration(args.since).to_string();
    if let Some(file) = &args.html {
        fs::write(file, rendering::html(&report, &period))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    if args.json {
        output::print_json(&report)
    } else {
        output::print(&output::harmless(&rendering::text(&report, &period)))
    }
}

async fn gather(settings: &Settings, since_ms: u64) -> Result<Report> {
    let fleet = Fleet::list(settings).await?;
    let (nodes, path) = (fleet.addresses(), format!("/api/usage?since_ms={since_ms}"));
    let ask = async |node: &String| {
        let usage = match fleet.pages.get::<Usage>(node, &path, SLOW).await {
            Err(error) if fleet::is_missing_page(&error) => None,
            usage => Some(usage?),
        };
        anyhow::Ok((usage, fleet.pages.get::<Value>(node, NODE_METRICS, QUICK).await))
    };
    let (mut all, mut silent) = (Usage::new(), Vec::new());
    let (mut creel, mut java) = (Launches::default(), Launches::default());
    fleet::ask_all(&nodes, FEW, ask, |_, answer| match answer {
        Ok((usage, metrics)) => {
            match metrics {
                Ok(metrics) => {
                    if usage.is_some() { &mut creel } else { &mut java }.add(&metrics["beans"][0])
                }
                Err(error) => silent.push(format!("{error:#}")),
            }
            usage.into_iter().flatten().for_each(|(id, it)| all.entry(id).or_default().merge(it));
        }
        Err(error) => silent.push(format!("{error:#}")),
    })
    .await;
    fleet::name_silent(&silent, nodes.len());
    Ok(Report {
        creel: Some(creel),
        java: Some(java),
        silent,
        ..Report::of(all, &fleet.applications().await?)
    })
}
