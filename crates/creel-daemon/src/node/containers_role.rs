//! The role that replaces YARN's NodeManager.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use creel_containers::enforce::{Enforcer, EnforcerConfig, MemoryMode};
use creel_containers::{Containers, ContainersConfig, Dependencies, Helper, NodeAddress, Shutdown};
use creel_linux::user::User;
use creel_machine::budget::{Budget, BudgetConfig};
use creel_model::auxiliary::AuxiliaryServices;
use creel_model::events::budget::BudgetMode;
use creel_model::settings::keys::daemon as keys;
use creel_model::settings::keys::web::{POLICY, Scheme};
use creel_model::{ByteSize, Events, Settings};
use creel_net::Listener;
use creel_yarn::aggregation::{AggregationConfig, Aggregator, UploadLink};
use creel_yarn::node::{self as yarn, Departure, NodeConfig, NodeParts};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::steering::Steering;
use super::switches::{NodeOrder, Switches};
use super::{ShuffleRole, Stop, drain, stable_name};
use crate::listeners::{Listeners, Web, interface, node_name, web_address};
use crate::status::NodeStatus;

/// What must exist before the daemon gives up root and starts its threads.
pub struct PrivilegedSetup {
    config: ContainersConfig,
    yarn: NodeConfig,
    aggregation: Option<AggregationConfig>,
    configured: (BudgetConfig, MemoryMode),
    budget: Budget,
    enforcer: EnforcerGuard,
    helper: Helper,
}

/// Removes the node's cgroups, if no container is left in them, also when a start fails.
struct EnforcerGuard(Enforcer);

impl Drop for EnforcerGuard {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

impl PrivilegedSetup {
    /// With a `daemon` account, the caller is root and becomes that account next.
    pub fn run(
        settings: &Settings,
        dir: &Path,
        daemon: Option<&User>,
        events: Events,
    ) -> Result<Self> {
        let config = ContainersConfig::from_settings(settings)?;
        let yarn = NodeConfig::from_settings(settings)?;
        let aggregation = AggregationConfig::from_settings(settings)?;
        let overcommit = BudgetConfig::from_settings(settings)?.unwrap_or_default();
        let budget = Budget::new(overcommit);
        let vcores = yarn.size(&dir.join(creel_store::folder::YARN)).vcores;
        let limits = EnforcerConfig::from_settings(settings, &stable_name(dir), vcores)?;
        let configured = (overcommit, limits.mode());
        let enforcer = EnforcerGuard(Enforcer::new(limits, events)?);
        enforcer.0.status().unenforced.iter().for_each(|gap| tracing::warn!("{gap}"));
        if let Some(user) = daemon {
            enforcer.0.delegate_to(user.uid, user.gid)?;
        }
        let helper = Helper::start(config.helper(daemon))?;
        Ok(Self { config, yarn, aggregation, configured, budget, enforcer, helper })
    }

    pub(super) fn bind(
        self,
        settings: &Settings,
        listeners: &mut Listeners,
    ) -> Result<BoundContainersRole> {
        let (host, port) = settings.get(&keys::ADDRESS)?.or_port(0);
        let listener = listeners.bind(keys::ADDRESS.key(), (interface(settings, &host)?, port))?;
        let http_scheme = settings.get(&POLICY)?;
        Ok(BoundContainersRole { setup: self, host: node_name(&host), listener, http_scheme })
    }
}

pub(super) fn bind_web(settings: &Settings, listeners: &mut Listeners) -> Result<Web> {
    let (key, (host, port)) = web_address(settings)?;
    let listener = listeners.bind(key, (interface(settings, &host)?, port))?;
    Web::new(settings.get(&POLICY)?, &host, listener)
}

/// The role with its port bound, before anything runs.
pub(super) struct BoundContainersRole {
    setup: PrivilegedSetup,
    host: String,
    listener: Listener,
    http_scheme: Scheme,
}

impl BoundContainersRole {
    pub fn helper(&self) -> Helper {
        self.setup.helper.clone()
    }

