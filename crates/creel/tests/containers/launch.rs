use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use creel_containers::{
    ContainerRequest, LaunchError, ResourceKind, Shutdown, Signal, StartError, Visibility,
};
use creel_linux::process::ProcessId;
use creel_model::auxiliary::{Application, AuxiliaryService, BadData};
use creel_model::{ApplicationId, ExitStatus, Resources};
use creel_testkit::{needs_root, wait_until};
use parking_lot::Mutex;

use crate::node::*;

/// A service that remembers what it is told.
#[derive(Default)]
pub struct Recorder(pub Mutex<Vec<String>>);

impl AuxiliaryService for Recorder {
    fn metadata(&self) -> Vec<u8> {
        vec![0, 0, 52, 250]
    }

    fn start_application(&self, application: &Application, data: &[u8]) -> Result<(), BadData> {
        let data = std::str::from_utf8(data).map_err(|error| BadData(error.to_string()))?;
        self.0.lock().push(format!("start {} {} {data}", application.id.id, application.user));
        Ok(())
    }

    fn stop_application(&self, application: ApplicationId) {
        self.0.lock().push(format!("stop {}", application.id));
    }
}

#[test]
fn a_container_gets_hadoops_environment_and_folder() {
    isolated(|root| {
        let mut setup = Setup::new(root);
        setup.services.insert("shuffle".to_owned(), Arc::new(Recorder::default()));
        let node = setup.start();
        let mut request = bash(
            1,
            "env; echo SHELL_PID=$$; echo FILES=$(ls); echo TOKENS=$(od -An -tx1 container_tokens)",
        );
        let own = [("A", "$B<CPS>{{PWD}}"), ("B", "{{JAVA_HOME}}/b"), ("USER", "mallory")];
        request.environment = own.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let output = node.output(request);
        let seen: BTreeMap<_, _> = output.lines().filter_map(|line| line.split_once('=')).collect();

        let application_folder =
            format!("{}/local/usercache/alice/appcache/{}", root.display(), application(1));
        let folder = format!("{application_folder}/{}", id(1));
        let expected = [
            ("A", format!("/node/java/b:{folder}")),
            ("CONTAINER_ID", id(1).to_string()),
            ("FILES", "container_tokens launch_container.sh tmp".to_owned()),
            ("HADOOP_TOKEN_FILE_LOCATION", format!("{folder}/container_tokens")),
            ("HOME", "/home/".to_owned()),
            ("JVM_PID", seen["SHELL_PID"].to_owned()),
            ("LOCAL_DIRS", application_folder),
            ("LOCAL_USER_DIRS", format!("{}/local/usercache/alice/", root.display())),
            ("LOG_DIRS", format!("{}/logs/{}/{}", root.display(), application(1), id(1))),
            ("MALLOC_ARENA_MAX", String::new()),
            ("NM_AUX_SERVICE_shuffle", "AAA0+g==".to_owned()),
            ("NM_PORT", "1234".to_owned()),
            ("PWD", folder),
            ("TOKENS", " 48 44 54 53 00 00 00".to_owned()),
            ("USER", "alice".to_owned()),
        ];
        for (name, value) in expected {
            assert_eq!(seen.get(name), Some(&value.as_str()), "{name}");
        }
        assert!(!seen.contains_key("SECRET") && !seen.contains_key("OLDPWD"), "{output}");
    });
}

