//! Groups of `creel master`, and what operators do through a master.

#![allow(clippy::disallowed_types, reason = "tests play peers on bare sockets")]

mod controls;
mod elections;
mod members;
mod spark;

use creel_testkit::celeborn::Masters;
use creel_testkit::shuffle::Connection;
use creel_wire::celeborn::control::{
    MASTER_ENDPOINT, ReviseLostShuffles, WorkerAddress, WorkerHeartbeat,
};

const ALL: &[usize] = &[0, 1, 2];

fn others(than: usize) -> [usize; 2] {
    [(than + 1) % 3, (than + 2) % 3]
}

fn connect(masters: &Masters, name: usize) -> Connection {
    Connection::to(masters.seats[name].1[0])
}

/// Makes the shuffle `job-ID` known.
fn add_shuffle(master: &mut Connection, id: i32) -> Result<(), String> {
    let request = ReviseLostShuffles { application_id: "job".into(), shuffle_ids: vec![id] };
    master.try_ask(MASTER_ENDPOINT, &request).map(drop)
}

fn heartbeat(keys: &[&str]) -> WorkerHeartbeat {
    let worker: WorkerAddress = "127.0.0.1:1:2:3:4".parse().unwrap();
    WorkerHeartbeat {
        shuffle_keys: keys.iter().map(|&key| key.into()).collect(),
        ..(&worker).into()
    }
}

/// Which of `keys` a worker is told to delete. Its first heartbeat is empty, so that none is adopted.
fn expired(master: &mut Connection, keys: &[&str]) -> Result<Vec<String>, String> {
    master.try_ask(MASTER_ENDPOINT, &heartbeat(&[]))?;
    Ok(master.try_ask(MASTER_ENDPOINT, &heartbeat(keys))?.expired_shuffle_keys)
}

fn shuffles(masters: &Masters, name: usize) -> u64 {
    masters.members[name].status()["master"]["shuffles"].as_u64().unwrap()
}