    pub async fn start(
        self,
        dir: &Path,
        http_port: u16,
        services: AuxiliaryServices,
        shuffle: Option<&ShuffleRole>,
        events: Events,
    ) -> Result<ContainersRole> {
        let Self { setup, host, listener, http_scheme } = self;
        let PrivilegedSetup { config, yarn, aggregation, configured, budget, enforcer, helper } =
            setup;
        // Before any container is adopted.
        let switches = Switches::load(dir)?;
        if switches != Switches::default() {
            let (overcommit, mode) = switches.applied_to(configured);
            budget.configure(overcommit);
            enforcer.0.set_mode(mode)?;
        }
        let uploads = Arc::new(UploadLink::default());
        let node = NodeAddress {
            host: host.clone(),
            port: listener.local_addr()?.port(),
            http_port,
            http_scheme,
        };
        let aggregator = aggregation
            .map(|config| Arc::new(Aggregator::new(config, &node, uploads.clone())) as _);
        let dependencies = Dependencies {
            helper: helper.clone(),
            enforcer: enforcer.0.clone(),
            budget: Some(budget.clone()),
            events: events.clone(),
            state_dir: dir.join(creel_store::folder::CONTAINERS),
            node,
            services,
            aggregator,
        };
        std::fs::create_dir_all(dir.join(creel_store::folder::YARN))?;
        let shuffle_folders = shuffle.map_or(&[][..], |role| &role.folders);
        let data_folders = [shuffle_folders, &config.local_dirs, &config.log_dirs].concat();
        let containers = Containers::start(config, dependencies).await?;
        // This must precede the first request on the port. The node decides whether the drain goes
        // on once both roles are up.
        containers.set_draining(drain::was_ordered(dir));
        let parts = NodeParts {
            host,
            listener,
            http_port,
            containers: containers.clone(),
            events: events.clone(),
            state_dir: dir.join(creel_store::folder::YARN),
            uploads,
        };
        let yarn = yarn::NodeManager::start(yarn, parts)?;
        let steering = Steering { enforcer: enforcer.0.clone(), yarn: yarn.clone(), data_folders };
        budget.start(steering, shuffle.map(|role| role.ledger.clone()), events)?;

        let (mut sizes, limits) = (yarn.sizes(), enforcer.0.clone());
        sizes.mark_changed();
        let _follow_size = AbortOnDropHandle::new(tokio::spawn(async move {
            while sizes.changed().await.is_ok() {
                let (vcores, limits) = (sizes.borrow().vcores, limits.clone());
                let _ = tokio::task::spawn_blocking(move || limits.set_node_vcores(vcores)).await;
            }
        }));
        Ok(ContainersRole {
            containers,
            yarn,
            helper,
            budget,
            enforcer,
            choices: Mutex::new((configured, switches)),
            changing: Default::default(),
            _follow_size,
        })
    }
}

pub struct ContainersRole {
    pub containers: Containers,
    pub yarn: yarn::NodeManager,
    pub helper: Helper,
    budget: Budget,
    enforcer: EnforcerGuard,
    /// What the settings say, and what is switched off over them.
    choices: Mutex<((BudgetConfig, MemoryMode), Switches)>,
    /// Held while those are applied, so that the last change wins.
    changing: tokio::sync::Mutex<()>,
    _follow_size: AbortOnDropHandle<()>,
}

impl ContainersRole {
    pub(super) fn describe(&self, status: &mut NodeStatus) {
        let (yarn, summary) = (self.yarn.status(), self.containers.summary());
        let enforcement = self.enforcer.0.status();
        status.totals.memory_mb = yarn.advertised.memory_mb;
        status.totals.vcores = yarn.advertised.vcores;
        status.totals.containers_running = summary.running as u64;
        let sickness =
            (!summary.health.healthy).then(|| format!("unhealthy: {}", summary.health.report));
        status.faults.extend(sickness);
        status.warnings.extend(yarn.problem.clone());
        for disk in
            summary.local_dirs.iter().chain(&summary.log_dirs).filter(|it| !it.reason.is_empty())
        {
            status.warnings.push(format!("{} is out of use: {}", disk.path.display(), disk.reason));
        }
        status.warnings.extend(self.choices.lock().1.warnings());
        let real = creel_linux::machine::usable_memory_bytes().map(ByteSize).ok();
        if let Some(real) =
            real.filter(|it| yarn.configured != Some(yarn.size) && yarn.size.memory() > *it)
        {
            let size = yarn.size.memory();
            status.warnings.push(format!("it was resized to {size}, but the machine has {real}; `creel resize --reset` undoes that"));
        }
        status
            .warnings
            .extend(summary.refusing.iter().map(|why| format!("no new containers: {why}")));
        status.warnings.extend(summary.upload_problem.clone());
        status.warnings.extend(enforcement.unenforced.clone());
        if let withheld @ 1.. = enforcement.withheld_bytes {
            status.warnings.push(format!(
                "{} is withheld for ended containers whose processes are stuck in the kernel",
                ByteSize(withheld)
            ));
        }
        status.yarn = Some(yarn);
        status.containers = Some(summary);
        status.enforcement = Some(enforcement);
        status.budget = Some(self.budget.status()).filter(|it| it.mode != BudgetMode::Off);
    }

