//! A Spark job on a network that loses replies, so that the worker is told everything twice.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use creel_testkit::celeborn::{LocalSpark, Outcome, Phase};
use creel_testkit::shuffle::Connection;
use creel_testkit::{needs_peer, peers};
use creel_wire::celeborn::control::{CommitFilesResponse, Numbered, Reply, WorkerAddress};
use creel_wire::celeborn::data::Frame;

use crate::{QUICK_RETRIES, even_cluster};

/// The worker gives this as its address, but listens on 127.0.0.1.
const RELAY_HOST: &str = "127.0.0.2";

/// Passes on all that comes for `port`. A reply that `is_lost` takes its connection with it.
fn relay(port: u16, is_lost: fn(&Frame) -> bool) {
    let listener = TcpListener::bind((RELAY_HOST, port)).unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().map_while(Result::ok) {
            let mut worker = Connection::to(port);
            let (mut from, mut to) = (client.try_clone().unwrap(), worker.socket());
            thread::spawn(move || io::copy(&mut from, &mut to));
            thread::spawn(move || {
                while let Ok(reply) = worker.receive()
                    && !is_lost(&reply)
                    && client.write_all(&reply.to_bytes()).is_ok()
                {}
                client.shutdown(Shutdown::Both)
            });
        }
    });
}

#[test]
fn lost_replies_and_a_second_attempt_of_a_map_change_no_result() {
    const LOST_PUSH_REPLY: usize = 10;
    static PUSH_REPLIES: AtomicUsize = AtomicUsize::new(0);
    static COMMIT_REPLIES: Mutex<Vec<CommitFilesResponse>> = Mutex::new(Vec::new());

    let spark =
        LocalSpark::start(&needs_peer!(peers::SPARK), &needs_peer!(peers::CELEBORN_CLIENT).jar);
    let mut cluster = even_cluster(1, &[]);
    cluster.add_worker(&[
        ("celeborn.worker.host", RELAY_HOST),
        ("yarn.nodemanager.bind-host", "127.0.0.1"),
    ]);
    let status = cluster.workers[1].shuffle_status();
    let worker: WorkerAddress = status["worker"].as_str().unwrap().parse().unwrap();
    relay(worker.fetch_port, |_| false);
    relay(worker.push_port, |_| PUSH_REPLIES.fetch_add(1, Relaxed) == LOST_PUSH_REPLY);
    relay(worker.rpc_port, |reply| match Reply::decode(reply.body.clone()) {
        Ok(Reply::Message(body)) if body.message_type == CommitFilesResponse::TYPE => {
            let mut replies = COMMIT_REPLIES.lock().unwrap();
            replies.push(CommitFilesResponse::from_body(body).unwrap());
            replies.len() == 1
        }
        _ => false,
    });

    let retries =
        [("master", "local[2,2]"), ("celeborn.client.requestCommitFiles.retryWait", "100ms")];
    let outcome =
        spark.run(&cluster.endpoints, &[QUICK_RETRIES, &retries].concat(), Phase::Retrying, || {});
    assert_eq!(outcome, Outcome { tasks_failed: 1, ..spark.expected });
    assert!(PUSH_REPLIES.load(Relaxed) > LOST_PUSH_REPLY);
    let [lost, repeated] = COMMIT_REPLIES.lock().unwrap().clone().try_into().unwrap();
    assert!(!lost.committed_primary_ids.is_empty());
    assert_eq!(repeated, lost);
}
