use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use creel_testkit::peers::{FLINK, HADOOP, Installed};
use creel_testkit::{
    Creel, PrivateNetwork, Run, Scratch, java, long, needs_celeborn_home, needs_peer, needs_root,
    wait_until,
};

const CUSTOMERS: u64 = 1000;
const ORDERS: u64 = 200_000;
const REGIONS: u64 = 7;

/// Deploys the job as a YARN application, as `flink run-application` does, and checks its result.
fn join_and_sum(
    creel: &Creel,
    flink: &Installed,
    hadoop: &Installed,
    plug_ins: &[PathBuf],
    settings: &[&str],
) {
    let data = Scratch::new();
    let table = |name, rows, row: fn(u64) -> String| {
        data.write(name, (0..rows).map(row).collect::<String>())
    };
    table("customers/all", CUSTOMERS, |id| format!("{id},{}\n", id % REGIONS));
    table("orders/all", ORDERS, |amount| format!("{},{amount}\n", amount % CUSTOMERS));

    let common = [
        "parallelism.default=2",
        "taskmanager.numberOfTaskSlots=2",
        "restart-strategy.type=none",
        "table.optimizer.join.broadcast-threshold=-1",
        &format!("env.java.opts.jobmanager={}", java::QUICK_START.join(" ")),
        &format!("env.java.opts.taskmanager={}", java::QUICK_START.join(" ")),
    ];
    let mut client =
        java::command(&[&[flink.classpath(), creel.conf(), hadoop.classpath()], plug_ins].concat());
    client.env("FLINK_CONF_DIR", creel.conf().join("flink")).env("HADOOP_CONF_DIR", creel.conf());
    client.env("FLINK_LIB_DIR", &flink.jars);
    client.args(["org.apache.flink.client.cli.CliFrontend", "run-application", "-c", "JoinAndSum"]);
    client.args(common.iter().chain(settings).map(|setting| format!("-D{setting}")));
    client.arg(java::jar(&["engines/JoinAndSum.java"], &[flink.classpath()])).arg(&*data);
    client.run().success();

    wait_until("the application ends", || creel.status()["scheduler"]["applications_live"] == 0);
    assert_eq!(creel.status()["scheduler"]["totals"]["applications_succeeded"], 1);
    let mut expected = BTreeMap::new();
    (0..ORDERS)
        .for_each(|amount| *expected.entry(amount % CUSTOMERS % REGIONS).or_insert(0) += amount);
    let parts = fs::read_dir(data.join("totals")).unwrap();
    let totals: String =
        parts.map(|part| fs::read_to_string(part.unwrap().path()).unwrap()).collect();
    let mut totals: Vec<_> = totals.lines().collect();
    totals.sort();
    assert_eq!(
        totals,
        Vec::from_iter(expected.iter().map(|(region, sum)| format!("{region},{sum}")))
    );
}

#[test]
fn a_batch_job_runs_on_flinks_own_shuffle() {
    long!();
    needs_root!();
    let (flink, hadoop) = (needs_peer!(FLINK), needs_peer!(HADOOP));
    let _network = PrivateNetwork::enter();
    join_and_sum(&Creel::up().start(), &flink, &hadoop, &[], &[]);
}

#[test]
fn a_batch_job_gives_the_same_result_through_celeborns_client() {
    long!();
    needs_root!();
    let (flink, hadoop, home) = (needs_peer!(FLINK), needs_peer!(HADOOP), needs_celeborn_home!());
    let _network = PrivateNetwork::enter();
    let creel = Creel::up().start();
    let settings = [
        "shuffle-service-factory.class=org.apache.celeborn.plugin.flink.RemoteShuffleServiceFactory",
        "execution.batch-shuffle-mode=ALL_EXCHANGES_BLOCKING",
        "celeborn.client.flink.shuffle.fallback.policy=NEVER",
        "celeborn.client.shuffle.integrityCheck.enabled=true",
        // Small buffers make several regions, and a low threshold moves writers between them.
        "celeborn.client.flink.resultPartition.memory=512k",
        "celeborn.client.flink.inputGate.memory=1m",
        "celeborn.client.shuffle.mapPartition.split.enabled=true",
        "celeborn.client.shuffle.partitionSplit.threshold=100k",
    ];
    join_and_sum(&creel, &flink, &hadoop, &[home.join("flink/*")], &settings);
    assert!(creel.status()["shuffle_served_bytes"].as_u64() > Some(ORDERS));
}
