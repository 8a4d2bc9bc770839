use creel_testkit::hadoop::Cluster;
use creel_testkit::{Creel, Run, Signal, free_port, needs_peer, peers, wait_until};

use crate::node::find;

#[test]
fn a_machine_goes_from_the_java_node_to_creel_and_back_on_the_same_folders() {
    let hadoop = needs_peer!(peers::HADOOP);
    let cluster = Cluster::plan(&hadoop).start();
    // With a fixed port, all three daemons are one node to the ResourceManager.
    let address = format!("localhost:{}", free_port());
    let configure = |deletion_delay| {
        let settings = [
            ("yarn.nodemanager.address", address.as_str()),
            ("yarn.nodemanager.delete.debug-delay-sec", deletion_delay),
            ("creel.containers.allow-root", "true"),
        ];
        cluster.node_conf("node", &settings)
    };
    // The delay makes each daemon leave its job's working folder to the next.
    let conf = configure("3600");
    let (local, logs) = (conf.with_file_name("local"), conf.with_file_name("logs"));
    let run_job =
        |name: &str| cluster.distributed_shell(1, &format!("touch {name}")).run().success();
    let has = |name: &str| !find(&local, &["-name", name]).is_empty();

    let mut java = cluster.start_node_manager(&conf);
    cluster.wait_for_nodes(1);
    run_job("on-java");
    java.stop(Signal::KILL);
    assert!(has("on-java"));

    let mut creel = Creel::node(&conf).start();
    run_job("on-creel");
    creel.stop(Signal::TERM).success();
    assert!(has("on-creel") && !has("on-java"));
    assert_eq!(find(&logs, &["-maxdepth", "1"]).len(), 2);

    let _java = cluster.start_node_manager(&configure("0"));
    run_job("on-java-again");
    wait_until("creel's files to go", || !has("on-creel") && !has("creel"));
}
