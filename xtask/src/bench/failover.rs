//! Three masters in HA: their memory at rest, and how soon they grant slots after their leader's death.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use creel_testkit::celeborn::{Endpoints, JavaMasters, Masters};
use creel_testkit::shuffle::Connection;
use creel_testkit::{PATIENCE, Signal};
use creel_wire::celeborn::control::{
    DiskInfo, MASTER_ENDPOINT, RegisterWorker, Request, RequestSlots, Status, StorageType,
    UserIdentifier, WorkerAddress, WorkerHeartbeat,
};

use super::{Benchmark, Figure, celeborn_home, in_turn, usage};

pub const BENCHMARK: Benchmark = Benchmark { figures: &["master_failover", "masters_memory"], run };

const ROUNDS: usize = 5;
/// Lets a JVM that was started again rejoin and come to rest.
const SETTLING: Duration = Duration::from_secs(15);

fn run() -> Result<Vec<Figure>> {
    let conf = [("celeborn.worker.heartbeat.timeout", "3600s")];
    let mut creel = Masters::start(&conf);
    let mut java = celeborn_home().map(|home| JavaMasters::start(&home, 3, &conf));
    let mut of_creel = Client::new(&creel.endpoints())?;
    let mut of_java = java.as_ref().map(|it| Client::new(&it.endpoints)).transpose()?;
    sleep(SETTLING);
    let pids = Vec::from_iter(creel.members.iter().flat_map(usage::own_processes));
    let java_pids =
        Vec::from_iter(java.iter().flat_map(|it| &it.servers).map(|it| it.process.pid()));
    let memory = Figure {
        name: "masters_memory",
        unit: "MiB",
        creel: vec![usage::proportional_mib(&pids)?],
        peer: Vec::from_iter(
            java.as_ref().map(|_| usage::proportional_mib(&java_pids)).transpose()?,
        ),
        floor: Vec::new(),
    };

    let mut fail_creel = || {
        let (leader, seconds) =
            of_creel.fail_over(|it| drop(creel.members[it].stop(Signal::KILL)))?;
        creel.members[leader].restart(Signal::KILL);
        creel.await_whole(&[0, 1, 2]);
        Ok(Some(seconds))
    };
    let mut fail_java = || {
        let Some((java, client)) = java.as_mut().zip(of_java.as_mut()) else { return Ok(None) };
        let (leader, seconds) =
            client.fail_over(|it| drop(java.servers[it].process.stop(Signal::KILL)))?;
        java.servers[leader].restart(Signal::KILL);
        java.servers[leader].process.wait_for_line("Master started");
        sleep(SETTLING);
        Ok(Some(seconds))
    };
    let [creel, peer] = in_turn(ROUNDS, [&mut fail_creel, &mut fail_java])?
        .map(|samples| samples.into_iter().flatten().collect());
    Ok(vec![Figure { name: "master_failover", unit: "s", creel, peer, floor: Vec::new() }, memory])
}

/// Asks the masters in turn with hardly a pause, so that the figure has none of a client's waits in it.
struct Client {
    ports: Vec<u16>,
    request: RequestSlots,
}

impl Client {
    /// Registers a worker, to which no master connects.
    fn new(masters: &Endpoints) -> Result<Self> {
        let ports = masters.public.split(',').flat_map(|it| it.rsplit(':').next()).map(str::parse);
        let request = RequestSlots {
            application_id: "benchmark".into(),
            partitions: vec![0],
            user: UserIdentifier { tenant: "test".into(), name: "benchmark".into() },
            packed: true,
            ..RequestSlots::default()
        };
        let client = Self { ports: ports.collect::<Result<_, _>>()?, request };
        let worker: WorkerAddress = "127.0.0.1:1:1:1:1".parse()?;
        let disks = vec![DiskInfo {
            mount_point: "/data".into(),
            usable_bytes: 1 << 40,
            storage_type: StorageType::Hdd.into(),
            ..DiskInfo::default()
        }];
        let registration =
            RegisterWorker { disks: disks.clone(), request_id: request_id(), ..(&worker).into() };
        client.ask(&registration, |reply| reply.success)?;
        client.ask(
            &WorkerHeartbeat { disks, request_id: request_id(), ..(&worker).into() },
            |reply| reply.registered,
        )?;
        Ok(client)
    }

    /// Returns the position of the master that gave the reply.
    fn ask<R: Request>(&self, request: &R, is_granted: fn(R::Reply) -> bool) -> Result<usize> {
        let started = Instant::now();
        for (position, port) in self.ports.iter().enumerate().cycle() {
            let reply =
                Connection::try_to(*port).map(|mut it| it.try_ask(MASTER_ENDPOINT, request));
            if reply.is_ok_and(|reply| reply.is_ok_and(is_granted)) {
                return Ok(position);
            } else if started.elapsed() > PATIENCE {
                break;
            }
            sleep(Duration::from_millis(10));
        }
        bail!("no master leads")
    }

    fn await_slot(&mut self) -> Result<usize> {
        self.request.shuffle_id += 1;
        self.request.request_id = request_id();
        self.ask(&self.request, |reply| reply.status() == Status::Success)
    }

    /// Returns which master was killed, and the seconds from then to the next slot.
    fn fail_over(&mut self, kill: impl FnOnce(usize)) -> Result<(usize, f64)> {
        let leader = self.await_slot()?;
        let killed = Instant::now();
        kill(leader);
        self.await_slot()?;
        Ok((leader, killed.elapsed().as_secs_f64()))
    }
}

/// Ratis needs one of this form.
fn request_id() -> String {
    format!("00000000-0000-0000-0000-{:012x}#1", fastrand::u32(..))
}
