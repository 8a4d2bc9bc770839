//! The role that replaces YARN's NodeManager.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use creel_containers::enforce::{Enforcer, EnforcerConfig};
use creel_containers::{
    Collaborators, Containers, ContainersConfig, Helper, NodeAddress, Shutdown,
};
use creel_linux::user::User;
use creel_machine::budget::{Budget, BudgetConfig};
use creel_model::auxiliary::AuxiliaryServices;
use creel_model::events::budget::BudgetMode;
use creel_model::settings::keys::daemon as keys;
use creel_model::{Events, Settings};
use creel_yarn::aggregation::{AggregationConfig, Aggregator};
use creel_yarn::node::{self as yarn, Departure, LogReports, NodeConfig, NodeParts};
use tokio_util::task::AbortOnDropHandle;

use super::steering::Steering;
use super::{ShuffleRole, Stop, drain, stable_name};
use crate::daemon::listeners::{Listeners, Web, reachable_name};
use crate::daemon::status::NodeStatus;

const DEFAULT_WEB_PORT: u16 = 8042;
const YARN_STATE: &str = "yarn";

/// What must exist before the daemon gives up root and starts its threads.
pub struct Groundwork {
    config: ContainersConfig,
    yarn: NodeConfig,
    aggregation: Option<AggregationConfig>,
    budget: Budget,
    enforcer: Tidied,
    helper: Helper,
}

/// Removes the node's cgroups, if no container is left in them, also when a start fails.
struct Tidied(Enforcer);

impl Drop for Tidied {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

impl Groundwork {
    /// With a `daemon` account, the caller is root and becomes that account next.
    pub fn lay(
        settings: &Settings,
        dir: &Path,
        daemon: Option<&User>,
        events: Events,
    ) -> Result<Self> {
        let config = ContainersConfig::from_settings(settings)?;
        let yarn = NodeConfig::from_settings(settings)?;
        let aggregation = AggregationConfig::from_settings(settings)?;
        let budget = Budget::new(BudgetConfig::from_settings(settings)?.unwrap_or_default());
        let vcores = yarn.size(&dir.join(YARN_STATE)).vcores;
        let limits = EnforcerConfig::from_settings(settings, &stable_name(dir), vcores)?;
        let enforcer = Tidied(Enforcer::new(limits, events)?);
        enforcer.0.status().unenforced.iter().for_each(|gap| tracing::warn!("{gap}"));
        let helper = match daemon {
            Some(user) => {
                enforcer.0.delegate_to(user.uid, user.gid)?;
                Helper::privileged(&config, user)?
            }
            None => Helper::unprivileged(&config)?,
        };
        Ok(Self { config, yarn, aggregation, budget, enforcer, helper })
    }

