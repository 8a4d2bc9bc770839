//! Who gets past SPNEGO, and what they are then shown.

use std::process::Command;

use creel_testkit::scripted::Job;
use creel_testkit::{Realm, Run, Signal, creel, needs_kdc, wait_until};

use super::{curl, findings, guarded_node, url, visit};

fn negotiating(realm: &Realm, user: &str, url: &str) -> Command {
    let mut curl = curl(url);
    curl.args(["--negotiate", "--user", ":"]).envs(realm.environment_of(user));
    curl
}

/// The `Set-Cookie` that `user` is given.
fn cookie_of(realm: &Realm, user: &str, url: &str) -> String {
    let (_, reply) = visit(negotiating(realm, user, url).arg("--include"));
    let cookie = reply.lines().find_map(|line| line.strip_prefix("Set-Cookie: "));
    cookie.unwrap_or_else(|| panic!("{reply}")).to_owned()
}

fn status_with(cookie: &str, url: &str) -> u16 {
    let value = cookie.split(';').next().unwrap();
    visit(curl(url).args(["--header", &format!("Cookie: {value}")])).0
}

#[test]
fn every_route_demands_a_ticket_or_a_signed_cookie() {
    needs_kdc!();
    let realm = Realm::start();
    let open = "hadoop.http.authentication.kerberos.endpoint.whitelist";
    let mut node = guarded_node(&realm).set(open, "/health").start();
    let id = node.running("echo private; sleep 600");
    wait_until("it has written", || node.log(id, "stdout") == "private\n");
    let log = url(&node, &format!("/ws/v1/node/containerlogs/{id}/stdout"));
    let page = url(&node, &format!("/node/containerlogs/{id}/alice/stdout"));

    let own = ["/", "/api/status", "/api/overview", "/metrics", "/ready", "/ws/v1/node/info"];
    for url in own.map(|path| url(&node, path)).iter().chain([&log, &page]) {
        let (status, reply) = visit(curl(&format!("{url}?user.name=alice")).arg("--include"));
        assert!(status == 401 && reply.contains("Www-Authenticate: Negotiate"), "{url}: {reply}");
        let (status, reply) = visit(&mut negotiating(&realm, "alice", url));
        assert_eq!(status, 200, "{url}: {reply}");
    }
    assert_eq!(visit(&mut curl(&url(&node, "/health"))).0, 200);
    for path in ["/health/", "/absent"] {
        assert_eq!(visit(&mut curl(&url(&node, path))).0, 401, "{path}");
    }
    assert_eq!(visit(curl(&format!("{log}?user.name=alice")).args(["-X", "OPTIONS"])).0, 401);
    for token in ["bm8gdG9rZW4=", "%%%"] {
        let header = format!("Authorization: Negotiate {token}");
        assert_eq!(visit(curl(&log).args(["--header", &header])).0, 403);
    }

    for url in [&log, &page] {
        let (status, reply) =
            visit(&mut negotiating(&realm, "bob", &format!("{url}?user.name=alice")));
        assert!(status == 403 && reply.contains("bob may not read"), "{reply}");
        assert!(visit(&mut negotiating(&realm, "yarn", url)).1.contains("private"));
    }
    let explained = url(&node, &format!("/api/explanations/{id}"));
    for (user, is_shown) in [("alice", true), ("bob", false), ("yarn", true)] {
        let (status, reply) = visit(&mut negotiating(&realm, user, &explained));
        assert_eq!((status, reply.contains(r"private\n")), (200, is_shown), "{user}: {reply}");
    }

    let [alices, bobs] = ["alice", "bob"].map(|user| cookie_of(&realm, user, &log));
    assert!(alices.ends_with("\"; Path=/; Secure; HttpOnly"), "{alices}");
    assert_eq!([&alices, &bobs].map(|cookie| status_with(cookie, &log)), [200, 403]);
    let mut order = curl(&url(&node, "/api/orders"));
    order.args([
        "--header",
        &format!("Cookie: {}", alices.split(';').next().unwrap()),
        "--data",
        "{}",
    ]);
    assert_eq!(visit(&mut order).0, 401);
    for forged in [&bobs.replace("u=bob", "u=alice"), "hadoop.auth=\"u=alice&t=simple\""] {
        assert_eq!(status_with(forged, &log), 401, "{forged}");
    }
    node.restart(Signal::TERM);
    assert_eq!(status_with(&alices, &log), 200);
}

