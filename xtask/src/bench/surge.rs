//! What is lost when all containers grow at once during a heavy push, under one budget or two fixed ones.
//!
//! The peer is two fixed budgets on a node that is overcommitted by hand, where creel still evicts for
//! the containers' own total. The floor is two that fit the machine, and run half as many containers.

use anyhow::Result;
use creel_testkit::budget::surge::{self, Arrangement, Outcome};

use super::{Benchmark, Figure};

pub const BENCHMARK: Benchmark =
    Benchmark { figures: &["surge_evictions", "surge_other_kills", "surge_cpu_lost"], run };

const ROUNDS: usize = 3;
const RIVALS: [Arrangement; 3] =
    [Arrangement::OneBudget, Arrangement::FixedAndOvercommitted, Arrangement::FixedAndSafe];

fn run() -> Result<Vec<Figure>> {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| RIVALS.map(run_once)).collect();
    let figure = |name, unit, measure: fn(&Outcome) -> Option<f64>| {
        let samples =
            |rival: usize| rounds.iter().filter_map(|round| measure(&round[rival])).collect();
        Figure { name, unit, creel: samples(0), peer: samples(1), floor: samples(2) }
    };
    Ok(vec![
        figure("surge_evictions", "containers", |outcome| Some(outcome.evicted as f64)),
        figure("surge_other_kills", "processes", |outcome| Some(outcome.failures.len() as f64)),
        // A job that never finished has lost everything, which is no such figure.
        figure("surge_cpu_lost", "CPU seconds", |outcome| {
            outcome.duration.map(|_| outcome.cpu_seconds_lost)
        }),
    ])
}

fn run_once(arrangement: Arrangement) -> Outcome {
    let outcome = surge::run(arrangement);
    let Outcome { running, evicted, failures, cpu_seconds_lost, duration, shuffled, log } =
        &outcome;
    let shuffled =
        shuffled.clone().map_or_else(|fault| fault, |bytes| format!("{} MB", bytes >> 20));
    let end = duration.map_or("never finished".to_owned(), |took| {
        format!("{cpu_seconds_lost:.1} CPU seconds lost, finished in {took:.1?}")
    });
    println!("{arrangement:?}: {running} running, {evicted} evicted, {end}; shuffled: {shuffled}");
    let steps = log.lines().filter(|line| line.contains("in use, the node starts"));
    let failures = failures.iter().filter_map(|failure| failure.lines().next());
    steps.chain(failures).for_each(|line| println!("  {line}"));
    outcome
}
