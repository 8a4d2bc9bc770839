//! Which shuffles the master knows, and so which ones the workers keep.

use super::*;

/// A worker that holds shuffles 0 and 1 of `app`.
fn with_two_shuffles() -> Scene {
    let mut scene = Scene::new(&[]);
    scene.join_plain(&["a"]);
    scene.ask(&request(1));
    scene.ask(&RequestSlots { shuffle_id: 1, ..request(1) });
    scene.report("a", |heartbeat| {
        heartbeat.shuffle_keys = vec!["app-0".to_owned(), "app-1".to_owned()]
    });
    scene
}

fn expired(scene: &mut Scene) -> Vec<String> {
    scene.report("a", |_| {}).expired_shuffle_keys
}

#[test]
fn a_shuffle_expires_when_unregistered_or_when_its_application_ends() {
    let mut scene = with_two_shuffles();
    assert!(expired(&mut scene).is_empty());
    scene.cluster.remove_shuffles("app".to_owned(), vec![0], scene.now);
    assert_eq!(expired(&mut scene), ["app-0"]);
    assert_eq!(scene.application_heartbeat("app", &[]).registered_shuffles, [1]);
    scene.cluster.end_application("app".to_owned(), scene.now);
    assert_eq!(expired(&mut scene), ["app-0", "app-1"]);
}

#[test]
fn heartbeats_keep_an_application_and_silence_ends_it() {
    let mut scene = with_two_shuffles();
    scene.pass_seconds(300);
    scene.application_heartbeat("app", &[]);
    scene.pass_seconds(300);
    assert!(expired(&mut scene).is_empty());
    scene.pass_seconds(1);
    assert_eq!(expired(&mut scene).len(), 2);
}

#[test]
fn a_master_that_was_cut_off_keeps_the_shuffles_of_its_applications() {
    let mut scene = with_two_shuffles();
    let heartbeat = scene.workers.remove("a").unwrap();
    scene.pass_seconds(3600);
    assert!(scene.cluster.status().workers.is_empty());
    scene.join_plain(&["a"]);
    scene.workers.insert("a".to_owned(), heartbeat);
    scene.pass_seconds(300);
    assert!(expired(&mut scene).is_empty());
    scene.pass_seconds(1);
    assert_eq!(expired(&mut scene).len(), 2);
}

#[test]
fn a_master_that_was_frozen_blames_nobody_for_the_silence() {
    let mut scene = with_two_shuffles();
    scene.now += 3600 * SECOND;
    scene.cluster.handle_tick(scene.now);
    assert_eq!(scene.cluster.status().workers.len(), 1);
    assert!(expired(&mut scene).is_empty());
}

#[test]
fn the_changes_and_a_snapshot_each_rebuild_the_state() {
    let mut scene = with_two_shuffles();
    scene.cluster.register_secret("app", "secret", scene.now).unwrap();
    scene.cluster.remove_shuffles("app".to_owned(), vec![0], scene.now);
    for journal in [scene.cluster.take_changes(), scene.cluster.snapshot()] {
        scene.restart(journal, true);
        // All this holds before the worker's next heartbeat.
        assert_eq!(scene.application_heartbeat("app", &["a"]).unknown_workers, []);
        assert_eq!(scene.place(&RequestSlots { shuffle_id: 2, ..request(3) }).len(), 3);
        assert_eq!(scene.cluster.secret("app"), Some("secret"));
        assert_eq!(expired(&mut scene), ["app-0"]);
    }
}

#[test]
fn a_master_without_its_journal_adopts_what_the_workers_hold() {
    let mut scene = with_two_shuffles();
    scene.restart(Vec::new(), false);
    assert_eq!(scene.application_heartbeat("app", &["a"]).unknown_workers, []);
    assert!(expired(&mut scene).is_empty());
    assert_eq!(scene.cluster.status().shuffles, 2);

    scene.cluster.remove_shuffles("app".to_owned(), vec![0], scene.now);
    assert_eq!(expired(&mut scene), ["app-0"]);
    scene.pass_seconds(301);
    assert_eq!(expired(&mut scene), ["app-0", "app-1"]);
}

#[test]
fn a_worker_does_not_bring_back_a_shuffle_that_was_unregistered_before_or_during_the_adoption() {
    let mut scene = with_two_shuffles();
    scene.cluster.remove_shuffles("app".to_owned(), vec![0], scene.now);
    scene.restart(scene.cluster.snapshot(), false);
    scene.cluster.remove_shuffles("app".to_owned(), vec![1], scene.now);
    assert_eq!(expired(&mut scene), ["app-0", "app-1"]);
}

#[test]
fn a_shuffle_that_was_registered_again_outlives_a_snapshot() {
    let mut scene = with_two_shuffles();
    scene.cluster.remove_shuffles("app".to_owned(), vec![0], scene.now);
    scene.ask(&request(1));
    scene.restart(scene.cluster.snapshot(), true);
    assert!(expired(&mut scene).is_empty());
}

#[test]
fn a_second_restart_does_not_end_the_adoption_early_nor_repeat_it() {
    let mut scene = with_two_shuffles();
    scene.restart(Vec::new(), false);
    scene.restart(scene.cluster.snapshot(), true);
    assert!(expired(&mut scene).is_empty());

    scene.cluster.remove_shuffles("app".to_owned(), vec![0], scene.now);
    scene.restart(scene.cluster.snapshot(), true);
    assert_eq!(expired(&mut scene), ["app-0"]);

    let mut journal = scene.cluster.snapshot();
    scene.pass_seconds(300);
    journal.extend(scene.cluster.take_changes());
    scene.restart(journal, true);
    assert_eq!(hosts(&scene.application_heartbeat("app", &["b"]).unknown_workers), ["b"]);
}

#[test]
fn a_new_master_waits_for_its_first_worker_before_its_time_to_adopt_runs() {
    let mut scene = Scene::new(&[]);
    scene.restart(Vec::new(), false);
    scene.pass_seconds(3600);
    let holding = WorkerHeartbeat { shuffle_keys: vec!["job-1".into()], ..Default::default() };
    let reply = scene.cluster.worker_heartbeat(&address("a"), holding, scene.now);
    assert!(reply.expired_shuffle_keys.is_empty());
}
