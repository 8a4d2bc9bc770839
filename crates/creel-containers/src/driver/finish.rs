//! The steps from a running process to nothing.

use std::convert::Infallible;
use std::fs;
use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use creel_helper::{Reply, Request, Signal, layout};
use creel_linux::process::{ProcessId, Stat};
use creel_model::events::container::ContainerEvent;
use creel_model::events::enforcement::EnforcementEvent;
use creel_model::{ByteSize, EndCause, ExitStatus, Program};

use super::{DISK_TIMEOUT, Driver, Progress};
use crate::disks::{Deadline, Disk, finish_on, paths};
use crate::ending::{Cause, Ending};
use crate::enforce::Outcome;
use crate::launch::{NodeAddress, Supervised};
use crate::logs::{ContainerLogs, diagnostics, symptoms};
use crate::registry::lifecycle::{Exit, Input};

/// The kills of which the job's own logs say nothing.
const KILLS_TO_EXPLAIN: [ExitStatus; 5] = [
    ExitStatus::PREEMPTED,
    ExitStatus::EXCEEDED_VIRTUAL_MEMORY,
    ExitStatus::EXCEEDED_PHYSICAL_MEMORY,
    ExitStatus::EXCEEDED_LOG_LIMIT,
    ExitStatus::EXCEEDED_PROCESS_LIMIT,
];
/// How long work on a container's logs may hold up its report, where no disk is found hung.
const LOGS_TIMEOUT: Duration = Duration::from_secs(30);

impl Driver {
    pub(super) async fn await_exit(&self, supervised: Supervised) -> Progress {
        let (record, local) = (self.container.record(), self.storage().local.clone());
        let status_path = move || {
            record
                .status_file()
                .filter(|_| record.home.is_some_and(|it| local.is_readable(&it.local_dir)))
        };
        self.show_to_budget();
        tokio::select! {
            code = supervised.exit_code(self.host(), status_path) => Progress::Plain(Input::Exited(code)),
            never = self.hold_to_log_limit() => match never {},
            never = self.follow_jvm() => match never {},
        }
    }

    async fn hold_to_log_limit(&self) -> Infallible {
        while let Some(limit) = self.context.config.log_limit {
            self.host().sleep(limit.interval).await;
            let sizes = self.log_sizes(&self.storage().logs.responsive()).await;
            if let Some(cause) = limit.judge(&sizes) {
                self.container.stop(cause);
                break;
            }
        }
        pending().await
    }

    pub(super) async fn clean_up(&self, exit: Exit, is_stuck: bool) -> Progress {
        let record = self.container.record();
        // Only a supervisor that was itself killed leaves the leader behind.
        if record.processes.is_some_and(|processes| processes.leader.may_be_alive()) {
            self.signal(Signal::Kill);
        }
        let Outcome { verdict, usage, survivors } = self.release_cgroup(is_stuck).await;
        self.forget_jvm();

        let mut ending = match (exit, verdict) {
            (Exit::Imposed(ending), _) | (_, Some(ending)) => ending,
            (Exit::Own(code), None) => self.explain_exit(code, record.workload.program).await,
        };
        if record.processes.is_some() {
            self.look_behind(&mut ending, record.workload.program).await;
        }
        if let Some(survivor) = survivors.first() {
            let problem = self.explain_survivor(*survivor).await;
            ending.diagnostics =
                format!("{}\n{problem}", ending.diagnostics).trim_start().to_owned();
            let container = self.container.id.to_string();
            self.emit(EnforcementEvent::Trouble { container, problem });
        }
        if ending.exit_status == ExitStatus::EXCEEDED_LOG_LIMIT
            && ending.cause != Some(EndCause::ApplicationDisk)
        {
            self.trim_logs().await;
        }
        if let Some(home) = record.home.filter(|_| record.processes.is_some())
            && KILLS_TO_EXPLAIN.contains(&ending.exit_status)
        {
            self.explain_kill(&mut ending.diagnostics, home.log_dir).await;
        }
        ending.diagnostics =
            diagnostics::shorten(ending.diagnostics, self.context.config.max_diagnostics);
        let now = self.host().epoch_ms();
        {
            let details = &mut *self.container.details.lock();
            details.cgroup = None;
            details.ticket = None;
            details.final_usage = usage;
            details.record.finish(ending.clone(), now);
        }
        // The container's record is saved first. Otherwise a sibling could save the application's
        // record with a status whose reason is not stored yet.
        self.save().await;
        self.application.note_exit(self.container.id, ending.exit_status);

        let request = self.container.request();
        self.emit(ContainerEvent::Finished {
            container: request.id,
            user: request.user.clone(),
            resource: request.resource,
            is_application_master: request.is_application_master,
            workload: record.workload,
            exit_status: ending.exit_status,
            cause: ending.cause,
            diagnostics: ending.diagnostics,
            ran_ms: record.started_ms.map_or(0, |started| now.saturating_sub(started)),
            peak_memory_bytes: usage.peak_memory_bytes,
            cpu_seconds: usage.cpu_seconds,
            throttled_seconds: usage.throttled_seconds,
            stalls: usage.stalls,
        });
        Progress::Plain(Input::CleanedUp)
    }

