//! Spark on `creel up`, beside Spark on the four Java daemons that it stands in for.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use creel_testkit::celeborn::{JavaMasters, start_java_worker};
use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::{CELEBORN_CLIENT, HADOOP, Installed, SPARK, ShuffleClient};
use creel_testkit::{Creel, Run, Scratch, spark, tpch};

use super::{Benchmark, Figure, celeborn_home};

pub const FIRST_JOB: Benchmark = Benchmark { figures: &["first_job"], run: first_job };
pub const TPCH_TIME: Benchmark = Benchmark { figures: &["tpch_time"], run: tpch_time };

/// Room for Spark's default of two executors, and its application master.
const NODE_SIZE: [(&str, &str); 2] = [
    ("yarn.nodemanager.resource.memory-mb", "8192"),
    ("yarn.nodemanager.resource.cpu-vcores", "4"),
];

/// The seconds until a stack was started, and from then until the job had ended.
type Times = (f64, f64);

fn first_job() -> Result<Vec<Figure>> {
    // The query with the least input that still shuffles.
    compare("first_job", &[22], 3, |(start, job)| start + job)
}

fn tpch_time() -> Result<Vec<Figure>> {
    compare("tpch_time", &tpch::ALL, 1, |(_, job)| job)
}

/// There is no round to warm up: every JVM is new each time.
fn compare(
    name: &'static str,
    queries: &'static [u8],
    rounds: usize,
    counted: fn(Times) -> f64,
) -> Result<Vec<Figure>> {
    let Some(celeborn) = celeborn_home() else { return Ok(vec![]) };
    let (hadoop, client) = (HADOOP.fetch()?, CELEBORN_CLIENT.fetch()?);
    let work = Work { spark: SPARK.fetch()?, client, tables: tpch::Tables.fetch()?, queries };
    let mut figure = Figure { name, unit: "s", ..Figure::default() };
    for _ in 0..rounds {
        let (times, spark_defaults) = on_creel(&work)?;
        figure.creel.push(counted(times));
        figure.peer.push(counted(on_java(&work, &hadoop, &celeborn, &spark_defaults)?));
    }
    Ok(vec![figure])
}

/// Also returns the settings that Spark had, so that it can have the same on the other stack.
fn on_creel(work: &Work) -> Result<(Times, Vec<u8>)> {
    let start = Instant::now();
    let up = Creel::up().arg("--celeborn-client").arg(&work.client.jar);
    let up = NODE_SIZE.iter().fold(up, |up, (key, value)| up.set(key, value)).start();
    let times = (start.elapsed().as_secs_f64(), work.time(&up.conf(), &[])?);
    Ok((times, fs::read(up.conf().join("spark-defaults.conf"))?))
}

fn on_java(work: &Work, hadoop: &Installed, celeborn: &Path, defaults: &[u8]) -> Result<Times> {
    let start = Instant::now();
    let masters = JavaMasters::start(celeborn, 1, &[]);
    let (cluster, _node_manager, _worker) = thread::scope(|scope| {
        let worker = scope.spawn(|| start_java_worker(celeborn, &masters.endpoints, &[]));
        // The tests' value makes containers' JVMs start sooner and run slower.
        let plan = Cluster::plan(hadoop).set("yarn.nodemanager.admin-env", "MALLOC_ARENA_MAX=4");
        let cluster = plan.start();
        let node_manager = cluster.start_node_manager(&cluster.node_conf("java", &NODE_SIZE));
        (cluster, node_manager, worker.join().expect("the worker starts"))
    });
    cluster.wait_for_nodes(1);
    let started = start.elapsed().as_secs_f64();

    let conf = cluster.conf();
    fs::write(conf.join("spark-defaults.conf"), defaults)?;
    let addresses = [
        format!("spark.celeborn.master.endpoints={}", masters.endpoints.public),
        format!("spark.yarn.stagingDir=file://{}", conf.with_file_name("staging").display()),
    ];
    Ok((started, work.time(&conf, &addresses)?))
}

struct Work {
    spark: Installed,
    client: ShuffleClient,
    tables: PathBuf,
    queries: &'static [u8],
}

impl Work {
    fn time(&self, conf: &Path, settings: &[String]) -> Result<f64> {
        let results = Scratch::new();
        let job = tpch::Job::new(self.queries, &self.tables, &results)?;
        let mut submit = spark::submit(&self.spark, conf);
        submit.args(spark::strict(&self.client)).args(spark::conf_options(settings));
        let start = Instant::now();
        submit.args(job.arguments()).run().success();
        let seconds = start.elapsed().as_secs_f64();
        job.check()?;
        Ok(seconds)
    }
}
