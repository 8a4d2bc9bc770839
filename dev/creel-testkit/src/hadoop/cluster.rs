//! A stock ResourceManager, with the nodes and commands that go with it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Hdfs, Properties, conf, loopback};
use crate::peers::Installed;
use crate::{Process, Realm, Run, Scratch, Signal, free_port, http, java, wait_for};

const YARN: &str = "org.apache.hadoop.yarn";
const ADDRESSES: [&str; 5] =
    ["address", "scheduler.address", "resource-tracker.address", "admin.address", "webapp.address"];
const HA_IDS: [&str; 2] = ["rm1", "rm2"];

/// A cluster that is not started yet.
#[derive(Debug)]
pub struct Plan {
    hadoop: Installed,
    resource_manager: Installed,
    highly_available: bool,
    settings: Properties,
    environment: Vec<(&'static str, String)>,
}

impl Plan {
    /// Sets a key for the daemons and clients alike.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.settings.set(key, value);
        self
    }

    /// Takes the ResourceManager from another release than the commands and the NodeManager.
    pub fn resource_manager(mut self, release: &Installed) -> Self {
        self.resource_manager = release.clone();
        self
    }

    /// The fair scheduler, in place of the capacity scheduler.
    pub fn fair_scheduler(self) -> Self {
        let class = format!("{YARN}.server.resourcemanager.scheduler.fair.FairScheduler");
        self.set("yarn.resourcemanager.scheduler.class", class)
    }

    /// Two ResourceManagers, `rm1` active and `rm2` standing by.
    pub fn highly_available(mut self) -> Self {
        self.highly_available = true;
        self
    }

    /// Under Kerberos, with the pages left open. Commands have the ticket that `yarn` last got,
    /// unless they are given the [environment](Realm::environment_of) of another user.
    pub fn secured_by(mut self, realm: &Realm) -> Self {
        self.settings.extend(&realm.settings());
        self.environment = realm.environment_of("yarn");
        let options = format!("{} {}", java::QUICK_START.join(" "), realm.java_options());
        self.set("yarn.nodemanager.admin-env", format!("JAVA_TOOL_OPTIONS={options}"))
    }

    /// Makes `hdfs` the default file system.
    pub fn on(mut self, hdfs: &Hdfs) -> Self {
        self.settings.extend(hdfs.client_settings());
        self
    }

    /// Starts the ResourceManager, and waits until it is active. There are no nodes yet.
    pub fn start(self) -> Cluster {
        let mut cluster = self.spawn();
        cluster.activate();
        cluster
    }

    /// Starts it without waiting. [`Cluster::activate`] does that.
    pub fn spawn(self) -> Cluster {
        let scratch = Scratch::new();
        let mut settings = defaults(&self.hadoop, &scratch);
        let mut ids = vec![None];
        if self.highly_available {
            ids = HA_IDS.map(Some).into();
            settings
                .set("yarn.resourcemanager.ha.enabled", true)
                .set("yarn.resourcemanager.ha.rm-ids", HA_IDS.join(","))
                .set("yarn.resourcemanager.ha.automatic-failover.enabled", false)
                .set("yarn.resourcemanager.cluster-id", "testing");
        }
        for id in &ids {
            settings.set(key_of("hostname", *id), "localhost");
            for address in ADDRESSES {
                settings.set(key_of(address, *id), loopback(free_port()));
            }
        }
        settings.extend(&self.settings);
        let folder = scratch.join("conf");
        settings.write(&folder);

        let start = |id: Option<&'static str>| {
            let mut command = conf::jvm(&self.resource_manager, &folder);
            command.envs(self.environment.clone());
            command.arg(format!("{YARN}.server.resourcemanager.ResourceManager"));
            command.args(id.map(|id| format!("-Dyarn.resourcemanager.ha.id={id}")));
            let web = format!("http://{}", settings.0[&key_of("webapp.address", id)]);
            ResourceManager { process: command.start(), command, id, web }
        };
        let resource_managers = ids.into_iter().map(start).collect();
        let Self { hadoop, environment, .. } = self;
        Cluster { resource_managers, hadoop, settings, environment, scratch }
    }
}

fn key_of(suffix: &str, id: Option<&str>) -> String {
    ["yarn.resourcemanager", suffix].into_iter().chain(id).collect::<Vec<_>>().join(".")
}

