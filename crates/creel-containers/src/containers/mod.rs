//! The handle through which callers run containers.

mod shutdown;
mod startup;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use creel_helper::{Home, Signal};
use creel_model::events::container::ContainerEvent;
use creel_model::{ApplicationId, ByteSize, ContainerId, ExitStatus, Resources};
use tokio::sync::watch;

pub use self::shutdown::Shutdown;
pub use self::startup::StartError;
use crate::authorization::Authorization;
use crate::config::{ContainersConfig, Dependencies};
use crate::disks::FolderLocks;
use crate::driver::{Context, Driver};
use crate::ending::{Cause, Ending, NodeFault};
use crate::host::{Host, RealSystem};
use crate::logs::ContainerLogs;
use crate::registry::{ApplicationRecord, Container, ContainerRecord, LaunchError, Stage};
use crate::request::ContainerRequest;
use crate::status::{ApplicationStatus, ContainerStatus, Health, Phase, Summary};

/// A node's containers. Methods that are not `async` touch no disk and work on any thread.
#[derive(Clone)]
pub struct Containers {
    pub(crate) node: Arc<Context>,
    locks: FolderLocks,
    draining: Arc<AtomicBool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0} is not on this node")]
pub struct UnknownContainer(pub ContainerId);

#[derive(Debug, thiserror::Error)]
pub enum SignalError {
    #[error(transparent)]
    Unknown(#[from] UnknownContainer),
    #[error("{0} is not running")]
    NotRunning(ContainerId),
    #[error("creel's helper took no signal: {0}")]
    Helper(io::Error),
}

impl Containers {
    /// Returns with the containers of an earlier daemon already listed.
    pub async fn start(
        config: ContainersConfig,
        dependencies: Dependencies,
    ) -> Result<Self, StartError> {
        Self::start_on(Host::new(RealSystem), config, dependencies).await
    }

    pub(crate) async fn start_on(
        host: Host,
        config: ContainersConfig,
        with: Dependencies,
    ) -> Result<Self, StartError> {
        host.clone().blocking(move || Self::open(Arc::new(config), with, host)?.resume()).await
    }

    /// Returns once the container would survive a restart, which is before it is localized.
    ///
    /// A node that takes no containers still accepts one, and ends it with a status that blames the node.
    pub async fn launch(&self, request: ContainerRequest) -> Result<(), LaunchError> {
        self.accept(request)?.await
    }

    /// [`launch`](Self::launch) in two steps. The container is among the statuses when this
    /// returns, and the future waits until it is recorded.
    pub fn accept(
        &self,
        mut request: ContainerRequest,
    ) -> Result<impl Future<Output = Result<(), LaunchError>> + use<>, LaunchError> {
        request.validate()?;
        self.node.config.runtimes.uses_docker(&request)?;
        request.keep_private_unless_native(&self.node.config.localizer.file_systems);
        let home = self.find_home(&request);
        let record = ContainerRecord::new(request, home, self.node.storage.host.epoch_ms());
        let request = &record.request;
        let accepted = ContainerEvent::Accepted {
            container: request.id,
            user: request.user.clone(),
            resource: request.resource,
            is_application_master: request.is_application_master,
            workload: record.workload,
        };

        let registration = self.node.registry.register(record)?;
        self.node.with.events.emit(accepted);
        let is_recorded = Driver::spawn(self.node.clone(), registration);
        Ok(async { is_recorded.await.map_err(|_| LaunchError::ShuttingDown) })
    }

    fn known(&self, id: ContainerId) -> Result<Arc<Container>, UnknownContainer> {
        self.node.registry.container(id).ok_or(UnknownContainer(id))
    }

    fn refusal(&self) -> Option<NodeFault> {
        let draining = self.draining.load(Ordering::Relaxed).then_some(NodeFault::Draining);
        draining.or_else(|| self.node.health.assess().fault)
    }

    fn find_home(&self, request: &ContainerRequest) -> Result<Home, Ending> {
        if let Some(fault) = self.refusal() {
            return Err(Cause::Refused(fault).into());
        }
        let application = self.node.registry.application(request.id.application());
        let over_cap = application.and_then(|it| it.over_disk_cap.lock().clone());
        if let Some(ending) = over_cap.filter(|_| !request.is_application_master) {
            return Err(ending);
        }
        let disks = self.node.storage.local.choose().zip(self.node.storage.logs.choose());
        let home = disks.map(|(local, logs)| Home {
            local_dir: local.path().into(),
            log_dir: logs.path().into(),
        });
        home.ok_or_else(|| {
            Cause::Refused(NodeFault::Disks("no folder can be written".into())).into()
        })
    }

    /// What each auxiliary service tells those who start containers.
    pub fn service_metadata(&self) -> BTreeMap<String, Vec<u8>> {
        self.node.registry.services.metadata()
    }

    /// The first reason given is the one reported. Stopping a finished container does nothing.
    pub fn stop(
        &self,
        id: ContainerId,
        exit_status: ExitStatus,
        reason: &str,
    ) -> Result<(), UnknownContainer> {
        self.known(id)?.stop(Ending::new(exit_status, reason));
        Ok(())
    }

    /// Stops every container, and returns when all are cleaned up.
    pub async fn stop_all(&self, exit_status: ExitStatus, reason: &str) {
        self.end_all(Ending::new(exit_status, reason)).await;
    }

    async fn end_all(&self, ending: Ending) {
        let containers = self.node.registry.containers();
        containers.iter().for_each(|container| container.stop(ending.clone()));
        for container in containers {
            self.node.storage.host.wait_for(&container.cleaned_up).await;
        }
    }

