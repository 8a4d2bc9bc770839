//! From a start request, made by Hadoop's `NMClient`, to the first instruction of the command.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use creel_testkit::{Enclosure, Scratch};

use super::rig::{Launched, Rig};
use crate::bench::figure::percentile;
use crate::bench::{Figure, in_turn, most_rounds};

const ROUNDS: usize = 10;
const LAUNCHES_PER_ROUND: usize = 20;
/// For each round that follows. The NodeManager and the client need them to compile their code.
const WARM_UP_LAUNCHES: usize = 40;
/// Long enough for a launch, so that waiting for it costs it nothing.
const PAUSE: Duration = Duration::from_millis(40);
/// The NodeManager goes on signalling a container for a quarter of a second after its end.
const REST: Duration = Duration::from_millis(400);

pub fn run() -> Result<Vec<Figure>> {
    let rounds = ROUNDS.min(most_rounds());
    let rig = Rig::start(rounds * WARM_UP_LAUNCHES + (rounds + 1) * LAUNCHES_PER_ROUND)?;
    let (node, busy, java, enclosure) = (rig.creel(), rig.creel(), rig.java(), Enclosure::new());
    rig.fill(3)?;
    // A node without containers must first start the process that supervisors are forked from.
    rig.launch(busy.port, "exec sleep 900")?.latency_ms();
    for port in [node.port, java.port].repeat(rounds * WARM_UP_LAUNCHES) {
        rig.launch(port, "")?.latency_ms();
    }

    let marks = Scratch::new();
    let samples = in_turn(
        rounds,
        [
            &mut || round(|| rig.launch(node.port, "")),
            &mut || round(|| rig.launch(busy.port, "")),
            &mut || round(|| rig.launch(java.port, "")),
            &mut || round(|| launch_bare(&enclosure, &marks)),
        ],
    )?;
    let [empty, busy, peer, floor] = samples.map(|rounds| rounds.concat());
    let figure = |name, creel: &[f64], summary: fn(&[f64]) -> Vec<f64>| Figure {
        name,
        unit: "ms",
        creel: summary(creel),
        peer: summary(&peer),
        floor: summary(&floor),
    };
    Ok(vec![
        figure("launch_latency", &empty, <[_]>::to_vec),
        figure("launch_latency_p99", &empty, |all| Vec::from_iter(percentile(all, 99))),
        figure("launch_latency_busy", &busy, <[_]>::to_vec),
    ])
}

fn round(launch: impl Fn() -> Result<Launched>) -> Result<Vec<f64>> {
    sleep(REST);
    let time = |_| {
        let launched = launch()?;
        sleep(PAUSE);
        Ok(launched.latency_ms())
    };
    (0..LAUNCHES_PER_ROUND).map(time).collect()
}

/// Makes cgroups, and starts one shell that joins them. There is no request, folder or record.
fn launch_bare(enclosure: &Enclosure, marks: &Scratch) -> Result<Launched> {
    const SCRIPT: &str =
        r#"for group; do echo 0 >$group/cgroup.procs; done; echo $EPOCHREALTIME >$0"#;
    /// One file from each controller that a container needs.
    const FILES: [&str; 4] = ["memory.stat", "cpu.shares", "cpuacct.usage", "freezer.state"];

    let parents = enclosure.groups().iter();
    let needed = parents.filter(|parent| FILES.iter().any(|file| parent.join(file).exists()));
    let groups: Vec<_> = needed.map(|parent| parent.join("bare")).collect();
    let mark = marks.join("clock");

    let asked_seconds = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    groups.iter().try_for_each(fs::create_dir)?;
    let mut bash = Command::new("/bin/bash");
    let status = bash.env_clear().args(["-ec", SCRIPT]).arg(&mark).args(&groups).status()?;
    ensure!(status.success(), "the bare launch failed");
    groups.iter().try_for_each(fs::remove_dir)?;
    Ok(Launched { asked_seconds, mark })
}