fn defaults(hadoop: &Installed, scratch: &Scratch) -> Properties {
    let folder = scratch.display();
    let mut settings = Properties::default();
    settings
        .set("hadoop.tmp.dir", format!("{folder}/tmp"))
        .set(
            "yarn.application.classpath",
            format!("{folder}/conf,{}", hadoop.classpath().display()),
        )
        .set("yarn.scheduler.minimum-allocation-mb", 128)
        .set("yarn.scheduler.increment-allocation-mb", 128)
        .set("yarn.scheduler.capacity.root.queues", "default")
        .set("yarn.scheduler.capacity.root.default.capacity", 100)
        .set("yarn.scheduler.capacity.maximum-am-resource-percent", 1)
        .set("yarn.resourcemanager.recovery.enabled", true)
        .set("yarn.resourcemanager.fs.state-store.uri", format!("file://{folder}/state"))
        .set("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", 1000)
        .set("yarn.resourcemanager.connect.retry-interval.ms", 500)
        .set("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", 250)
        .set("yarn.nodemanager.hostname", "localhost")
        .set("yarn.nodemanager.webapp.address", loopback(0))
        .set("yarn.nodemanager.localizer.address", loopback(0))
        .set("yarn.nodemanager.resource.memory-mb", 8192)
        .set("yarn.nodemanager.resource.cpu-vcores", 8)
        .set("yarn.nodemanager.vmem-check-enabled", false)
        .set("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", 99)
        .set(
            "yarn.nodemanager.admin-env",
            format!("JAVA_TOOL_OPTIONS={}", java::QUICK_START.join(" ")),
        );
    settings
}

#[derive(Debug)]
struct ResourceManager {
    process: Process,
    command: Command,
    id: Option<&'static str>,
    web: String,
}

impl ResourceManager {
    fn wait_until_started(&mut self) {
        let url = format!("{}/ws/v1/cluster/info", self.web);
        let started = |info: &Value| info["clusterInfo"]["state"] == "STARTED";
        self.process
            .wait_for("the ResourceManager starts", |_| http::get_json(&url).ok().filter(started));
    }
}

/// A running ResourceManager, or a pair. Recovery is on.
#[derive(Debug)]
pub struct Cluster {
    /// The active one comes first.
    resource_managers: Vec<ResourceManager>,
    hadoop: Installed,
    settings: Properties,
    environment: Vec<(&'static str, String)>,
    scratch: Scratch,
}

impl Cluster {
    pub fn plan(hadoop: &Installed) -> Plan {
        Plan {
            hadoop: hadoop.clone(),
            resource_manager: hadoop.clone(),
            highly_available: false,
            settings: Properties::default(),
            environment: Vec::new(),
        }
    }

    /// The settings folder for clients.
    pub fn conf(&self) -> PathBuf {
        self.scratch.join("conf")
    }

    /// The value that the daemons and clients have for `key`.
    #[track_caller]
    pub fn setting(&self, key: &str) -> &str {
        &self.settings.0[key]
    }

    /// A settings folder for one node, Java's or creel's, with local and log folders beside it.
    /// The node must be dropped before the cluster, which removes them.
    pub fn node_conf(&self, name: &str, overrides: &[(&str, &str)]) -> PathBuf {
        let folder = self.scratch.folder(name);
        let mut settings = self.settings.clone();
        settings
            .set("yarn.nodemanager.local-dirs", folder.join("local").display())
            .set("yarn.nodemanager.log-dirs", folder.join("logs").display());
        for (key, value) in overrides {
            settings.set(*key, value);
        }
        settings.write(&folder.join("conf"));
        folder.join("conf")
    }

    /// Starts Hadoop's own NodeManager, without waiting for it.
    pub fn start_node_manager(&self, conf: &Path) -> Process {
        self.node_manager(conf).start()
    }

    pub fn node_manager(&self, conf: &Path) -> Command {
        let mut jvm = self.jvm(conf);
        jvm.arg(format!("{YARN}.server.nodemanager.NodeManager"));
        jvm
    }

    /// The active ResourceManager's process.
    pub fn resource_manager(&mut self) -> &mut Process {
        &mut self.resource_managers[0].process
    }

    /// Kills the active ResourceManager, starts it again, and waits until it is active.
    pub fn restart_resource_manager(&mut self) {
        let active = &mut self.resource_managers[0];
        active.process.stop(Signal::KILL);
        active.process = active.command.start();
        self.activate();
    }

