//! Spark's executors in an image, under a stock ResourceManager.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use creel_testkit::docker::Docker;
use creel_testkit::hadoop::{Cluster, Hdfs};
use creel_testkit::peers::{HADOOP, SPARK};
use creel_testkit::{Creel, Run, Scratch, Signal, interop, needs_peer, needs_root, spark};

use crate::{NODE_SETTINGS, engine_with_image, image, write_rules};

#[test]
fn an_executor_is_adopted_across_a_restart_and_is_killed_for_memory() {
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let (engine, shared) = (engine_with_image(needs_peer!(Docker)), Scratch::new());
    fs::set_permissions(&shared, Permissions::from_mode(0o777)).unwrap();
    let hdfs = Hdfs::start(&hadoop);
    let cluster = Cluster::plan(&hadoop).on(&hdfs).start();
    let conf = cluster.node_conf("creel", &NODE_SETTINGS);
    write_rules(&conf, &engine, &[&spark.home], &[&shared]);
    let mut node = Creel::node(&conf).set("creel.user", "daemon").start();
    cluster.wait_for_nodes(1);

    let submit = |job: &str| {
        let (home, shared) = (spark.home.display(), shared.display());
        let runtime = "spark.executorEnv.YARN_CONTAINER_RUNTIME";
        let mut submit = spark::submit(&spark, &cluster.conf());
        submit.args(["--master", "yarn"]).args(spark::small()).args(spark::on_loopback());
        submit.args(spark::conf_options(&[
            format!("{runtime}_TYPE=docker"),
            format!("{runtime}_DOCKER_IMAGE={}", image()),
            format!("{runtime}_DOCKER_MOUNTS={home}:{home}:ro,{shared}:{shared}"),
            format!("spark.yarn.jars=local:{}", spark.classpath().display()),
            "spark.executor.instances=1".into(),
            "spark.task.maxFailures=2".into(),
            "spark.ui.enabled=false".into(),
        ]));
        submit.arg(interop(job));
        submit
    };

    let mut held = submit("spark/held.py").arg(&*shared).start();
    held.wait_for("a task runs", |_| shared.join("holding-0").exists().then_some(()));
    let executor = engine.ask(&["ps", "--format={{.Names}}"]);
    assert!(executor.starts_with("container_") && executor.lines().count() == 1, "{executor}");
    node.restart(Signal::KILL);
    node.process.wait_for_line(executor.trim());
    shared.write("release", "");
    let held = held.finish().success().mentions("The sums are [(0, 249500), (1, 250000)]");
    assert!(!held.stderr.contains("Lost executor"), "{}", held.report());

    (submit("spark/overrun.py").run().success())
        .mentions("Container killed by YARN for exceeding physical memory limits")
        .mentions(" of 896 MB physical memory used")
        .mentions("done in attempt 1");
}