#[test]
fn a_command_passes_through_bash_twice() {
    isolated(|root| {
        let node = Setup::new(root).start();
        // Quoted as Spark's `escapeForShell` quotes an argument.
        let mut request =
            ContainerRequest::new(id(1), "alice", Resources::new(256, 1), "printf '[%s]'");
        request.commands.extend(
            [r#"'a  \$b \"c\"'"#, "'{{USER}}'", "1>", "<LOG_DIR>/stdout"].map(str::to_owned),
        );
        assert_eq!(node.output(request), r#"[a  $b "c"][alice]"#);
    });
}

#[test]
fn a_failure_is_reported_with_its_code_and_the_end_of_its_errors() {
    isolated(|root| {
        let node = Setup::new(root).start();
        let failed = node.run(bash(1, "seq 100000 >&2; echo out of cheese >&2; exit 7"));
        assert_ended(&failed, 7, "non-zero exit code 7.\nLast 4096 bytes of stderr");
        assert!(
            failed.diagnostics.ends_with("100000\nout of cheese\n")
                && failed.diagnostics.len() < 4300
        );

        assert_ended(
            &node.run(bash(2, "$JAVA_HOME/bin/java")),
            127,
            "/node/java/bin/java: No such file",
        );
        assert_ended(&node.run(bash(3, "kill -9 $$")), 137, "Killed by external signal");
        let mut bad_variable = bash(4, "true");
        bad_variable.environment.insert("a-b".to_owned(), String::new());
        assert_ended(&node.run(bad_variable), 1, "not a valid identifier");
        let master =
            ContainerRequest { is_application_master: true, ..bash(5, "echo Traceback; exit 13") };
        assert_ended(&node.run(master), 13, "Traceback");
    });
}

#[test]
fn a_stop_asks_first_and_then_kills_everything() {
    isolated(|root| {
        let patient =
            Setup::new(root).set("yarn.nodemanager.sleep-delay-before-sigkill.ms", "10min").start();
        patient.keep_running(bash(
            1,
            "trap 'echo bye; exit 0' TERM; echo hello; while :; do sleep 0.05; done",
        ));
        patient.stop(id(1), ExitStatus::KILLED_BY_APPLICATION_MASTER, "first").unwrap();
        patient.stop(id(1), ExitStatus::PREEMPTED, "second").unwrap();
        assert_ended(&patient.ended(id(1)), -105, "first");
        assert_eq!(patient.stdout(id(1)), "hello\nbye\n");
        patient.shut_down(Shutdown::RemoveAll);

        let node = Setup::new(root).set("creel.cgroups.enabled", false).start();
        let stubborn =
            node.keep_running(bash(2, "trap '' TERM; (setsid sleep 600 & echo $!); sleep 600"));
        node.stop(id(2), ExitStatus::PREEMPTED, "room is needed").unwrap();
        assert_ended(&node.ended(id(2)), -102, "room is needed");
        assert!(
            !is_alive(stubborn.pid.unwrap())
                && !is_alive(node.stdout(id(2)).trim().parse().unwrap())
        );

        let orphan = node.output(bash(3, "trap '' TERM; setsid sleep 600 & echo $!"));
        assert!(!is_alive(orphan.trim().parse().unwrap()));
    });
}

#[test]
fn a_signal_reaches_the_container_even_if_the_daemon_ignores_it() {
    isolated_under(&["env", "--ignore-signal=QUIT"], |root| {
        let node = Setup::new(root).start();
        node.keep_running(bash(
            1,
            "trap 'echo dump' QUIT; echo up; while :; do sleep 0.05 & wait; done",
        ));
        node.signal(id(1), Signal::Quit).unwrap();
        wait_until("the trap", || node.stdout(id(1)).contains("dump"));
        node.signal(id(1), Signal::Kill).unwrap();
        assert_ended(&node.ended(id(1)), 137, "");
        assert!(node.signal(id(1), Signal::Quit).is_err());
    });
}

#[test]
fn a_supervisor_ignores_sigterm_and_its_death_leaves_nothing_running() {
    isolated(|root| {
        let node = Setup::new(root).start();
        let leader = node.keep_running(bash(1, "echo $PPID; sleep 600")).pid.unwrap();
        let supervisor = ProcessId::of(node.stdout(id(1)).trim().parse().unwrap()).unwrap();
        supervisor.signal(creel_testkit::Signal::TERM).unwrap();
        node.output(bash(2, "true"));
        assert!(supervisor.is_alive());
        supervisor.signal(creel_testkit::Signal::KILL).unwrap();
        assert_ended(&node.ended(id(1)), -100, "its supervisor was killed");
        wait_until("the leader's death", || !is_alive(leader));
    });
}

#[test]
fn supervisors_share_a_fork_server_whose_death_costs_no_container() {
    isolated(|root| {
        let node = Setup::new(root).start();
        let until_told = format!(
            "awk '/^PPid/ {{ print $2 }}' /proc/$PPID/status; until [ -e {}/end ]; do sleep 0.05; done; exit 7",
            root.display()
        );
        let fork_server_of = |number| {
            node.keep_running(bash(number, &until_told));
            ProcessId::of(node.stdout(id(number)).trim().parse().unwrap()).unwrap()
        };
        let first = fork_server_of(1);
        first.signal(creel_testkit::Signal::TERM).unwrap();
        assert_eq!(fork_server_of(2), first);

        first.signal(creel_testkit::Signal::KILL).unwrap();
        wait_until("the fork server's death", || !first.is_alive());
        let second = fork_server_of(3);
        assert_ne!(second, first);

        fs::write(root.join("end"), "").unwrap();
        (1..=3).for_each(|number| assert_ended(&node.ended(id(number)), 7, ""));
        wait_until("the end of a fork server without supervisors", || !second.is_alive());
    });
}

#[test]
fn containers_run_where_a_preloaded_library_starts_a_thread() {
    isolated(|root| {
        let node = Setup::new(root).with_preloaded_thread().start();
        node.keep_running(bash(1, "echo $PPID; sleep 600"));
        let supervisor = ProcessId::of(node.stdout(id(1)).trim().parse().unwrap()).unwrap();
        supervisor.signal(creel_testkit::Signal::TERM).unwrap();

        let ended =
            node.run(bash(2, "echo $PPID; ls /proc/$PPID/task | wc -l; sleep 600 & exit 7"));
        assert_ended(&ended, 7, "");
        let output = node.stdout(id(2));
        let (second, threads) = output.trim().split_once('\n').unwrap();
        assert_eq!(threads, "2");
        wait_until("its supervisor is reaped", || !Path::new("/proc").join(second).exists());
        assert!(supervisor.is_alive());

        fs::write(root.join("refuse"), "").unwrap();
        assert_ended(&node.run(bash(3, "true")), -100, "the supervisor ended before it was ready");
        let folder = format!("local/usercache/alice/appcache/{}/{}", application(1), id(3));
        wait_until("the working folder is removed", || !root.join(&folder).exists());
    });
}

#[test]
fn a_container_is_held_to_its_grant_which_can_grow() {
    needs_root!();
    isolated(|root| {
        let node = Setup::new(root).start();
        let hog = "head -c 400M /dev/zero | tail -n 1 | wc -c";
        assert!(node.output(bash(1, "cat /proc/self/cgroup")).contains(&id(1).to_string()));
        assert_ended(&node.run(bash(2, hog)), -104, "of 256 MB physical memory used");

        let limit = "/sys/fs/cgroup/memory$(sed -n 's/^.*:memory://p' /proc/self/cgroup)/memory.limit_in_bytes \
            /sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)/memory.max";
        node.keep_running(bash(
            3,
            &format!("echo up; until (( $(cat {limit}) >= 1 << 30 )); do sleep 0.05; done; {hog}"),
        ));
        node.resize(id(3), Resources::new(1024, 2), token_of("second")).unwrap();
        let grown = node.ended(id(3));
        assert_ended(&grown, 0, "");
        assert_eq!(
            (grown.resource, grown.authorization),
            (Resources::new(1024, 2), token_of("second"))
        );
    });
}

#[test]
fn bad_requests_are_refused_before_anything_is_made() {
    isolated(|root| {
        let mut setup = Setup::new(root);
        setup.services.insert("shuffle".to_owned(), Arc::new(Recorder::default()));
        let node = setup.start();
        let refusal = |request| node.submit(request).unwrap_err().to_string();
        let file = || resource(&root.join("file"), ResourceKind::File, Visibility::Application);
        let service = |name: &str, data: &[u8]| ContainerRequest {
            service_data: [(name.to_owned(), data.to_vec())].into(),
            ..bash(1, "true")
        };

        for link in ["../x", "/etc/x", "a/../../x", "", "."] {
            assert!(refusal(with(bash(1, "true"), [(link, file())])).contains("escapes"), "{link}");
        }
        assert!(
            refusal(with(bash(1, "true"), [("a", file()), ("a/b", file())]))
                .contains("leads through")
        );
        assert!(
            refusal(ContainerRequest { user: "../bob".to_owned(), ..bash(1, "true") })
                .contains("user name")
        );
        assert_eq!(
            node.submit(service("other", b"")),
            Err(LaunchError::UnknownService("other".to_owned()))
        );
        let environment = [("YARN_CONTAINER_RUNTIME_TYPE".to_owned(), "docker".to_owned())].into();
        assert!(
            refusal(ContainerRequest { environment, ..bash(1, "true") })
                .contains("`docker` is not allowed on this node")
        );
        assert!(refusal(service("shuffle", b"\xff")).contains("shuffle refuses"));
        assert_eq!(
            (node.statuses().len(), node.applications(), find(&root.join("local"), &[])),
            (0, vec![], vec!["nmPrivate".to_owned()])
        );

        node.output(bash(1, "true"));
        node.forget(id(1));
        assert!(node.status(id(1)).is_none());
        assert_eq!(node.submit(bash(1, "true")), Err(LaunchError::Duplicate));
        assert!(
            refusal(ContainerRequest { user: "bob".to_owned(), ..bash(2, "true") })
                .contains("belongs to alice")
        );
        assert!(matches!(setup.try_start().err(), Some(StartError::FolderInUse(_))));
    });
}

#[test]
fn an_applications_files_outlive_its_containers_and_end_with_it() {
    isolated(|root| {
        let (mut setup, service) = (Setup::new(root), Arc::new(Recorder::default()));
        setup.services.insert("shuffle".to_owned(), service.clone());
        let node = setup.start();
        let service_data = [("shuffle".to_owned(), b"secret".to_vec())].into();
        node.output(ContainerRequest {
            service_data,
            ..bash(1, "touch $LOCAL_DIRS/output; mkdir -p a/b; chmod 0 a/b a")
        });
        let folder = root.join("local/usercache/alice/appcache").join(application(1).to_string());
        wait_until("the working folder's removal", || {
            find(&folder, &[]) == ["filecache", "output"]
        });

        node.keep_running(bash(2, "echo up; sleep 600"));
        node.finish_application(application(1));
        assert_ended(&node.ended(id(2)), -107, "application has finished");
        wait_until("the application's end", || node.applications().is_empty());
        assert!(!folder.exists());
        assert_eq!(*service.0.lock(), ["start 1 alice secret", "stop 1"]);
        assert_eq!(node.submit(bash(3, "true")), Err(LaunchError::ApplicationFinished));
    });
}

#[test]
fn a_draining_node_turns_containers_away_at_no_cost_to_the_job() {
    isolated(|root| {
        let node = Setup::new(root).start();
        node.set_draining(true);
        assert_ended(&node.run(bash(1, "true")), -102, "being drained");
        node.set_draining(false);
        node.output(bash(2, "true"));
    });
}

#[test]
fn many_containers_and_a_shutdown_leave_nothing_behind() {
    isolated(|root| {
        let node =
            Setup::new(root).set("yarn.nodemanager.sleep-delay-before-sigkill.ms", 20).start();
        let file = resource(
            &write(&root.join("file"), "x", 0o644),
            ResourceKind::File,
            Visibility::Public,
        );
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let children = || ProcessId::current().unwrap().descendants().len();
        let round = |first: i32| {
            let numbers = first..first + 50;
            for number in numbers.clone() {
                let code = ["true", "trap '' TERM; sleep 600 &", "sleep 600"][number as usize % 3];
                node.submit(with(bash(number, code), [("file", file.clone())])).unwrap();
            }
            // These stops arrive in every stage from localizing to running.
            for number in numbers.clone().rev().filter(|number| number % 3 == 2) {
                node.stop(id(number), ExitStatus::KILLED_BY_APPLICATION_MASTER, "").unwrap();
            }
            for number in numbers {
                assert_ended(&node.ended(id(number)), if number % 3 == 2 { -105 } else { 0 }, "");
                node.forget(id(number));
            }
            wait_until("the last child's end", || children() == 0);
        };
        round(0);
        let after_first_round = descriptors();
        (1..if creel_testkit::guard::is_long() { 10 } else { 2 }).for_each(|n| round(n * 50));
        wait_until("descriptors to be closed", || descriptors() <= after_first_round);

        let pid = node.keep_running(bash(999, "echo up; sleep 600")).pid.unwrap();
        node.shut_down(Shutdown::RemoveAll);
        assert!(!is_alive(pid));
        assert_eq!(find(&root.join("local"), &[]), ["filecache", "nmPrivate", "usercache"]);
        assert_eq!(find(&root.join("state"), &["-type", "f"]), [""; 0]);
    });
}
