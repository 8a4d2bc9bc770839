//! What a job can reach with which tokens. HDFS is stock, and the ResourceManager is scripted.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use creel_model::ApplicationId;
use creel_testkit::hadoop::{Hdfs, Properties};
use creel_testkit::peers::HADOOP;
use creel_testkit::scripted::{Job, NodePlan, ScriptedNode, local_file};
use creel_testkit::{Realm, Scratch, needs_kdc, needs_peer, needs_root};
use creel_wire::hadoop::Credentials;
use creel_wire::yarn::resource_tracker::{LogUpload, SystemCredentials};
use creel_wire::yarn::{LocalResource, ResourceType, Url, Visibility};

use super::{ACCOUNTS, USERS, account, put, start_realm};

const NO_TOKEN: &str = "the job has no delegation token";

/// The daemon has a ticket of HDFS's superuser within reach, which no job may gain by.
fn plan(realm: &Realm, settings: &Properties) -> NodePlan {
    let plan = ScriptedNode::plan()
        .set("ipc.client.fallback-to-simple-auth-allowed", true)
        .set("creel.containers.allow-root", false);
    let settings = settings.0.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let plan = settings.chain(ACCOUNTS).fold(plan, |plan, (key, value)| plan.set(key, value));
    let environment = realm.environment_of("hdfs");
    let ticket = realm.keytab("hdfs").with_extension("ticket");
    fs::set_permissions(ticket, Permissions::from_mode(0o644)).unwrap();
    environment.iter().fold(plan, |plan, (name, value)| plan.env(name, value))
}

fn holding(mut job: Job, credentials: &[u8]) -> Job {
    job.context.credentials = Some(credentials.to_vec());
    job
}

/// Runs `job`, which must succeed, and returns what it printed.
#[track_caller]
fn output(node: &mut ScriptedNode, job: Job) -> String {
    let container = node.launch(job);
    let status = node.finished(container);
    assert_eq!(status.exit_status, 0, "{}", status.diagnostics);
    node.log(container, "stdout")
}

#[track_caller]
fn assert_refused(node: &mut ScriptedNode, job: Job, cause: &str) {
    let container = node.launch(job);
    let status = node.finished(container);
    assert!(status.exit_status != 0 && status.diagnostics.contains(cause), "{status:?}");
}

fn renew(node: &mut ScriptedNode, application: ApplicationId, credentials: Vec<u8>) {
    let renewed = SystemCredentials { application: application.into(), credentials };
    node.manager.script().next_reply.system_credentials.push(renewed);
    node.wait_for_heartbeats(2);
}

#[test]
fn downloads_and_uploads_use_the_jobs_newest_token_and_never_the_nodes_login() {
    needs_root!();
    needs_kdc!();
    let hadoop = needs_peer!(HADOOP);
    let (realm, scratch, [owner, other]) = (start_realm(), Scratch::new(), USERS);
    let mut settings = Hdfs::name_service();
    settings.set("dfs.encrypt.data.transfer", true).set("dfs.blocksize", 1 << 16);
    let hdfs = Hdfs::start_secure(&hadoop, &realm, settings);
    let plan = plan(&realm, hdfs.client_settings()).set("yarn.log-aggregation-enable", true);
    let mut node = plan.start();

    let text: String = (0..20_000).map(|number| format!("{number:07}\n")).collect();
    let [open, closed] = ["/tmp/open", "/tmp/closed"].map(|path| LocalResource {
        url: Some(Url {
            scheme: Some("hdfs".into()),
            host: None,
            port: -1,
            path: path.into(),
            user_info: None,
        }),
        timestamp_ms: put(&hdfs, path, &text),
        kind: Some(ResourceType::File.into()),
        ..LocalResource::default()
    });
    let reading = |application, file: &LocalResource, visibility: Visibility| {
        let resource = LocalResource { visibility: Some(visibility.into()), ..file.clone() };
        Job::shell("cat file").user(owner).application(application).link("file", resource)
    };
    let token_file = scratch.join("token").display().to_string();
    let issue = |user| {
        hdfs.control(&["issue-token", user, &token_file]);
        fs::read(&token_file).unwrap()
    };

    // A PUBLIC file needs no token, but it must be open to all, even if the node could read it.
    assert!(output(&mut node, reading(1, &open, Visibility::Public)) == text);
    hdfs.control(&["give", "/tmp/closed", "yarn"]);
    assert_refused(&mut node, reading(1, &closed, Visibility::Public), "cannot be PUBLIC");
    assert_refused(&mut node, reading(1, &open, Visibility::Private), NO_TOKEN);

    hdfs.control(&["give", "/tmp/closed", owner]);
    let job = reading(2, &closed, Visibility::Application);
    assert_refused(&mut node, holding(job.clone().user(other), &issue(other)), "Permission denied");

    let job = holding(job.application(3), &issue(owner));
    let application = job.application;
    hdfs.control(&["cancel-token", &token_file]);
    assert_refused(&mut node, job.clone(), "can't be found in cache");
    renew(&mut node, application, issue(owner));
    assert!(output(&mut node, job) == text);

    // Without a valid token the logs wait, and the node asks that their tokens be kept alive.
    hdfs.control(&["cancel-token", &token_file]);
    let tokenless = reading(1, &open, Visibility::Public).application;
    let finished = [tokenless, application].map(Into::into);
    node.manager.script().next_reply.finished_applications.extend(finished);
    let wait_for_report = |node: &mut ScriptedNode, id: ApplicationId, outcome: LogUpload| {
        node.wait_for("the node reports on an upload", |script| {
            let mut reports = script.log_reports.iter();
            reports.find(|it| it.application == id.into() && it.outcome() == outcome).cloned()
        })
    };
    let failure = wait_for_report(&mut node, tokenless, LogUpload::RunningWithFailure);
    assert!(failure.diagnostics.contains(NO_TOKEN), "{failure:?}");
    wait_for_report(&mut node, application, LogUpload::RunningWithFailure);
    let wait_for_keep_alive = |node: &mut ScriptedNode, expected: &[_]| {
        node.wait_for("the node names the uploads that wait", |script| {
            (script.heartbeat.as_ref()?.status.keep_alive == expected).then_some(())
        });
    };
    wait_for_keep_alive(&mut node, &finished);

    renew(&mut node, application, issue(owner));
    wait_for_report(&mut node, application, LogUpload::Succeeded);
    wait_for_keep_alive(&mut node, &finished[..1]);
    let folder = format!("/tmp/logs/{owner}/bucket-logs-tfile/0003/{application}");
    assert_eq!(hdfs.control(&["owner", &folder]), owner);
    assert_eq!(hdfs.control(&["owner", "/tmp/logs"]), "yarn");
    let file = format!("{folder}/localhost_{}", node.manager.script().registration().node.port);
    assert!(hdfs.control(&["cat", &file]).contains(&text));
}

