//! The ResourceManager's protocol, on each release and with both schedulers.

use creel_model::ExitStatus;
use creel_testkit::hadoop::{Cluster, Plan};
use creel_testkit::peers::{HADOOP, RESOURCE_MANAGER_3_3, RESOURCE_MANAGER_3_5};
use creel_testkit::{Creel, Run, Scratch, Signal, creel, long, needs_peer, wait_until};
use serde_json::{Value, json};

use crate::master::Master;
use crate::{node, report, wait_for_memory};

#[derive(PartialEq)]
enum Scheduler {
    Capacity,
    /// It never tells an application master that a container was resized.
    Fair,
}

#[test]
fn with_hadoop_3_4() {
    conforms(Cluster::plan(&needs_peer!(HADOOP)), Scheduler::Capacity);
}

#[test]
fn with_hadoop_3_3_and_the_fair_scheduler() {
    long!();
    let plan =
        Cluster::plan(&needs_peer!(HADOOP)).resource_manager(&needs_peer!(RESOURCE_MANAGER_3_3));
    // A queue named after the user `root` would be the root queue.
    let plan = plan.fair_scheduler().set("yarn.scheduler.fair.user-as-default-queue", false);
    conforms(plan, Scheduler::Fair);
}

#[test]
fn with_hadoop_3_5() {
    long!();
    let plan =
        Cluster::plan(&needs_peer!(HADOOP)).resource_manager(&needs_peer!(RESOURCE_MANAGER_3_5));
    conforms(plan, Scheduler::Capacity);
}

fn conforms(plan: Plan, scheduler: Scheduler) {
    let scratch = Scratch::new();
    let mut cluster = plan
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "operator")
        .set("yarn.node-labels.enabled", true)
        .set("yarn.node-labels.configuration-type", "distributed")
        .set("yarn.node-labels.fs-store.root-dir", format!("file://{}/labels", scratch.display()))
        .set("yarn.resourcemanager.nodes.exclude-path", scratch.write("excluded", "").display())
        .set("yarn.resourcemanager.auto-update.containers", false)
        .set("yarn.resourcemanager.nodemanager.minimum.version", "EqualToRM")
        .start();
    let mut worker = node(&cluster, "worker", &[]).env("HADOOP_USER_NAME", "operator").start();
    cluster.wait_for_nodes(1);
    let master = Master::start(&cluster);

    resizing_an_idle_node_keeps_its_grants(&cluster, &worker, &master);
    containers_are_signalled_and_resized(&master, &scratch, scheduler);
    yarn_logs_reads_a_running_container(&cluster, &master, &scratch);
    the_budget_overcommits_and_retreats(&cluster, &worker, &master);
    the_cluster_is_resized_from_outside(&cluster, &mut worker, &scratch);
    let guest = a_labelled_node_without_admin_rights(&cluster);
    a_drain_lets_the_application_end_that_no_other_node_can_run(&cluster, &worker, master);
    drains_outlast_a_restart(&mut cluster, &worker, &guest);
    drop(guest);
    let master = Master::start(&cluster);
    a_decommission_waits_for_the_application(&cluster, worker, master, &scratch);
}

fn resizing_an_idle_node_keeps_its_grants(cluster: &Cluster, worker: &Creel, master: &Master) {
    let granted = master.grant();
    worker.command(["resize", "--memory", "50%"]).run().success();
    wait_for_memory(cluster, worker, 4096);
    master.try_start(granted, &[("command", &"exit 7")]).unwrap();
    assert_eq!(master.wait(granted), 7);

    let replayed = master.try_start(granted, &[("command", &"true")]).unwrap_err();
    assert!(replayed.0.contains("the container token has been used already"), "{replayed:?}");
    let used_mb = report(cluster, worker)["resourceUtilization"]["nodePhysicalMemoryMB"].take();
    assert!(used_mb.as_u64() > Some(0), "{used_mb}");
}

fn containers_are_signalled_and_resized(master: &Master, scratch: &Scratch, scheduler: Scheduler) {
    let ready = scratch.join("ready");
    let id =
        master.launch(&format!("trap 'exit 42' TERM; touch {}; sleep 600 & wait", ready.display()));
    wait_until("the container runs", || ready.exists());
    if scheduler == Scheduler::Capacity {
        master.resize(id, 512);
        assert_eq!(master.order("status", id), "RUNNING 512");
        master.resize(id, 128);
        wait_until("the node hears of the decrease", || {
            master.order("status", id) == "RUNNING 128"
        });
    }
    master.order("terminate", id);
    assert_eq!(master.wait(id), 42);
}

fn yarn_logs_reads_a_running_container(cluster: &Cluster, master: &Master, scratch: &Scratch) {
    let written = scratch.join("written");
    let id = master
        .launch(&format!("seq 41 43 > $LOG_DIRS/count; touch {}; sleep 600", written.display()));
    wait_until("the container has written", || written.exists());
    cluster.yarn(&["logs", "-containerId", &id.to_string()]).run().success().mentions("41\n42\n43");
    master.order("stop", id);
    master.wait(id);
}

