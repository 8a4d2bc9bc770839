//! Spark jobs back to back, with authentication, while leaders are killed, paused and cut off.

use std::thread::{self, sleep};
use std::time::Duration;

use creel_testkit::celeborn::{
    AUTHENTICATION, Driver, LocalSpark, Masters, Phase, Shape, start_worker,
};
use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::{Host, Signal, Subnet, long, needs_peer, needs_root};

use crate::{ALL, others};

#[test]
fn jobs_notice_none_of_three_faults() {
    run(3, 1);
}

#[test]
fn jobs_notice_none_of_thirty_faults() {
    long!();
    run(30, 2);
}

fn run(faults: usize, seed: u64) {
    needs_root!();
    let (spark, client) = (needs_peer!(SPARK), needs_peer!(CELEBORN_CLIENT));
    let mut subnet = Subnet::enter();
    let hosts = [(); 3].map(|()| subnet.add_host(100 << 20));
    let mut masters = Masters::plan(&hosts.each_ref().map(|host| host.address), AUTHENTICATION);
    masters.members =
        (0..3).map(|name| hosts[name].within(|| masters.launch(name).start())).collect();
    let endpoints = masters.endpoints();
    let _workers = [(); 3].map(|()| start_worker(&endpoints, AUTHENTICATION));
    let (jobs, driver) = (LocalSpark::start(&spark, &client.jar), Driver::start(&spark, &client));
    // Its shuffle is live throughout, and every worker names it in each heartbeat.
    let bystander = driver.application("bystander", &endpoints.public, AUTHENTICATION).unwrap();
    let kept = bystander.shuffle(0, Shape::SMALL);
    kept.write_all().unwrap();

    let mut finished = 0;
    thread::scope(|scope| {
        let faulting = scope.spawn(|| inflict(&mut masters, &hosts, faults, seed));
        while !faulting.is_finished() {
            assert_eq!(jobs.run(&endpoints, AUTHENTICATION, Phase::Reading, || {}), jobs.expected);
            finished += 1;
        }
    });
    kept.read_all().unwrap();
    println!("{finished} jobs ran through {faults} faults");
}

fn inflict(masters: &mut Masters, hosts: &[Host], faults: usize, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut pause = || sleep(Duration::from_millis(rng.u64(..4000)));
    for fault in 0..faults {
        pause();
        let leader = masters.await_whole(ALL);
        match fault % 3 {
            0 => drop(masters.members[leader].stop(Signal::KILL)),
            1 => masters.members[leader].process.signal(Signal::STOP),
            _ => hosts[leader].cut(),
        }
        masters.await_whole(&others(leader));
        pause();
        match fault % 3 {
            0 => hosts[leader].within(|| masters.members[leader].restart(Signal::KILL)),
            1 => masters.members[leader].process.signal(Signal::CONT),
            _ => hosts[leader].reconnect(),
        }
    }
}
