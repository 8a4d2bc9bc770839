//! The faults, and their repair.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use creel_testkit::{Scratch, Signal, tenants};
use fastrand::Rng;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Pid, Resource, getrlimit, kill_process};

use crate::cluster::NODES;
use crate::machine::{Machine, Role, paths_beneath};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL for the daemon.
    Kill,
    /// SIGKILL for the daemon, its helper, the supervisors and the containers.
    KillAll,
    Pause,
    CutLink,
    FillDisk,
    FreezeDisk,
    /// Its repair is an empty disk.
    BreakDisk,
    DamageFile,
    ExhaustDescriptors,
    /// Other applications' containers must start on the node while one of its local dirs is frozen.
    HangLocalDisk,
    /// Another application's container leaks threads.
    LeakThreads,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::Kill,
        Self::KillAll,
        Self::Pause,
        Self::CutLink,
        Self::FillDisk,
        Self::FreezeDisk,
        Self::BreakDisk,
        Self::DamageFile,
        Self::ExhaustDescriptors,
        Self::HangLocalDisk,
        Self::LeakThreads,
    ];

    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::KillAll | Self::HangLocalDisk | Self::LeakThreads => &[Role::Node],
            Self::FillDisk | Self::FreezeDisk | Self::BreakDisk | Self::DamageFile => {
                &[Role::Node, Role::Worker]
            }
            _ => &[Role::Node, Role::Worker, Role::Master],
        }
    }

    /// Whether the victim's containers suffer it too.
    pub fn hits_containers(self) -> bool {
        matches!(self, Self::KillAll | Self::CutLink)
    }

    /// Whether `victim` has something for this fault to hit.
    pub fn can_hit(self, victim: &Machine) -> bool {
        self != Self::DamageFile || choose_file(victim, &mut Rng::new()).is_some()
    }

    /// Injects the fault, calls `meanwhile`, and repairs what can be repaired.
    pub fn afflict(self, victim: &mut Machine, rng: &mut Rng, meanwhile: impl FnOnce()) {
        match self {
            Self::Kill | Self::KillAll => {
                victim.creel.stop(Signal::KILL);
                if self == Self::KillAll {
                    for pid in victim.creel.enclosure.processes() {
                        // It may have ended by itself.
                        let _ =
                            kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL);
                    }
                }
                meanwhile();
                victim.restart();
            }
            Self::Pause => {
                victim.creel.process.signal(Signal::STOP);
                meanwhile();
                victim.creel.process.signal(Signal::CONT);
            }
            Self::CutLink => {
                victim.host.cut();
                meanwhile();
                victim.host.reconnect();
            }
            Self::FillDisk => {
                let ballast = victim.disk.join("ballast");
                fill(&ballast);
                meanwhile();
                fs::remove_file(ballast).unwrap();
            }
            Self::FreezeDisk => {
                let _frozen = victim.disk.freeze();
                meanwhile();
            }
            Self::BreakDisk => {
                victim.disk.fail();
                meanwhile();
                victim.replace_disk();
            }
            Self::DamageFile => {
                damage(&choose_file(victim, rng).expect("shuffle data is on disk"), rng);
                meanwhile();
            }
            Self::ExhaustDescriptors => {
                let (pid, open) = (victim.creel.process.pid(), victim.descriptors());
                limit_descriptors(pid, (0..).find(|number| !open.contains_key(number)).unwrap());
                meanwhile();
                limit_descriptors(pid, getrlimit(Resource::Nofile).maximum.unwrap());
            }
            Self::HangLocalDisk => {
                let _frozen = victim.disk.freeze();
                let write =
                    "for dir in ${LOCAL_DIRS//,/ }; do mkdir $dir/$CONTAINER_ID; done; exit 7";
                beside_tenant(victim, write, "exit code 7", meanwhile);
            }
            Self::LeakThreads => {
                let folder = Scratch::new();
                let leak = format!("{} threads", tenants::script("leak.py", &folder));
                beside_tenant(victim, &leak, "limit on processes and threads", meanwhile);
            }
        }
    }
}

