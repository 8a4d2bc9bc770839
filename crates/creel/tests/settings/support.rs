//! Each key is honoured, ignored or refused.

use creel_testkit::Scratch;

use crate::{Checked, check, property, site};

fn check_keys(definitions: &[&str]) -> Checked {
    check(&Scratch::new(), definitions)
}

#[test]
fn a_near_miss_is_ignored_with_a_suggestion() {
    let checked = check_keys(&["-Dyarn.nodemanger.bind_host=x", "-Dcreel.log.level=warn"]);
    assert_eq!(checked.setting("creel.log.level")["support"], "honoured");
    let typo = checked.setting("yarn.nodemanger.bind_host");
    assert_eq!(typo["support"], "ignored");
    assert_eq!(typo["note"], "did you mean yarn.nodemanager.bind-host?");
}

#[test]
fn a_value_of_the_wrong_kind_is_refused() {
    let checked = check_keys(&["-Dyarn.nodemanager.address=host:http"]);
    assert!(!checked.0.status.success());
    assert_eq!(checked.setting("yarn.nodemanager.address")["support"], "refused");
}

#[test]
fn missing_security_is_refused_only_for_a_role_that_is_on() {
    for (key, value, concerned, other) in [
        ("hadoop.security.sasl.mechanism", "SCRAM-SHA-256", "containers", "shuffle"),
        ("hadoop.security.saslproperties.resolver.class", "Mine", "containers", "shuffle"),
        ("yarn.nodemanager.runtime.linux.type", "runc", "containers", "shuffle"),
        ("celeborn.worker.http.ssl.enabled", "true", "shuffle", "containers"),
    ] {
        let definition = format!("-D{key}={value}");
        let on = check_keys(&[&definition, "--roles", concerned]);
        assert!(!on.0.status.success(), "{key}");
        assert_eq!(on.setting(key)["support"], "refused", "{key}");
        let off = check_keys(&[&definition, "--roles", other]);
        assert_eq!(off.setting(key)["support"], "ignored", "{key}");
    }
}

#[test]
fn the_keys_of_a_feature_that_is_off_stop_nothing() {
    for (key, value, role) in [
        ("hadoop.http.authentication.kerberos.keytab", "", "containers"),
        ("ssl.server.keystore.location", "", "containers"),
        ("spark.ssl.rpc.keyStore", "", "containers"),
        ("hadoop.http.authentication.type", "org.example.SingleSignOn", "shuffle"),
    ] {
        let checked = check_keys(&[&format!("-D{key}={value}"), "--roles", role]);
        assert_ne!(checked.setting(key)["support"], "refused", "{key}");
    }
}

#[test]
fn the_file_of_sparks_own_service_is_read() {
    let (conf, key) = (Scratch::new(), "spark.network.sasl.serverAlwaysEncrypt");
    conf.write("spark-shuffle-site.xml", site(&property(key, "true")));
    assert_eq!(check(&conf, &[]).setting(key)["value"], "true");
}

#[test]
fn one_machine_refuses_tls_that_its_jobs_would_not_speak() {
    let dir = Scratch::new();
    let mut up = creel_testkit::creel::command(["up", "-Dceleborn.ssl.enabled=true", "--dir"]);
    let output = up.arg(&*dir).args(["--", "true"]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("no TLS on the shuffle"), "{error}");
}

#[test]
fn a_misspelt_value_is_not_taken_for_the_weaker_choice() {
    let (executor, package) =
        ("yarn.nodemanager.container-executor.class", "org.apache.hadoop.yarn.server.nodemanager");
    let suggestion = format!("did you mean {package}.LinuxContainerExecutor?");
    for (key, value, note) in [
        (executor, format!("{package}.LinuxContainerExecuter"), suggestion.as_str()),
        (executor, format!("{package}.linuxcontainerexecutor"), &suggestion),
        (executor, "org.apache.hadoop.yarn.LinuxContainerExecutor".into(), &suggestion),
        ("hadoop.security.authorization", "ture".into(), "is not true or false"),
        ("spark.network.crypto.enabled", "yes".into(), "is not true or false"),
        ("celeborn.ssl.enabled", "${unset}".into(), "is not true or false"),
    ] {
        let checked = check_keys(&[&format!("-D{key}={value}"), "--roles=containers,shuffle"]);
        let setting = checked.setting(key);
        assert!(!checked.0.status.success() && setting["support"] == "refused", "{setting}");
        assert!(setting["note"].as_str().unwrap().contains(note), "{setting}");
    }
    let sound = format!("-D{executor}={package}.DefaultContainerExecutor");
    let checked =
        check_keys(&[&sound, "-Dceleborn.ssl.enabled=FALSE", "--roles=containers,shuffle"]);
    assert_eq!(checked.setting(executor)["support"], "honoured");
    assert_eq!(checked.setting("celeborn.ssl.enabled")["support"], "honoured");
}

