//! Every published figure. A benchmark is one file here, and one line in [`BENCHMARKS`].

mod enforcement;
mod figure;
mod overcommit;
mod overload;
mod placement;
mod recovery;
mod shuffle_paths;
mod surge;
mod up_ready;
mod writers;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use creel_testkit::creel;

use self::figure::{Figure, in_turn};
use crate::cargo;

const BENCHMARKS: &[Benchmark] = &[
    up_ready::BENCHMARK,
    enforcement::BENCHMARK,
    placement::BENCHMARK,
    shuffle_paths::BENCHMARK,
    overcommit::WASTEFUL,
    overcommit::HONEST,
    overcommit::CPU_BOUND,
    surge::BENCHMARK,
    overload::BENCHMARK,
    recovery::BENCHMARK,
];

/// Figures that share their set-up.
struct Benchmark {
    figures: &'static [&'static str],
    run: fn() -> Result<Vec<Figure>>,
}

#[derive(clap::Args)]
pub struct Args {
    /// Also write the figures to FILE
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Use the quick build. This tries a benchmark out, but its figures mean nothing
    #[arg(long)]
    unoptimized: bool,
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

    let wanted = |name: &&str| args.names.is_empty() || args.names.iter().any(|ours| ours == name);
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
