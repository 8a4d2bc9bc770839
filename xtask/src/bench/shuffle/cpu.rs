//! The CPU that a worker uses for each GiB.

use anyhow::Result;
use creel_testkit::shuffle::RawShuffle;

use super::floor::Floor;
use super::load::Load;
use super::{Figure, Rivals, Server, gib, in_turn, taken, with_resident_memory};
use crate::bench::figure::median;

pub const UNIT: &str = "CPU s/GiB";
const ROUNDS: usize = 5;

/// About 2 GiB.
const LARGE: Load = Load {
    maps: 8,
    partitions: 2000,
    pushes_per_map: 4000,
    batches_per_push: 1,
    payload_bytes: 64 << 10,
};
/// The stock client sends what it has merged once that reaches 64 KiB.
const MERGED: Load =
    Load { pushes_per_map: 2000, batches_per_push: 32, payload_bytes: 2 << 10, ..LARGE };
/// About 1 GiB, so that one copy for each rival fits in the page cache.
pub const FETCHED: Load = Load { partitions: 1000, pushes_per_map: 2000, ..LARGE };

pub fn of_large_pushes(rivals: &Rivals) -> Result<Vec<Figure>> {
    of_pushes(rivals, "push_cpu_64k", LARGE)
}

pub fn of_merged_pushes(rivals: &Rivals) -> Result<Vec<Figure>> {
    of_pushes(rivals, "push_cpu_2k", MERGED)
}

/// From the reservation to the end of the commit, when all is in files.
fn of_pushes(rivals: &Rivals, name: &'static str, load: Load) -> Result<Vec<Figure>> {
    let sample = |server: &Server| {
        let shuffle = server.shuffle();
        let seconds =
            with_resident_memory(load.bytes(), || server.cpu_during(|| load.write(&shuffle)))?;
        server.remove(&shuffle);
        Ok(seconds)
    };
    let samples = in_turn(
        ROUNDS,
        [
            &mut || sample(&rivals.creel.first).map(Some),
            &mut || rivals.java.as_ref().map(|java| sample(&java.first)).transpose(),
            &mut || {
                with_resident_memory(load.bytes(), || Floor::new(load).receive_and_write())
                    .map(Some)
            },
        ],
    )?;
    let [creel, peer, floor] = samples.map(|seconds| per_gib(seconds, load));
    Ok(vec![Figure { name, unit: UNIT, creel, peer, floor }])
}

/// From the page cache.
pub fn of_fetches(rivals: &Rivals) -> Result<Vec<Figure>> {
    let java = rivals.java.as_ref().map(|java| &java.first);
    let servers = [Some(&rivals.creel.first), Some(&rivals.creel.second), java];
    let filled = servers.map(|server| server.map(|server| (server, server.shuffle())));
    filled.iter().flatten().try_for_each(|(_, shuffle)| FETCHED.write(shuffle))?;
    let floor = Floor::new(FETCHED);
    floor.receive_and_write()?;
    // Or the kernel would write them back while one rival or another is measured.
    rustix::fs::sync();

    let read = |(server, shuffle): &(&Server, RawShuffle)| {
        once_cached(|| server.cpu_during(|| FETCHED.read(shuffle)))
    };
    let [unverified, verified, java] = filled.each_ref().map(Option::as_ref);
    let samples = in_turn(
        ROUNDS,
        [
            &mut || unverified.map(read).transpose(),
            &mut || java.map(read).transpose(),
            &mut || once_cached(|| floor.send_files()).map(Some),
            &mut || verified.map(read).transpose(),
            &mut || once_cached(|| floor.read_checksum_and_send()).map(Some),
            &mut || once_cached(|| floor.read_checksum_and_sendfile()).map(Some),
            &mut || once_cached(|| floor.map_checksum_and_sendfile()).map(Some),
        ],
    )?;
    filled.iter().flatten().for_each(|(server, shuffle)| server.remove(shuffle));
    let [creel, peer, floor, verified, verified_floors @ ..] =
        samples.map(|seconds| per_gib(seconds, FETCHED));
    let medians = verified_floors.each_ref().map(|samples| median(samples).unwrap_or(f64::NAN));
    eprintln!("Verified by read and write, read and sendfile, mmap and sendfile: {medians:.3?}");
    let cheapest = medians.into_iter().zip(verified_floors).min_by(|a, b| a.0.total_cmp(&b.0));
    Ok(vec![
        Figure { name: "fetch_cpu", unit: UNIT, creel, peer: peer.clone(), floor },
        Figure {
            name: "fetch_cpu_verified",
            unit: UNIT,
            creel: verified,
            peer,
            floor: cheapest.map(|(_, samples)| samples).unwrap_or_default(),
        },
    ])
}

/// A machine may evict cached pages within the seconds that the other rivals take.
fn once_cached(read: impl Fn() -> Result<f64>) -> Result<f64> {
    read().and_then(|_| read())
}

/// Writing and reading ten times the partitions over ten times the connections, as a multiple of
/// the smaller shuffle's CPU. Each map and each partition has as much to do as before.
pub fn growth(rivals: &Rivals) -> Result<Vec<Figure>> {
    let small = Load { partitions: 1000, pushes_per_map: 500, payload_bytes: 24 << 10, ..LARGE };
    let large = Load { partitions: 10 * small.partitions, maps: 10 * small.maps, ..small };
    let server = &rivals.creel.second;
    let cost = |load: Load| {
        let shuffle = server.shuffle();
        let seconds = with_resident_memory(load.bytes(), || {
            server.cpu_during(|| load.write(&shuffle).and_then(|()| load.read(&shuffle)))
        });
        server.remove(&shuffle);
        seconds
    };
    let [creel] = in_turn(ROUNDS, [&mut || Ok(cost(large)? / cost(small)?)])?;
    Ok(vec![Figure { name: "shuffle_growth", unit: "times", creel, ..Figure::default() }])
}

fn per_gib(seconds: Vec<Option<f64>>, load: Load) -> Vec<f64> {
    taken(seconds).iter().map(|seconds| seconds / gib(load.bytes())).collect()
}
