//! A scheduler, a shuffle master and nodes in one process. They meet only over loopback, through
//! the protocols of a real cluster.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use creel_containers::ContainersConfig;
use creel_daemon::node::{Node, NodePlan, PrivilegedSetup, Services, Stop, stable_name};
use creel_daemon::{Daemon, events, web};
use creel_history::History;
use creel_linux::{files, machine};
use creel_model::settings::Source;
use creel_model::settings::keys::containers::{KEEP_SCRIPT, LOCAL_DIRS, LOG_DIRS};
use creel_model::settings::keys::enforcement::NODE_MEMORY_LIMIT;
use creel_model::settings::keys::master::HA_ENABLED;
use creel_model::settings::keys::worker::STORAGE_DIRS;
use creel_model::{ApplicationId, ByteSize, Events, Settings};
use creel_net::Listener;
use creel_scheduler::{Scheduler, SchedulerConfig};
use creel_settings::Sources;
use creel_shuffle::master::{Master, MasterConfig, MasterPorts};
use creel_shuffle::node_local::{Engine, NodeLocal, NodeLocalConfig};
use creel_store::folder::{UP_CONF, UP_LOGS, UP_SCRATCH};

use super::watchdog::Leftover;

const LOOPBACK: &str = "127.0.0.1";
/// Below the kernel's own choices, and clear of Hadoop's and Spark's ports.
const WEB_PORTS: std::ops::Range<u16> = 16_100..18_000;
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
/// Room for Spark's application master and two of its default executors, on any machine.
const MIN_NODE_MEMORY: ByteSize = ByteSize::gb(4);
const MIN_NODE_VCORES: u32 = 4;

/// What `creel up` keeps in its folder.
pub struct Layout {
    pub conf: PathBuf,
    /// Containers' logs, which stay after the cluster has stopped.
    pub logs: PathBuf,
    /// Holds all that is deleted when the cluster stops.
    pub scratch: PathBuf,
}

impl Layout {
    pub fn of(dir: &Path) -> Self {
        Self { conf: dir.join(UP_CONF), logs: dir.join(UP_LOGS), scratch: dir.join(UP_SCRATCH) }
    }
}

/// Who shares the machine.
#[derive(Clone, Copy)]
pub struct Share {
    pub nodes: u16,
    /// Each takes three quarters of the memory that the ones before it left.
    pub earlier_clusters: u32,
}

pub struct Cluster {
    pub daemon: Arc<Daemon>,
    pub scheduler_settings: Vec<(&'static str, String)>,
    pub shuffle_master: SocketAddr,
    scratch: PathBuf,
    _pages: Vec<creel_net::Server>,
}

impl Cluster {
    pub async fn start(
        settings: &Settings,
        layout: &Layout,
        share: Share,
        reloads_from: (Sources, PathBuf),
        history: &History,
    ) -> Result<Self> {
        let scheduler =
            Scheduler::start(SchedulerConfig::from_settings(settings)?, events(history))?;
        // The records of a cluster that was killed are the only way to its containers, and a start
        // may fail just because a newer release wrote them.
        let own_scratch = (!layout.scratch.exists()).then_some(layout.scratch.as_path());
        // Clients stage their settings here, and those may hold secrets.
        fs::create_dir_all(&layout.scratch)
            .and_then(|()| fs::set_permissions(&layout.scratch, PermissionsExt::from_mode(0o700)))
            .with_context(|| format!("cannot make {}", layout.scratch.display()))?;
        // A master that was killed remembers shuffles whose applications died with it.
        let master_state = layout.scratch.join("master");
        files::remove_tree(&master_state)?;
        let config = MasterConfig::from_settings(&settings.clone().with(HA_ENABLED.key(), false))?;
        let internal = config.internal_port.map(|_| Listener::bind((LOOPBACK, 0))).transpose()?;
        let internal_address = internal.as_ref().map(Listener::local_addr).transpose()?;
        let master = Master::start(
            config,
            &master_state,
            MasterPorts { public: Listener::bind((LOOPBACK, 0))?, internal, raft: None },
            events(history),
        )?;

        let (scheduler_settings, shuffle_master) = (scheduler.site_settings(), master.address());
        let mut settings = settings.clone();
        for (key, value) in &scheduler_settings {
            settings.set(key, value, Source::Derived);
        }
        settings.set("celeborn.master.endpoints", shuffle_master, Source::Derived);
        if let Some(address) = internal_address {
            settings.set("celeborn.master.internal.endpoints", address, Source::Derived);
        }

        let nodes = share.nodes;
        let mut started: Vec<(Arc<Node>, _)> = Vec::new();
        for number in 1..=nodes {
            let first = started.first().and_then(|(node, _)| node.node_local.as_ref());
            match start_node(&settings, layout, number, share, first, events(history)).await {
                Ok(node) => started.push(node),
                Err(error) => {
                    discard(started.iter().map(|(node, _)| node), own_scratch).await;
                    return Err(error);
                }
            }
        }
        let folders = Layout::of(&reloads_from.1);
        let daemon = Arc::new(Daemon {
            http: started[0].0.http.clone(),
            nodes: started.iter().map(|(node, _)| node.clone()).collect(),
            master: Some(master),
            scheduler: Some(scheduler),
            reloads_from: Some(reloads_from),
            earlier_log_dirs: (1..=nodes)
                .map(|number| layout.logs.join(node_name(number)))
                .collect(),
            node_settings: Box::new(move |shared, number| {
                node_settings(shared, &folders, number, share)
            }),
            ..Daemon::new(&settings, history)
        });
        let pages = started.into_iter().map(|(node, port)| web::serve(port, &daemon, Some(&node)));
        let _pages = pages.collect::<Result<_, _>>()?;
        Ok(Self {
            daemon,
            scheduler_settings,
            shuffle_master,
            scratch: layout.scratch.clone(),
            _pages,
        })
    }

