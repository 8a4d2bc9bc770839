//! creel beside Celeborn's own masters and workers.

use std::path::Path;

use creel_testkit::celeborn::{
    AUTHENTICATION, Cluster, Conf, Driver, JavaMasters, Shape, start_java_worker, start_worker,
};
use creel_testkit::{Creel, Signal, needs_celeborn_home, needs_peer, peers, wait_until};
use creel_wire::celeborn::control::{
    MASTER_ENDPOINT, MASTER_INTERNAL_ENDPOINT, WorkerAddress, WorkerEvent, WorkerInfo, encode_call,
};
use creel_wire::celeborn::data::RpcBody;

use crate::peer::Peer;
use crate::{MERGED, QUICK_RETRIES, REPLICATE, counter};

#[test]
fn a_worker_follows_java_masters_in_ha_and_shares_copies_with_a_java_worker() {
    let home = needs_celeborn_home!();
    beside_java_masters(
        &home,
        &Driver::start(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT)),
        &[],
    );
}

#[test]
fn a_worker_follows_java_masters_with_authentication_too() {
    let home = needs_celeborn_home!();
    beside_java_masters(
        &home,
        &Driver::start(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT)),
        AUTHENTICATION,
    );
}

#[test]
fn a_java_worker_joins_creel_s_master() {
    let home = needs_celeborn_home!();
    let driver = Driver::start(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT));
    let mut cluster = Cluster::start(1, AUTHENTICATION);
    let frequent_heartbeats = [("celeborn.master.heartbeat.worker.timeout", "2s")];
    let mut java = start_java_worker(
        &home,
        &cluster.endpoints,
        &[AUTHENTICATION, &frequent_heartbeats].concat(),
    );
    let conf = [AUTHENTICATION, REPLICATE, QUICK_RETRIES].concat();
    let application = driver.application("mixed", &cluster.endpoints.public, &conf).unwrap();
    let shuffle = application.shuffle(0, MERGED);
    shuffle.round_trip().unwrap();

    cluster.master.restart(Signal::KILL);
    cluster.workers[0].stop(Signal::KILL);
    shuffle.read_all().unwrap();
    application.stop().unwrap();
    java.process.wait_for_line("Cleaned up expired shuffle mixed-0");
    java.process.stop(Signal::TERM);
    wait_until("the Java worker has left", || cluster.registered().len() == 1);
}

fn beside_java_masters(home: &Path, driver: &Driver, security: Conf<'_>) {
    let mut masters = JavaMasters::start(home, 3, security);
    let mut creel = start_worker(&masters.endpoints, security);
    let mut java = start_java_worker(home, &masters.endpoints, security);
    let application = driver
        .application(
            "mixed",
            &masters.endpoints.public,
            &[security, REPLICATE, QUICK_RETRIES].concat(),
        )
        .unwrap();
    let shape = Shape { partitions: 20, ..Shape::SMALL };
    let shuffles =
        [application.shuffle(0, shape), application.shuffle(1, Shape { merged: true, ..shape })];
    shuffles[0].round_trip().unwrap();

    let first_leader = fail_over(&mut masters, &creel);
    shuffles[1].round_trip().unwrap();
    eprintln!("followed the leader from {first_leader} to {}", creel.shuffle_status()["master"]);

    // With two workers every pair is mixed, so each alone must hold everything.
    creel.stop(Signal::KILL);
    shuffles.iter().for_each(|shuffle| shuffle.read_all().unwrap());
    creel.restart(Signal::KILL);
    java.process.stop(Signal::KILL);
    shuffles.iter().for_each(|shuffle| shuffle.read_all().unwrap());

    application.stop().unwrap();
    wait_until("the masters have expired both shuffles", || counter(&creel, "shuffles") == 0);

    decommission(
        &creel,
        if security.is_empty() { MASTER_ENDPOINT } else { MASTER_INTERNAL_ENDPOINT },
    );
    creel.process.finish().success().mentions("its master asked");
}

/// Kills the leader, waits until `worker` has found the next, and gives the old one's address.
fn fail_over(masters: &mut JavaMasters, worker: &Creel) -> String {
    let current = || worker.shuffle_status()["master"].as_str().map(str::to_owned);
    let leader = creel_testkit::wait_for("the worker has a leader", current);
    let port = &leader[leader.rfind(':').unwrap()..];
    let position = |list: &str| list.split(',').position(|master| master.ends_with(port));
    let index =
        position(&masters.endpoints.public).or(position(&masters.endpoints.internal)).unwrap();

    masters.servers[index].process.stop(Signal::KILL);
    wait_until("the worker has found the next leader", || {
        current().is_some_and(|next| !next.ends_with(port))
    });
    leader
}

/// Orders it through the leader, as Celeborn's REST API does.
fn decommission(worker: &Creel, endpoint: &'static str) {
    #[derive(prost::Message)]
    struct Order {
        #[prost(message, required, tag = "1")]
        worker: WorkerInfo,
        #[prost(enumeration = "WorkerEvent", tag = "2")]
        event: i32,
        #[prost(string, tag = "3")]
        request_id: String,
    }
    const ORDER_TYPE: i32 = 76;

    let status = worker.shuffle_status();
    let order = Order {
        worker: (&status["worker"].as_str().unwrap().parse::<WorkerAddress>().unwrap()).into(),
        event: WorkerEvent::Decommission.into(),
        request_id: "00000000-0000-0000-0000-000000000001#1".to_owned(),
    };
    let mut leader = Peer::connect(status["master"].as_str().unwrap());
    leader.call(encode_call(endpoint, &RpcBody::of(ORDER_TYPE, &order))).unwrap();
}
