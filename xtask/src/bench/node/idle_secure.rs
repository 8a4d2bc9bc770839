//! The memory of an idle node with both roles, under Kerberos with privacy, HTTPS, SPNEGO and TLS on the shuffle.

use std::os::unix::fs::chown;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use creel_linux::user::User;
use creel_testkit::celeborn::{JavaMasters, Tls};
use creel_testkit::hadoop::Cluster;
use creel_testkit::keytool::{self, Certificate, Format, PASSWORD};
use creel_testkit::peers::HADOOP;
use creel_testkit::{Creel, Realm, Run, free_port, wait_until};

use super::idle::SETTLING_TIME;
use crate::bench::usage::{own_processes, proportional_mib};
use crate::bench::{Figure, celeborn_home, in_turn};

const ROUNDS: usize = 5;
const PAUSE: Duration = Duration::from_secs(2);
const DAEMON: &str = "daemon";

pub fn run() -> Result<Vec<Figure>> {
    let Some(home) = celeborn_home() else { return Ok(vec![]) };
    let (realm, tls) = (Realm::start(), Tls::with(Certificate::Node));
    let shuffle_tls = tls.for_servers();
    let daemon = User::by_name(DAEMON)?.context("no account for the daemon")?;
    ["nm", "HTTP"].iter().try_for_each(|name| chown(realm.keytab(name), Some(daemon.uid), None))?;
    let masters = JavaMasters::start(&home, 1, &shuffle_tls);
    let plan = Cluster::plan(&HADOOP.fetch()?).secured_by(&realm);
    let cluster = plan.set("hadoop.rpc.protection", "privacy").start();
    let pages = format!("localhost:{}", free_port());
    let node = Creel::node(&cluster.node_conf("creel", &shuffle_tls))
        .envs(realm.environment())
        .set("creel.user", DAEMON)
        .set("yarn.http.policy", "HTTPS_ONLY")
        .set("yarn.nodemanager.webapp.https.address", &pages)
        .set(
            "ssl.server.keystore.location",
            keytool::keystore(Certificate::Node, Format::Jks).display(),
        )
        .set("ssl.server.keystore.password", PASSWORD)
        .set("hadoop.http.authentication.type", "kerberos")
        .set("hadoop.http.authentication.kerberos.principal", realm.principal("HTTP"))
        .set("hadoop.http.authentication.kerberos.keytab", realm.keytab("HTTP").display())
        .set("celeborn.master.endpoints", &masters.endpoints.public)
        .set("celeborn.worker.host", "127.0.0.1")
        .set("celeborn.worker.http.host", "127.0.0.1")
        .set("celeborn.worker.http.port", 0)
        .start();
    cluster.wait_for_nodes(1);
    wait_until("the worker registers", || node.shuffle_status()["master"].is_string());
    let mut curl = Command::new("curl");
    curl.args(["-qsSf", "--noproxy", "*", "--negotiate", "-u", ":", "--cacert"]);
    curl.arg(keytool::authority_pem()).arg(format!("https://{pages}/metrics"));
    curl.envs(realm.environment_of("alice")).run().success();

    sleep(SETTLING_TIME);
    let mut measure = || {
        sleep(PAUSE);
        proportional_mib(&own_processes(&node))
    };
    let [creel] = in_turn(ROUNDS, [&mut measure])?;
    Ok(vec![Figure { name: "idle_memory_secure", unit: "MiB", creel, ..Figure::default() }])
}