fn the_budget_overcommits_and_retreats(cluster: &Cluster, worker: &Creel, master: &Master) {
    let reload = |mode| {
        let budget = [
            ("creel.budget.mode", mode),
            ("creel.budget.growth-interval", "100ms"),
            ("creel.budget.max-cpu-percent", "100"),
            ("creel.budget.max-memory-stall-percent", "100"),
        ];
        cluster.node_conf("worker", &budget);
        worker.command(["reload"]).run().success();
    };
    worker.command(["resize", "--memory", "1280m"]).run().success();
    reload("on");
    // The last five are granted only as the node grows, and each growth is a new registration.
    // They need all of its largest size, which busy CPUs would otherwise keep it from reaching.
    let containers = [(); 10].map(|()| master.launch("sleep 600"));
    wait_for_memory(cluster, worker, 2560);
    reload("off");
    wait_for_memory(cluster, worker, 1280);
    for id in containers {
        assert_eq!(master.order("status", id), "RUNNING 256");
        master.order("stop", id);
        assert_eq!(master.wait(id), ExitStatus::KILLED_BY_APPLICATION_MASTER.0);
    }
    worker.command(["resize", "--memory", "4g"]).run().success();
}

fn the_cluster_is_resized_from_outside(cluster: &Cluster, worker: &mut Creel, scratch: &Scratch) {
    let id = worker.status()["nodes"][0]["id"].as_str().unwrap().to_owned();
    cluster.yarn(&["rmadmin", "-updateNodeResource", &id, "2048", "2"]).run().success();
    wait_until("the node takes the size", || worker.status()["memory_mb"] == 2048);

    let resize = |list: &str, flags: &[&str]| {
        let mut command = creel::command(["resize", "--conf"]);
        command.arg(cluster.conf()).arg("--hosts").arg(scratch.write("hosts", list)).args(flags);
        command.env("HADOOP_USER_NAME", "operator").run()
    };
    resize("localhost 1g\nnowhere 1g", &[])
        .failure()
        .mentions("hosts:2: the ResourceManager has no");
    resize("localhost 1g", &["--dry-run"]).success().mentions("1024 MB and 2 vcores");
    let changes = resize("localhost", &["--memory", "150%", "--vcores", "5", "--json"]).success();
    let changes: Value = serde_json::from_str(&changes.stdout).unwrap();
    assert_eq!(changes[0]["to"], json!({"memory_mb": 3072, "vcores": 5}));
    wait_until("the node takes the size", || worker.status()["memory_mb"] == 3072);

    worker.restart(Signal::TERM);
    worker.process.wait_for_line("offering 3072 MB and 5 vcores");
    wait_for_memory(cluster, worker, 3072);
}

fn a_labelled_node_without_admin_rights(cluster: &Cluster) -> Creel {
    cluster.yarn(&["rmadmin", "-addToClusterNodeLabels", "fast"]).run().success();
    let label = [
        ("yarn.nodemanager.node-labels.provider", "config"),
        ("yarn.nodemanager.node-labels.provider.configured-node-partition", "fast"),
    ];
    let guest = node(cluster, "guest", &label).env("HADOOP_USER_NAME", "guest").start();
    wait_until("the label is taken", || report(cluster, &guest)["nodeLabels"] == json!(["fast"]));
    guest
}

/// The only other node is in another partition.
fn a_drain_lets_the_application_end_that_no_other_node_can_run(
    cluster: &Cluster,
    worker: &Creel,
    master: Master,
) {
    let mut drain = worker.command(["drain"]).start();
    drain.wait_for_line("no other node is large enough");
    assert_eq!(master.wait(master.launch("exit 7")), 7);
    assert_eq!(drain.exit_status(), None);
    master.finish();
    drain.finish().success();
    wait_for_memory(cluster, worker, 0);
}

fn drains_outlast_a_restart(cluster: &mut Cluster, worker: &Creel, guest: &Creel) {
    worker.command(["drain"]).run().success();
    let denied = guest.command(["drain"]).run().success();
    denied.mentions("advertises 128 MB").mentions("doesn't have permission");
    for restart in [false, true] {
        if restart {
            cluster.restart_resource_manager();
        }
        wait_for_memory(cluster, worker, 0);
        wait_for_memory(cluster, guest, 128);
    }
    worker.command(["drain", "--cancel"]).run().success();
    wait_for_memory(cluster, worker, 3072);
}