    /// Returns once every node has registered with both the scheduler and the shuffle master.
    pub async fn ready(&self) -> Result<()> {
        let registered = async {
            for node in &self.daemon.nodes {
                let yarn = &node.containers_role()?.yarn;
                tokio::select! {
                    () = yarn.registered() => {}
                    reason = yarn.dismissed() => bail!("the scheduler refuses the node: {reason}"),
                }
                if let Some(role) = &node.shuffle {
                    role.worker.link().registered().await;
                }
            }
            Ok(())
        };
        tokio::time::timeout(REGISTRATION_TIMEOUT, registered)
            .await
            .context("a node did not register")?
    }

    pub fn spark_shuffle_port(&self) -> Option<u16> {
        self.daemon.nodes.first()?.node_local.as_ref()?.port(Engine::Spark)
    }

    /// The names of the nodes' auxiliary services.
    pub fn services(&self) -> Vec<String> {
        let own = self.daemon.nodes.iter().flat_map(|node| &node.node_local);
        own.flat_map(|services| services.services().into_keys()).collect()
    }

    /// Oldest first.
    pub fn submitted(&self) -> Vec<ApplicationId> {
        self.daemon.scheduler.iter().flat_map(Scheduler::application_ids).collect()
    }

    /// What the cluster would leave behind if this process were killed.
    pub fn leftovers(&self, settings: &Settings) -> Result<Vec<Leftover>> {
        let leftover = |(number, node): (u16, &Arc<Node>)| {
            let settings = (self.daemon.node_settings)(settings, number)?;
            let local_dirs = ContainersConfig::from_settings(&settings)?.local_dirs;
            Ok(Leftover::Node { local_dirs, cgroups: node.containers_role()?.cgroups() })
        };
        let scratch = Ok(Leftover::Scratch(self.scratch.clone()));
        (1..).zip(&self.daemon.nodes).map(leftover).chain([scratch]).collect()
    }

