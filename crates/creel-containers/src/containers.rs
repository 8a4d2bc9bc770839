//! The handle through which callers run containers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use creel_model::events::container::ContainerEvent;
use creel_model::{ApplicationId, ContainerId, ExitStatus, Resources};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::application::{ApplicationRecord, Stage};
use crate::container::ContainerRecord;
use crate::driver::{Driver, Start};
use crate::health::Assessment;
use crate::helper::{Home, Order};
use crate::lifecycle::Ending;
use crate::node::{Node, Registry};
use crate::sweep::Leftovers;
use crate::{
    ApplicationStatus, Collaborators, ContainerLogs, ContainerRequest, ContainerStatus,
    ContainersConfig, Health, Phase, Signal, StartError, Summary, blocking, epoch_ms, startup,
};

/// Counts finished containers that have not been forgotten, too.
const MAX_CONTAINERS: usize = 65_536;
/// How long a shutdown waits for stuck processes and for log aggregation.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(60);

/// A node's containers. Methods that are not `async` touch no disk and work on any thread.
#[derive(Clone)]
pub struct Containers(Arc<Node>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    #[error("the container has been started on this node before")]
    Duplicate,
    #[error("its application has already finished on this node")]
    ApplicationFinished,
    #[error(
        "the auxiliary service {0} does not exist on this node: see yarn.nodemanager.aux-services"
    )]
    UnknownService(String),
    #[error("{0}")]
    Invalid(String),
    /// The same request may succeed later.
    #[error("{0}")]
    Refused(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not on this node")]
pub struct UnknownContainer(pub ContainerId);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SignalError {
    #[error(transparent)]
    Unknown(#[from] UnknownContainer),
    #[error("{0} is not running")]
    NotRunning(ContainerId),
    #[error("{0}")]
    Failed(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shutdown {
    /// Containers go on running, and the next daemon adopts them.
    LeaveRunning,
    /// Stops every container and removes everything but logs.
    RemoveAll,
}

impl Containers {
    /// Returns with the containers of an earlier daemon already listed.
    pub async fn start(
        config: ContainersConfig,
        collaborators: Collaborators,
    ) -> Result<Self, StartError> {
        let runtime = Handle::current();
        blocking(move || startup::start(config, collaborators, runtime)).await.map(Self)
    }

    /// Returns once the container would survive a restart, which is before it is localized.
    ///
    /// A node that takes no containers still accepts one, and ends it with a status that blames the node.
    pub async fn launch(&self, request: ContainerRequest) -> Result<(), LaunchError> {
        request.validate().map_err(LaunchError::Invalid)?;
        let home = self.find_home(&request);
        let record = ContainerRecord::new(request, home, epoch_ms());
        let request = &record.request;
        let accepted = ContainerEvent::Accepted {
            container: request.id,
            user: request.user.clone(),
            resource: request.resource,
            is_application_master: request.is_application_master,
            workload: record.workload,
        };

        let (driver, is_first, activity) = {
            let mut registry = self.0.registry.lock();
            let (driver, is_first) = self.register(&mut registry, record)?;
            let activity = driver.application.activity.token();
            (driver, is_first, activity)
        };
        self.0.events.emit(accepted);
        let (recorded, is_recorded) = oneshot::channel();
        self.0.spawn(async move {
            driver.record_acceptance(is_first).await;
            let _ = recorded.send(());
            driver.run(Start::Fresh, activity).await;
        });
        is_recorded.await.map_err(|_| shutting_down())
    }

    fn find_home(&self, request: &ContainerRequest) -> Result<Home, Ending> {
        let node = &self.0;
        let refuse = |status, reason: &str| {
            Ending::new(status, format!("The node takes no new containers: {reason}."))
        };
        if node.draining.load(Ordering::Relaxed) {
            return Err(refuse(ExitStatus::PREEMPTED, "it is being drained"));
        }
        if let Some(refusal) = node.assess().refusal {
            return Err(refuse(refusal.exit_status, &refusal.diagnostics));
        }
        let application =
            node.application(request.id.application()).filter(|_| !request.is_application_master);
        if let Some(ending) =
            application.and_then(|application| application.over_disk_cap.lock().clone())
        {
            return Err(ending);
        }
        let home = node
            .local
            .choose()
            .zip(node.logs.choose())
            .map(|(local_dir, log_dir)| Home { local_dir, log_dir });
        home.ok_or_else(|| refuse(ExitStatus::DISKS_FAILED, "no folder can be written"))
    }

    fn register(
        &self,
        registry: &mut Registry,
        record: ContainerRecord,
    ) -> Result<(Driver, bool), LaunchError> {
        let (node, request) = (&self.0, &record.request);
        if registry.is_closed {
            return Err(shutting_down());
        }
        if registry.containers.len() >= MAX_CONTAINERS {
            return Err(LaunchError::Refused(format!(
                "the node already holds {MAX_CONTAINERS} containers"
            )));
        }
        let application_id = request.id.application();
        if let Some(known) =
            registry.applications.get(&application_id).map(|application| application.record.lock())
        {
            if known.containers.contains_key(&request.id) {
                return Err(LaunchError::Duplicate);
            } else if known.stage != Stage::Running {
                return Err(LaunchError::ApplicationFinished);
            } else if known.user != request.user {
                return Err(LaunchError::Invalid(format!(
                    "{application_id} belongs to {}",
                    known.user
                )));
            }
        }
        if let Some(name) =
            request.service_data.keys().find(|name| !node.services.contains_key(*name))
        {
            return Err(LaunchError::UnknownService(name.clone()));
        }
        let seen = node.as_services_see(application_id, &request.user);
        for (name, data) in &request.service_data {
            if let Err(error) = node.services[name].start_application(&seen, data) {
                if !registry.applications.contains_key(&application_id) {
                    node.services
                        .values()
                        .for_each(|service| service.stop_application(application_id));
                }
                return Err(LaunchError::Invalid(format!(
                    "{name} refuses the container's data: {error}"
                )));
            }
        }
        let application = registry.applications.entry(application_id);
        let application = application
            .or_insert_with(|| node.new_application(ApplicationRecord::of_first(&record)))
            .clone();
        let is_first = application.record.lock().add(&record);
        let container = node.new_container(record, Phase::Localizing);
        registry.containers.insert(container.id, container.clone());
        Ok((Driver { node: node.clone(), application, container }, is_first))
    }

    /// What each auxiliary service tells those who start containers.
    pub fn service_metadata(&self) -> BTreeMap<String, Vec<u8>> {
        self.0.service_metadata()
    }

    /// The first reason given is the one reported. Stopping a finished container does nothing.
    pub fn stop(
        &self,
        id: ContainerId,
        exit_status: ExitStatus,
        reason: &str,
    ) -> Result<(), UnknownContainer> {
        self.0.container(id).ok_or(UnknownContainer(id))?.stop(Ending::new(exit_status, reason));
        Ok(())
    }

    /// Returns when all are cleaned up.
    pub async fn stop_all(&self, exit_status: ExitStatus, reason: &str) {
        let containers = self.0.containers();
        containers.iter().for_each(|container| container.stop(Ending::new(exit_status, reason)));
        for container in containers {
            self.0.stopping.run_until_cancelled(container.cleaned_up.cancelled()).await;
        }
    }

    /// Signals the container's process group.
    pub async fn signal(&self, id: ContainerId, signal: Signal) -> Result<(), SignalError> {
        let record = self.0.container(id).ok_or(UnknownContainer(id))?.record();
        let processes = record
            .processes
            .filter(|_| record.ending.is_none())
            .ok_or(SignalError::NotRunning(id))?;
        let order = Order::SignalGroup {
            user: record.request.user.clone(),
            leader: processes.leader,
            signal,
        };
        self.0.helper.perform(order).await.map_err(|failure| SignalError::Failed(failure.message))
    }

    /// Changes the grant, and replaces the attachment.
    pub fn resize(
        &self,
        id: ContainerId,
        to: Resources,
        attachment: Vec<u8>,
    ) -> Result<(), UnknownContainer> {
        let from = self.0.container(id).ok_or(UnknownContainer(id))?.resize(to, attachment);
        if from != to {
            self.0.events.emit(ContainerEvent::Resized { container: id, from, to });
        }
        Ok(())
    }

    pub fn status(&self, id: ContainerId) -> Option<ContainerStatus> {
        self.0.container(id).map(|container| container.status())
    }

    /// Every container that has not been forgotten, in the order of their ids.
    pub fn statuses(&self) -> Vec<ContainerStatus> {
        self.0.containers().iter().map(|container| container.status()).collect()
    }

    /// Fires when a container is cleaned up, or the node's health changes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// Drops a cleaned-up container from the statuses. Its logs stay, and its id cannot start again.
    pub fn forget(&self, id: ContainerId) {
        self.0.forget(id);
    }

    /// Stops the application's containers, removes its folders, and aggregates or retains its logs.
    pub fn finish_application(&self, id: ApplicationId) {
        let registry = self.0.registry.lock();
        if let Some(application) =
            registry.applications.get(&id).filter(|known| known.stage() == Stage::Running)
        {
            application.record.lock().stage = Stage::Finishing;
            self.0.spawn(application.clone().conclude(self.0.clone()));
        }
    }

    /// The applications that have containers, folders or logs to aggregate here.
    pub fn applications(&self) -> Vec<ApplicationStatus> {
        let describe = |record: &ApplicationRecord| {
            matches!(record.stage, Stage::Running | Stage::Finishing).then(|| ApplicationStatus {
                id: record.id,
                user: record.user.clone(),
                containers: record.containers.keys().copied().collect(),
                finishing: record.stage == Stage::Finishing,
                has_served_files: !record.service_data.is_empty(),
                has_logs_to_upload: self.0.aggregator.is_some(),
            })
        };
        self.0
            .applications()
            .iter()
            .filter_map(|application| describe(&application.record.lock()))
            .collect()
    }

    /// A container's logs, until they are aggregated or their retention ends.
    pub fn logs(&self, id: ContainerId) -> Option<ContainerLogs> {
        let application = self.0.application(id.application())?;
        application.record.lock().logs(id, self.0.logs.readable())
    }

    /// The attachment of the application's first container here, for as long as its logs are.
    pub fn first_attachment(&self, id: ApplicationId) -> Option<Vec<u8>> {
        Some(self.0.application(id)?.record.lock().attachment.clone())
    }

    /// The fault for which the node turns new containers away, if there is one.
    pub fn fault(&self) -> Option<String> {
        self.0.assess().refusal.map(|refusal| refusal.diagnostics)
    }

    pub fn health(&self) -> Health {
        let Assessment { healthy, report, .. } = self.0.assess();
        Health { healthy, report, checked_ms: epoch_ms() }
    }

    /// While draining, new containers end at once with -102.
    pub fn set_draining(&self, draining: bool) {
        self.0.draining.store(draining, Ordering::Relaxed);
    }

    pub fn summary(&self) -> Summary {
        let (node, statuses) = (&self.0, self.statuses());
        let count = |phase| statuses.iter().filter(|status| status.phase == phase).count();
        let draining =
            node.draining.load(Ordering::Relaxed).then(|| "it is being drained".to_owned());
        Summary {
            localizing: count(Phase::Localizing),
            scheduled: count(Phase::Scheduled),
            running: count(Phase::Running),
            granted: statuses
                .iter()
                .filter(|status| status.phase < Phase::CleanedUp)
                .map(|status| status.resource)
                .sum(),
            applications: self.applications().len(),
            cached_bytes: node
                .cache
                .entries()
                .iter()
                .fold(0, |sum, entry| entry.bytes.saturating_add(sum)),
            refusing: draining.or_else(|| self.fault()),
            health: self.health(),
            local_dirs: node.local.folders.reports(),
            log_dirs: node.logs.folders.reports(),
        }
    }

    pub async fn shutdown(&self, how: Shutdown) {
        let node = &self.0;
        node.registry.lock().is_closed = true;
        let finished = how == Shutdown::RemoveAll
            && tokio::time::timeout(SHUTDOWN_PATIENCE + node.config.kill_grace, self.finish_all())
                .await
                .is_ok();
        node.stopping.cancel();
        node.tasks.close();
        node.tasks.wait().await;
        // What has not finished keeps its records, and the next daemon deals with it.
        if finished {
            node.cache.forget(|_| true).await;
            let emptied = node.clone();
            let leftovers = blocking(move || {
                emptied.containers().iter().for_each(|container| container.slot.discard());
                emptied.applications().iter().for_each(|application| application.slot.discard());
                Leftovers::find(&emptied)
            });
            leftovers.await.remove_now(node).await;
        }
        node.folder_locks.release();
    }

    async fn finish_all(&self) {
        self.stop_all(ExitStatus::KILLED_BY_RESOURCE_MANAGER, "The node is shutting down.").await;
        let applications = self.0.applications();
        applications.iter().for_each(|application| self.finish_application(application.id));
        for application in applications {
            self.0.stopping.run_until_cancelled(application.settled.cancelled()).await;
        }
    }
}

fn shutting_down() -> LaunchError {
    LaunchError::Refused("the node is shutting down".to_owned())
}

#[cfg(test)]
mod tests {
    use creel_simulation::{disk, run_script};

    use super::*;
    use crate::simulation::daemon::Daemon;

    #[test]
    fn a_node_holds_at_most_65_536_containers_with_the_unforgotten() {
        run_script(|| {
            let scratch = disk::scratch();
            let daemon = Daemon::start(scratch.path());
            let (containers, node) = (&daemon.containers, &daemon.containers.0);
            let id = |n| ApplicationId { cluster_timestamp: 1, id: 1 }.attempt(1).container(n);
            let record = |n| {
                let request = ContainerRequest::new(id(n), "ann", Resources::new(1, 1), "work");
                ContainerRecord::new(request, Err(Ending::new(ExitStatus::ABORTED, "")), 0)
            };
            let finished = node.new_container(record(1), Phase::CleanedUp);
            node.registry.lock().containers.extend((1..65_536).map(|n| (id(n), finished.clone())));

            let register = |n| containers.register(&mut node.registry.lock(), record(n)).map(drop);
            assert_eq!(register(65_536), Ok(()));
            let refusal = LaunchError::Refused("the node already holds 65536 containers".into());
            assert_eq!(register(65_537), Err(refusal));
            containers.forget(id(1));
            assert_eq!(register(65_537), Ok(()));
        });
    }
}
