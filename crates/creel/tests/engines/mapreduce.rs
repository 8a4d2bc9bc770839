use std::fs;
use std::path::PathBuf;
use std::process::Command;

use creel_testkit::peers::HADOOP;
use creel_testkit::{Creel, Finished, PrivateNetwork, Run, Scratch, java, needs_peer, needs_root};

use crate::traffic;

const ROWS: u64 = 20_000;
const ROW_BYTES: u64 = 100;

/// A client with nothing but the settings that `creel up` wrote, and options that keep JVMs cheap.
fn hadoop_jar(creel: &Creel, classpath: &[PathBuf], main: &str) -> Command {
    let mut client = java::command(&[&[creel.conf()], classpath].concat());
    let quick = java::QUICK_START.join(" ");
    client.arg(main);
    for key in ["yarn.app.mapreduce.am.admin-command-opts", "mapred.child.java.opts"] {
        client.arg(format!("-D{key}={quick}"));
    }
    client.args(["-Dmapreduce.map.maxattempts=1", "-Dmapreduce.reduce.maxattempts=1"]);
    client
}

fn generate_sort_and_validate(creel: &Creel, classpath: &[PathBuf]) -> Finished {
    let data = Scratch::new();
    let classpath = [classpath, &[java::compile(&["engines/TeraSuite.java"], classpath)]].concat();
    let mut suite = hadoop_jar(creel, &classpath, "TeraSuite");
    suite.args(["-Dmapreduce.job.maps=2", "-Dmapreduce.job.reduces=2"]);
    let suite = suite.arg(ROWS.to_string()).arg(&*data).run().success();

    // The generator's counter holds the sum that the validator must find again.
    let report = fs::read_to_string(data.join("report/part-r-00000")).unwrap();
    assert_eq!(report, format!("checksum\t{:x}\n", counter(&suite, "CHECKSUM")));
    suite
}

/// From the first job that reports it.
#[track_caller]
fn counter(client: &Finished, name: &str) -> u64 {
    let mut lines = client.stdout.lines().chain(client.stderr.lines());
    let value = lines.find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {}", client.report())).parse().unwrap()
}

/// MapReduce's master listens on every interface, whatever its settings.
fn isolated_cluster() -> (Creel, PrivateNetwork) {
    let network = PrivateNetwork::enter();
    (Creel::up().start(), network)
}

#[test]
fn terasort_passes_on_mapreduces_own_shuffle() {
    needs_root!();
    let hadoop = needs_peer!(HADOOP);
    let (creel, _network) = isolated_cluster();
    let suite = generate_sort_and_validate(&creel, &[hadoop.classpath()]);
    assert!(traffic(&creel, "mapreduce", "served_bytes") > ROWS * ROW_BYTES);
    assert_eq!(traffic(&creel, "mapreduce", "refused_requests"), 0);
    for memory in [
        "Physical memory (bytes) snapshot",
        "Virtual memory (bytes) snapshot",
        "Total committed heap usage (bytes)",
    ] {
        assert!(counter(&suite, memory) > 1 << 20, "{memory}");
    }
}
