//! How a group begins, and how its members come and go.

use std::fs;
use std::net::Ipv4Addr;

use creel_testkit::celeborn::{Driver, JavaMasters, Masters, Shape, start_worker};
use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::{Signal, needs_celeborn_home, needs_peer, stored_sample, wait_until};
use creel_wire::celeborn::control::MASTER_ENDPOINT;
use serde_json::json;

use crate::{ALL, add_shuffle, connect, expired, heartbeat, others, shuffles};

const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;

#[test]
fn snapshots_bound_the_log_and_bring_back_a_master_that_lost_its_disk() {
    let mut masters = Masters::start(&[]);
    let leader = masters.await_whole(ALL);
    let [emptied, witness] = others(leader);
    let mut connection = connect(&masters, leader);
    (0..1500).for_each(|id| add_shuffle(&mut connection, id).unwrap());
    masters.members[witness].restart(Signal::KILL);
    let log = fs::read(masters.members[witness].dir().join("master/group")).unwrap();
    assert!(String::from_utf8_lossy(&log).matches("shuffles_added").count() < 1000);

    masters.members[emptied].stop(Signal::KILL);
    fs::remove_dir_all(masters.members[emptied].dir()).unwrap();
    masters.members[emptied].restart(Signal::KILL);
    masters.await_whole(ALL);
    wait_until("it has the state", || shuffles(&masters, emptied) == 1500);
    // The other two are a majority only if its vote counts.
    masters.members[leader].stop(Signal::KILL);
    let leader = masters.await_whole(&others(leader));
    let keys = ["job-0", "job-1499", "job-1500"];
    assert_eq!(expired(&mut connect(&masters, leader), &keys).unwrap(), ["job-1500"]);
}

#[test]
fn new_masters_found_no_second_group_and_a_member_is_replaced_by_the_settings() {
    let mut masters = Masters::plan(&[LOOPBACK; 4], &[]);
    masters.name_members(ALL);
    masters.members = (0..2).map(|name| masters.launch(name).start()).collect();
    let refusal = add_shuffle(&mut connect(&masters, 0), 1).unwrap_err();
    assert!(refusal.contains("all 3 masters to be new and up; master 2 at"), "{refusal}");
    masters.members.push(masters.launch(2).start());
    add_shuffle(&mut connect(&masters, masters.await_whole(ALL)), 1).unwrap();

    masters.members[0].stop(Signal::KILL);
    masters.name_members(&[1, 2, 3]);
    masters.members.push(masters.launch(3).start());
    for name in [1, 2] {
        masters.members[name].restart(Signal::TERM);
    }
    masters.await_whole(&[1, 2, 3]);
    wait_until("the old member is gone", || masters.group(3)["members"][0]["name"] == "1");
    masters.members[1].stop(Signal::KILL);
    let leader = masters.await_whole(&[2, 3]);
    assert_eq!(expired(&mut connect(&masters, leader), &["job-1", "job-2"]).unwrap(), ["job-2"]);
}

#[test]
fn a_released_journal_becomes_a_groups_state_and_a_members_log_a_single_masters() {
    let mut masters = Masters::plan(&[LOOPBACK; 3], &[]);
    masters.name_members(&[]);
    masters.members = ALL.iter().map(|name| masters.launch(*name).start()).collect();
    masters.members.iter_mut().for_each(|member| drop(member.stop(Signal::KILL)));
    let journal = masters.members[1].dir().join("master/journal");
    fs::copy(stored_sample("master-1.bin"), &journal).unwrap();
    let holds_the_state = |masters: &Masters, name, added: &[&str]| {
        let [kept, removed] = [2, 1].map(|id| format!("application_1700000000000_0007-{id}"));
        let keys = [added, &[&kept, &removed]].concat();
        assert_eq!(expired(&mut connect(masters, name), &keys).unwrap(), [removed]);
        let workers = masters.members[name].json(&["workers"]);
        assert_eq!((&workers[0]["rack"], &workers[1]), (&json!("/rack-1"), &json!(null)));
    };

    masters.name_members(ALL);
    masters.members.iter_mut().for_each(|member| member.restart(Signal::KILL));
    let leader = masters.await_whole(ALL);
    holds_the_state(&masters, leader, &[]);
    add_shuffle(&mut connect(&masters, leader), 1).unwrap();
    wait_until("the journal is retired", || !journal.exists());

    masters.members.iter_mut().for_each(|member| drop(member.stop(Signal::KILL)));
    masters.name_members(&[]);
    masters.members[leader].spawn_again();
    masters.members[leader].process.finish().failure().mentions("belongs to a group");
    masters.set("creel.shuffle.leave-group", "true");
    masters.name_members(&[]);
    masters.members[leader].restart(Signal::KILL);
    holds_the_state(&masters, leader, &["job-1"]);

    // The others return by mistake, and know nothing of what it did alone.
    add_shuffle(&mut connect(&masters, leader), 2).unwrap();
    masters.members[leader].stop(Signal::KILL);
    masters.name_members(ALL);
    for name in others(leader) {
        masters.members[name].restart(Signal::KILL);
    }
    let mut stale = connect(&masters, masters.await_whole(&others(leader)));
    assert!(stale.ask(MASTER_ENDPOINT, &heartbeat(&["job-2"])).expired_shuffle_keys.is_empty());
}

#[test]
fn a_running_cluster_moves_from_celeborns_masters_with_its_shuffles() {
    let home = needs_celeborn_home!();
    let driver = Driver::start(&needs_peer!(SPARK), &needs_peer!(CELEBORN_CLIENT));
    let java = JavaMasters::start(&home, 3, &[]);
    let endpoints = java.endpoints.clone();
    let workers = [(); 2].map(|()| start_worker(&endpoints, &[]));
    let application = driver.application("job", &endpoints.public, &[]).unwrap();
    let [written, running, later] = [0, 1, 2].map(|id| application.shuffle(id, Shape::SMALL));
    written.write_all().unwrap();
    running.push(0..2).unwrap();

    drop(java);
    let mut masters = Masters::plan(&[LOOPBACK; 3], &[]);
    for (seat, address) in masters.seats.iter_mut().zip(endpoints.public.split(',')) {
        seat.1[0] = address.rsplit(':').next().unwrap().parse().unwrap();
    }
    masters.name_members(ALL);
    masters.members = ALL.iter().map(|name| masters.launch(*name).start()).collect();
    let leader = masters.await_whole(ALL);
    wait_until("the workers have moved", || {
        masters.members[leader].json(&["workers"])[workers.len() - 1].is_object()
    });
    assert_eq!(shuffles(&masters, leader), 2);
    later.round_trip().unwrap();
    running.push(2..4).unwrap();
    running.end(0..4).unwrap();
    [written, running].iter().for_each(|shuffle| shuffle.read_all().unwrap());
}
