//! Spark jobs while the master and the workers are killed and restarted.

use creel_testkit::celeborn::{Conf, LocalSpark, Outcome, Phase};
use creel_testkit::peers::ShuffleClient;
use creel_testkit::{
    Creel, Scratch, Signal, guard, long, needs_celeborn_home, needs_peer, peers, wait_until,
};

use crate::{QUICK_RETRIES, REPLICATE, counter, even_cluster, total};

/// Clients from 0.6 on do this unasked.
const RERUN_STAGES: Conf<'static> = &[("celeborn.client.spark.fetch.throwsFetchFailure", "true")];

#[test]
fn a_killed_worker_changes_no_result_and_with_two_copies_reruns_no_stage() {
    let spark =
        LocalSpark::start(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT).jar);
    for phase in [Phase::Pushing, Phase::Committing, Phase::Reading] {
        kill_with_two_copies_and_with_one(&spark, phase);
    }
}

#[test]
fn each_installed_client_for_spark_4_is_served_and_outlives_a_killed_worker() {
    long!();
    let clients = ShuffleClient::all_for_spark_4_in(&needs_celeborn_home!().join("spark"));
    if clients.is_empty() {
        return guard::skip("needs a client for Spark 4 in $CELEBORN_HOME/spark");
    }
    let spark = needs_peer!(peers::SPARK_4_0);
    for client in clients {
        eprintln!("Celeborn client {} on Spark {}", client.version, spark.version);
        kill_with_two_copies_and_with_one(&LocalSpark::start(&spark, &client.jar), Phase::Reading);
    }
}

fn kill_with_two_copies_and_with_one(spark: &LocalSpark, phase: Phase) {
    assert_eq!(kill_one_of_three(spark, REPLICATE, phase), spark.expected, "{phase:?}");
    let single = kill_one_of_three(spark, &[], phase);
    assert_eq!(single.checksum, spark.expected.checksum, "{phase:?}");
    assert!(single.stages_rerun > 0, "{phase:?}");
}

fn kill_one_of_three(spark: &LocalSpark, copies: Conf<'_>, phase: Phase) -> Outcome {
    // Small chunks, so that readers are in the middle of a partition when the worker dies.
    let small_chunks = [("celeborn.shuffle.chunk.size", "128k")];
    let mut cluster = even_cluster(2, &small_chunks);
    let disk = Scratch::new();
    let too_slow_to_commit = if phase == Phase::Committing { ":maxwriterate=100k" } else { "" };
    let folder = format!("{}{too_slow_to_commit}", disk.display());
    let mut victim = creel_testkit::celeborn::start_worker(
        &cluster.endpoints,
        &[small_chunks[0], ("celeborn.worker.storage.dirs", &folder)],
    );

    let conf = [copies, QUICK_RETRIES, RERUN_STAGES].concat();
    let outcome = spark.run(&cluster.endpoints, &conf, phase, || {
        wait_until("the worker holds data", || counter(&victim, "pushed_bytes") > 0);
        if phase == Phase::Committing {
            wait_until("the others have committed", || {
                cluster.workers.iter().all(|worker| open_partitions(worker) == 0)
            });
            assert_eq!(total(&cluster.workers, "served_bytes"), 0, "the commit is already over");
        }
        victim.stop(Signal::KILL);
    });
    assert!(cluster.workers.iter_mut().all(|worker| worker.process.exit_status().is_none()));
    outcome
}

fn open_partitions(worker: &Creel) -> u64 {
    worker.shuffle_status()["disks"][0]["open_partitions"].as_u64().unwrap()
}

#[test]
fn no_task_fails_when_the_master_is_killed_and_every_worker_is_restarted() {
    let spark =
        LocalSpark::start(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT).jar);
    for copies in [REPLICATE, &[]] {
        let mut cluster = even_cluster(3, &[]);
        let pushed = |workers: &[Creel]| {
            Vec::from_iter(workers.iter().map(|worker| counter(worker, "pushed_bytes")))
        };
        let mut after_restarts = Vec::new();
        let outcome = spark.run(&cluster.endpoints.clone(), copies, Phase::Pushing, || {
            wait_until("pushes flow", || total(&cluster.workers, "pushed_bytes") > 0);
            cluster.master.restart(Signal::KILL);
            assert_eq!(cluster.master.status()["master"]["shuffles"], 1);
            cluster.workers.iter_mut().for_each(|worker| worker.restart(Signal::TERM));
            after_restarts = pushed(&cluster.workers);
        });
        assert_eq!(outcome, spark.expected, "{copies:?}");
        // A client that had seen a push fail would have moved off that worker.
        assert!(pushed(&cluster.workers).iter().zip(&after_restarts).all(|(now, then)| now > then));
    }
}
