//! From starting `creel up -- CMD` on an empty folder until CMD runs, and so may submit a job.

use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use creel_testkit::{Scratch, creel};

use super::{Benchmark, Figure, in_turn};

pub const BENCHMARK: Benchmark = Benchmark { figures: &["up_ready"], run };

const ROUNDS: usize = 21;
const CLOCK: [&str; 2] = ["date", "+%s.%N"];

fn run() -> Result<Vec<Figure>> {
    let mut under_creel = || {
        let folder = Scratch::new();
        time_until_clock(
            creel::command(["up", "--dir"]).arg(folder.join("up")).arg("--").args(CLOCK),
        )
    };
    let mut alone = || time_until_clock(Command::new(CLOCK[0]).arg(CLOCK[1]));
    let [creel, floor] = in_turn(ROUNDS, [&mut under_creel, &mut alone])?;
    Ok(vec![Figure { name: "up_ready", unit: "ms", creel, floor, ..Figure::default() }])
}

fn time_until_clock(command: &mut Command) -> Result<f64> {
    let start = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let read: f64 = str::from_utf8(&output.stdout)?.trim().parse()?;
    Ok((read - start) * 1e3)
}
