//! Builds the targets of `fuzz/` with coverage counters, and runs each under libFuzzer.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use creel_testkit::workspace;

use crate::cargo;

const TARGET_VARIABLE: &str = "CREEL_FUZZ_TARGET";

#[derive(clap::Args)]
pub struct Args {
    /// How long each target runs
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Names of targets [default: all]
    targets: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let build = [
        "build",
        "--profile=quick",
        "--workspace",
        "--example=fuzzer",
        "--features=creel-fuzz/libfuzzer",
    ];
    let instrument = [("RUSTC_WORKSPACE_WRAPPER", workspace().join("fuzz/instrument"))];
    let fuzzer = cargo::binary(&cargo::build_with(&build, &instrument)?, "fuzzer")?;

    let listed = Command::new(&fuzzer).env_remove(TARGET_VARIABLE).output()?.stdout;
    let known: Vec<_> = String::from_utf8(listed)?.lines().map(str::to_owned).collect();
    for target in &args.targets {
        ensure!(known.contains(target), "{target} is not one of {}", known.join(", "));
    }
    let mut findings = 0;
    for target in if args.targets.is_empty() { &known } else { &args.targets } {
        findings += usize::from(!survives(&fuzzer, target, args.seconds)?);
    }
    ensure!(findings == 0, "{findings} of the targets failed");
    Ok(())
}

/// The corpus stays, so that the next run starts where this one ends.
fn survives(fuzzer: &Path, target: &str, seconds: u32) -> Result<bool> {
    let folder = workspace().join("target/fuzz").join(target);
    fs::create_dir_all(folder.join("corpus")).with_context(|| format!("cannot make {folder:?}"))?;
    let log = folder.join("log");
    let mut command = Command::new(fuzzer);
    command.env(TARGET_VARIABLE, target).env("TMPDIR", &folder).current_dir(&folder);
    command.args(["corpus", "-max_len=8192", "-timeout=60", &format!("-max_total_time={seconds}")]);
    let survived = command.stderr(File::create(&log)?).status()?.success();
    match survived {
        true => println!("{target}: {}", fs::read_to_string(&log)?.lines().last().unwrap_or("")),
        false => println!("{target}: FAILED; see {}, and the input beside it", log.display()),
    }
    Ok(survived)
}
