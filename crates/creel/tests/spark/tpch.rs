//! TPC-H at scale factor 1, in client mode.

use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::tpch::{ALL, Job, Tables};
use creel_testkit::{Run, Scratch, long, needs_peer, needs_root};

use crate::Stack;

#[test]
fn a_few_queries_give_the_official_answers() {
    // An outer join, a result of 18,314 rows, and an anti-join.
    give_the_official_answers(&[13, 16, 22]);
}

#[test]
fn all_queries_give_the_official_answers() {
    long!();
    give_the_official_answers(&ALL);
}

fn give_the_official_answers(queries: &[u8]) {
    needs_root!();
    let results = Scratch::new();
    let job = Job::new(queries, &needs_peer!(Tables), &results).unwrap();
    let stack = Stack::start(needs_peer!(SPARK), needs_peer!(CELEBORN_CLIENT));

    print!("{}", stack.submit().args(job.arguments()).run().success().stdout);

    job.check().unwrap();
    stack.assert_shuffled();
    let placements = job.placements().unwrap();
    assert!(!placements.is_empty());
    for (container, cgroups) in placements {
        assert!(container.starts_with("container_"), "a task ran in {container:?}");
        assert!(cgroups.contains(&container), "{container} ran in\n{cgroups}");
    }
    stack.interrupt();
}