    pub(super) fn bind(self, settings: &Settings, listeners: &mut Listeners) -> Result<Bound> {
        let (host, port) = settings.get(&keys::ADDRESS)?.or_port(0);
        let interface = settings.get(&keys::BIND_HOST)?.unwrap_or_else(|| host.clone());
        let listener = listeners.bind(keys::ADDRESS.key(), (interface, port))?;
        Ok(Bound { groundwork: self, host: reachable_name(&host), listener })
    }
}

pub(super) fn bind_web(settings: &Settings, listeners: &mut Listeners) -> Result<Web> {
    let (host, port) = settings.get(&keys::WEB_ADDRESS)?.or_port(DEFAULT_WEB_PORT);
    let interface = settings.get(&keys::BIND_HOST)?.unwrap_or_else(|| host.clone());
    Web::new(&host, listeners.bind(keys::WEB_ADDRESS.key(), (interface, port))?)
}

pub(super) struct Bound {
    groundwork: Groundwork,
    host: String,
    listener: TcpListener,
}

impl Bound {
    pub async fn start(
        self,
        dir: &Path,
        http_port: u16,
        services: AuxiliaryServices,
        shuffle: Option<&ShuffleRole>,
        events: Events,
    ) -> Result<ContainersRole> {
        let Self {
            groundwork: Groundwork { config, yarn, aggregation, budget, enforcer, helper },
            host,
            listener,
        } = self;
        let log_reports = LogReports::default();
        let node =
            NodeAddress { host: host.clone(), port: listener.local_addr()?.port(), http_port };
        let aggregator =
            aggregation.map(|config| log_reports.watch(Arc::new(Aggregator::new(config, &node))));
        let collaborators = Collaborators {
            helper: helper.clone(),
            enforcer: enforcer.0.clone(),
            budget: Some(budget.clone()),
            events: events.clone(),
            state_dir: dir.join("containers"),
            node,
            services,
            aggregator,
        };
        std::fs::create_dir_all(dir.join(YARN_STATE))?;
        let shuffle_folders = shuffle.map_or(&[][..], |role| &role.folders);
        let data_folders = [shuffle_folders, &config.local_dirs, &config.log_dirs].concat();
        let containers = Containers::start(config, collaborators).await?;
        // Before the port serves. The node decides whether the drain goes on once both roles are up.
        containers.set_draining(drain::was_ordered(dir));
        let parts = NodeParts {
            host,
            listener,
            http_port,
            containers: containers.clone(),
            events: events.clone(),
            state_dir: dir.join(YARN_STATE),
            log_reports,
        };
        let yarn = yarn::Node::start(yarn, parts)?;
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
        Ok(ContainersRole { containers, yarn, helper, budget, enforcer, _follow_size })
    }
}

pub struct ContainersRole {
    pub containers: Containers,
    pub yarn: yarn::Node,
    pub helper: Helper,
    budget: Budget,
    enforcer: Tidied,
    _follow_size: AbortOnDropHandle<()>,
}

impl ContainersRole {
    pub(super) fn describe(&self, status: &mut NodeStatus) {
        let (yarn, summary) = (self.yarn.status(), self.containers.summary());
        let enforcement = self.enforcer.0.status();
        status.totals.memory_mb = yarn.advertised.memory_mb;
        status.totals.vcores = yarn.advertised.vcores;
        status.totals.containers_running = summary.running as u64;
        status.warnings.extend(yarn.problem.clone());
        status
            .warnings
            .extend(summary.refusing.iter().map(|why| format!("no new containers: {why}")));
        status.warnings.extend(enforcement.unenforced.clone());
        status.add("yarn", &yarn);
        status.add("containers", &summary);
        status.add("enforcement", &enforcement);
        let budget = self.budget.status();
        if budget.mode != BudgetMode::Off {
            status.add("budget", &budget);
        }
    }

    /// Applies what can change while containers run. Nothing changes if a value is bad.
    pub async fn reload(&self, settings: &Settings) -> Result<()> {
        let yarn = NodeConfig::from_settings(settings)?;
        let limits = EnforcerConfig::from_settings(settings, "", self.yarn.status().size.vcores)?;
        let budget = BudgetConfig::from_settings(settings)?.unwrap_or_default();
        self.yarn.reload(&yarn).await?;
        self.budget.configure(budget);
        let enforcer = self.enforcer.0.clone();
        tokio::task::spawn_blocking(move || enforcer.set_cores_per_vcore(limits.cores_per_vcore()))
            .await?;
        Ok(())
    }

    pub(super) async fn stop(&self, how: Stop) {
        match how {
            Stop::Restart | Stop::Pause => {
                self.yarn.shutdown(Departure::Returning).await;
                self.containers.shutdown(Shutdown::LeaveRunning).await;
            }
            Stop::Leave | Stop::Dissolve => {
                self.yarn.shutdown(Departure::Final).await;
                self.containers.shutdown(Shutdown::RemoveAll).await;
            }
        }
        self.budget.shutdown();
        self.enforcer.0.shutdown();
    }
}
