//! Distributed shell, with creel as the cluster's only node.

use std::fs;

use creel_testkit::hadoop::Hdfs;
use creel_testkit::peers::HADOOP;
use creel_testkit::{Run, Scratch, needs_peer, needs_root, wait_until};

use crate::{USER, aggregated_logs, plan, run_as_user, start_node};

#[test]
fn a_file_of_many_blocks_is_localized_and_comes_back_through_yarn_logs() {
    needs_root!();
    let hadoop = needs_peer!(HADOOP);
    let hdfs = Hdfs::start(&hadoop);
    let cluster = plan(&hadoop, &hdfs).set("dfs.blocksize", 1 << 18).start();
    let _node =
        start_node(&cluster, &[("yarn.nodemanager.log-aggregation.compression-type", "gz")]);
    let node = cluster.wait_for_nodes(1)[0]["id"].as_str().unwrap().replace(':', "_");
    let folder = Scratch::new();
    let text: String = (0..150_000).map(|number| format!("{number}\n")).collect();

    let mut shell = cluster.distributed_shell(2, "cat numbers.txt");
    shell.arg("-localize_files").arg(folder.write("numbers.txt", &text));
    run_as_user(shell).success();

    let logs = aggregated_logs(&cluster);
    assert_eq!(logs.matches(&text).count(), 2);
    assert!(logs.contains("LogType:AppMaster.stderr"));
    let listing = hdfs.dfs(&["-ls", "-R", "/tmp"]).run().success().stdout;
    let access_to = |name: &str| {
        let line = listing.lines().find(|line| line.ends_with(name)).expect(&listing);
        line.split_whitespace().step_by(2).take(2).collect::<Vec<_>>()
    };
    assert_eq!(access_to("/tmp/logs"), ["drwxrwxrwt", "daemon"]);
    assert_eq!(access_to(USER), ["drwxrwx---", USER]);
    assert_eq!(access_to(&node), ["-rw-r-----", USER]);
    let local_logs = cluster.conf().with_file_name("creel/logs");
    wait_until("the local logs are deleted", || fs::read_dir(&local_logs).unwrap().count() == 0);
}