#[test]
fn features_that_creel_lacks_are_named() {
    for (key, value, feature) in [
        (
            "yarn.nodemanager.runtime.linux.allowed-runtimes",
            "default,runc",
            "runtime other than Docker",
        ),
        ("yarn.nodemanager.opportunistic-containers-max-queue-length", "10", "opportunistic"),
        ("yarn.nodemanager.aux-services", "spark_shuffle,own_shuffle", "own_shuffle is not"),
        ("yarn.nodemanager.aux-services", "timeline_collector", "stores none"),
        ("yarn.log-aggregation.file-formats", "OwnFormat,TFile", "log format"),
    ] {
        let setting = check_keys(&[&format!("-D{key}={value}")]).setting(key);
        assert_eq!(setting["support"], "ignored", "{key}");
        assert!(setting["note"].as_str().unwrap().contains(feature), "{setting}");
    }
}

#[test]
fn secrets_are_hidden_also_where_a_reference_copies_them() {
    let checked = check_keys(&["-Dfs.s3a.secret.key=hunter22", "-Durl=u:${fs.s3a.secret.key}@h"]);
    assert_eq!(checked.setting("url")["value"], "u:<hidden>@h");
    assert!(!String::from_utf8_lossy(&checked.0.stdout).contains("hunter22"));
}

#[test]
fn the_manuals_list_of_settings_is_the_codes() {
    let printed = creel_testkit::creel::command(["manual", "--settings"]).output().unwrap().stdout;
    let page = std::fs::read(creel_testkit::workspace().join("docs/settings.md")).unwrap();
    assert!(printed == page, "run: cargo run -p creel -- manual --settings > docs/settings.md");
}

#[test]
fn losses_come_first_with_their_reasons_and_no_hint_concerns_another_programs_key() {
    let (conf, dir) = (Scratch::new(), Scratch::new());
    let mut keys =
        Vec::from_iter((0..280).map(|number| (format!("dfs.namenode.key{number}"), "1")));
    keys.extend(
        [
            ("yarn.resourcemanager.zk-address", "localhost:2181"),
            ("dfs.namenode.rpc-address", "localhost:8020"),
            ("docker_binary", "/usr/bin/docker"),
            ("yarn.nodemanager.recovery.enabled", "true"),
            ("yarn.nodemanager.webapp.cross-origin.enabled", "true"),
            ("yarn.nodemanager.log.retain-second", "1"),
        ]
        .map(|(key, value)| (key.to_owned(), value)),
    );
    let body = String::from_iter(keys.iter().map(|(key, value)| crate::property(key, value)));
    conf.write("yarn-site.xml", crate::site(&body));
    let told = |options: &[&str]| {
        let mut check = creel_testkit::creel::command(["check", "--roles=shuffle", "--dir"]);
        String::from_utf8(
            check.arg(&*dir).arg("--conf").arg(&*conf).args(options).output().unwrap().stdout,
        )
        .unwrap()
    };
    let brief = told(&[]);
    assert!(brief.starts_with("lost: ") && brief.lines().count() < 24, "{brief}");
    assert_eq!(brief.matches("did you mean").count(), 1, "{brief}");
    assert!(brief.contains("1 are not needed and 283 are other programs'"), "{brief}");
    let verdict = brief.lines().last().unwrap();
    assert!(
        verdict.ends_with(
            "yarn.nodemanager.log.retain-second, yarn.nodemanager.webapp.cross-origin.enabled."
        ),
        "{brief}"
    );
    assert!(told(&["--all"]).contains("dfs.namenode.key279"));
}
