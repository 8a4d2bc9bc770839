//! creel beside Celeborn's own masters and workers.

use creel_testkit::celeborn::{
    AUTHENTICATION, Cluster, Driver, JavaMasters, Shape, start_java_worker, start_worker,
};
use creel_testkit::{Creel, Signal, needs_celeborn_home, needs_peer, peers, wait_until};

use crate::{MERGED, QUICK_RETRIES, REPLICATE, counter};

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

#[test]
fn a_worker_follows_java_masters_in_ha_and_shares_copies_with_a_java_worker() {
    let home = &needs_celeborn_home!();
    let driver = Driver::start(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT));
    let mut masters = JavaMasters::start(home, 3, &[]);
    let mut creel = start_worker(&masters.endpoints, &[]);
    let mut java = start_java_worker(home, &masters.endpoints, &[]);
    let application = driver
        .application("mixed", &masters.endpoints.public, &[REPLICATE, QUICK_RETRIES].concat())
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
}

/// Kills the leader, waits until `worker` has found the next, and gives the old one's address.
fn fail_over(masters: &mut JavaMasters, worker: &Creel) -> String {
    let current = || worker.shuffle_status()["master"].as_str().map(str::to_owned);
    let leader = creel_testkit::wait_for("the worker has a leader", current);
    let port = &leader[leader.rfind(':').unwrap()..];
    let index =
        masters.endpoints.public.split(',').position(|master| master.ends_with(port)).unwrap();

    masters.servers[index].process.stop(Signal::KILL);
    wait_until("the worker has found the next leader", || {
        current().is_some_and(|next| !next.ends_with(port))
    });
    leader
}
