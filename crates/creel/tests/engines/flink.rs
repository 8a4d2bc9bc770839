//! Flink on YARN, with nothing but the settings that `creel up` wrote.

use std::fs;
use std::path::Path;

use creel_testkit::peers::{FLINK, HADOOP, Installed};
use creel_testkit::{
    Creel, PrivateNetwork, Run, Scratch, java, long, needs_peer, needs_root, wait_until,
};

use crate::{first_node, logged};

const REGIONS: u64 = 7;
const CUSTOMERS: u64 = 1000;
const ORDERS: u64 = 200_000;

/// Runs `JoinAndSum` as `flink run-application` does, to its end. Returns the job's folder.
fn join_and_sum(creel: &Creel, flink: &Installed, hadoop: &Installed, more: &[&str]) -> Scratch {
    let data = Scratch::new();
    let write = |name, rows, row: fn(u64) -> String| {
        data.write(name, (0..rows).map(row).collect::<String>())
    };
    write("regions/all", REGIONS, |id| format!("{id},region-{id}\n"));
    write("customers/all", CUSTOMERS, |id| format!("{id},{}\n", id % REGIONS));
    write("orders/all", ORDERS, |amount| format!("{},{amount}\n", amount % CUSTOMERS));

    let common = [
        // Each of two readers takes a range of the eight subpartitions.
        "execution.batch.adaptive.auto-parallelism.min-parallelism=2",
        "execution.batch.adaptive.auto-parallelism.max-parallelism=8",
        "execution.batch.adaptive.auto-parallelism.default-source-parallelism=1",
        "taskmanager.numberOfTaskSlots=2",
        "slotmanager.number-of-slots.max=2",
        "restart-strategy.type=none",
        &format!("env.java.opts.jobmanager={}", java::QUICK_START.join(" ")),
        &format!("env.java.opts.taskmanager={}", java::QUICK_START.join(" ")),
    ];
    let mut client = java::command(&[flink.classpath(), creel.conf(), hadoop.classpath()]);
    client.env("FLINK_CONF_DIR", creel.conf().join("flink")).env("HADOOP_CONF_DIR", creel.conf());
    client.env("FLINK_LIB_DIR", &flink.jars);
    client.args(["org.apache.flink.client.cli.CliFrontend", "run-application", "-c", "JoinAndSum"]);
    client.args(common.iter().chain(more).map(|setting| format!("-D{setting}")));
    client.arg(java::jar(&["engines/JoinAndSum.java"], &[flink.classpath()])).arg(&*data);
    client.run().success();
    wait_until("the application ends", || creel.status()["scheduler"]["applications_live"] == 0);
    data
}

/// Compares with totals that no Flink has computed, so both shuffles give the same.
#[track_caller]
fn assert_right_totals(creel: &Creel, data: &Scratch) {
    let succeeded = &creel.status()["scheduler"]["totals"]["applications_succeeded"];
    assert_eq!(succeeded, 1, "{}", logged(creel, "Exception"));
    let plan = fs::read_to_string(data.join("plan")).unwrap();
    for exchange in ["hash[customer]", "broadcast", "hash[name]"] {
        assert!(plan.contains(&format!("distribution=[{exchange}]")), "{plan}");
    }

    let expected = (0..REGIONS).map(|region| {
        let amounts = || (0..ORDERS).filter(|amount| amount % CUSTOMERS % REGIONS == region);
        format!("region-{region},{},{}", amounts().count(), amounts().sum::<u64>())
    });
    let parts = fs::read_dir(data.join("totals")).unwrap().map(|part| part.unwrap().path());
    let totals: String =
        parts.filter(|part| part.is_file()).map(|part| fs::read_to_string(part).unwrap()).collect();
    let mut totals = Vec::from_iter(totals.lines());
    totals.sort_unstable();
    assert_eq!(totals, Vec::from_iter(expected));
}

#[test]
fn a_batch_job_runs_on_flinks_own_shuffle() {
    long!();
    needs_root!();
    let (flink, hadoop) = (needs_peer!(FLINK), needs_peer!(HADOOP));
    let _network = PrivateNetwork::enter();
    let creel = Creel::up().start();
    assert_right_totals(&creel, &join_and_sum(&creel, &flink, &hadoop, &[]));
    assert_eq!(creel.status()["shuffle_pushed_bytes"], 0);
}

/// Returns how often a writer had to move to a new location.
fn shuffle_remotely(client: &Path, flink: &Installed, hadoop: &Installed, threshold: &str) -> u64 {
    let _network = PrivateNetwork::enter();
    let creel = Creel::up().arg("--celeborn-client").arg(client).start();
    let settings = [
        // Few buffers make several regions, and scarce credit.
        "celeborn.client.flink.resultPartition.memory=1m",
        "celeborn.client.flink.inputGate.memory=512k",
        "celeborn.client.shuffle.partitionSplit.mode=HARD",
        &format!("celeborn.client.shuffle.partitionSplit.threshold={threshold}"),
    ];
    assert_right_totals(&creel, &join_and_sum(&creel, flink, hadoop, &settings));
    let counter = |name| first_node(&creel, &format!("/shuffle/{name}"));
    assert!(counter("pushed_bytes") > ORDERS && counter("served_bytes") >= counter("pushed_bytes"));
    counter("hard_splits")
}

#[test]
fn a_batch_job_gives_the_same_result_through_celeborns_client() {
    long!();
    needs_root!();
    let client = needs_celeborn_client!("flink", "celeborn-client-flink-1.20");
    assert_eq!(shuffle_remotely(&client, &needs_peer!(FLINK), &needs_peer!(HADOOP), "1g"), 0);
}

/// In 0.7.0, `FlinkShuffleClientImpl.revive` casts its own driver's reply to the wrong class, so no
/// writer of that release can move.
#[test]
fn a_batch_job_gives_the_same_result_when_its_writers_move_between_regions() {
    long!();
    needs_root!();
    let client = needs_celeborn_client!("flink", "celeborn-client-flink-1.20-shaded_2.12-0.6");
    assert!(shuffle_remotely(&client, &needs_peer!(FLINK), &needs_peer!(HADOOP), "500k") > 0);
}

#[test]
fn a_job_that_asks_for_hybrid_shuffle_fails_with_the_cure_in_its_log() {
    long!();
    needs_root!();
    let client = needs_celeborn_client!("flink", "celeborn-client-flink-1.20");
    let (flink, hadoop) = (needs_peer!(FLINK), needs_peer!(HADOOP));
    let _network = PrivateNetwork::enter();
    let creel = Creel::up().arg("--celeborn-client").arg(client).start();
    let settings = [
        "shuffle-service-factory.class=org.apache.flink.runtime.io.network.NettyShuffleServiceFactory",
        "taskmanager.network.hybrid-shuffle.external-remote-tier-factory.class=org.apache.celeborn.plugin.flink.tiered.CelebornTierFactory",
        "execution.batch-shuffle-mode=ALL_EXCHANGES_HYBRID_FULL",
        "celeborn.client.reserveSlots.maxRetries=1",
        "celeborn.client.registerShuffle.maxRetries=1",
    ];
    join_and_sum(&creel, &flink, &hadoop, &settings);
    assert_eq!(creel.status()["scheduler"]["totals"]["applications_succeeded"], 0);
    let refusal = logged(&creel, "creel does not serve Flink's hybrid shuffle");
    assert!(refusal.contains("ALL_EXCHANGES_BLOCKING"), "{}", logged(&creel, "Exception"));
}
