//! `spark_shuffle` and `mapreduce_shuffle`, beside the Java services in a NodeManager.

use std::fmt::Display;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use creel_model::ApplicationId;
use creel_testkit::peers::{HADOOP, SPARK, SPARK_YARN_SHUFFLE};
use creel_testkit::shuffle::SparkExecutor;
use creel_testkit::{PrivateNetwork, Run};
use creel_wire::hadoop::Token;

use super::map_outputs::{JOB_SECRET, MapOutputs};
use super::rig::Rig;
use crate::bench::figure::percentile;
use crate::bench::shuffle::{at_once, gib};
use crate::bench::usage::{cpu_seconds, forgiven_seconds, own_processes};
use crate::bench::{Figure, in_turn, is_wanted};

pub const NAMES: [[&str; 2]; 4] = [
    ["spark_shuffle_cpu_8k", "spark_shuffle_p99_8k"],
    ["spark_shuffle_cpu_1m", "spark_shuffle_p99_1m"],
    ["mapreduce_shuffle_cpu_8k", "mapreduce_shuffle_p99_8k"],
    ["mapreduce_shuffle_cpu_1m", "mapreduce_shuffle_p99_1m"],
];
const SMALL: MapOutputs =
    MapOutputs { first_map: 0, maps: 200, partitions: 200, block_bytes: 8 << 10 };
const LARGE: MapOutputs =
    MapOutputs { first_map: 200, maps: 18, partitions: 48, block_bytes: 1 << 20 };
const LOADS: [(Engine, MapOutputs); 4] = [
    (Engine::Spark, SMALL),
    (Engine::Spark, LARGE),
    (Engine::MapReduce, SMALL),
    (Engine::MapReduce, LARGE),
];
const ROUNDS: usize = 5;
/// Passes over the small blocks, in which the JVM compiles the service.
const WARM_UP_ROUNDS: usize = 3;
const REDUCERS: u32 = 4;
/// A fifth of the default of `spark.reducer.maxSizeInFlight`.
const SPARK_REQUEST_BYTES: u32 = (48 << 20) / 5;
/// Hadoop's `ShuffleSchedulerImpl` asks a host for at most this many.
const MAPREDUCE_REQUEST_MAPS: u32 = 20;

#[derive(Clone, Copy)]
enum Engine {
    Spark,
    MapReduce,
}

/// A node that holds the outputs of both engines.
struct Side {
    pids: Vec<u32>,
    application: ApplicationId,
    spark_port: u16,
    mapreduce_port: u16,
}

pub fn run() -> Result<Vec<Figure>> {
    let jars = [SPARK_YARN_SHUFFLE.fetch()?, SPARK.fetch()?]
        .map(|it| it.classpath().display().to_string());
    let jars = jars.join(":");
    // The rig needs it, and nothing can be downloaded from within the private network.
    HADOOP.fetch()?;
    // The Java services listen on every interface.
    let _network = PrivateNetwork::enter();
    let rig = Rig::start(1)?;
    let on_ports = |spark, mapreduce| {
        [
            ("yarn.nodemanager.aux-services", "spark_shuffle,mapreduce_shuffle"),
            ("spark.shuffle.service.port", spark),
            ("mapreduce.shuffle.port", mapreduce),
        ]
    };
    let plug_in = [
        ("yarn.nodemanager.aux-services.spark_shuffle.classpath", &*jars),
        (
            "yarn.nodemanager.aux-services.spark_shuffle.class",
            "org.apache.spark.network.yarn.YarnShuffleService",
        ),
    ];
    let creel = rig.creel_with(&on_ports("7001", "7002"));
    // Hadoop's service reads its port from `mapred-site.xml` alone, so it stays on its default.
    let java = rig.java_with(&[&on_ports("7003", "13562")[..], &plug_in].concat());
    rig.fill(2)?;
    let creel_side = Side::fill(&rig, creel.port, own_processes(&creel.daemon), [7001, 7002])?;
    let java_side = Side::fill(&rig, java.port, vec![java.daemon.process.pid()], [7003, 13562])?;
    rustix::fs::sync();

    let mut figures = Vec::new();
    for (names, (engine, outputs)) in NAMES.into_iter().zip(LOADS) {
        if !names.into_iter().any(is_wanted) {
            continue;
        }
        (0..WARM_UP_ROUNDS).try_for_each(|_| java_side.sample(engine, SMALL).map(drop))?;
        let samples = in_turn(
            ROUNDS,
            [&mut || creel_side.sample(engine, outputs), &mut || java_side.sample(engine, outputs)],
        )?;
        let [(creel, creel_ms), (peer, peer_ms)]: [(Vec<_>, Vec<_>); 2] =
            samples.map(|samples| samples.into_iter().unzip());
        figures.push(Figure { name: names[0], unit: "CPU s/GiB", creel, peer, floor: Vec::new() });
        let [creel, peer] =
            [creel_ms, peer_ms].map(|all| Vec::from_iter(percentile(&all.concat(), 99)));
        figures.push(Figure { name: names[1], unit: "ms", creel, peer, floor: Vec::new() });
    }
    Ok(figures)
}

