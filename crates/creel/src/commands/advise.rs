//! `creel advise`.

use std::fmt::Display;

use anyhow::{Context, Result, ensure};
use creel_history::advice::after;
use creel_history::advice::before::{self, Forecast, Request};
use creel_model::settings::keys::scheduler::MINIMUM_MEMORY;
use creel_model::settings::{FromSetting, Megabytes, Source};
use creel_model::{Program, Resources};
use serde::Serialize;

use super::finder::{Finder, Wanted};
use crate::output;

const HADOOP_MINIMUM_MB: u64 = 1024;

/// Says what a request will be granted, or what a finished application should ask for next time
#[derive(clap::Args)]
#[command(after_help = "Examples:
  creel advise --memory 1536
  creel advise --conf /etc/hadoop/conf -D spark.executor.memory=8g
  creel advise --conf /etc/hadoop/conf --conf spark-defaults.conf
  creel advise application_1700000000000_0001")]
pub struct Args {
    /// A job or a container that has run [default: the request in the settings, or else the last job]
    #[arg(conflicts_with = "memory")]
    id: Option<Wanted>,
    /// A request of this size. A bare number counts megabytes
    #[arg(long, value_name = "SIZE", value_parser = Megabytes::from_setting)]
    memory: Option<Megabytes>,
    /// The vcores of that request
    #[arg(long, value_name = "N", default_value_t = 1, requires = "memory")]
    vcores: u32,
    /// The heap of that request
    #[arg(long, value_name = "SIZE", requires = "memory", value_parser = Megabytes::from_setting)]
    heap: Option<Megabytes>,
    #[command(flatten)]
    finder: Finder,
    /// Prints the advice as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<()> {
    let forecasts = if args.id.is_none() { forecasts(&args)? } else { Vec::new() };
    if !forecasts.is_empty() {
        return print(&forecasts, args.json);
    }
    let found = args.finder.find(args.id.as_ref());
    let (id, story) = match args.id {
        Some(_) => found?,
        None => found.context("give an id, --memory, or a key such as -D spark.executor.memory=4g or -D mapreduce.map.memory.mb=2048")?,
    };
    let advice = after::advise(&story);
    ensure!(!advice.is_empty(), "no container of {id} has been measured");
    print(&advice, args.json)
}

fn forecasts(args: &Args) -> Result<Vec<Forecast>> {
    let mut settings = args.finder.sources.load(&args.finder.dir.path()?)?;
    if !settings.is_set(&MINIMUM_MEMORY) {
        settings.set(MINIMUM_MEMORY.key(), HADOOP_MINIMUM_MB, Source::Derived);
    }
    let requests = match args.memory {
        Some(Megabytes(memory_mb)) => {
            let (size, heap_mb) =
                (Resources::new(memory_mb, args.vcores), args.heap.map(|heap| heap.0));
            vec![Request { program: Program::Other, size, heap_mb, overhead_mb: None }]
        }
        None => before::requests(&settings)?,
    };
    requests.into_iter().map(|request| before::forecast(&settings, request)).collect()
}

fn print(items: &[impl Display + Serialize], json: bool) -> Result<()> {
    if json {
        return output::print_json(&items);
    }
    output::print(&items.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}
