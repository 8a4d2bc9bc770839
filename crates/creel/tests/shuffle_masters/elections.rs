//! Who may answer, when leaders stop, hang and lose their disks or their majority.

use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;

use creel_testkit::celeborn::{AUTHENTICATION, Driver, Masters, Shape, Tls, start_worker};
use creel_testkit::keytool::Certificate;
use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::shuffle::Connection;
use creel_testkit::{LoopDisk, Run, Signal, http, needs_peer, needs_root, wait_until};
use creel_wire::celeborn::control::{MASTER_ENDPOINT, Numbered, Reply, encode_call};

use crate::{ALL, add_shuffle, connect, expired, heartbeat, others};

#[test]
fn a_follower_redirects_and_a_leader_that_stops_hands_over() {
    let mut masters = Masters::start(&[]);
    let leader = masters.await_whole(ALL);
    let [follower, _] = others(leader);
    let redirect = add_shuffle(&mut connect(&masters, follower), 1).unwrap_err();
    assert!(redirect.contains(&format!("127.0.0.1:{}", masters.seats[leader].1[0])), "{redirect}");
    let words = masters.members[follower].command(["status"]).run().success();
    words.mentions(&format!("master {follower} of 0, 1, 2, led by {leader}"));

    add_shuffle(&mut connect(&masters, leader), 1).unwrap();
    let log = masters.members[leader].stop(Signal::TERM).success().stderr;
    assert!(log.rsplit("no longer leads").next().unwrap().contains("follows master"), "{log}");
    let heir = masters.await_whole(&others(leader));
    assert_eq!(expired(&mut connect(&masters, heir), &["job-1", "job-2"]).unwrap(), ["job-2"]);
}

#[test]
fn a_leader_that_wakes_up_deposed_expires_nothing() {
    let mut masters = Masters::start(&[]);
    let stale = masters.await_whole(ALL);
    let mut worker = connect(&masters, stale);
    assert_eq!(expired(&mut worker, &["job-1"]).unwrap(), ["job-1"]);

    masters.members[stale].process.signal(Signal::STOP);
    let leader = masters.await_whole(&others(stale));
    add_shuffle(&mut connect(&masters, leader), 1).unwrap();
    // Nobody is left to tell it that it was deposed.
    for name in others(stale) {
        masters.members[name].stop(Signal::KILL);
    }
    worker.send_request(encode_call(MASTER_ENDPOINT, &heartbeat(&["job-1"]).to_body())).unwrap();
    masters.members[stale].process.signal(Signal::CONT);
    let reply = Reply::decode(worker.answer().unwrap()).unwrap();
    assert!(matches!(reply, Reply::NotLeader { internal_leader: None, .. }), "{reply:?}");
}

#[test]
fn a_leader_whose_disk_hangs_or_fails_steps_down_and_returns_with_its_disk() {
    needs_root!();
    let mut masters = Masters::plan(&[Ipv4Addr::LOCALHOST; 3], &[]);
    let disks = [(); 3].map(|()| LoopDisk::small());
    for (name, disk) in disks.iter().enumerate() {
        let mut member = masters.launch(name).start();
        member.stop(Signal::KILL);
        std::fs::remove_dir_all(member.dir().join("master")).unwrap();
        symlink(&**disk, member.dir().join("master")).unwrap();
        masters.members.push(member);
    }
    masters.members.iter_mut().for_each(|member| member.restart(Signal::KILL));

    let hung = masters.await_whole(ALL);
    let frozen = disks[hung].freeze();
    assert!(add_shuffle(&mut connect(&masters, hung), 1).unwrap_err().contains("NotLeader"));
    add_shuffle(&mut connect(&masters, masters.await_whole(&others(hung))), 1).unwrap();
    drop(frozen);

    let failed = masters.await_whole(ALL);
    disks[failed].fail();
    assert!(add_shuffle(&mut connect(&masters, failed), 2).unwrap_err().contains("NotLeader"));
    add_shuffle(&mut connect(&masters, masters.await_whole(&others(failed))), 2).unwrap();
    let health = format!("{}/health", masters.members[failed].status()["http"].as_str().unwrap());
    assert!(http::get(&health).unwrap().body.contains("cannot write"));
    disks[failed].replace();
    let leader = masters.await_whole(ALL);
    assert!(expired(&mut connect(&masters, leader), &["job-1", "job-2"]).unwrap().is_empty());
    masters.members.clear();
}

#[test]
fn without_a_majority_running_shuffles_finish_and_new_ones_are_told_why_not() {
    let driver = Driver::start(&needs_peer!(SPARK), &needs_peer!(CELEBORN_CLIENT));
    let mut masters = Masters::start(AUTHENTICATION);
    let endpoints = masters.endpoints();
    let _worker = start_worker(&endpoints, AUTHENTICATION);
    let impatient = [
        ("celeborn.masterClient.maxRetries", "4"),
        ("celeborn.client.registerShuffle.maxRetries", "1"),
        ("celeborn.rpc.io.maxRetries", "1"),
    ];
    let conf = [AUTHENTICATION, &impatient].concat();
    let application = driver.application("job", &endpoints.public, &conf).unwrap();
    let running = application.shuffle(0, Shape::SMALL);
    running.push(0..2).unwrap();

    let survivor = masters.await_whole(ALL);
    for name in others(survivor) {
        masters.members[name].stop(Signal::KILL);
    }
    running.push(2..4).unwrap();
    running.end(0..4).unwrap();
    running.read_all().unwrap();
    wait_until("the leader steps down", || masters.group(survivor)["leader"].is_null());
    assert!(application.shuffle(1, Shape::SMALL).write_all().is_err());
    let log = driver.jvm.process.log();
    assert!(log.contains("knows no leader: a leader needs 2 of the 3 masters"), "{log}");

    masters.members[others(survivor)[0]].restart(Signal::KILL);
    application.shuffle(2, Shape::SMALL).round_trip().unwrap();
    running.read_all().unwrap();
}

#[test]
fn the_masters_own_port_has_the_clusters_tls() {
    let tls = Tls::with(Certificate::Node);
    let masters = Masters::start(&tls.for_servers());
    let hello = b"\0\0\0\x07\"hello\"";
    let greets = |mut connection: Connection| {
        connection.write(hello).unwrap();
        let mut reply = [0; 4 + br#"{"Ok""#.len()];
        std::io::Read::read_exact(&mut connection.socket(), &mut reply).is_ok()
            && reply.ends_with(b"Ok\"")
    };
    assert!(!greets(Connection::to(masters.seats[0].1[2])));
    let plain = Masters::start(&[]);
    assert!(greets(Connection::to(plain.seats[0].1[2])));
}
