//! The steps up to a running process.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use creel_helper::status_file::Processes;
use creel_helper::{Blame, Failure, Home, Launch, layout};
use creel_linux::process::ProcessId;
use creel_model::events::container::ContainerEvent;

use super::tenant::applicant;
use super::{Context, Driver, Progress};
use crate::disks::{Deadline, Disk, Disks, MAX_STALLS, paths};
use crate::ending::{Cause, Ending, NodeFault};
use crate::enforce::{ContainerCgroup, Grant, KillHandler, Role};
use crate::helper::Helper;
use crate::launch::{Attempt, Supervised, Surroundings, provided_stores};
use crate::localize::{Localized, localize};
use crate::registry::Container;
use crate::registry::lifecycle::Input;

/// How long a download waits for a new daemon's first heartbeat, which may bring newer tokens.
const RENEWED_TOKENS_TIMEOUT: Duration = Duration::from_secs(30);

impl Driver {
    /// A container that cannot be recorded is not started, since a restart would orphan it.
    pub(super) async fn record_acceptance(&self, is_first_of_application: bool) {
        let saved = if is_first_of_application { self.application.save().await } else { Ok(()) };
        // The container is saved even if its application was not, since the caller will hear that
        // the node has it.
        if let Err(failure) = saved.and(self.container.save().await) {
            self.storage().state_disk().check();
            let home = self.container.record().home;
            home.inspect(|home| self.storage().local.suspect(&home.local_dir));
            self.container.stop(Cause::Refused(NodeFault::Disks(failure.message)));
        }
    }

    pub(super) async fn localize(&self) -> Progress {
        let request = self.container.request();
        self.context.cleanup.await_sweep(&request.user).await;
        let cache = &self.context.storage.cache;
        if self.context.config.localizer.file_systems.uses_kerberos()
            && !request.resources.is_empty()
        {
            self.host()
                .timeout(RENEWED_TOKENS_TIMEOUT, cache.renewed_tokens.known.cancelled())
                .await;
        }
        localize(cache, &request)
            .await
            .map_or_else(|failure| self.failed(failure, Cause::NotLocalized), Progress::Localized)
    }

    pub(super) async fn admit(&self) -> Progress {
        let has_ticket = self.container.details.lock().ticket.is_some();
        if let Some(budget) = self.context.with.budget.as_ref().filter(|_| !has_ticket) {
            match budget.admit(applicant(&self.container.request())).await {
                Ok(ticket) => self.container.details.lock().ticket = Some(ticket),
                Err(refusal) => {
                    return Progress::Plain(Input::Failed(Cause::NoRoom(refusal).into()));
                }
            }
        }
        Progress::Plain(Input::Admitted)
    }

    pub(super) async fn launch(&self, localized: Localized, earlier_attempts: usize) -> Progress {
        let began_ms = self.host().epoch_ms();
        let supervised = match self.start_supervisor(localized, earlier_attempts).await {
            Ok(supervised) => supervised,
            Err(Failure { blame: Blame::HungDisk, .. }) if earlier_attempts < MAX_STALLS => {
                return Progress::Plain(Input::Stalled);
            }
            Err(failure) => {
                return self.failed(failure.within("Cannot launch the container"), Cause::Failed);
            }
        };
        self.context.health.note_launch();
        let (processes, now) = (supervised.processes, self.host().epoch_ms());
        let waited_ms = {
            let record = &mut self.container.details.lock().record;
            record.processes = Some(processes);
            record.started_ms = Some(now);
            now.saturating_sub(record.accepted_ms)
        };
        let (container, pid) = (self.container.id, processes.leader.pid);
        self.emit(ContainerEvent::Started {
            container,
            pid,
            waited_ms,
            launch_ms: now.saturating_sub(began_ms),
        });
        let (context, container) = (self.context.clone(), self.container.clone());
        if let Err(failure) =
            self.context.in_cgroups(move || watch(&context, &container, processes)).await
        {
            self.container.stop(Cause::Failed(failure));
        }
        // This wakes the driver, which records the start and applies any resize that came during
        // the launch.
        self.container.wishes_changed.notify_one();
        Progress::Started(supervised)
    }