    /// The node's own cgroup, in each hierarchy.
    pub fn cgroups(&self) -> Vec<std::path::PathBuf> {
        let supervisors = self.enforcer.0.supervisor_placement();
        supervisors.folders().filter_map(Path::parent).map(Path::to_owned).collect()
    }

    /// Applies what can change while containers run. Nothing changes if a value is bad.
    pub async fn reload(&self, settings: &Settings) -> Result<()> {
        let yarn = NodeConfig::from_settings(settings)?;
        let limits = EnforcerConfig::from_settings(settings, "", self.yarn.status().size.vcores)?;
        let budget = BudgetConfig::from_settings(settings)?.unwrap_or_default();
        self.yarn.reload(&yarn).await?;
        self.choices.lock().0 = (budget, limits.mode());
        self.apply_choices().await?;
        let enforcer = self.enforcer.0.clone();
        tokio::task::spawn_blocking(move || enforcer.set_cores_per_vcore(limits.cores_per_vcore()))
            .await?;
        Ok(())
    }

    pub(super) async fn switch(&self, order: NodeOrder, dir: &Path) -> Result<()> {
        {
            let switches = &mut self.choices.lock().1;
            switches.overcommit_off = order.overcommit.map_or(switches.overcommit_off, |it| !it);
            switches.kills_off = order.kills.map_or(switches.kills_off, |it| !it);
        }
        self.apply_choices().await?;
        let _turn = self.changing.lock().await;
        let (switches, dir) = (self.choices.lock().1, dir.to_owned());
        tokio::task::spawn_blocking(move || switches.store(&dir)).await?
    }

    async fn apply_choices(&self) -> Result<()> {
        let _turn = self.changing.lock().await;
        let (configured, switches) = *self.choices.lock();
        let ((budget, mode), enforcer) = (switches.applied_to(configured), self.enforcer.0.clone());
        self.budget.configure(budget);
        Ok(tokio::task::spawn_blocking(move || enforcer.set_mode(mode)).await??)
    }

    pub(super) async fn stop(&self, how: Stop) {
        match how {
            Stop::Restart | Stop::Pause => {
                self.yarn.shutdown(Departure::Returning).await;
                self.containers.shutdown(Shutdown::LeaveRunning).await;
            }
            Stop::Leave | Stop::Discard => {
                self.yarn.shutdown(Departure::Final).await;
                self.containers.shutdown(Shutdown::RemoveAll).await;
            }
        }
        self.budget.shutdown();
        self.enforcer.0.shutdown();
    }
}
