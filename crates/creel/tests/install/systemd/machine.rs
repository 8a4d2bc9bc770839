//! The guest from within: its services, and the containers that must outlive them.

use std::fs;
use std::path::Path;
use std::process::Command;

use creel_model::ContainerId;
use creel_testkit::hadoop::write_site;
use creel_testkit::scripted::{Job, ScriptedManager};
use creel_testkit::{wait_for, wait_until};
use creel_wire::yarn::{ContainerState, ContainerStatus, ContainerSubState};
use serde_json::Value;

/// The exit code of a [`Sleeper`] that is woken.
pub const WOKEN: i32 = 7;

/// What a command that must succeed prints. It has no enclosure, since the cgroups are systemd's.
#[track_caller]
pub fn sh(command: &str) -> String {
    let output = Command::new("sh").args(["-ec", command]).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "`{command}` failed:\n{stdout}{stderr}");
    stdout.trim().to_owned()
}

pub fn property(unit: &str, name: &str) -> String {
    sh(&format!("systemctl show --value --property {name} {unit}"))
}

pub fn status() -> Value {
    serde_json::from_str(&sh("creel status --json")).unwrap()
}

/// A container that runs until it is woken.
pub struct Sleeper {
    pub id: ContainerId,
    pub pid: u32,
}

impl Sleeper {
    /// That of its memory, or `None` once its process is gone.
    pub fn cgroup(&self) -> Option<String> {
        let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", self.pid)).ok()?;
        let find = |mark| cgroups.lines().find_map(|line| Some(line.split_once(mark)?.1.into()));
        find(":memory:").or(find("0::"))
    }

    pub fn wake(&self) {
        sh(&format!("kill -USR1 {}", self.pid));
        wait_until("the container's process is gone", || self.cgroup().is_none());
    }
}

pub struct Cluster {
    pub manager: ScriptedManager,
    pub sleepers: Vec<Sleeper>,
}

impl Cluster {
    /// Starts a ResourceManager, and gives the packaged services their settings.
    pub fn configure() -> Self {
        let manager = ScriptedManager::start();
        let [tracker, admin] = manager.addresses();
        sh("mkdir -p /etc/hadoop/conf /etc/celeborn");
        let site = [
            ("yarn.resourcemanager.resource-tracker.address", &*tracker),
            ("yarn.resourcemanager.admin.address", &admin),
            ("yarn.scheduler.minimum-allocation-mb", "64"),
            ("yarn.nodemanager.hostname", "localhost"),
            ("yarn.nodemanager.local-dirs", "/srv/local"),
            ("yarn.nodemanager.log-dirs", "/srv/logs"),
            ("yarn.nodemanager.resource.memory-mb", "1024"),
            ("yarn.nodemanager.resource.cpu-vcores", "16"),
            // Emulation is slow.
            ("creel.restart.grace", "180s"),
        ];
        write_site(Path::new("/etc/hadoop/conf/yarn-site.xml"), site);
        let celeborn = "celeborn.master.host 127.0.0.1\nceleborn.master.endpoints 127.0.0.1:9097\n\
                        celeborn.worker.host 127.0.0.1\nceleborn.worker.storage.dirs /srv/shuffle\n\
                        celeborn.worker.storage.disk.reserve.size 1m\ncreel.shuffle.memory 64m\n\
                        celeborn.master.heartbeat.application.timeout 1h\n";
        fs::write("/etc/celeborn/celeborn-defaults.conf", celeborn).unwrap();
        sh("sed -i '/^CREEL_NODE/ s|\"$| --conf /etc/celeborn\"|' /etc/default/creel");
        Self { manager, sleepers: Vec::new() }
    }

    pub fn launch(&self, script: &str) -> ContainerId {
        let job = Job::shell(script).size(64, 1);
        let grant = self.manager.grant(&job);
        let id = ContainerId::from(grant.container);
        let (token, mut node) = (self.manager.sign(&grant), self.manager.client(id.attempt));
        self.manager.block_on(node.start(token, job.context)).unwrap();
        id
    }

    pub fn add_sleeper(&mut self) {
        let id = self.launch(&format!("trap 'exit {WOKEN}' USR1; sleep 1d & echo $$; wait"));
        let status = self.status_once(id, |it| it.sub_state() != ContainerSubState::Scheduled);
        assert_eq!(status.sub_state(), ContainerSubState::Running, "{}", status.diagnostics);
        let stdout = format!("/srv/logs/{}/{id}/stdout", id.application());
        let pid = || fs::read_to_string(&stdout).ok()?.strip_suffix('\n')?.parse().ok();
        self.sleepers.push(Sleeper { id, pid: wait_for("the container prints its pid", pid) });
    }

    pub fn exit_status(&self, id: ContainerId) -> i32 {
        self.status_once(id, |it| it.state() == ContainerState::Complete).exit_status
    }

    /// Heartbeats that came before the call, as from an earlier daemon, do not count.
    pub fn await_heartbeats(&self) {
        let target = self.manager.script().heartbeats + 2;
        wait_until("heartbeats arrive", || self.manager.script().heartbeats >= target);
    }

    /// Each has its process and its cgroup, and the ResourceManager hears that it runs.
    #[track_caller]
    pub fn assert_sleepers_run(&self) {
        self.await_heartbeats();
        let heartbeat = self.manager.script().heartbeat.clone().unwrap();
        for sleeper @ Sleeper { id, .. } in &self.sleepers {
            let reported = heartbeat.status.containers.iter().find(|it| *id == it.id.into());
            assert_eq!(reported.map(|it| it.sub_state()), Some(ContainerSubState::Running), "{id}");
            let cgroup = sleeper.cgroup().unwrap_or_else(|| panic!("{id} has lost its process"));
            assert!(cgroup.starts_with("/creel.slice/creel-containers.service/"), "{cgroup}");
            assert!(cgroup.ends_with(&id.to_string()), "{cgroup}");
        }
    }

    fn status_once(
        &self,
        id: ContainerId,
        is: impl Fn(&ContainerStatus) -> bool,
    ) -> ContainerStatus {
        let reported = || self.manager.script().statuses.get(&id).filter(|it| is(it)).cloned();
        wait_for("the container's state changes", reported)
    }
}