#[test]
fn a_data_node_that_offers_less_protection_than_is_set_is_neither_read_nor_written() {
    needs_root!();
    needs_kdc!();
    const PROTECTION: &str = "dfs.data.transfer.protection";
    const CAUSE: &str = "protection is integrity, but must be privacy";
    let (hadoop, realm, scratch) = (needs_peer!(HADOOP), start_realm(), Scratch::new());
    let mut settings = Hdfs::one_name_node();
    settings.set(PROTECTION, "integrity");
    let hdfs = Hdfs::start_secure(&hadoop, &realm, settings);
    let file = LocalResource {
        url: Some(Url {
            scheme: Some("hdfs".into()),
            host: None,
            port: -1,
            path: "/tmp/a".into(),
            user_info: None,
        }),
        timestamp_ms: put(&hdfs, "/tmp/a", "rows"),
        kind: Some(ResourceType::File.into()),
        visibility: Some(Visibility::Private.into()),
        ..LocalResource::default()
    };
    let token_file = scratch.join("token").display().to_string();
    hdfs.control(&["issue-token", USERS[0], &token_file]);
    let token = fs::read(&token_file).unwrap();
    let job = |script| holding(Job::shell(script).user(USERS[0]), &token);
    let start = |levels| {
        let plan = plan(&realm, hdfs.client_settings()).set("yarn.log-aggregation-enable", true);
        plan.set(PROTECTION, levels).start()
    };

    let reading = job("cat a").link("a", file);
    assert_eq!(output(&mut start("privacy,integrity"), reading.clone()), "rows");
    assert!(!hdfs.process.log().contains("DataXceiver error"), "{}", hdfs.process.log());

    let mut node = start("privacy");
    assert_refused(&mut node, reading.clone(), CAUSE);
    output(&mut node, job("echo private"));
    node.manager.script().next_reply.finished_applications.push(reading.application.into());
    node.wait_for("the upload fails for that cause", |script| {
        script.log_reports.iter().any(|it| it.diagnostics.contains(CAUSE)).then_some(())
    });
}

#[test]
fn no_job_can_read_the_keytab() {
    needs_root!();
    needs_kdc!();
    let (realm, [user, other]) = (start_realm(), USERS);
    let keytab = realm.keytab("nm");
    let set_mode = |mode| fs::set_permissions(&keytab, Permissions::from_mode(mode)).unwrap();
    set_mode(0o644);
    let mut refused = plan(&realm, &realm.settings()).spawn();
    refused.creel.process.finish().failure().mentions("every job could read the node's keytab");

    set_mode(0o640);
    chown(&keytab, None, Some(account(other).gid)).unwrap();
    let mut node = plan(&realm, &realm.settings()).start();
    let job = Job::shell(&format!("id -un; cat {} || echo closed", keytab.display())).user(user);
    assert_eq!(output(&mut node, job.clone()), format!("{user}\nclosed\n"));
    assert_refused(&mut node, job.user(other).application(2), "can read the node's keytab");
    for (visibility, cause) in
        [(Visibility::Public, "cannot be PUBLIC"), (Visibility::Private, "Permission denied")]
    {
        let resource = local_file(&keytab, ResourceType::File, visibility);
        assert_refused(&mut node, Job::shell("true").user(user).link("keys", resource), cause);
    }
}

#[test]
fn a_master_gets_its_stores_and_their_passwords_stay_out_of_its_logs() {
    let mut node = ScriptedNode::start();
    let secrets = [
        ("keystore", "keys"),
        ("keystore.password", "$(sesame) \"1"),
        ("truststore", "roots"),
        ("truststore.password", "sesame 2"),
    ];
    let secrets = secrets.map(|(name, text)| (format!("yarn.application.am.{name}"), text.into()));
    let credentials = Credentials { secrets: secrets.into(), ..Credentials::default() };
    let job = Job::shell(
        r#"cat "$KEYSTORE_FILE_LOCATION" "$TRUSTSTORE_FILE_LOCATION"; echo
        printenv KEYSTORE_PASSWORD TRUSTSTORE_PASSWORD; stat -c %a yarn_provided.keystore"#,
    );
    let master = node.launch(holding(job.application_master(), &credentials.encode()));
    assert_eq!(node.finished(master).exit_status, 0);
    assert_eq!(node.log(master, "stdout"), "keysroots\n$(sesame) \"1\nsesame 2\n600\n");
    let script = node.log(master, "launch_container.sh");
    assert!(script.contains("KEYSTORE_PASSWORD") && !script.contains("sesame"), "{script}");
}
