//! Hadoop's own web clients, and its ResourceManager's pages.

use creel_testkit::hadoop::Cluster;
use creel_testkit::keytool::{self, Certificate, Format};
use creel_testkit::{
    Creel, Realm, Run, creel, free_port, java, long, needs_kdc, needs_peer, peers, wait_for,
    wait_until,
};

use super::{COOKIE_SECRET, curl, guarded_node, store_keys, url, visit};

#[test]
fn hadoops_client_logs_in_and_cookies_pass_both_ways() {
    needs_kdc!();
    let hadoop = needs_peer!(peers::HADOOP);
    let realm = Realm::start();
    let mut node = guarded_node(&realm).start();
    let id = node.running("echo private; sleep 600");
    wait_until("it has written", || node.log(id, "stdout") == "private\n");
    let log = url(&node, &format!("/ws/v1/node/containerlogs/{id}/stdout"));

    let classpath = [node.scratch.join("conf"), hadoop.classpath()];
    let classes = java::compile(&["hadoop/WebVisitor.java"], &classpath[1..]);
    let mut visitor = java::command(&[&classpath[..], &[classes]].concat());
    visitor.args(["WebVisitor", &log, COOKIE_SECRET]).envs(realm.environment_of("alice"));
    let said = visitor.run().success().mentions("\nprivate\n");
    let said = said.mentions("verified u=alice&p=alice@CREEL.TEST&t=kerberos&e=").stdout;

    for (name, expected) in [("valid", 200), ("expired", 401), ("idle", 401), ("simple", 401)] {
        let cookie = said.lines().find_map(|line| line.strip_prefix(&format!("{name} "))).unwrap();
        let header = format!("Cookie: hadoop.auth=\"{cookie}\"");
        assert_eq!(visit(curl(&log).args(["--header", &header])).0, expected, "{name}");
    }
}

#[test]
fn yarn_logs_explain_and_the_fleet_commands_work_in_a_cluster_whose_pages_are_all_protected() {
    long!();
    needs_kdc!();
    let hadoop = needs_peer!(peers::HADOOP);
    let realm = Realm::start();
    let pages = format!("localhost:{}", free_port());
    let mut plan = Cluster::plan(&hadoop)
        .secured_by(&realm)
        .set("hadoop.security.authentication", "simple")
        .set("hadoop.security.authorization", false)
        .set("yarn.acl.enable", true)
        .set("yarn.admin.acl", "yarn")
        .set("yarn.http.policy", "HTTPS_ONLY")
        .set("yarn.resourcemanager.webapp.https.address", &pages)
        .set("yarn.nodemanager.webapp.https.address", "localhost:0")
        .set(
            "hadoop.http.filter.initializers",
            "org.apache.hadoop.security.AuthenticationFilterInitializer",
        )
        .set("hadoop.http.authentication.type", "kerberos")
        .set("hadoop.http.authentication.kerberos.principal", realm.principal("HTTP"))
        .set("hadoop.http.authentication.kerberos.keytab", realm.keytab("HTTP").display());
    let server =
        store_keys("ssl.server.keystore", &keytool::keystore(Certificate::Node, Format::Jks));
    let client = store_keys("ssl.client.truststore", &keytool::trust_store(Format::Jks));
    for (key, value) in server.into_iter().chain(client) {
        plan = plan.set(&key, value);
    }
    let mut cluster = plan.spawn();
    cluster.resource_manager().wait_for_line("Transitioned to active state");
    let start = |name| {
        let node = Creel::node(&cluster.node_conf(name, &[])).envs(realm.environment());
        node.set("creel.containers.allow-root", true).set("creel.admin.users", "alice").start()
    };
    let node = start("node");

    let mut job = cluster.distributed_shell(1, "sh -c 'echo private; sleep 600'");
    let _job = job.env("HADOOP_USER_NAME", "alice").start();
    let id = wait_for("the task has written", || {
        let listed = node.json(&["ps"]);
        let ids = listed.as_array()?.iter().filter_map(|it| it["id"].as_str());
        let id = ids.into_iter().find(|id| id.ends_with("_000002"))?.to_owned();
        node.command(["logs", &id, "stdout"]).run().stdout.contains("private").then_some(id)
    });

    // Its RPC has no Kerberos, so only the node's page tells these two apart.
    let logs = |user| {
        let mut logs = cluster.yarn(&["logs", "-containerId", &id, "-log_files", "stdout"]);
        logs.env("HADOOP_USER_NAME", "alice").envs(realm.environment_of(user)).run()
    };
    logs("alice").success().mentions("\nprivate\n");
    assert!(!logs("bob").stdout.contains("private"));

    let mut explain = creel::command(["explain", &id, "--conf"]);
    explain.arg(cluster.conf()).envs(realm.environment_of("alice")).run().success().mentions(&id);

    let _second = start("second");
    let _java = cluster.start_node_manager(&cluster.node_conf("java", &[]));
    let run = |user, words: &str| {
        let mut command = creel::command(words.split(' '));
        command.arg("--conf").arg(cluster.conf()).envs(realm.environment_of(user)).run()
    };
    wait_until("three nodes answer", || {
        run("bob", "status").stdout.contains("3 nodes: 0 sick, 0 silent")
    });
    run("bob", "report").success().mentions("creel (2)").mentions("Java (1)");
    run("bob", "switch overcommit off").failure().mentions("bob is not in creel.admin.users");
    run("alice", "switch overcommit off").success().mentions("switched 2 nodes, and left 1 Java");
}