    /// Removes the working folder. This follows the report, so that a large folder does not keep
    /// memory from the next container.
    pub(super) async fn remove_folders(&self) {
        self.host().timeout(DISK_TIMEOUT, self.application.save()).await;
        let folder = self.container.record().working_folder();
        self.storage().remove_after_delay(folder.into_iter().collect()).await;
    }

    /// The status file goes last, so that a crash in between cannot start the container again.
    pub(super) async fn remove_records(self) {
        self.container.slot.discard().await;
        let mut local_dirs = std::mem::take(&mut self.container.details.lock().former_local_dirs);
        local_dirs.extend(self.container.record().home.map(|home| home.local_dir));
        for disk in local_dirs.iter().filter_map(|dir| self.storage().local.get(dir)) {
            let file = layout::status_file(disk.path(), self.container.id);
            let same = disk.clone();
            disk.eventually(async move { drop(same.start(|| fs::remove_file(file)).await) }).await;
        }
    }

    async fn release_cgroup(&self, is_stuck: bool) -> Outcome {
        let Some((cgroup, _)) = self.container.details.lock().cgroup.clone() else {
            return Outcome::default();
        };
        self.context
            .in_cgroups(move || if is_stuck { cgroup.abandon() } else { cgroup.finish() })
            .await
    }

    async fn explain_survivor(&self, process: ProcessId) -> String {
        let user = self.container.request().user.clone();
        let answer = self.context.with.helper.ask(Request::FindWait { user, process });
        let place = match self.host().timeout(DISK_TIMEOUT, answer).await {
            Some(Ok(Reply::Wait(Some(function)))) => format!("in the kernel's {function}"),
            _ => "in the kernel".to_owned(),
        };
        let name = Stat::read(process.pid).map(|stat| stat.name).unwrap_or_default();
        let hung = self.storage().disks().filter(|it| it.has_missed(Deadline::Suspect));
        let hung: Vec<_> = hung.map(|disk| disk.path().display().to_string()).collect();
        let cause = match &hung[..] {
            [] => "as for a disk or a network file system that does not answer".to_owned(),
            hung => format!("and the node has no answer from {}", hung.join(", ")),
        };
        format!(
            "Process {} ({}) does not end after SIGKILL. It waits {place}, {cause}. \
             The node withholds the container's {} until it ends.",
            process.pid,
            name.escape_debug(),
            self.container.request().resource.memory(),
        )
    }

    async fn explain_exit(&self, code: Option<i32>, program: Program) -> Ending {
        let Some(code) = code else { return Cause::ExitCodeLost.into() };
        if code == 0 {
            return Ending::new(ExitStatus::SUCCESS, "");
        }
        let tail_bytes = self.context.config.stderr_tail.0;
        let explain = move |logs: &_| diagnostics::explain_exit(code, logs, program, tail_bytes);
        self.read_logs(explain).await.unwrap_or_else(|| explain(&self.logs(Vec::new())))
    }

