//! Every published figure. A benchmark is one file here, and one line in [`BENCHMARKS`].

mod collectors;
mod enforcement;
mod failover;
mod figure;
mod fleet;
mod history;
mod hung_disk;
mod log_reading;
mod long_application;
mod node;
mod overcommit;
mod overload;
mod placement;
mod recovery;
mod resident;
mod shuffle;
mod shuffle_paths;
mod slots;
mod spark_jobs;
mod surge;
mod up_ready;
mod usage;
mod writers;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use creel_testkit::{creel, java};

use self::figure::{Figure, in_turn};
use crate::cargo;

const BENCHMARKS: &[Benchmark] = &[
    up_ready::BENCHMARK,
    node::IDLE,
    node::IDLE_SECURE,
    node::LAUNCH,
    node::LOCALIZATION,
    node::SERVICES,
    node::UPKEEP,
    history::BENCHMARK,
    hung_disk::BENCHMARK,
    long_application::BENCHMARK,
    log_reading::BENCHMARK,
    spark_jobs::FIRST_JOB,
    spark_jobs::TPCH_TIME,
    enforcement::BENCHMARK,
    shuffle::BENCHMARK,
    shuffle::tls::BENCHMARK,
    shuffle::cold::BENCHMARK,
    slots::BENCHMARK,
    failover::BENCHMARK,
    fleet::BENCHMARK,
    placement::BENCHMARK,
    shuffle_paths::BENCHMARK,
    overcommit::SORTS,
    overcommit::INTERACTIVE,
    overcommit::TPCH,
    overcommit::CACHED,
    collectors::BENCHMARK,
    surge::BENCHMARK,
    overload::BENCHMARK,
    recovery::BENCHMARK,
];

static ARGS: OnceLock<Args> = OnceLock::new();

/// Lets a benchmark with many figures leave out those that nobody asked for.
fn is_wanted(figure: &str) -> bool {
    ARGS.get()
        .is_none_or(|args| args.names.is_empty() || args.names.iter().any(|name| name == figure))
}

fn most_rounds() -> usize {
    ARGS.get().and_then(|args| args.rounds).unwrap_or(usize::MAX)
}

/// Where Celeborn's servers are.
fn celeborn_home() -> Option<PathBuf> {
    let home = env::var_os("CELEBORN_HOME").map(PathBuf::from);
    if home.is_none() {
        eprintln!("The peer is missing: CELEBORN_HOME names no installation of Celeborn");
    }
    home
}

/// Figures that share their set-up.
struct Benchmark {
    figures: &'static [&'static str],
    run: fn() -> Result<Vec<Figure>>,
}

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Also write the figures to FILE
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Use the quick build. This tries a benchmark out, but its figures mean nothing
    #[arg(long)]
    unoptimized: bool,
    /// Take at most N samples of each figure, for a quick look
    #[arg(long, value_name = "N")]
    rounds: Option<usize>,
    /// The figures to measure [default: all]
    names: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let known: Vec<_> =
        BENCHMARKS.iter().flat_map(|benchmark| benchmark.figures).copied().collect();
    for name in &args.names {
        ensure!(known.contains(&name.as_str()), "no figure {name}; there are {}", known.join(", "));
    }
    if cfg!(debug_assertions) {
        let profile = if args.unoptimized { "dev" } else { "release" };
        let programs = cargo::build(&["build", "--workspace", "--profile", profile])?;
        if !args.unoptimized {
            // The loads and the floors run in this program, so it must be optimized too.
            let mut optimized = Command::new(cargo::binary(&programs, "xtask")?);
            return Err(optimized.args(env::args_os().skip(1)).exec().into());
        }
    }
    creel::use_binary(env::current_exe()?.with_file_name("creel"));
    java::use_full_speed();
    ARGS.get_or_init(|| args.clone());

    let wanted = |name: &&str| is_wanted(name);
    let mut figures = Vec::new();
    for benchmark in BENCHMARKS.iter().filter(|benchmark| benchmark.figures.iter().any(wanted)) {
        let measured = (benchmark.run)().with_context(|| benchmark.figures.join(", "))?;
        measured.iter().for_each(|figure| println!("{figure}"));
        figures.extend(measured);
        if let Some(path) = &args.json {
            let json = Vec::from_iter(figures.iter().map(Figure::to_json));
            fs::write(path, serde_json::to_vec_pretty(&json)?)
                .with_context(|| format!("cannot write {path:?}"))?;
        }
    }
    Ok(())
}
