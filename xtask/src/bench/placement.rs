//! One shuffle on four throttled disks, the last four times slower, under each placement policy.

use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use creel_testkit::celeborn::{Application, Cluster, Driver, Shape};
use creel_testkit::{LoopDisk, guard, peers, wait_until};

use super::figure::percentile;
use super::{Benchmark, Figure, in_turn};

const NAMES: [&str; 3] = ["placement_proportional", "placement_gradient", "placement_round_robin"];
const POLICIES: [&str; 3] = ["PROPORTIONAL", "LOADAWARE", "ROUNDROBIN"];

pub const BENCHMARK: Benchmark = Benchmark { figures: &NAMES, run };

const ROUNDS: usize = 3;
const BYTES_PER_SECOND: [u32; 4] = [8 << 20, 8 << 20, 8 << 20, 2 << 20];
const SHAPE: Shape =
    Shape { maps: 4, partitions: 52, batches: 4, batch_bytes: 64 << 10, merged: false };

struct Sample {
    seconds: f64,
    /// What each disk wrote, as a part of what its throttle allowed in that time.
    busy: Vec<f64>,
}

fn run() -> Result<Vec<Figure>> {
    ensure!(guard::is_root(), "loop devices and their throttles need root");
    let driver = Driver::start(&peers::SPARK.fetch()?, &peers::CELEBORN_CLIENT.fetch()?);
    let disks = BYTES_PER_SECOND.map(|_| LoopDisk::synchronous());
    let rivals = POLICIES.into_iter().map(|policy| Rival::start(policy, &disks, &driver));
    let mut rivals = rivals.collect::<Result<Vec<_>>>()?;
    let [first, second, third] = &mut rivals[..] else { unreachable!("there are three policies") };
    // The warm-up round is also what first measures the disks.
    let samples = in_turn(
        ROUNDS,
        [&mut || first.shuffle(), &mut || second.shuffle(), &mut || third.shuffle()],
    )?;

    let floor = SHAPE.bytes() as f64 / f64::from(BYTES_PER_SECOND.iter().sum::<u32>());
    let figure = |(name, samples): (&'static str, Vec<Sample>)| {
        let busy = (0..disks.len()).filter_map(|disk| {
            percentile(&Vec::from_iter(samples.iter().map(|sample| sample.busy[disk])), 50)
        });
        println!("{name}: each disk's busy share is {:.2?}", Vec::from_iter(busy));
        let creel = samples.iter().map(|sample| sample.seconds).collect();
        Figure { name, unit: "s", creel, floor: vec![floor], ..Figure::default() }
    };
    let figures: Vec<_> = NAMES.into_iter().zip(samples).map(figure).collect();
    let medians: Vec<_> =
        figures.iter().filter_map(|figure| percentile(&figure.creel, 50)).collect();
    println!(
        "against round robin: proportional {:.2}, gradient {:.2}",
        medians[0] / medians[2],
        medians[1] / medians[2]
    );
    Ok(figures)
}

/// A master with one policy, and its one worker.
struct Rival<'a> {
    application: Application<'a>,
    cluster: Cluster,
    disks: &'a [LoopDisk],
    shuffles: u32,
}

impl<'a> Rival<'a> {
    fn start(policy: &str, disks: &'a [LoopDisk], driver: &'a Driver) -> Result<Self> {
        let folders = disks.iter().map(|disk| disk.join(policy).display().to_string());
        let cluster = Cluster::start(
            1,
            &[
                ("celeborn.master.slot.assign.policy", policy),
                // Only writes are throttled, and by default the gradient looks at reads alone.
                ("celeborn.master.slot.assign.loadAware.flushTimeWeight", "1"),
                ("celeborn.worker.storage.dirs", &Vec::from_iter(folders).join(",")),
            ],
        );
        for (disk, rate) in disks.iter().zip(BYTES_PER_SECOND) {
            disk.throttle(&cluster.workers[0].enclosure, rate);
        }
        let application = driver
            .application(policy, &cluster.endpoints.public, &[])
            .map_err(|error| anyhow!("{error:?}"))?;
        Ok(Self { application, cluster, disks, shuffles: 0 })
    }

    /// From the first push until the last byte is read back.
    fn shuffle(&mut self) -> Result<Sample> {
        let written = || Vec::from_iter(self.disks.iter().map(LoopDisk::written_bytes));
        let (before, start) = (written(), Instant::now());
        self.application
            .shuffle(self.shuffles, SHAPE)
            .round_trip()
            .map_err(|error| anyhow!("{error:?}"))?;
        let seconds = start.elapsed().as_secs_f64();
        let share = |((after, before), rate): ((u64, u64), u32)| {
            (after - before) as f64 / f64::from(rate) / seconds
        };
        let busy = written().into_iter().zip(before).zip(BYTES_PER_SECOND).map(share).collect();

        self.shuffles += 1;
        let measured = || self.cluster.registered()[0]["disks"][0]["flush_nanos"] != 0;
        wait_until("the master has the disks' timings", measured);
        Ok(Sample { seconds, busy })
    }
}
