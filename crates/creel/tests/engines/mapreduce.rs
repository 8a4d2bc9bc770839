use std::fs;
use std::path::PathBuf;
use std::process::Command;

use creel_testkit::peers::{HADOOP, HADOOP_STREAMING, Installed};
use creel_testkit::{
    Creel, Finished, PrivateNetwork, Run, Scratch, java, long, needs_celeborn_home, needs_peer,
    needs_root,
};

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

fn generate_sort_and_validate(creel: &Creel, classpath: &[PathBuf], options: &[&str]) -> Finished {
    let data = Scratch::new();
    let classpath = [classpath, &[java::compile(&["engines/TeraSuite.java"], classpath)]].concat();
    let mut suite = hadoop_jar(creel, &classpath, "TeraSuite");
    suite.args(["-Dmapreduce.job.maps=2", "-Dmapreduce.job.reduces=2"]).args(options);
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
    let suite = generate_sort_and_validate(&creel, &[hadoop.classpath()], &[]);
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

#[test]
fn terasort_passes_through_celeborns_client() {
    long!();
    needs_root!();
    let (hadoop, home): (Installed, _) = (needs_peer!(HADOOP), needs_celeborn_home!());
    let (creel, _network) = isolated_cluster();
    let options = [
        "-Dyarn.app.mapreduce.am.command-opts=--add-opens=java.base/java.lang=ALL-UNNAMED org.apache.celeborn.mapreduce.v2.app.MRAppMasterWithCeleborn",
        "-Dmapreduce.job.map.output.collector.class=org.apache.hadoop.mapred.CelebornMapOutputCollector",
        "-Dmapreduce.job.reduce.shuffle.consumer.plugin.class=org.apache.hadoop.mapreduce.task.reduce.CelebornShuffleConsumer",
        "-Dmapreduce.celeborn.client.shuffle.compression.codec=NONE",
    ];
    generate_sort_and_validate(&creel, &[hadoop.classpath(), home.join("mr/*")], &options);
    assert!(creel.status()["shuffle_served_bytes"].as_u64() > Some(ROWS * ROW_BYTES));
    assert_eq!(traffic(&creel, "mapreduce", "served_bytes"), 0);
}

#[test]
fn a_streaming_jobs_children_count_towards_its_container() {
    long!();
    needs_root!();
    let (hadoop, streaming) = (needs_peer!(HADOOP), needs_peer!(HADOOP_STREAMING));
    let (creel, _network) = isolated_cluster();
    let data = Scratch::new();
    let classpath = [hadoop.classpath(), streaming.classpath()];
    let mut job = hadoop_jar(&creel, &classpath, "org.apache.hadoop.streaming.HadoopStreaming");
    job.args(["-Dmapreduce.map.memory.mb=512", "-Dmapreduce.job.maps=1", "-numReduceTasks", "0"]);
    job.arg("-input")
        .arg(data.write("input", "one line\n"))
        .arg("-output")
        .arg(data.join("output"));
    // `tail` keeps the whole of a line, and this one is twice the container's size.
    job.args(["-mapper", "bash -c 'head -c 1G /dev/zero | tail -n 1 > /dev/null'"]);
    job.run().failure().mentions("of 512 MB physical memory used").mentions("tail");
}