    /// Makes the active ResourceManager stand by, and the other one active.
    pub fn fail_over(&mut self) {
        let id = self.resource_managers[0].id.expect("the cluster is highly available");
        self.yarn(&["rmadmin", "-transitionToStandby", id]).run().success();
        self.resource_managers.reverse();
        self.activate();
    }

    /// Waits for the ResourceManagers, and makes the first one active.
    pub fn activate(&mut self) {
        self.resource_managers.iter_mut().for_each(ResourceManager::wait_until_started);
        if let Some(id) = self.resource_managers[0].id {
            self.yarn(&["rmadmin", "-transitionToActive", id]).run().success();
        }
    }

    /// The base URL of the active ResourceManager's pages.
    pub fn web(&self) -> &str {
        &self.resource_managers[0].web
    }

    /// The reply to `GET /ws/v1/cluster/PATH`.
    #[track_caller]
    pub fn rest(&self, path: &str) -> Value {
        http::get_json(&format!("{}/ws/v1/cluster/{path}", self.web())).expect("a REST reply")
    }

    /// Waits until exactly `count` nodes are running, and returns their reports.
    #[track_caller]
    pub fn wait_for_nodes(&self, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} nodes are running"), || {
            let nodes = self.rest("nodes?states=RUNNING")["nodes"]["node"].take();
            let nodes = nodes.as_array().cloned().unwrap_or_default();
            (nodes.len() == count).then_some(nodes)
        })
    }

    /// `yarn ARGUMENTS`, for `application`, `container`, `node`, `logs` and `rmadmin`.
    pub fn yarn(&self, arguments: &[&str]) -> Command {
        let (class, arguments) = match arguments {
            ["logs", rest @ ..] => ("LogsCLI", rest),
            ["node", rest @ ..] => ("NodeCLI", rest),
            ["rmadmin", rest @ ..] => ("RMAdminCLI", rest),
            _ => ("ApplicationCLI", arguments),
        };
        let mut yarn = self.jvm(&self.conf());
        yarn.arg(format!("{YARN}.client.cli.{class}")).args(arguments);
        yarn
    }

    /// Distributed shell's client, which runs `command` in `containers` small containers.
    pub fn distributed_shell(&self, containers: usize, command: &str) -> Command {
        let mut client = self.jvm(&self.conf());
        client.arg(format!("{YARN}.applications.distributedshell.Client"));
        client.arg("-jar").arg(self.hadoop.jar("hadoop-yarn-applications-distributedshell"));
        client.args(["-master_memory", "512", "-container_memory", "128"]);
        client.args(["-num_containers", &containers.to_string(), "-shell_command", command]);
        client
    }

    /// One of MapReduce's examples, ready for its options and arguments.
    pub fn example(&self, name: &str) -> Command {
        let mut client = self.jvm(&self.conf());
        client.args(["org.apache.hadoop.examples.ExampleDriver", name]);
        let folder = self.scratch.display();
        let class_path = format!("{folder}/conf,{}", self.hadoop.classpath().display());
        let options =
            "-Xmx256m -XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED";
        for (key, value) in [
            ("mapreduce.framework.name", "yarn"),
            ("mapreduce.application.classpath", &class_path),
            ("mapreduce.map.maxattempts", "1"),
            ("mapreduce.reduce.maxattempts", "1"),
            ("mapred.child.java.opts", options),
            ("yarn.app.mapreduce.am.command-opts", options),
            ("yarn.app.mapreduce.am.staging-dir", &format!("{folder}/staging")),
        ] {
            client.arg(format!("-D{key}={value}"));
        }
        client
    }

    /// A Java driver from `interop/` as a client of this cluster, ready for its arguments.
    pub fn driver(&self, sources: &[&str]) -> Command {
        let mut classpath = conf::classpath(&self.hadoop, &self.conf());
        classpath.push(java::compile(sources, &[self.hadoop.classpath()]));
        let mut jvm = java::command(&classpath);
        conf::keep_beside(&self.conf(), &mut jvm);
        jvm.envs(self.environment.clone());
        jvm.arg(Path::new(sources[0]).file_stem().expect("a source has a name"));
        jvm
    }

    fn jvm(&self, conf: &Path) -> Command {
        let mut jvm = conf::jvm(&self.hadoop, conf);
        jvm.envs(self.environment.clone());
        jvm
    }
}
