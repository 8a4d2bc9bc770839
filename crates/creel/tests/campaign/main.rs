//! The fault campaign: Spark jobs under a stock ResourceManager, each of which meets one fault.
//!
//! `CREEL_SEED` repeats a plan. `CREEL_FAULTS` keeps only the trials whose names hold one of its
//! comma-separated parts, such as `Two/FreezeDisk,Master`.

mod application;
mod cluster;
mod faults;
mod leaks;
mod machine;
mod plan;
mod security;
mod tally;
mod upgrade;

use std::collections::BTreeMap;
use std::time::Instant;
use std::{env, thread};

use creel_testkit::peers::{CELEBORN_CLIENT, HADOOP, Installed, SPARK};
use creel_testkit::{creel, long, needs_kdc, needs_peer, needs_root, wait_for, wait_until};
use fastrand::Rng;

use application::{Application, Copies, DATA_SETS, DataSet, JOB_BYTES, Job, Phase};
use cluster::{Cluster, Layout, NODE_EXPIRY};
use leaks::Baseline;
use machine::{Role, Traffic};
use plan::Trial;
use tally::Report;

// Each of the three is a part of `cargo xtask test --long`, and draws a seed of its own.

#[test]
fn no_fault_changes_a_result_or_leaves_anything_behind_with_a_first_seed() {
    long!();
    campaign(false);
}

#[test]
fn no_fault_changes_a_result_or_leaves_anything_behind_with_a_second_seed() {
    long!();
    campaign(false);
}

#[test]
fn no_fault_changes_a_result_or_leaves_anything_behind_under_kerberos_and_tls() {
    long!();
    needs_kdc!();
    campaign(true);
}

fn campaign(is_secure: bool) {
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let client = needs_peer!(CELEBORN_CLIENT);
    let seed = Seed::choose();
    let wanted = env::var("CREEL_FAULTS").unwrap_or_default();
    let mut trials = plan::trials(seed.0);
    trials.retain(|trial| wanted.split(',').any(|part| trial.to_string().contains(part)));
    assert!(!trials.is_empty(), "CREEL_FAULTS={wanted} names no trial");
    eprintln!("{} faults from seed {}, with client {}", trials.len(), seed.0, client.version);

    let mut cluster =
        Cluster::start(&hadoop, Layout { masters: 3, is_secure, program: creel::binary() });
    let expected = checksums_of_sparks_own_shuffle(&cluster, &spark);
    let baseline = Baseline::of(&cluster);
    let mut reports = Vec::new();
    for copies in [Copies::Two, Copies::One] {
        let trials: Vec<_> = trials.iter().filter(|trial| trial.copies == copies).collect();
        if trials.is_empty() {
            continue;
        }
        let application = Application::with_remote_shuffle(&cluster, &spark, &client, copies);
        run_without_a_fault(&cluster, &application, copies, &expected);
        for trial in trials {
            eprintln!("{:2} {trial}", reports.len() + 1);
            let report = run(&mut cluster, &application, trial, expected[&trial.data]);
            eprintln!("   {report}");
            reports.push(report);
        }
        application.stop();
        baseline.assert_restored(&cluster);
    }

    tally::print(&reports);
    let failed = reports.iter().filter(|report| report.breaks_a_promise());
    let failed: Vec<_> = failed.map(|report| report.trial.to_string()).collect();
    assert!(failed.is_empty(), "jobs with two copies failed: {failed:#?}");
}

/// Prints itself last of all if the test fails.
struct Seed(u64);

impl Seed {
    fn choose() -> Self {
        let given = env::var("CREEL_SEED").map(|it| it.parse().expect("CREEL_SEED is a number"));
        Self(given.unwrap_or_else(|_| fastrand::u32(..).into()))
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("Repeat this campaign with CREEL_SEED={}", self.0);
        }
    }
}

fn checksums_of_sparks_own_shuffle(cluster: &Cluster, spark: &Installed) -> BTreeMap<DataSet, i64> {
    let application = Application::with_own_shuffle(cluster, spark);
    let checksums = DATA_SETS.map(|data| (data, application.run(data)));
    application.stop();
    checksums.into()
}

