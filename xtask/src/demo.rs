//! A real Spark SQL job on creel, from nothing.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::{Creel, Finished, Process, Run, Scratch, Signal, creel, spark, tpch};
use serde_json::Value;

use crate::cargo;

/// Shipping priority joins three tables, and local supplier volume joins six.
const QUERIES: [u8; 2] = [3, 5];
const MIB: u64 = 1 << 20;

pub fn run() -> Result<()> {
    let programs = cargo::build(&["build", "--package", "creel"])?;
    run_with(cargo::binary(&programs, "creel")?)
}

pub fn run_with(binary: PathBuf) -> Result<()> {
    creel::use_binary(binary);
    let spark = SPARK.fetch()?;
    let client = CELEBORN_CLIENT.fetch()?;
    let results = Scratch::new();
    let job = tpch::Job::new(&QUERIES, &tpch::Tables.fetch()?, &results)?;

    let mut up = Creel::up().arg("--celeborn-client").arg(&client.jar).start();
    println!("creel is up, at {}", up.status()["http"].as_str().unwrap_or_default());
    println!(
        "Submitting TPC-H at scale factor 1 to Spark {}, with Celeborn's client {}",
        spark.version, client.version
    );
    let mut submit = spark::submit(&spark, &up.conf());
    submit.args(spark::strict(&client)).args(job.arguments());
    let finished = follow(submit.start());
    ensure!(finished.status.success(), "the job failed\n{}", finished.report());
    job.check()?;
    println!("Every row matches TPC-H's official answers\n");

    print_account(&up);
    up.stop(Signal::INT);
    Ok(())
}

/// Relays what the job prints, until it ends.
fn follow(mut job: Process) -> Finished {
    let mut shown = 0;
    loop {
        let ended = job.exit_status().is_some();
        let output = job.stdout();
        for line in output.split_inclusive('\n').skip(shown).filter(|line| line.ends_with('\n')) {
            print!("  {line}");
            shown += 1;
        }
        if ended {
            return job.finish();
        }
        thread::sleep(Duration::from_millis(200));
    }
}

fn print_account(up: &Creel) {
    let number = |value: &Value| value.as_u64().unwrap_or_default();
    let containers = up.json(&["ps", "--all"]);
    let containers = containers.as_array().map_or(&[][..], Vec::as_slice);
    let total = |field: &str| containers.iter().map(|row| number(&row[field])).sum::<u64>();
    let status = up.status();
    println!("Containers  {}", containers.len());
    println!(
        "Memory      {} MiB granted, {} MiB used at the peak",
        total("memory_mb"),
        total("peak_memory_bytes") / MIB
    );
    println!(
        "Shuffle     {} MiB pushed to creel, {} MiB served",
        number(&status["shuffle_pushed_bytes"]) / MIB,
        number(&status["shuffle_served_bytes"]) / MIB
    );
}
