//! What a node costs beside Hadoop's NodeManager: under the same ResourceManager, with the same
//! settings and the same load, one after the other.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::HADOOP;
use creel_testkit::{Creel, Enclosure, Run, Scratch, Signal, guard};

use super::usage::{cpu_seconds, own_processes, proportional_mib};
use super::{Benchmark, Figure, percentile};

pub const BENCHMARK: Benchmark = Benchmark {
    figures: &["launch_latency", "launch_latency_p99", "supervisor_memory", "monitor_cpu"],
    run,
};

/// Enough for the JVM to compile its launch path.
const WARM_UP_LAUNCHES: usize = 100;
const TIMED_LAUNCHES: usize = 200;
const HELD_CONTAINERS: usize = 200;
/// Three rounds of monitoring, at Hadoop's default interval.
const WINDOW: Duration = Duration::from_secs(9);
const WINDOWS: usize = 3;

struct Costs {
    launches_ms: Vec<f64>,
    mib_per_container: f64,
    core_percents: Vec<f64>,
}

fn run() -> Result<Vec<Figure>> {
    ensure!(guard::is_root(), "needs root, to run containers in cgroups and as another user");
    let cluster = Cluster::plan(&HADOOP.fetch()?)
        .set("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", 1000)
        .set("yarn.scheduler.capacity.per-node-heartbeat.maximum-offswitch-assignments", 1000)
        .set("yarn.scheduler.capacity.per-node-heartbeat.maximum-container-assignments", 1000)
        .set("yarn.nodemanager.resource.memory-mb", 128 << 10)
        .set("yarn.nodemanager.resource.cpu-vcores", 1 << 10)
        .set("yarn.nodemanager.container-monitor.interval-ms", 3000)
        .start();

    let mut java = cluster.start_node_manager(&cluster.node_conf("java", &[]));
    let peer = measure(&cluster, || vec![java.pid()])?;
    java.stop(Signal::TERM);
    drop(java);
    cluster.wait_for_nodes(0);

    let floor =
        (0..TIMED_LAUNCHES).map(bare_launch(Enclosure::new())).collect::<Result<Vec<_>>>()?;

    let node = Creel::node(&cluster.node_conf("creel", &[])).set("creel.user", "daemon").start();
    let creel = measure(&cluster, || own_processes(&node))?;

    let p99 = |samples: &[f64]| Vec::from_iter(percentile(samples, 99));
    let figure = |name, unit, creel, peer, floor| Figure { name, unit, creel, peer, floor };
    let tails = (p99(&creel.launches_ms), p99(&peer.launches_ms), p99(&floor));
    let memory = (vec![creel.mib_per_container], vec![peer.mib_per_container]);
    Ok(vec![
        figure("launch_latency", "ms", creel.launches_ms, peer.launches_ms, floor),
        figure("launch_latency_p99", "ms", tails.0, tails.1, tails.2),
        figure("supervisor_memory", "MiB", memory.0, memory.1, vec![]),
        figure("monitor_cpu", "% of a core", creel.core_percents, peer.core_percents, vec![]),
    ])
}

/// Loads the cluster's one node, whose own processes `daemon` lists.
fn measure(cluster: &Cluster, daemon: impl Fn() -> Vec<u32>) -> Result<Costs> {
    cluster.wait_for_nodes(1);
    let marks = Scratch::new();
    fs::set_permissions(&marks, Permissions::from_mode(0o777))?;
    let counts =
        [WARM_UP_LAUNCHES + TIMED_LAUNCHES, HELD_CONTAINERS].map(|count| count.to_string());
    let mut load = cluster.driver(&["hadoop/LaunchLoad.java"]).arg(&*marks).args(counts).start();

    load.wait_for_line("timed all");
    let output = load.stdout();
    let launches = output.lines().filter_map(|line| line.strip_prefix("launched in "));
    let launches_ms = launches.skip(WARM_UP_LAUNCHES).map(str::parse).collect::<Result<_, _>>()?;

    let idle_mib = proportional_mib(&daemon())?;
    marks.write("hold", "");
    load.finish().success();
    sleep(WINDOW);
    let processes = daemon();
    let added_mib = proportional_mib(&processes)? - idle_mib;
    let window = |_| {
        let before = cpu_seconds(&processes)?;
        sleep(WINDOW);
        Ok((cpu_seconds(&processes)? - before) / WINDOW.as_secs_f64() * 100.0)
    };
    let core_percents = (0..WINDOWS).map(window).collect::<Result<_>>()?;

    let running = cluster.wait_for_nodes(1)[0]["numContainers"].take();
    ensure!(running == HELD_CONTAINERS, "{running} containers run instead of {HELD_CONTAINERS}");
    Ok(Costs { launches_ms, mib_per_container: added_mib / HELD_CONTAINERS as f64, core_percents })
}

/// Times a launch through bash into new cgroups, with nothing else around it.
fn bare_launch(enclosure: Enclosure) -> impl Fn(usize) -> Result<f64> {
    const SCRIPT: &str =
        r#"for group; do echo $$ >"$group/cgroup.procs"; done; echo $EPOCHREALTIME"#;
    move |number| {
        sleep(Duration::from_millis(50));
        let start = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        let inner = |group: &Path| group.join(number.to_string());
        let groups: Vec<_> = enclosure.groups().iter().map(|group| inner(group)).collect();
        groups.iter().try_for_each(fs::create_dir)?;
        let mut bash = Command::new("bash");
        let output = bash.args(["-c", SCRIPT, "floor"]).args(groups).env("LC_ALL", "C").output()?;
        Ok((str::from_utf8(&output.stdout)?.trim().parse::<f64>()? - start) * 1e3)
    }
}