    pub async fn stop(self) {
        discard(self.daemon.nodes.iter(), Some(&self.scratch)).await;
    }
}

async fn discard(nodes: impl Iterator<Item = &Arc<Node>>, scratch: Option<&Path>) {
    let stop = |node: Arc<Node>| async move { node.stop(Stop::Discard).await };
    tokio::task::JoinSet::from_iter(nodes.cloned().map(stop)).join_all().await;
    if let Some(Err(error)) = scratch.map(files::remove_tree) {
        tracing::warn!("{error}");
    }
}

fn node_name(number: u16) -> String {
    format!("node-{number}")
}

/// The settings of one of `nodes` that share the machine.
fn node_settings(
    shared: &Settings,
    layout: &Layout,
    number: u16,
    share: Share,
) -> Result<Settings> {
    let Share { nodes, earlier_clusters } = share;
    let name = node_name(number);
    let dir = layout.scratch.join(&name);
    let mut settings = shared.clone();

    let share = (machine::usable_memory_bytes()? >> (2 * earlier_clusters)) / u64::from(nodes);
    if nodes > 1 && !settings.is_set(&NODE_MEMORY_LIMIT) {
        // Each node alone would take the whole machine for its limit.
        settings.set(NODE_MEMORY_LIMIT.key(), share / 10 * 9, Source::Derived);
    }
    let memory = ByteSize(share / 4 * 3);
    let vcores = machine::cpus() / u32::from(nodes);
    for (key, default) in [
        ("yarn.nodemanager.resource.memory-mb", memory.max(MIN_NODE_MEMORY).as_mb().to_string()),
        ("yarn.nodemanager.resource.cpu-vcores", vcores.max(MIN_NODE_VCORES).to_string()),
        ("yarn.nodemanager.local-dirs", dir.join("local").display().to_string()),
        ("yarn.nodemanager.log-dirs", layout.logs.join(&name).display().to_string()),
        ("yarn.nodemanager.aux-services", "spark_shuffle,mapreduce_shuffle".into()),
        ("spark.shuffle.service.port", "0".into()),
        ("mapreduce.shuffle.port", "0".into()),
        ("yarn.scheduler.minimum-allocation-mb", "128".into()),
        // A laptop's one disk is often nearly full, and there is no other to move to.
        (
            "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage",
            "100".into(),
        ),
        ("celeborn.worker.storage.disk.reserve.size", "256m".into()),
        // A launch script holds the caller's variables, secrets among them, and logs outlast the cluster.
        (KEEP_SCRIPT.key(), "false".into()),
    ] {
        if settings.source(key) == Source::Default {
            settings.set(key, default, Source::Derived);
        }
    }
    for key in [LOCAL_DIRS.key(), LOG_DIRS.key(), STORAGE_DIRS.key()] {
        // On a cluster's worker, the files name folders that its own daemons use. A node clears its
        // folders, so this one gets subfolders.
        if let (Source::File { .. }, Some(folders)) = (shared.source(key), shared.resolved(key)?) {
            settings.set(key, subfolders(&folders), Source::Derived);
        }
    }
    for (key, value) in [
        ("yarn.nodemanager.hostname", LOOPBACK),
        ("yarn.nodemanager.bind-host", LOOPBACK),
        ("yarn.nodemanager.address", LOOPBACK),
        ("celeborn.worker.host", LOOPBACK),
        ("creel.node.use-admin-protocol", "false"),
        // With this on, the node would join the ResourceManagers that the user's files name.
        ("yarn.resourcemanager.ha.enabled", "false"),
    ] {
        settings.set(key, value, Source::Derived);
    }
    let web = creel_model::settings::keys::daemon::WEB_ADDRESS;
    let port = if number == 1 && settings.is_set(&web) { settings.get(&web)?.port } else { None };
    settings.set(
        web.key(),
        format!("{LOOPBACK}:{}", port.unwrap_or_else(|| usual_port(&dir))),
        Source::Derived,
    );
    Ok(settings)
}

/// The same at each start, so that links keep working, or 0 if that one is taken.
fn usual_port(dir: &Path) -> u16 {
    let hash = u16::from_str_radix(&stable_name(dir)[..4], 16).unwrap_or(0);
    let port = WEB_PORTS.start + hash % (WEB_PORTS.end - WEB_PORTS.start);
    if Listener::bind((LOOPBACK, port)).is_ok() { port } else { 0 }
}

/// Celeborn's entries go on with `:disktype=SSD` and the like, and Hadoop's may begin with `file:`.
fn subfolders(list: &str) -> String {
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let moved = entries.map(|entry| {
        let path_end = entry.find('=').and_then(|value| entry[..value].rfind(':'));
        let (path, options) = entry.split_at(path_end.unwrap_or(entry.len()));
        format!("{path}/creel-up{options}")
    });
    Vec::from_iter(moved).join(",")
}

async fn start_node(
    shared: &Settings,
    layout: &Layout,
    number: u16,
    share: Share,
    first_services: Option<&NodeLocal>,
    events: Events,
) -> Result<(Arc<Node>, Listener)> {
    let dir = layout.scratch.join(node_name(number));
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let settings = node_settings(shared, layout, number, share)?;
    let services = match first_services {
        Some(first) => Services::Borrowed(first.services()),
        None => {
            let mut config = NodeLocalConfig::from_settings(&settings)?;
            // Every node's default folder lies beneath this one.
            config.local_folders.push(layout.scratch.clone());
            Services::Own(config)
        }
    };
    let containers = Some(PrivilegedSetup::run(&settings, &dir, None, events.clone())?);
    Node::start(NodePlan { settings, dir, containers, services, shuffle: true, events }).await
}
