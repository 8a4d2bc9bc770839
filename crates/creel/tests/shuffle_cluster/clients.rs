//! What each release of the client can do with a healthy cluster.

use std::fs;

use creel_testkit::celeborn::{AUTHENTICATION, Driver, LocalSpark, Phase, Shape, keep_on_loopback};
use creel_testkit::peers::{self, Installed, ShuffleClient};
use creel_testkit::{
    Run, Scratch, Signal, java, long, needs_celeborn_home, needs_peer, wait_until,
};

use crate::{
    INTERRUPTIBLE, MERGED, QUICK_RETRIES, REPLICATE, SMALL_QUOTA, counter, even_cluster, total,
};

#[test]
fn the_newest_client_is_served() {
    every_scenario(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT));
}

#[test]
fn each_installed_client_is_served_with_and_without_spark() {
    long!();
    let (home, spark) = (needs_celeborn_home!(), needs_peer!(peers::SPARK));
    for client in ShuffleClient::all_in(&home.join("spark")) {
        every_scenario(&spark, &client);
        runs_a_job(&LocalSpark::start(&spark, &client.jar));
    }
}

#[test]
fn a_client_that_is_too_old_is_told_so() {
    let (spark, client) = (needs_peer!(peers::SPARK), needs_peer!(peers::CELEBORN_CLIENT_0_2));
    let cluster = even_cluster(0, &[]);
    let mut old =
        java::driver(&["celeborn/OldClient.java"], &[client.classpath(), spark.classpath()]);
    keep_on_loopback(&mut old);
    old.arg(&cluster.endpoints.public).run().mentions("too old for creel");
}

fn runs_a_job(spark: &LocalSpark) {
    let cluster = even_cluster(2, &[]);
    assert_eq!(spark.run(&cluster.endpoints, REPLICATE, Phase::Reading, || {}), spark.expected);
    assert!(total(&cluster.workers, "served_bytes") > 0);
}

fn every_scenario(spark: &Installed, client: &ShuffleClient) {
    eprintln!("Celeborn client {}", client.version);
    let driver = Driver::start(spark, client);
    shuffles_are_written_read_and_expired(&driver);
    a_lost_rack_loses_nothing(&driver);
    a_reader_turns_from_a_damaged_copy_and_fails_when_both_are(&driver);
    a_user_over_quota_is_told_so(&driver, client);
    a_drained_worker_serves_until_its_last_shuffle_ends(&driver);
    authentication_admits_only_those_with_the_secret(&driver);
}

fn shuffles_are_written_read_and_expired(driver: &Driver) {
    let cluster = even_cluster(2, &[]);
    let prompt = [("celeborn.client.shuffle.expired.checkInterval", "200ms")];
    let application = driver.application("plain", &cluster.endpoints.public, &prompt).unwrap();
    let (first, second) = (application.shuffle(0, Shape::SMALL), application.shuffle(1, MERGED));
    first.round_trip().unwrap();
    second.round_trip().unwrap();
    assert_eq!(first.read(1..3).unwrap(), Shape::SMALL.bytes() / 2);
    assert!(cluster.workers.iter().all(|worker| counter(worker, "served_bytes") > 0));

    first.unregister().unwrap();
    wait_until("one shuffle has expired on both workers", || {
        total(&cluster.workers, "shuffles") == 2
    });
    second.read_all().unwrap();
    application.stop().unwrap();
    wait_until("both have expired", || total(&cluster.workers, "shuffles") == 0);
}

fn a_lost_rack_loses_nothing(driver: &Driver) {
    let mut cluster = even_cluster(0, &[]);
    for rack in ["/east", "/east", "/west"] {
        cluster.add_worker(&[("creel.shuffle.rack", rack)]);
    }
    let conf =
        [REPLICATE, QUICK_RETRIES, &[("celeborn.client.reserveSlots.rackaware.enabled", "true")]]
            .concat();
    let application = driver.application("racks", &cluster.endpoints.public, &conf).unwrap();
    let shuffle = application.shuffle(0, Shape { partitions: 12, ..MERGED });
    shuffle.round_trip().unwrap();
    cluster.workers.drain(..2).for_each(|mut east| drop(east.stop(Signal::KILL)));
    shuffle.read_all().unwrap();
    application.stop().unwrap();
}

