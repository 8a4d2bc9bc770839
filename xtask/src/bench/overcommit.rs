//! The work that real containers get done with the budget on, beside the same node at a fixed size.
//!
//! Time runs 60 times faster than in a cluster: a container works for 5 to 15 seconds instead of
//! minutes, and the budget's time constants are a sixtieth of their defaults.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use creel_model::{ContainerId, ExitStatus};
use creel_testkit::budget::{GRANT_MB, Task, Tenants, with_shuffle};
use creel_testkit::scripted::ScriptedNode;
use creel_testkit::shuffle::Master;

use super::{Benchmark, Figure};

pub const WASTEFUL: Benchmark = Benchmark {
    figures: &["overcommit_wasteful", "overcommit_evicted"],
    run: || {
        let load = Load { percent_used: 30..=60, rounds: 20..=60, busy_ms: 0, pause_ms: 250 };
        let (work, creel) = compare("overcommit_wasteful", &load)?;
        let unit = "% of containers";
        Ok(vec![work, Figure { name: "overcommit_evicted", unit, creel, ..Figure::default() }])
    },
};
pub const HONEST: Benchmark = Benchmark {
    figures: &["overcommit_honest"],
    run: || {
        let load = Load { percent_used: 90..=100, rounds: 20..=60, busy_ms: 0, pause_ms: 250 };
        Ok(vec![compare("overcommit_honest", &load)?.0])
    },
};
pub const CPU_BOUND: Benchmark = Benchmark {
    figures: &["overcommit_cpu_bound"],
    run: || {
        // A full node's containers then take as long as the others, on any number of cores.
        let busy_ms = 250 * u64::from(creel_linux::machine::cpus()) * GRANT_MB / OWN_SIZE_MB;
        let load = Load { percent_used: 30..=60, rounds: 20..=60, busy_ms, pause_ms: 0 };
        Ok(vec![compare("overcommit_cpu_bound", &load)?.0])
    },
};

const MACHINE_BYTES: u64 = 4 << 30;
/// The most containers that fit the machine less its reserve, and so the best safe fixed size.
const OWN_SIZE_MB: u64 = 28 * GRANT_MB;
const SETTLING: Duration = Duration::from_secs(7);
const WINDOW: Duration = Duration::from_secs(12);
const SCHEDULING_INTERVAL: Duration = Duration::from_millis(10);
/// Each gives one round, in which both sides get the same containers.
const SEEDS: [u64; 3] = [1, 2, 3];

struct Load {
    percent_used: RangeInclusive<u64>,
    rounds: RangeInclusive<u64>,
    busy_ms: u64,
    pause_ms: u64,
}

/// The work with and without the budget, and the percentage of containers that it evicted.
fn compare(name: &'static str, load: &Load) -> Result<(Figure, Vec<f64>)> {
    let mut work = Figure { name, unit: "rounds of work a second", ..Figure::default() };
    let mut evicted_percent = Vec::new();
    for seed in SEEDS {
        for mode in if seed % 2 == 0 { ["off", "on"] } else { ["on", "off"] } {
            let measured = measure(load, mode, seed)?;
            let samples = if mode == "on" { &mut work.creel } else { &mut work.peer };
            samples.push(measured.rounds_per_second);
            evicted_percent.extend((mode == "on").then_some(measured.evicted_percent));
        }
    }
    Ok((work, evicted_percent))
}

struct Measured {
    rounds_per_second: f64,
    evicted_percent: f64,
}

/// Counts the rounds done within the window, but none of a container that was evicted.
fn measure(load: &Load, mode: &str, seed: u64) -> Result<Measured> {
    let master = Master::start();
    let node = with_shuffle(ScriptedNode::plan(), &master, "100m")
        .hard_memory_limit(MACHINE_BYTES)
        .set("yarn.nodemanager.resource.memory-mb", OWN_SIZE_MB)
        .set("yarn.nodemanager.resource.cpu-vcores", OWN_SIZE_MB / GRANT_MB)
        .set("creel.budget.mode", mode)
        .set("creel.budget.growth-interval", "500ms")
        .set("creel.budget.warm-up", "1s")
        .set("creel.budget.max-queue-wait", "2s")
        .start();
    let mut run = Run {
        load,
        tenants: Tenants::on(node),
        random: fastrand::Rng::with_seed(seed),
        launched: Vec::new(),
        evicted: Vec::new(),
        handed_back: 0,
    };
    run.schedule_for(SETTLING)?;
    let (before, started) = (run.rounds(), Instant::now());
    run.schedule_for(WINDOW)?;
    let (after, took) = (run.rounds(), started.elapsed());

    let kept = after.iter().filter(|(id, _)| !run.evicted.contains(id));
    let rounds: usize = kept.map(|(id, rounds)| rounds - before.get(id).unwrap_or(&0)).sum();
    let Run { tenants, launched, evicted, handed_back, .. } = run;
    let (launched, evicted) = (launched.len(), evicted.len());
    let log = tenants.node.creel.process.log();
    let sizes =
        log.lines().filter_map(|line| line.split_once("% of its own")?.0.rsplit(' ').next());
    let rounds_per_second = rounds as f64 / took.as_secs_f64();
    println!(
        "budget {mode}: {rounds_per_second:.1} rounds a second, {launched} containers, {evicted} evicted, {handed_back} handed back; \
         sizes in percent: 100 {}",
        sizes.collect::<Vec<_>>().join(" ")
    );
    Ok(Measured {
        rounds_per_second,
        evicted_percent: 100.0 * evicted as f64 / (launched - handed_back) as f64,
    })
}

struct Run<'a> {
    load: &'a Load,
    tenants: Tenants,
    random: fastrand::Rng,
    launched: Vec<ContainerId>,
    evicted: Vec<ContainerId>,
    handed_back: usize,
}

impl Run<'_> {
    /// A scheduler with an endless backlog.
    fn schedule_for(&mut self, time: Duration) -> Result<()> {
        let end = Instant::now() + time;
        while Instant::now() < end {
            for (_, status) in
                self.tenants.take_ended().into_iter().filter(|it| it.1.exit_status != 0)
            {
                ensure!(status.exit_status == ExitStatus::PREEMPTED.0, "{}", status.diagnostics);
                if status.diagnostics.contains("handed back") {
                    self.handed_back += 1;
                } else {
                    self.evicted.push(status.id.into());
                }
            }
            if self.tenants.has_room() {
                let task = self.draw();
                self.launched.push(self.tenants.launch(task));
            } else {
                thread::sleep(SCHEDULING_INTERVAL);
            }
        }
        Ok(())
    }

    fn draw(&mut self) -> Task {
        let Load { percent_used, rounds, busy_ms, pause_ms } = self.load;
        let used_mb = (GRANT_MB * self.random.u64(percent_used.clone())).div_ceil(100);
        Task {
            used_mb: used_mb.min(Task::FULL_MB),
            rounds: self.random.u64(rounds.clone()),
            busy_ms: *busy_ms,
            pause_ms: *pause_ms,
            ..Task::default()
        }
    }

    fn rounds(&self) -> BTreeMap<ContainerId, usize> {
        self.launched.iter().map(|id| (*id, self.tenants.progress(*id).rounds)).collect()
    }
}