    /// A task that has reported its failure exits with 0 or is stopped by its master, and an executor
    /// outlives its failed tasks. Both then end as if all had gone well.
    async fn look_behind(&self, ending: &mut Ending, program: Program) {
        let was_stopped = matches!(
            ending.exit_status,
            ExitStatus::KILLED_BY_APPLICATION_MASTER
                | ExitStatus::KILLED_BY_RESOURCE_MANAGER
                | ExitStatus::KILLED_AFTER_APPLICATION_END
        );
        let may_hide_one = (was_stopped || ending.exit_status == ExitStatus::SUCCESS)
            && program != Program::Other
            && !program.is_master();
        if may_hide_one
            && ending.cause != Some(EndCause::NodeShutdown)
            && let Some(Some(symptom)) =
                self.read_logs(move |it| symptoms::find(it, program, false)).await
        {
            let text =
                format!("{} {}", ending.diagnostics.trim_end(), diagnostics::describe(&symptom));
            (ending.diagnostics, ending.cause) =
                (text.trim_start().to_owned(), Some(symptom.cause));
        }
    }

    async fn read_logs<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ContainerLogs) -> T + Send + 'static,
    ) -> Option<T> {
        let disks = self.storage().logs.responsive();
        let logs = self.logs(paths(&disks));
        let read = async {
            finish_on(&disks, Deadline::Suspect, disks.first()?.start(move || read(&logs)))
                .await
                .ok()
        };
        self.host().timeout(LOGS_TIMEOUT, read).await.flatten()
    }

    /// Points to the container's page, and leaves the reason where `yarn logs` shows it.
    async fn explain_kill(&self, diagnostics: &mut String, log_dir: PathBuf) {
        let (NodeAddress { host, http_port, http_scheme, .. }, container) =
            (&self.context.with.node, self.container.id);
        *diagnostics +=
            &format!("\nExplanation: {http_scheme}://{host}:{http_port}/containers/{container}");
        let (user, text) = (self.container.request().user.clone(), format!("{diagnostics}\n"));
        if let Some(disk) = self.storage().logs.get(&log_dir) {
            self.change_logs(disk, Request::NoteInLogs { user, container, log_dir, text }).await;
        }
    }

    async fn trim_logs(&self) {
        let Some(limit) = self.context.config.log_limit else { return };
        let (user, log_dirs) =
            (self.container.request().user.clone(), self.storage().logs.responsive());
        let sizes = self.log_sizes(&log_dirs).await;
        let keep_bytes = limit.share(sizes.iter().filter(|size| size.0 > 0).count());
        for (disk, _) in log_dirs.into_iter().zip(sizes).filter(|(_, size)| size.0 > keep_bytes) {
            let request = Request::TrimLogs {
                user: user.clone(),
                container: self.container.id,
                log_dir: disk.path().to_owned(),
                keep_bytes,
            };
            self.change_logs(&disk, request).await;
        }
    }

    async fn change_logs(&self, disk: &Disk, request: Request) {
        let outcome = disk.finish(Deadline::Suspect, self.context.with.helper.ask(request));
        if let Some(Err(failure) | Ok(Err(failure))) =
            self.host().timeout(LOGS_TIMEOUT, outcome).await
        {
            tracing::warn!("{failure}");
        }
    }

    async fn log_sizes(&self, disks: &[Disk]) -> Vec<ByteSize> {
        let folders =
            disks.iter().map(|disk| layout::container_logs(disk.path(), self.container.id));
        self.storage().measure(folders.collect()).await
    }

    fn logs(&self, log_dirs: Vec<PathBuf>) -> ContainerLogs {
        let request = self.container.request();
        ContainerLogs {
            id: request.id,
            user: request.user.clone(),
            is_application_master: request.is_application_master,
            exit_status: None,
            log_dirs,
        }
    }
}
