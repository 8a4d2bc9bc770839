//! One Spark job on the external shuffle service, and on remote shuffle with two copies. It reads
//! its shuffle once, then one of its two nodes dies, and it reads the shuffle again.

use anyhow::{Context, Result};
use creel_testkit::peers::{CELEBORN_CLIENT, Installed, SPARK};
use creel_testkit::{Creel, Process, Run, Scratch, free_port, java, spark, wait_until};

use super::{Benchmark, Figure};

pub const BENCHMARK: Benchmark = Benchmark { figures: [EXTERNAL, REMOTE].as_flattened(), run };

const EXTERNAL: [&str; 5] = [
    "external_connections",
    "external_disk_reads",
    "external_read_size",
    "external_failed_tasks",
    "external_repeated_maps",
];
const REMOTE: [&str; 5] = [
    "remote_connections",
    "remote_disk_reads",
    "remote_read_size",
    "remote_failed_tasks",
    "remote_repeated_maps",
];
const UNITS: [&str; 5] = ["connections", "reads", "KiB", "tasks", "tasks"];
/// Of map tasks, and also of reduce tasks.
const TASKS: u32 = 64;
const RECORDS: u32 = 4_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Route {
    External,
    Remote,
}

fn run() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for (names, route) in [(EXTERNAL, Route::External), (REMOTE, Route::Remote)] {
        for ((name, unit), value) in names.into_iter().zip(UNITS).zip(measure(route)?) {
            figures.push(Figure { name, unit, creel: vec![value], ..Figure::default() });
        }
    }
    Ok(figures)
}

fn measure(route: Route) -> Result<[f64; 5]> {
    let (installed, scratch) = (SPARK.fetch()?, Scratch::new());
    let [first, second] = two_nodes(route, &scratch)?;
    let mut job = submit(&installed, &first, route, &scratch);
    job.wait_for_line("written on 2 nodes");

    let (counters, reads) = match route {
        Route::External => ("/nodes/0/node_local/spark", "served_blocks"),
        Route::Remote => ("/nodes/0/shuffle", "served_chunks"),
    };
    let statuses = [first.status(), second.status()];
    let total = |name: &str| {
        let counts = statuses.iter().map(|status| status.pointer(counters)?[name].as_f64());
        counts.sum::<Option<f64>>().with_context(|| format!("no {name} in {counters}"))
    };

    // This takes its executor and its files with it.
    drop(second);
    scratch.write("go", "");
    let sum = u64::from(RECORDS) * u64::from(RECORDS - 1) / 2;
    let job = job.finish().success().mentions(&format!("sum {sum} "));
    let count = |words: &str| {
        let before = job.stdout.split_once(words).and_then(|(before, _)| before.rsplit(' ').next());
        let count = before.and_then(|count| count.parse::<f64>().ok());
        count.with_context(|| format!("no count of{words}"))
    };
    Ok([
        total("connections")?,
        total(reads)?,
        total("served_bytes")? / total(reads)? / 1024.0,
        count(" failed tasks")?,
        count(" map tasks")? - f64::from(TASKS),
    ])
}

/// Each has room for one executor, and the first also for the job's master.
fn two_nodes(route: Route, scratch: &Scratch) -> Result<[Creel; 2]> {
    let port = free_port();
    let mut first = Creel::up()
        .set("yarn.nodemanager.resource.memory-mb", 3072)
        .set("spark.shuffle.service.port", port)
        .set("yarn.nm.liveness-monitor.expiry-interval-ms", 10_000);
    if route == Route::Remote {
        first = first.arg("--celeborn-client").arg(CELEBORN_CLIENT.fetch()?.jar);
    }
    let first = first.start();
    // Another loopback address makes it another host to Spark and to Celeborn.
    let second = Creel::node(&first.conf())
        .set("yarn.nodemanager.resource.memory-mb", 2048)
        .set("spark.shuffle.service.port", port)
        .set("yarn.nodemanager.hostname", "127.0.0.2")
        .set("yarn.nodemanager.webapp.address", "127.0.0.2:0")
        .set("yarn.nodemanager.aux-services", "spark_shuffle")
        .set("yarn.nodemanager.local-dirs", scratch.join("local").display())
        .set("yarn.nodemanager.log-dirs", scratch.join("logs").display())
        .set("celeborn.worker.host", "127.0.0.2")
        .set("celeborn.master.endpoints", "${mapreduce.celeborn.master.endpoints}")
        .set("creel.containers.allow-root", true)
        .start();
    wait_until("both nodes have joined", || {
        let status = first.status();
        status["scheduler"]["nodes"] == 2 && status["master"]["workers"][1].is_object()
    });
    Ok([first, second])
}

fn submit(installed: &Installed, up: &Creel, route: Route, scratch: &Scratch) -> Process {
    let settings = [
        &format!("spark.shuffle.service.enabled={}", route == Route::External),
        "spark.celeborn.client.push.replicate.enabled=true",
        "spark.serializer=org.apache.spark.serializer.KryoSerializer",
        "spark.shuffle.io.retryWait=1s",
        "spark.celeborn.data.io.retryWait=1s",
        // Without this, every reader tries the dead worker again before it turns to the other copy.
        "spark.celeborn.client.fetch.excludeWorkerOnFailure.enabled=true",
        "spark.ui.enabled=false",
        "spark.executor.instances=2",
        "spark.executor.memoryOverhead=1200",
        "spark.scheduler.minRegisteredResourcesRatio=1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime=180s",
    ];
    let mut submit = spark::submit(installed, &up.conf());
    submit.args(spark::small()).args(spark::conf_options(&settings)).args(["--class", "TwoStages"]);
    submit.arg(java::jar(&["engines/TwoStages.java"], &[installed.classpath()]));
    submit.arg(scratch.join("go")).args([RECORDS, TASKS].map(|count| count.to_string())).start()
}