    async fn start_supervisor(
        &self,
        localized: Localized,
        earlier_attempts: usize,
    ) -> Result<Supervised, Failure> {
        let context = &self.context;
        let cgroup = {
            let (owner, container) = (context.clone(), self.container.clone());
            context.in_cgroups(move || open_cgroup(&owner, &container)).await?
        };
        let (home_disk, log_disk) = self.settle_home().await?;
        let home = Home { local_dir: home_disk.path().into(), log_dir: log_disk.path().into() };
        let (request, id) = (&self.container.request(), self.container.id);
        let status_file = layout::status_file(&home.local_dir, id);
        let offered = |disks: &Disks, home: &Disk| {
            let writable = disks.writable();
            if writable.is_empty() { vec![home.clone()] } else { writable }
        };
        let (local_disks, log_disks) =
            (offered(&self.storage().local, &home_disk), offered(&self.storage().logs, &log_disk));
        let (local_dirs, log_dirs) = (paths(&local_disks), paths(&log_disks));
        let stores = provided_stores(request);
        let links = localized.links(request);
        let docker = context.config.runtimes.docker_request(request, &links)?;
        let surroundings = Surroundings {
            is_in_image: docker.is_some(),
            stores: &stores,
            node: &context.with.node,
            working_folder: &layout::working_folder(&home.local_dir, &request.user, id),
            log_folder: &layout::container_logs(&home.log_dir, id),
            local_dirs: &local_dirs,
            log_dirs: &log_dirs,
            service_metadata: &context.registry.services.metadata(),
            counters: localized.counters,
        };
        let launch = Launch {
            container: id,
            user: request.user.clone(),
            script: context.config.script.script(request, &surroundings),
            keep_script: context.config.keep_script,
            tokens: request.token_file().to_vec(),
            stores,
            links,
            docker,
            placement: cgroup.placement(),
            supervisor_placement: context.with.enforcer.supervisor_placement(),
            kill_grace: context.config.kill_grace,
            home,
            local_dirs,
            log_dirs,
        };
        let attempt = Attempt {
            all: [local_disks, log_disks, vec![home_disk.clone(), log_disk]].concat(),
            home: home_disk,
            deadline: Deadline::of_attempt(earlier_attempts),
            is_repeated: earlier_attempts > 0,
        };
        Supervised::launch(&context.with.helper, launch, status_file, attempt).await
    }

    fn failed(&self, failure: Failure, cause: fn(Failure) -> Cause) -> Progress {
        self.context.health.note_failure(&failure, self.container.record().home.as_ref());
        Progress::Plain(Input::Failed(cause(failure).into()))
    }
}

/// Creates the container's cgroups, or opens them again. Blocks.
pub(super) fn open_cgroup(
    context: &Context,
    container: &Container,
) -> Result<Arc<ContainerCgroup>, Failure> {
    let request = container.request();
    let is_mapreduce = request.service_data.contains_key("mapreduce_shuffle");
    let grant = Grant {
        name: container.id.to_string(),
        memory_bytes: request.resource.memory().0,
        vcores: request.resource.vcores,
        role: Role::of(request.is_application_master, is_mapreduce, request.priority),
    };
    // A launch that is repeated keeps the cgroups of its first attempt.
    if let Some((cgroup, _)) = &container.details.lock().cgroup {
        return Ok(cgroup.clone());
    }
    let opened = context.with.enforcer.open_cgroup(grant);
    let cgroup = Arc::new(opened.map_err(Failure::node)?);
    let mut details = container.details.lock();
    details.cgroup = Some((cgroup.clone(), request.resource));
    // The container may have been resized while it waited for room.
    details.ticket.iter().for_each(|ticket| ticket.resize(request.resource));
    Ok(cgroup)
}

/// Puts a container that has its cgroup under the monitor. Blocks.
pub(super) fn watch(
    context: &Context,
    container: &Arc<Container>,
    processes: Processes,
) -> Result<(), Failure> {
    let Some((cgroup, _)) = container.details.lock().cgroup.clone() else { return Ok(()) };
    let user = container.request().user.clone();
    let kill_handler = Arc::new(ThroughHelper {
        container: Arc::downgrade(container),
        helper: context.with.helper.clone(),
        user,
    });
    let unwatched =
        |error| Failure::node(format!("The node cannot hold the container to its limits: {error}"));
    cgroup.watch(processes.supervisor, kill_handler).map_err(unwatched)
}

/// Carries out the monitor's verdicts, without the help of the async runtime.
struct ThroughHelper {
    container: Weak<Container>,
    helper: Helper,
    user: String,
}

impl KillHandler for ThroughHelper {
    fn before_kill(&self, verdict: &Ending) {
        if let Some(container) = self.container.upgrade() {
            container.stop(verdict.clone());
        }
    }

    fn kill(&self, processes: &[ProcessId]) -> io::Result<()> {
        self.helper.kill(&self.user, processes)
    }
}