#[test]
fn a_ticket_counts_once_and_only_for_this_service_and_a_known_user() {
    needs_kdc!();
    let realm = Realm::start();
    let rules = "RULE:[1:$1](alice)";
    let node = guarded_node(&realm).set("hadoop.security.auth_to_local", rules).start();
    let url = url(&node, "/api/status");

    let (status, said) = visit(negotiating(&realm, "alice", &url).arg("--verbose"));
    assert_eq!(status, 200, "{said}");
    let sent = said.lines().find_map(|line| line.strip_prefix("> Authorization: ")).unwrap();
    assert_eq!(visit(curl(&url).args(["--header", &format!("Authorization: {sent}")])).0, 403);

    assert_eq!(visit(negotiating(&realm, "alice", &url).args(["--service-name", "nm"])).0, 403);
    let (status, reply) = visit(&mut negotiating(&realm, "bob", &url));
    assert!(status == 403 && reply.contains("no rule"), "{reply}");
}

#[test]
fn explain_uses_the_callers_ticket() {
    needs_kdc!();
    let realm = Realm::start();
    let mut node = guarded_node(&realm).start();
    let id = node.launch(Job::shell("echo pri''vate >&2; exit 7"));
    assert!(node.finished(id).diagnostics.contains("private"));

    let explain = |environment: Vec<(&str, String)>| {
        let mut explain = creel::command(["explain", &id.to_string(), "--json", "--conf"]);
        explain.arg(node.scratch.join("conf")).args(["--node", &url(&node, "")]);
        explain.envs(environment).run()
    };
    explain(realm.environment_of("alice")).success().mentions("private");
    assert!(!explain(realm.environment_of("bob")).success().stdout.contains("private"));
    explain(realm.environment()).failure().mentions("run kinit");
}

#[test]
fn check_tries_the_keytab_and_warns_of_a_secret_that_jobs_can_read() {
    needs_kdc!();
    let realm = Realm::start();
    let plan = guarded_node(&realm);
    let options =
        format!("HADOOP_OPTS=-Djava.security.krb5.conf={}", realm.configuration().display());
    plan.scratch().write("conf/hadoop-env.sh", options);
    let found = |keytab: &str| {
        let definitions = [
            "type=kerberos".to_owned(),
            format!("kerberos.principal={}", realm.principal("HTTP")),
            format!("kerberos.keytab={}", realm.keytab(keytab).display()),
            format!("signature.secret.file={}/cookie.secret", plan.scratch().display()),
        ];
        let definitions = definitions.map(|it| format!("hadoop.http.authentication.{it}"));
        findings(&plan.scratch().join("conf"), &definitions, "spnego")
    };
    let good = found("HTTP");
    assert!(good.starts_with("ok") && good.contains("warning: any job can read"), "{good}");
    for (keytab, cure) in [("nm", "klist -k"), ("absent", "must name a keytab")] {
        let found = found(keytab);
        assert!(found.starts_with("error") && found.contains(cure), "{found}");
    }
}

#[test]
fn lists_can_be_limited_to_what_the_visitor_may_read() {
    needs_kdc!();
    let realm = Realm::start();
    let mut node = guarded_node(&realm).set("yarn.webapp.filter-entity-list-by-user", true).start();
    let id = node.running("sleep 600");
    for path in ["/ws/v1/node/apps", "/ws/v1/node/containers", "/api/overview"] {
        for (user, is_listed) in [("alice", true), ("yarn", true), ("bob", false)] {
            let (status, list) = visit(&mut negotiating(&realm, user, &url(&node, path)));
            assert_eq!(
                (status, list.contains(&id.to_string())),
                (200, is_listed),
                "{user}: {list}"
            );
        }
    }
}
