//! From the last release to this code, one machine after another, under running jobs.

use creel_testkit::peers::{CELEBORN_CLIENT, HADOOP, SPARK};
use creel_testkit::{long, needs_peer, needs_root, release, wait_until};
use serde_json::Value;

use crate::application::{Application, Copies, DATA_SETS, Phase, Setbacks};
use crate::cluster::{Cluster, Layout, NODES};
use crate::machine::{Machine, count};
use crate::{checksums_of_sparks_own_shuffle, leaks};

#[test]
fn an_upgrade_from_the_last_release_loses_no_container_and_no_shuffle() {
    long!();
    needs_root!();
    let (hadoop, spark) = (needs_peer!(HADOOP), needs_peer!(SPARK));
    let (client, program) = (needs_peer!(CELEBORN_CLIENT), release::binary().unwrap());
    let mut cluster =
        Cluster::start(&hadoop, Layout { masters: 1, is_secure: false, program: &program });
    let expected = checksums_of_sparks_own_shuffle(&cluster, &spark);
    // With one copy, whatever a worker loses shows as a stage that runs again.
    let application = Application::with_remote_shuffle(&cluster, &spark, &client, Copies::One);
    let executors =
        |cluster: &Cluster| Vec::from_iter(cluster.workers()[..NODES].iter().map(containers));
    let before = executors(&cluster);
    assert!(before.iter().all(|running| running.len() == 1), "{before:?}");

    // A node and a worker go while a job pushes, and the rest while the next one reads.
    for (phase, machines) in [(Phase::Pushing, &[1, 3][..]), (Phase::Reading, &[0, 2, 4])] {
        let data = DATA_SETS[3];
        let job = application.submit(data, phase, 0);
        wait_until("the job is held", || job.is_held());
        for machine in machines {
            cluster.machines[*machine].upgrade();
            let known = cluster.master().creel.status()["master"].take();
            assert_eq!([&known["applications"], &known["shuffles"]].map(count), [1, 1]);
            cluster.wait_until_whole();
        }
        assert!(
            cluster.workers().iter().all(|it| count(&it.creel.shuffle_status()["shuffles"]) == 1)
        );
        job.release();
        assert_eq!(job.finish().unwrap(), expected[&data]);
        assert_eq!(application.setbacks(), Setbacks::default(), "after {phase:?}");
        application.forget_shuffle();
        leaks::assert_no_shuffle(&cluster);
    }
    assert_eq!(executors(&cluster), before);
    assert_eq!(application.run(DATA_SETS[0]), expected[&DATA_SETS[0]]);
    application.stop();
    leaks::assert_no_application(&cluster);
}

/// The ids of those that run.
fn containers(node: &Machine) -> Vec<Value> {
    let listed = node.creel.json(&["ps"]);
    listed.as_array().unwrap().iter().map(|it| it.get("id").unwrap().clone()).collect()
}
