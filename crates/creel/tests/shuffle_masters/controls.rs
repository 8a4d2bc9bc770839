//! Exclusions and orders, by `creel workers` and by Celeborn's REST API, and the dynamic settings.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use creel_testkit::celeborn::{Cluster, Driver, Masters, Shape, start_worker};
use creel_testkit::peers::{CELEBORN_CLIENT, SPARK};
use creel_testkit::{
    Creel, Run, Scratch, Signal, http, java, needs_celeborn_home, needs_peer, wait_until,
};
use serde_json::{Value, json};

use crate::{ALL, others};

const TOKEN: &str = "a token of the operators";

fn web(creel: &Creel) -> String {
    creel.status()["http"].as_str().unwrap().to_owned()
}

fn write_token(scratch: &Scratch, mode: u32) -> String {
    let file = scratch.write("token", format!("{TOKEN}\r\n"));
    fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
    file.display().to_string()
}

#[test]
fn an_exclusion_and_an_order_are_given_to_any_master_and_outlast_the_leader() {
    let mut masters = Masters::start(&[]);
    let mut worker = start_worker(&masters.endpoints(), &[]);
    let first = masters.await_whole(ALL);
    let [follower, _] = others(first);
    let listed = |masters: &Masters| masters.members[follower].json(&["workers"])[0].take();
    let run =
        |masters: &Masters, words: &str| masters.members[follower].command(words.split(' ')).run();
    run(&masters, "workers exclude 127.0.0.1 nowhere")
        .failure()
        .mentions("knows no worker nowhere");
    assert_eq!(listed(&masters)["excluded"], json!(null));
    run(&masters, "workers exclude 127.0.0.1")
        .success()
        .mentions("no: an operator has excluded it");

    masters.members[first].stop(Signal::KILL);
    worker.restart(Signal::KILL);
    wait_until("the worker is back", || worker.shuffle_status()["master"].is_string());
    assert_eq!(listed(&masters)["excluded"], "an operator has excluded it");
    let address = listed(&masters)["address"].as_str().unwrap().to_owned();
    run(&masters, &format!("workers readmit {address}")).success().mentions(" yes");

    let reaches = |state: &str, is_excluded: bool| {
        wait_until(state, || {
            let worker = listed(&masters);
            worker["state"] == state
                && worker["order"].is_null()
                && worker["excluded"].is_string() == is_excluded
        });
    };
    run(&masters, "workers decommission 127.0.0.1").success().mentions("no: it is stopping");
    reaches("Idle", true);
    run(&masters, "workers recommission 127.0.0.1").success();
    reaches("Normal", false);
    run(&masters, "workers decommission --exit 127.0.0.1").success();
    worker.process.finish().success();
}

#[test]
fn rest_writes_are_off_by_default_and_then_need_the_token() {
    let post = |creel: &Creel, path: &str, token: &str, body: &Value| {
        let reply =
            http::post(&format!("{}/api/v1/{path}", web(creel)), &format!("Bearer {token}"), body)
                .unwrap();
        (reply.status, reply.body)
    };
    let scratch = Scratch::new();
    let file = write_token(&scratch, 0o644);
    let (open, mut guarded) =
        (Cluster::start(1, &[]), Cluster::start(1, &[("creel.admin.token-file", &file)]));
    let worker = http::get_json(&format!("{}/api/v1/workers", web(&guarded.workers[0]))).unwrap();
    let body = json!({ "add": [worker], "workers": [worker], "eventType": "IMMEDIATELY", "type": "IMMEDIATELY", "apps": [] });
    let refuses = |cluster: &Cluster, token, status, cause| {
        let of_master = [
            "workers/exclude",
            "workers/events",
            "workers/remove_unavailable",
            "applications/delete_apps",
        ];
        let routes = of_master.map(|path| (&cluster.master, path));
        for (daemon, path) in routes.into_iter().chain([(&cluster.workers[0], "workers/exit")]) {
            let reply = post(daemon, path, token, &body);
            assert!(reply.0 == status && reply.1.contains(cause), "{path}: {reply:?}");
        }
    };
    refuses(&open, TOKEN, 403, "off until creel.admin.token-file is set");
    refuses(&guarded, TOKEN, 403, "other accounts may use the file");
    write_token(&scratch, 0o640);
    refuses(&guarded, "a token of the operator", 401, "Bearer TOKEN");
    assert_eq!(guarded.registered()[0]["excluded"], json!(null));

    assert_eq!(post(&guarded.master, "workers/exclude", TOKEN, &body).0, 200);
    let lists = http::get_json(&format!("{}/api/v1/workers", web(&guarded.master))).unwrap();
    assert_eq!(lists["manualExcludedWorkers"][0]["rpcPort"], worker["rpcPort"]);
    let unknown = post(
        &guarded.master,
        "workers/events",
        TOKEN,
        &json!({ "eventType": "SLEEP", "workers": [] }),
    );
    assert!(unknown.1.contains("DECOMMISSIONTHENIDLE"), "{unknown:?}");
    assert_eq!(
        post(&guarded.workers[0], "workers/exit", TOKEN, &json!({ "type": "DECOMMISSION" })).0,
        200
    );
    guarded.workers[0].process.finish().success();
}

