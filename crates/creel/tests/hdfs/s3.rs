//! Spark with its staging folder and its logs on an S3 server, through stock `hadoop-aws`.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::{HADOOP, HADOOP_AWS, MINIO, SPARK, yarn_client};
use creel_testkit::{
    Creel, PrivateNetwork, Run, Scratch, creel, free_port, interop, java, needs_peer, needs_root,
    spark, wait_for,
};

use crate::{USER, run_as_user};

const KEY: &str = "dummy-key";
const SECRET: &str = "dummy-secret";

#[test]
fn spark_is_staged_there_and_its_logs_go_there() {
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let (aws, minio) = (needs_peer!(HADOOP_AWS), needs_peer!(MINIO));
    let commands = needs_peer!(yarn_client(aws.version));
    let _network = PrivateNetwork::enter();
    let (folder, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
    folder.folder("store/bucket");
    let mut server = Command::new(minio.home.join("minio"));
    server.args(["server", "--address", &address, "--certs-dir"]).arg(folder.join("certs"));
    server.arg(folder.join("store")).env("HOME", &*folder);
    server.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)]);
    let mut server = server.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]).start();
    server.wait_for("it listens", |_| TcpStream::connect(&address).ok());

    let cluster = Cluster::plan(&hadoop)
        .set("yarn.log-aggregation-enable", true)
        .set("yarn.nodemanager.remote-app-log-dir", "s3a://bucket/logs")
        .set("fs.s3a.endpoint", format!("http://{address}"))
        .set("fs.s3a.endpoint.region", "us-east-1")
        .set("fs.s3a.path.style.access", true)
        .set(
            "fs.s3a.aws.credentials.provider",
            "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        )
        .set("fs.s3a.access.key", KEY)
        .set("fs.s3a.secret.key", SECRET)
        .set("fs.s3a.fast.upload.buffer", "array")
        .start();
    // Hadoop's scripts are in no registry. This one answers as `hadoop classpath` does.
    let jars = [spark.classpath(), aws.classpath()];
    let [sparks, stores] = jars.each_ref().map(|jars| jars.display());
    let script = format!("#!/bin/sh\n[ \"$1\" = classpath ] && echo '{sparks}:{stores}'\n");
    fs::set_permissions(folder.write("bin/hadoop", script), Permissions::from_mode(0o755)).unwrap();
    let node_conf = |name, overrides: &[(&str, &str)]| {
        let conf = cluster.node_conf(name, overrides);
        let exports =
            format!("export HADOOP_HOME={} JAVA_HOME={}", folder.display(), java::home().display());
        fs::write(conf.join("hadoop-env.sh"), exports).unwrap();
        conf
    };
    let check = |name, secret| {
        let mut check =
            creel::command(["check", "--all", "--launch", "-Dcreel.user=daemon", "--conf"]);
        check.arg(node_conf(name, &[("fs.s3a.secret.key", secret)]));
        check.arg("--dir").arg(folder.join(name)).run()
    };
    check("wrong", "mistaken").failure().mentions("cannot reach s3a://bucket/logs").mentions("403");
    check("right", SECRET).success().mentions("s3a://bucket/logs answers");

    let _node = Creel::node(&node_conf("creel", &[])).set("creel.user", "daemon").start();
    cluster.wait_for_nodes(1);
    folder.write("list.txt", "ash birch");
    Command::new("tar").args(["czf", "words.tgz", "list.txt"]).current_dir(&folder).run().success();
    let mut submit = spark::submit(&spark, &cluster.conf());
    submit
        .args(["--master", "yarn", "--deploy-mode", "cluster"])
        .env("SPARK_DIST_CLASSPATH", &jars[1]);
    submit.args(spark::small()).args(spark::on_loopback()).args(spark::conf_options(&[
        &format!("spark.yarn.jars=local:{sparks},local:{stores}"),
        "spark.yarn.stagingDir=s3a://bucket/staging",
        "spark.yarn.maxAppAttempts=1",
        "spark.executor.instances=1",
        "spark.executor.cores=2",
    ]));
    submit.arg("--py-files").arg(interop("spark/labels.py"));
    submit
        .arg("--archives")
        .arg(folder.join("words.tgz#words"))
        .arg(interop("spark/every_node.py"));
    run_as_user(submit).success().mentions("-> s3a://bucket/staging");

    let application = crate::uploaded_application(&cluster);
    let mut logs = java::command(&[cluster.conf(), commands.classpath(), aws.classpath()]);
    logs.args(["org.apache.hadoop.yarn.client.cli.LogsCLI", "-applicationId", &application]);
    run_as_user(logs).success().mentions("The counts are [('ash', 15000), ('birch', 15000)]");
    assert!(folder.join("store/bucket/logs").join(USER).is_dir());
    let local_logs = cluster.conf().with_file_name("creel/logs");
    wait_for("the local logs are deleted", || {
        local_logs.read_dir().unwrap().next().is_none().then_some(())
    });
}