fn a_decommission_waits_for_the_application(
    cluster: &Cluster,
    mut worker: Creel,
    master: Master,
    scratch: &Scratch,
) {
    let id = master.launch("sleep 600");
    wait_until("the container runs", || worker.status()["containers_running"] == 1);
    // If this made the ResourceManager count the application twice, it would never let the node go.
    worker.restart(Signal::KILL);
    worker.process.wait_for_line("containers reported: ");
    scratch.write("excluded", "localhost");
    cluster.yarn(&["rmadmin", "-refreshNodes", "-g", "600", "-server"]).run().success();
    wait_until("the node is decommissioning", || {
        report(cluster, &worker)["state"] == "DECOMMISSIONING"
    });
    assert_eq!(master.order("status", id), "RUNNING 256");
    master.order("stop", id);
    assert_eq!(master.wait(id), ExitStatus::KILLED_BY_APPLICATION_MASTER.0);
    master.finish();
    worker.process.finish().failure().mentions("told this node to shut down");

    // The sizes that the decommission dictated are forgotten with it.
    scratch.write("excluded", "");
    cluster.yarn(&["rmadmin", "-refreshNodes"]).run().success();
    worker.restart(Signal::TERM);
    wait_for_memory(cluster, &worker, 4096);
}

#[test]
fn containers_start_and_stop_across_three_rolls_of_the_keys() {
    long!();
    let mut cluster = Cluster::plan(&needs_peer!(HADOOP))
        .set("yarn.nm.liveness-monitor.expiry-interval-ms", 5000)
        .set("yarn.resourcemanager.container-tokens.master-key-rolling-interval-secs", 16)
        .set("yarn.resourcemanager.nm-tokens.master-key-rolling-interval-secs", 16)
        .start();
    let _worker = node(&cluster, "worker", &[]).start();
    let master = Master::start(&cluster);
    let first = master.launch("sleep 600");
    let mut rolls = || {
        cluster
            .resource_manager()
            .log()
            .matches("NMTokenSecretManagerInRM: Activating next master key")
            .count()
    };
    let stop = |id| {
        master.order("stop", id);
        assert_eq!(master.wait(id), ExitStatus::KILLED_BY_APPLICATION_MASTER.0);
    };
    let last_roll = rolls() + 3;
    wait_until("the keys have rolled three times", || {
        let done = rolls() >= last_roll;
        stop(master.launch("sleep 600"));
        done
    });
    stop(first);
}

#[test]
fn an_application_outlives_the_drain_of_the_only_node_that_fits_it() {
    long!();
    let cluster = Cluster::plan(&needs_peer!(HADOOP)).start();
    let large = node(&cluster, "large", &[]).start();
    let master = Master::start(&cluster);
    let first = master.launch("sleep 600");
    let _small = node(&cluster, "small", &[("yarn.nodemanager.resource.memory-mb", "128")]).start();
    cluster.wait_for_nodes(2);

    let mut drain = large.command(["drain"]).start();
    wait_until("the node has settled on a size", || {
        let yarn = large.status()["nodes"][0]["yarn"].take();
        yarn["draining"] == true && yarn["resizing"] == false
    });
    assert_eq!(master.wait(master.launch("exit 7")), 7);

    let _other = node(&cluster, "other", &[]).start();
    wait_for_memory(&cluster, &large, 0);
    master.order("stop", first);
    drain.finish().success().mentions("no other node is large enough");
    assert_eq!(master.wait(master.launch("exit 8")), 8);
}

#[test]
fn shrinking_kills_nothing_after_a_cancelled_decommission() {
    long!();
    let scratch = Scratch::new();
    let cluster = Cluster::plan(&needs_peer!(HADOOP))
        .set("yarn.resourcemanager.nodes.exclude-path", scratch.write("excluded", "").display())
        .start();
    let mut worker = node(&cluster, "worker", &[]).start();
    let master = Master::start(&cluster);
    let containers = [(); 2].map(|()| master.launch("sleep 600"));
    for (excluded, memory_mb) in [("localhost", 512), ("", 8192)] {
        scratch.write("excluded", excluded);
        cluster.yarn(&["rmadmin", "-refreshNodes", "-g", "600", "-server"]).run().success();
        wait_until("the node takes the size", || worker.status()["memory_mb"] == memory_mb);
    }

    worker.restart(Signal::TERM);
    worker.process.wait_for_line("containers reported: 2");
    worker.command(["resize", "--memory", "256m"]).run().success();
    wait_for_memory(&cluster, &worker, 256);
    // Its end arrives with a heartbeat, which is when the scheduler would have preempted one.
    master.order("stop", containers[0]);
    assert_eq!(master.wait(containers[0]), ExitStatus::KILLED_BY_APPLICATION_MASTER.0);
    worker.command(["resize", "--memory", "1g"]).run().success();
    assert_eq!(master.wait(master.launch("exit 7")), 7);
    master.order("stop", containers[1]);
    assert_eq!(master.wait(containers[1]), ExitStatus::KILLED_BY_APPLICATION_MASTER.0);
}