fn a_reader_turns_from_a_damaged_copy_and_fails_when_both_are(driver: &Driver) {
    let (disks, mut cluster) = ([(); 2].map(|()| Scratch::new()), even_cluster(0, &[]));
    for disk in &disks {
        cluster.add_worker(&[("celeborn.worker.storage.dirs", disk.to_str().unwrap())]);
    }
    let damage = |disk: &Scratch| {
        let folders = fs::read_dir(disk.join("creel-shuffle")).unwrap().flatten();
        let pack = folders.map(|folder| folder.path().join("pack")).find(|pack| pack.exists());
        let pack = pack.unwrap();
        let mut bytes = fs::read(&pack).unwrap();
        bytes.iter_mut().step_by(1000).for_each(|byte| *byte ^= 1);
        fs::write(pack, bytes).unwrap();
    };
    let conf = [REPLICATE, QUICK_RETRIES].concat();
    let application = driver.application("damaged", &cluster.endpoints.public, &conf).unwrap();
    let shuffle = application.shuffle(0, Shape::SMALL);
    shuffle.round_trip().unwrap();

    damage(&disks[0]);
    shuffle.read_all().unwrap();
    assert!(counter(&cluster.workers[0], "failed_reads") > 0);
    damage(&disks[1]);
    let failure = shuffle.read_all().unwrap_err();
    assert!(failure.0.contains("fails its checksum"), "{failure:?}");
    application.stop().unwrap();
}

fn a_user_over_quota_is_told_so(driver: &Driver, client: &ShuffleClient) {
    let cluster = even_cluster(1, SMALL_QUOTA);
    let application =
        driver.application("greedy", &cluster.endpoints.public, INTERRUPTIBLE).unwrap();
    assert_eq!(application.quota_objection().unwrap(), None);
    application.shuffle(0, Shape::SMALL).round_trip().unwrap();
    let names_quota = |why: Option<String>| why.is_some_and(|why| why.contains("its quota is 100"));
    wait_until("the quota is used up", || names_quota(application.quota_objection().unwrap()));
    // An older client cannot tell the master that it agrees to be interrupted.
    if client.version.as_str() >= "0.7.0" {
        wait_until("it is interrupted", || names_quota(application.interruption().unwrap()));
    }
    application.stop().unwrap();
}

fn a_drained_worker_serves_until_its_last_shuffle_ends(driver: &Driver) {
    let cluster = even_cluster(2, &[]);
    let application = driver.application("drained", &cluster.endpoints.public, &[]).unwrap();
    let shuffle = application.shuffle(0, Shape::SMALL);
    shuffle.push(0..2).unwrap();
    shuffle.end(0..2).unwrap();
    let mut drain = cluster.workers[0].command(["drain"]).start();
    wait_until("the master knows", || {
        cluster.registered().iter().any(|worker| worker["excluded"].is_string())
    });
    let pushed_before = counter(&cluster.workers[0], "pushed_bytes");
    shuffle.push(2..4).unwrap();
    shuffle.end(2..4).unwrap();
    shuffle.read_all().unwrap();
    application.shuffle(1, MERGED).round_trip().unwrap();
    assert_eq!(counter(&cluster.workers[0], "pushed_bytes"), pushed_before);

    assert_eq!(drain.exit_status(), None);
    application.stop().unwrap();
    drain.finish().success();
    cluster.workers[0].command(["drain", "--cancel"]).run().success();
    wait_until("the worker is back", || {
        cluster.registered().iter().all(|worker| worker["excluded"].is_null())
    });
}

fn authentication_admits_only_those_with_the_secret(driver: &Driver) {
    let mut cluster = even_cluster(2, AUTHENTICATION);
    let masters = cluster.endpoints.public.clone();
    let owner =
        driver.application("owner", &masters, &[AUTHENTICATION, REPLICATE].concat()).unwrap();
    owner.shuffle(0, MERGED).round_trip().unwrap();
    cluster.master.restart(Signal::KILL);
    owner.shuffle(1, Shape::SMALL).round_trip().unwrap();

    let impatient = [
        ("celeborn.masterClient.maxRetries", "1"),
        ("celeborn.client.registerShuffle.maxRetries", "1"),
        ("celeborn.client.registerShuffle.retryWait", "1ms"),
    ];
    let stranger = driver.application("stranger", &masters, &impatient).unwrap();
    stranger.shuffle(0, Shape::SMALL).push(0..1).unwrap_err();
    assert!(driver.jvm.process.log().contains("set celeborn.auth.enabled=true"));
    assert_eq!(cluster.master.status()["master"]["shuffles"], 2);
    stranger.stop().unwrap();
    owner.stop().unwrap();
}