/// Runs `script` in a container on `victim` while `meanwhile` runs. Its end must mention `cause`.
fn beside_tenant(victim: &Machine, script: &str, cause: &str, meanwhile: impl FnOnce()) {
    /// All the room that an executor leaves on a node.
    const MEMORY_MB: u64 = 128;
    const ELSEWHERE: &str = "exit code 3";
    let (tenants, host) = (&victim.tenants, victim.host.address);
    // The scheduler chooses the node. A tenant that lands on another fills it for a while.
    let script = format!("if [ $NM_HOST != {host} ]; then sleep 2; exit 3; fi; {script}");
    let run = || {
        let submitted = [(); NODES].map(|()| tenants.submit(MEMORY_MB, &script));
        let ends = submitted.map(|id| tenants.diagnostics(id));
        ends.into_iter().find(|end| !end.contains(ELSEWHERE))
    };
    thread::scope(|scope| {
        let tenant =
            scope.spawn(|| (0..10).find_map(|_| run()).expect("a tenant lands on the victim"));
        meanwhile();
        let end = tenant.join().unwrap();
        assert!(end.contains(cause), "{end}");
    });
}

/// It acts as the daemon's own account, since root in a container may not set another's limits.
fn limit_descriptors(pid: u32, limit: u64) {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let id = |name| status.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap();
    let mut prlimit = Command::new("setpriv");
    prlimit.args(["--reuid", id("Uid:"), "--regid", id("Gid:"), "--clear-groups", "prlimit"]);
    prlimit.args([format!("--pid={pid}"), format!("--nofile={limit}:")]);
    assert!(prlimit.status().unwrap().success(), "{prlimit:?}");
}

fn fill(ballast: &Path) {
    let (file, mut length) = (File::create(ballast).unwrap(), 0);
    for step in [1 << 20, 1 << 10] {
        while fallocate(&file, FallocateFlags::empty(), length, step).is_ok() {
            length += step;
        }
    }
}

/// A pack or a first copy, which a reducer will ask for. The last partition is read last.
fn choose_file(victim: &Machine, rng: &mut Rng) -> Option<PathBuf> {
    let rank = |path: &PathBuf| {
        path.metadata().ok().filter(|file| file.is_file() && file.len() > 0)?;
        match path.file_name()?.to_str()? {
            "pack" => Some(if rng.bool() { u32::MAX } else { 0 }),
            name => name.strip_suffix("-0")?.split('-').next()?.parse().ok(),
        }
    };
    let files = paths_beneath(&victim.shuffle_folder());
    let ranks: Vec<_> = files.iter().map(rank).collect();
    ranks.into_iter().zip(files).filter(|(rank, _)| rank.is_some()).max().map(|(_, file)| file)
}

/// A bad disk does not change pages that are already on their way to a socket, as a write to the
/// file would. So a damaged copy takes the file's place.
fn damage(file: &Path, rng: &mut Rng) {
    const BYTES_BETWEEN_FLIPS: usize = 100_000;
    let (mut bytes, owner) = (fs::read(file).unwrap(), file.metadata().unwrap());
    let offset = rng.usize(..bytes.len());
    match rng.u8(..5) {
        0 => return fs::remove_file(file).unwrap(),
        1 => bytes.truncate(offset),
        2 => bytes[offset..].iter_mut().take(4096).for_each(|byte| *byte = 0),
        _ => {
            let spots = bytes.iter_mut().skip(offset % BYTES_BETWEEN_FLIPS);
            spots.step_by(BYTES_BETWEEN_FLIPS).for_each(|byte| *byte ^= 1);
        }
    }
    let copy = file.with_extension("damaged");
    fs::write(&copy, bytes).unwrap();
    chown(&copy, Some(owner.uid()), Some(owner.gid())).unwrap();
    fs::rename(copy, file).unwrap();
}
