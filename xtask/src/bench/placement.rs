//! One shuffle on four throttled disks, the last four times slower, under each placement policy.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use creel_testkit::celeborn::{Application, Cluster, Driver, Shape};
use creel_testkit::{Creel, Run, Scratch, guard, peers, wait_until};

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
    let disks = BYTES_PER_SECOND.into_iter().map(Disk::mount).collect::<Result<Vec<_>>>()?;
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
    disks: &'a [Disk],
    shuffles: u32,
}

impl<'a> Rival<'a> {
    fn start(policy: &str, disks: &'a [Disk], driver: &'a Driver) -> Result<Self> {
        let folders = disks.iter().map(|disk| disk.folder.join(policy).display().to_string());
        let cluster = Cluster::start(
            1,
            &[
                ("celeborn.master.slot.assign.policy", policy),
                // Only writes are throttled, and by default the gradient looks at reads alone.
                ("celeborn.master.slot.assign.loadAware.flushTimeWeight", "1"),
                ("celeborn.worker.storage.dirs", &Vec::from_iter(folders).join(",")),
            ],
        );
        disks.iter().try_for_each(|disk| disk.throttle(&cluster.workers[0]))?;
        let application = driver
            .application(policy, &cluster.endpoints.public, &[])
            .map_err(|error| anyhow!("{error:?}"))?;
        Ok(Self { application, cluster, disks, shuffles: 0 })
    }

    /// From the first push until the last byte is read back.
    fn shuffle(&mut self) -> Result<Sample> {
        let written = || self.disks.iter().map(Disk::written_bytes).collect::<Result<Vec<_>>>();
        let (before, start) = (written()?, Instant::now());
        self.application
            .shuffle(self.shuffles, SHAPE)
            .round_trip()
            .map_err(|error| anyhow!("{error:?}"))?;
        let seconds = start.elapsed().as_secs_f64();
        let share = |((after, before), rate): ((u64, u64), u32)| {
            (after - before) as f64 / f64::from(rate) / seconds
        };
        let busy = written()?.into_iter().zip(before).zip(BYTES_PER_SECOND).map(share).collect();

        self.shuffles += 1;
        let measured = || self.cluster.registered()[0]["disks"][0]["flush_nanos"] != 0;
        wait_until("the master has the disks' timings", measured);
        Ok(Sample { seconds, busy })
    }
}

/// A loop device. It is mounted `sync`, so that the page cache cannot hide its speed.
struct Disk {
    folder: PathBuf,
    /// As `major:minor`.
    device: String,
    bytes_per_second: u32,
    _files: Scratch,
}

impl Disk {
    /// Sparse, and large enough that free space has no say in the placement.
    const BYTES: u64 = 32 << 30;

    fn mount(bytes_per_second: u32) -> Result<Self> {
        let files = Scratch::new();
        let (image, folder) = (files.join("image"), files.folder("disk"));
        File::create(&image)?.set_len(Self::BYTES)?;
        Command::new("mkfs.ext4")
            .args(["-q", "-O", "^has_journal", "-T", "largefile4"])
            .arg(&image)
            .run()
            .success();
        Command::new("mount")
            .args(["-o", "loop,sync,nobarrier,noinit_itable"])
            .args([&image, &folder])
            .run()
            .success();
        let mut disk = Self { folder, device: String::new(), bytes_per_second, _files: files };
        let device = Command::new("mountpoint").arg("--fs-devno").arg(&disk.folder).run().success();
        disk.device = device.stdout.trim().to_owned();
        Ok(disk)
    }

    /// Has the kernel limit what `worker` writes here, on cgroups v1 or v2.
    fn throttle(&self, worker: &Creel) -> Result<()> {
        let Self { device, bytes_per_second: rate, .. } = self;
        let forms = [
            ("blkio.throttle.write_bps_device", format!("{device} {rate}")),
            ("io.max", format!("{device} wbps={rate}")),
        ];
        let mut files = worker
            .enclosure
            .groups()
            .iter()
            .flat_map(|group| forms.iter().map(|(name, limit)| (group.join(name), limit)));
        let (file, limit) =
            files.find(|(file, _)| file.exists()).context("no cgroup has the I/O controller")?;
        fs::write(&file, limit).with_context(|| format!("cannot write {file:?}"))
    }

    fn written_bytes(&self) -> Result<u64> {
        let counters = fs::read_to_string(format!("/sys/dev/block/{}/stat", self.device))?;
        let sectors: u64 =
            counters.split_whitespace().nth(6).context("no count of written sectors")?.parse()?;
        Ok(sectors * 512)
    }
}

impl Drop for Disk {
    /// The loop device goes with its mount.
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.folder).status();
    }
}