#[test]
fn celeborns_own_rest_client_gives_every_order() {
    let (home, scratch) = (needs_celeborn_home!(), Scratch::new());
    let file = write_token(&scratch, 0o600);
    let conf = [("creel.admin.token-file", &*file)];
    let masters = Masters::start(&conf);
    let mut worker = start_worker(&masters.endpoints(), &conf);
    let leader = masters.await_whole(ALL);
    crate::add_shuffle(&mut crate::connect(&masters, leader), 1).unwrap();
    let mut client = java::driver(&["celeborn/RestOperator.java"], &[home.join("jars/*")]);
    let said = client.args([&web(&masters.members[leader]), &web(&worker), TOKEN]).run().success();
    said.mentions(&format!(
        "leader {leader} of 3, 1 excluded, then 0, order DecommissionThenIdle, 0 shuffles"
    ));
    worker.process.finish().success();
}

#[test]
fn tags_and_quotas_follow_the_dynamic_settings_file() {
    let driver = Driver::start(&needs_peer!(SPARK), &needs_peer!(CELEBORN_CLIENT));
    let scratch = Scratch::new();
    let file = scratch.write("dynamic.yaml", "");
    let mut cluster = Cluster::start(
        2,
        &[
            ("celeborn.dynamicConfig.store.backend", "FS"),
            ("celeborn.dynamicConfig.store.fs.path", file.to_str().unwrap()),
            ("celeborn.dynamicConfig.refresh.interval", "100ms"),
            ("celeborn.master.userResourceConsumption.update.interval", "1s"),
        ],
    );
    let tagged = cluster.workers[1].shuffle_status()["worker"].take();
    let rules = |quota: &str| {
        format!(
            "- level: SYSTEM\n  tags:\n    fast: [{tagged}]\n\
         - tenantId: default\n  level: TENANT\n  users:\n  - name: default\n    config:\n      \
         celeborn.tags.tagsExpr: fast\n      celeborn.quota.user.diskBytesWritten: {quota}\n"
        )
    };
    scratch.write("dynamic.yaml", rules("1k"));
    cluster.master.restart(Signal::TERM);

    let application = driver.application("job", &cluster.endpoints.public, &[]).unwrap();
    application.shuffle(0, Shape::SMALL).round_trip().unwrap();
    let pushed = |worker: &Creel| worker.status()["shuffle_pushed_bytes"] != 0;
    assert_eq!(Vec::from_iter(cluster.workers.iter().map(pushed)), [false, true]);
    wait_until("the quota is used up", || application.quota_objection().unwrap().is_some());

    scratch.write("dynamic.yaml", rules("much"));
    cluster.master.process.wait_for_line("tags and quotas stay as they are: cannot use");
    scratch.write("dynamic.yaml", rules("1g"));
    wait_until("the quota has grown", || application.quota_objection().unwrap().is_none());
}
