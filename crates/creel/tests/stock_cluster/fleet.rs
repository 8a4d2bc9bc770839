//! The commands for a whole cluster, over two creel nodes and a Java one.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::HADOOP;
use creel_testkit::{Run, Scratch, Signal, creel, http, needs_peer, wait_until};
use serde_json::Value;

use crate::node;

#[test]
fn a_gateway_lists_reports_switches_drains_and_resizes_the_nodes() {
    let (hadoop, scratch) = (needs_peer!(HADOOP), Scratch::new());
    let cluster = Cluster::plan(&hadoop).start();
    let token = scratch.write("token", "a token of the operators");
    fs::set_permissions(&token, Permissions::from_mode(0o600)).unwrap();
    let mut nodes = ["a", "b"].map(|name| {
        node(&cluster, name, &[]).set("creel.admin.token-file", token.display()).start()
    });
    cluster.wait_for_nodes(2);
    let mut job = cluster.distributed_shell(1, "sh -c 'sleep 2; no-such-program'");
    // The client also puts the name into a shell's command.
    job.args(["-appname", "'<script>'"]).run().failure();
    let _java = cluster.start_node_manager(&cluster.node_conf("java", &[]));
    cluster.wait_for_nodes(3);

    let command = |words: &str| {
        let mut command = creel::command(words.split(' '));
        command.arg("--conf").arg(cluster.conf()).current_dir(&scratch);
        command
    };
    let run = |words: &str| command(words).run();
    let json = |words: &str| {
        serde_json::from_str::<Value>(&run(&format!("{words} --json")).success().stdout).unwrap()
    };
    let told = run("explain").success().mentions("The application failed").stdout;
    assert!(told.starts_with("A container could not run its command."), "{told}");
    run("report --html report.html")
        .success()
        .mentions("could not run its command")
        .mentions("Java (1)");
    let page = fs::read_to_string(scratch.join("report.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"), "{page}");
    let report = json("report");
    assert_eq!(
        (
            &report["creel"]["launched"],
            &report["creel"]["failed"].as_u64().is_some_and(|it| it > 0)
        ),
        (&2.into(), &true),
        "{report}"
    );
    assert!(report["by_queue"][0]["name"].as_str().unwrap().ends_with("default"), "{report}");

    // It stands in for Hadoop's script, which only starts that class.
    let yarn = scratch.write("bin/yarn", "#!/bin/sh\necho \"$@\" \"$HADOOP_CONF_DIR\"\n");
    fs::set_permissions(yarn, Permissions::from_mode(0o755)).unwrap();
    let logs = command("logs '<script>' stderr").env("HADOOP_YARN_HOME", &*scratch).run().success();
    logs.mentions("logs -applicationId application_")
        .mentions(&format!("-log_files stderr {}", cluster.conf().display()));

    run("switch kills off")
        .failure()
        .mentions("2 nodes did not take the order")
        .mentions("Bearer TOKEN");
    run("switch kills off --token-file token")
        .success()
        .mentions("switched 2 nodes, and left 1 Java");
    let listed = json("status")["nodes"].take();
    let column = |name: &str| Vec::from_iter((0..3).map(|row| listed[row][name].as_str().unwrap()));
    assert_eq!(
        (column("kind"), column("mode")),
        (vec!["creel", "creel", "java"], vec!["observe", "observe", ""])
    );

    let web = |row: usize| {
        cluster.rest(&format!("nodes/{}", column("id")[row]))["node"]["nodeHTTPAddress"].take()
    };
    let bean = |row| {
        http::get_json(&format!(
            "http://{}/jmx?qry=Hadoop:service=NodeManager,name=NodeManagerMetrics",
            web(row).as_str().unwrap()
        ))
        .unwrap()["beans"][0]
            .take()
    };
    let (ours, javas) = (bean(0), bean(2));
    let unknown =
        Vec::from_iter(ours.as_object().unwrap().keys().filter(|name| javas.get(name).is_none()));
    assert!(unknown.is_empty(), "{unknown:?} are not in {javas}");

    scratch.write(
        "hosts",
        format!("\u{feff}# the canaries\r\n{}\r\n{}\r\n", column("id")[0], column("id")[1]),
    );
    let sizes = || nodes.each_ref().map(|node| node.status()["memory_mb"].as_u64().unwrap());
    run("resize --hosts hosts --memory 125%").success();
    wait_until("they have grown", || sizes() == [10_240; 2]);
    run("resize --hosts hosts --reset").success();
    wait_until("they are as configured", || sizes() == [8192; 2]);
    assert_eq!(
        run("drain --hosts hosts --token-file token").success().stdout.matches("drained").count(),
        2
    );
    run("drain --hosts hosts --token-file token --cancel").success().mentions("takes work");

    let id = nodes[1].status()["nodes"][0]["id"].take();
    nodes[1].stop(Signal::KILL);
    let listed = json("status")["nodes"][0].take();
    assert_eq!((&listed["id"], &listed["condition"]), (&id, &"silent".into()));
    run("report").success().mentions("1 of 3 nodes did not answer");
}