    /// Signals the container's process group.
    pub fn signal(&self, id: ContainerId, signal: Signal) -> Result<(), SignalError> {
        let record = self.known(id)?.record();
        let processes = record
            .processes
            .filter(|_| record.ending.is_none())
            .ok_or(SignalError::NotRunning(id))?;
        let sent = self.node.with.helper.signal(&record.request.user, processes.leader, signal);
        sent.map_err(SignalError::Helper)
    }

    /// Changes the grant, and replaces the authorization.
    pub fn resize(
        &self,
        id: ContainerId,
        to: Resources,
        authorization: Arc<Authorization>,
    ) -> Result<(), UnknownContainer> {
        let from = self.known(id)?.resize(to, authorization);
        if from != to {
            self.node.with.events.emit(ContainerEvent::Resized { container: id, from, to });
        }
        Ok(())
    }

    pub fn status(&self, id: ContainerId) -> Option<ContainerStatus> {
        self.node.registry.container(id).map(|container| container.status())
    }

    /// Every container that has not been forgotten, in the order of their ids.
    pub fn statuses(&self) -> Vec<ContainerStatus> {
        self.node.registry.containers().iter().map(|container| container.status()).collect()
    }

    /// The statuses of one application's containers.
    pub fn statuses_of(&self, id: ApplicationId) -> Vec<ContainerStatus> {
        self.node.registry.containers_of(id).iter().map(|container| container.status()).collect()
    }

    /// Fires when a container is cleaned up, or the node's health changes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.node.registry.changes.subscribe()
    }

    /// Drops a cleaned-up container from the statuses. Its logs stay, and its id cannot start again.
    pub fn forget(&self, id: ContainerId) {
        self.node.registry.forget(id);
    }

    /// Stops the application's containers, removes its folders, and aggregates or retains its logs.
    pub fn finish_application(&self, id: ApplicationId) {
        if let Some(application) = self.node.registry.close_application(id) {
            self.node.storage.host.spawn(self.node.cleanup.clone().conclude(application));
        }
    }

    /// Takes the serialised credentials that a heartbeat has brought, for later downloads and
    /// uploads. An empty list means no change.
    pub fn renew_tokens(&self, list: HashMap<ApplicationId, Vec<u8>>) {
        let is_here = |id| self.node.registry.application(id).is_some();
        self.node.storage.cache.renewed_tokens.replace(list, is_here);
    }

    /// The applications that have containers, folders or logs to aggregate here.
    pub fn applications(&self) -> Vec<ApplicationStatus> {
        let describe = |record: &ApplicationRecord| {
            matches!(record.stage, Stage::Running | Stage::Finishing).then(|| ApplicationStatus {
                id: record.id,
                user: record.user.clone(),
                finishing: record.stage == Stage::Finishing,
                has_served_files: !record.service_data.is_empty(),
                // A drain does not wait for a broken disk, since it may be for that disk's repair.
                has_logs_to_upload: self.node.registry.aggregates_logs
                    && record.upload.log_dirs.is_empty(),
            })
        };
        let applications = self.node.registry.applications();
        applications.iter().filter_map(|it| describe(&it.record.lock())).collect()
    }

    /// A container's logs, until they are aggregated or their retention ends.
    pub fn logs(&self, id: ContainerId) -> Option<ContainerLogs> {
        let application = self.node.registry.application(id.application())?;
        application.record.lock().logs(id, self.node.storage.logs.readable())
    }

    /// The authorization of the application's first container here, for as long as its logs are.
    pub fn first_authorization(&self, id: ApplicationId) -> Option<Arc<Authorization>> {
        Some(self.node.registry.application(id)?.record.lock().authorization.clone())
    }

    /// The memory of containers that have ended, but whose processes are stuck in the kernel. It must
    /// not be granted again yet.
    pub fn withheld(&self) -> ByteSize {
        self.node.with.enforcer.withheld()
    }

    pub fn health(&self) -> Health {
        self.node.health.assess()
    }

    /// While draining, new containers end at once with -102.
    pub fn set_draining(&self, draining: bool) {
        self.draining.store(draining, Ordering::Relaxed);
    }

    pub fn summary(&self) -> Summary {
        let statuses = self.statuses();
        let live = statuses.iter().filter(|status| status.phase < Phase::CleanedUp);
        let (storage, cached) = (&self.node.storage, self.node.storage.cache.entries());
        let count = |phase| statuses.iter().filter(|status| status.phase == phase).count();
        Summary {
            localizing: count(Phase::Localizing),
            scheduled: count(Phase::Scheduled),
            running: count(Phase::Running),
            granted: live.map(|status| status.resource).sum(),
            heaps: statuses.iter().filter_map(|status| status.heap).sum(),
            applications: self.applications().len(),
            cached_bytes: cached.iter().fold(0, |sum, entry| entry.bytes.saturating_add(sum)),
            refusing: self.refusal().map(|fault| fault.to_string()),
            upload_problem: self.upload_problem(),
            health: self.health(),
            local_dirs: storage.local.folders.reports(),
            log_dirs: storage.logs.folders.reports(),
        }
    }

    fn upload_problem(&self) -> Option<String> {
        let mut waiting = self.node.registry.applications();
        waiting.retain(|application| application.stage() == Stage::Finishing);
        let problems: Vec<_> =
            waiting.iter().filter_map(|it| it.upload_problem.lock().clone()).collect();
        let (count, example) = (problems.len(), problems.last()?);
        Some(format!("applications whose logs are not uploaded yet: {count}; {example}"))
    }
}
