//! A ResourceManager, nodes of either make, and an application master that launches on them.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use creel_testkit::celeborn::Steered;
use creel_testkit::hadoop::Cluster;
use creel_testkit::peers::HADOOP;
use creel_testkit::{Creel, Enclosure, Process, Scratch, free_port, guard, wait_for};

const CONTAINER_MB: usize = 128;

pub struct Rig {
    master: Steered,
    pub cluster: Cluster,
    /// Where containers leave word that they run.
    pub marks: Scratch,
    containers_per_node: usize,
}

/// It must be dropped before its rig.
pub struct Node<D> {
    pub daemon: D,
    pub port: u16,
}

pub struct NodeManager {
    pub process: Process,
    pub enclosure: Arc<Enclosure>,
}

impl Rig {
    pub fn start(containers_per_node: usize) -> Result<Self> {
        ensure!(guard::is_root(), "needs root, to run containers in cgroups and as another user");
        let cluster = Cluster::plan(&HADOOP.fetch()?)
            .set("yarn.resourcemanager.recovery.enabled", false)
            .set("yarn.scheduler.capacity.per-node-heartbeat.maximum-offswitch-assignments", 1000)
            .set("yarn.scheduler.capacity.per-node-heartbeat.maximum-container-assignments", 1000)
            .set("yarn.nodemanager.resource.memory-mb", containers_per_node * CONTAINER_MB)
            .set("yarn.nodemanager.resource.cpu-vcores", containers_per_node)
            // Hadoop's defaults.
            .set("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", 1000)
            .set("yarn.nodemanager.container-monitor.interval-ms", 3000)
            .start();
        let master =
            Steered::of(cluster.driver(&["hadoop/SteeredMaster.java", "celeborn/Commands.java"]));
        let marks = Scratch::new();
        fs::set_permissions(&marks, Permissions::from_mode(0o777))?;
        Ok(Self { master, cluster, marks, containers_per_node })
    }

    /// It runs containers in cgroups and as another user, through its root helper.
    pub fn creel(&self) -> Node<Creel> {
        self.creel_with(&[])
    }

    pub fn creel_with(&self, settings: &[(&str, &str)]) -> Node<Creel> {
        let (conf, port) = self.conf(settings);
        Node { daemon: Creel::node(&conf).start(), port }
    }

    /// It has `DefaultContainerExecutor`, which neither makes cgroups nor switches users.
    pub fn java(&self) -> Node<NodeManager> {
        self.java_with(&[])
    }

    pub fn java_with(&self, settings: &[(&str, &str)]) -> Node<NodeManager> {
        self.java_in(Arc::default(), settings)
    }

    /// It measures containers by their v1 cgroups, instead of through `/proc`. Making those is the
    /// work of Hadoop's setuid executor, which no jar holds, so each container's first shell does it.
    pub fn java_reading_cgroups(&self) -> Result<Node<NodeManager>> {
        let enclosure = Arc::new(Enclosure::new());
        let mounts = self.marks.folder("cgroups");
        for file in ["cpu.shares", "cpuacct.stat", "memory.usage_in_bytes"] {
            let group = enclosure.groups().iter().find(|group| group.join(file).exists());
            let controller = Path::new(file).with_extension("");
            symlink(group.context("needs cgroup v1")?, mounts.join(controller))?;
        }
        let mounts = mounts.display().to_string();
        let join = format!(
            "for root in {mounts}/*; do own=$root/hadoop-yarn/$CONTAINER_ID\n\
             mkdir -p $own; echo $$ >$own/cgroup.procs; done; unset BASH_ENV root own\n"
        );
        let environment = format!("BASH_ENV={}", self.marks.write("join.sh", join).display());
        let calculator = "org.apache.hadoop.yarn.server.nodemanager.containermanager.linux.\
            resources.CGroupsResourceCalculator";
        let settings = [
            ("yarn.nodemanager.container-monitor.process-tree.class", calculator),
            ("yarn.nodemanager.linux-container-executor.cgroups.mount-path", &mounts),
            ("yarn.nodemanager.resource.cpu.enabled", "true"),
            ("yarn.nodemanager.resource.memory.enabled", "true"),
            ("yarn.nodemanager.admin-env", &environment),
        ];
        Ok(self.java_in(enclosure, &settings))
    }

    fn java_in(&self, enclosure: Arc<Enclosure>, settings: &[(&str, &str)]) -> Node<NodeManager> {
        let (conf, port) = self.conf(settings);
        let mut process = Process::start_in(enclosure.clone(), &self.cluster.node_manager(&conf));
        process.wait_for_line("Registered with ResourceManager");
        Node { daemon: NodeManager { process, enclosure }, port }
    }

    fn conf(&self, settings: &[(&str, &str)]) -> (PathBuf, u16) {
        let port = free_port();
        let address = [("yarn.nodemanager.address", &*format!("localhost:{port}"))];
        (self.cluster.node_conf(&format!("node-{port}"), &[&address, settings].concat()), port)
    }

    /// Has all the room on the cluster's nodes granted, so that no launch waits for the scheduler.
    pub fn fill(&self, nodes: usize) -> Result<()> {
        self.cluster.wait_for_nodes(nodes);
        let count = nodes * self.containers_per_node;
        let stocked = self.master.command("stock", &[("count", &count), ("memory", &CONTAINER_MB)]);
        stocked.map(drop).map_err(|error| anyhow!("{error:?}"))
    }

    /// The application's folder on the node at `port`, once a container has run there.
    pub fn application_folder(&self, port: u16) -> Result<PathBuf> {
        let only_entry = |folder: PathBuf| {
            anyhow::Ok(
                folder.read_dir()?.next().with_context(|| format!("{folder:?} is empty"))??.path(),
            )
        };
        let users = self.cluster.conf().with_file_name(format!("node-{port}/local/usercache"));
        only_entry(only_entry(users)?.join("appcache"))
    }

    /// Starts a container that runs `then` after it has read the clock.
    pub fn launch(&self, port: u16, then: &str) -> Result<Launched> {
        self.launch_with(port, then, &[])
    }

    /// `more` are further arguments for `SteeredMaster`.
    pub fn launch_with(
        &self,
        port: u16,
        then: &str,
        more: &[(&str, &dyn Display)],
    ) -> Result<Launched> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let mark = self.marks.join(COUNT.fetch_add(1, Ordering::Relaxed).to_string());
        // The launch script reads the command once before the shell that runs it does.
        let command = format!(r"echo \$EPOCHREALTIME >{}; {then}", mark.display());
        let own: [(_, &dyn Display); 2] = [("port", &port), ("command", &command)];
        let asked = self.master.command("launch", &[&own, more].concat());
        let asked_micros: f64 = asked.map_err(|error| anyhow!("{error:?}"))?.parse()?;
        Ok(Launched { asked_seconds: asked_micros / 1e6, mark })
    }
}

pub struct Launched {
    pub asked_seconds: f64,
    /// The command writes the time here.
    pub mark: PathBuf,
}

impl Launched {
    /// Waits for the command's start, and returns how long after the request that came.
    pub fn latency_ms(&self) -> f64 {
        let started: f64 = wait_for("the command runs", || {
            fs::read_to_string(&self.mark).ok()?.trim().replace(',', ".").parse().ok()
        });
        (started - self.asked_seconds) * 1e3
    }
}