/// Shows that all of a job's data goes through creel, in as many copies as it should.
fn run_without_a_fault(
    cluster: &Cluster,
    application: &Application,
    copies: Copies,
    expected: &BTreeMap<DataSet, i64>,
) {
    let before = cluster.traffic();
    assert_eq!(application.run(DATA_SETS[0]), expected[&DATA_SETS[0]]);
    let after = cluster.traffic();
    let copies = if copies == Copies::Two { 2 } else { 1 };
    assert!(growth(&before, &after, |it| it.stored_bytes) >= copies * JOB_BYTES);
    assert!(growth(&before, &after, |it| it.served_bytes) >= JOB_BYTES);
    application.forget_shuffle();
    leaks::assert_no_shuffle(cluster);
    application.setbacks();
}

fn run<'a>(
    cluster: &mut Cluster,
    application: &Application,
    trial: &'a Trial,
    expected: i64,
) -> Report<'a> {
    let (began, mut rng) = (Instant::now(), Rng::with_seed(trial.dice));
    let of_role = |index: &usize| cluster.machines[*index].role == trial.role;
    let mut candidates = Vec::from_iter((0..cluster.machines.len()).filter(of_role));
    rng.shuffle(&mut candidates);
    // A fault of the leader is the one that jobs can notice.
    if trial.role == Role::Master && rng.u8(..4) > 0 {
        candidates = vec![cluster.leader()];
    }

    // The master may give a slow disk no part in a small shuffle, and then the job runs again.
    let (before, job, (victim, landed)) = wait_for("a victim has a part in a job", || {
        let before = cluster.traffic();
        let job = application.submit(trial.data, trial.phase, trial.percent);
        if let Some(moment) = wait_for_moment(cluster, &job, trial, &candidates, &before) {
            return Some((before, job, moment));
        }
        job.release();
        assert_eq!(job.finish().expect("a job without a fault succeeds"), expected);
        application.forget_shuffle();
        leaks::assert_no_shuffle(cluster);
        None
    });
    let struck = Instant::now();
    trial.fault.afflict(&mut cluster.machines[victim], &mut rng, || {
        job.release();
        let released = Instant::now();
        wait_until("the job ends in spite of the fault", || {
            job.outcome().is_some() || trial.length.is_some_and(|it| released.elapsed() > it)
        });
    });
    let outage = struck.elapsed();
    let failure = job.finish().map(|sum| assert_eq!(sum, expected, "a wrong answer")).err();

    cluster.wait_until_whole();
    application.wait_for_executors();
    let (after, setbacks) = (cluster.traffic(), application.setbacks());
    assert!(failure.is_some() || growth(&before, &after, |it| it.served_bytes) > 0);
    if !trial.fault.hits_containers() && outage < NODE_EXPIRY / 2 {
        assert_eq!(setbacks.executors_lost, 0, "containers outlive their daemon's troubles");
    }
    application.forget_shuffle();
    leaks::assert_no_shuffle(cluster);
    let refusals = growth(&before, &after, |it| it.refusals);
    Report { trial, landed, failure, setbacks, refusals, took: began.elapsed() }
}

/// Waits until the job is in the trial's phase and one of `candidates` has a part in it. Returns the
/// first such machine and what it is doing, or `None` if the job came to its hold without any.
fn wait_for_moment(
    cluster: &Cluster,
    job: &Job<'_>,
    trial: &Trial,
    candidates: &[usize],
    before: &[Traffic],
) -> Option<(usize, Phase)> {
    let activity = |worker: usize| {
        let (now, before) = (cluster.workers()[worker].traffic(), before[worker]);
        match trial.phase {
            _ if now.served_bytes > before.served_bytes => Some(Phase::Reading),
            Phase::Pushing if now.stored_bytes > before.stored_bytes => Some(trial.phase),
            Phase::Committing if now.buffered_bytes > 0 => Some(trial.phase),
            _ => None,
        }
    };
    let moment = |&victim: &usize| {
        let landed = match trial.role {
            // No data passes through a master, so any worker tells the moment for it.
            Role::Master => (0..before.len()).find_map(activity),
            Role::Node | Role::Worker => activity(victim - cluster.masters),
        };
        Some((victim, landed?)).filter(|_| trial.fault.can_hit(&cluster.machines[victim]))
    };
    job.wait_until_in(trial.phase);
    wait_for("a victim has a part in the job, or the job is held", || {
        let is_held = job.is_held();
        let found = candidates.iter().find_map(moment);
        (found.is_some() || is_held).then_some(found)
    })
}

/// Too low where a worker was killed in between.
fn growth(before: &[Traffic], after: &[Traffic], figure: fn(&Traffic) -> u64) -> u64 {
    before
        .iter()
        .zip(after)
        .map(|(before, after)| figure(after).saturating_sub(figure(before)))
        .sum()
}