impl Side {
    /// Has a container tell the services of its application, and then writes what its tasks would.
    fn fill(
        rig: &Rig,
        port: u16,
        pids: Vec<u32>,
        [spark_port, mapreduce_port]: [u16; 2],
    ) -> Result<Self> {
        let mut token = Vec::new();
        Token { password: JOB_SECRET.into(), ..Token::default() }.put_writable(&mut token);
        let token: String = token.iter().map(|byte| format!("{byte:02x}")).collect();
        let data: [(_, &dyn Display); 2] =
            [("service.spark_shuffle", &""), ("service.mapreduce_shuffle", &token)];
        rig.launch_with(port, "exec sleep 900", &data)?.latency_ms();

        let folder = rig.application_folder(port)?;
        let application = folder.file_name().context("no name")?.to_string_lossy().parse()?;
        let executor_folder = folder.join("blockmgr-1");
        for outputs in [SMALL, LARGE] {
            outputs.write_for_spark(&executor_folder)?;
            outputs.write_for_mapreduce(&folder, application)?;
        }
        let owner = folder.metadata()?.uid().to_string();
        Command::new("chown").args(["-R", &owner]).arg(&folder).run().success();
        let registered =
            SparkExecutor::connect(spark_port, application).register(&[&executor_folder]);
        registered.map_err(|refusal| anyhow!(refusal))?;
        Ok(Self { pids, application, spark_port, mapreduce_port })
    }

    /// Fetches every block once. Returns the CPU for each GiB, and the milliseconds of each request.
    fn sample(&self, engine: Engine, outputs: MapOutputs) -> Result<(f64, Vec<f64>)> {
        let used = || anyhow::Ok(cpu_seconds(&self.pids)? - forgiven_seconds(self.pids[0])?);
        let before = used()?;
        let times = at_once(REDUCERS, |reducer| self.reduce(engine, outputs, reducer));
        let times = times.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(((used()? - before) / gib(outputs.bytes()), times.concat()))
    }

    fn reduce(&self, engine: Engine, outputs: MapOutputs, reducer: u32) -> Result<Vec<f64>> {
        let mut executor = SparkExecutor::connect(self.spark_port, self.application);
        let mut fetch = |maps: Range<u32>, partition| match engine {
            Engine::Spark => {
                let mut blocks = maps.clone().zip(executor.fetch_from_maps(maps, partition));
                blocks.try_for_each(|(map, block)| {
                    let block = block.map_err(|refusal| anyhow!(refusal))?;
                    ensure!(block == outputs.block(map, partition), "a block has changed");
                    Ok(())
                })
            }
            Engine::MapReduce => {
                outputs.fetch_as_reducer(self.mapreduce_port, self.application, maps, partition)
            }
        };
        let step = match engine {
            Engine::Spark => SPARK_REQUEST_BYTES / outputs.block_bytes,
            Engine::MapReduce => MAPREDUCE_REQUEST_MAPS,
        };
        let (maps, mut times) = (outputs.map_ids(), Vec::new());
        for partition in (reducer..outputs.partitions).step_by(REDUCERS as usize) {
            for first in maps.clone().step_by(step as usize) {
                let started = Instant::now();
                fetch(first..maps.end.min(first + step), partition)?;
                times.push(started.elapsed().as_secs_f64() * 1e3);
            }
        }
        Ok(times)
    }
}
