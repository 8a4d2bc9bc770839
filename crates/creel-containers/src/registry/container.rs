//! One container, as its callers and its driver share it.
//!
//! A caller records a stop or a new size and returns at once. The driver carries it out.

use std::path::PathBuf;
use std::sync::Arc;

use creel_helper::status_file::Processes;
use creel_helper::{Failure, Home, layout};
use creel_linux::process::ProcessId;
use creel_machine::budget::Ticket;
use creel_model::{ContainerId, Jvm, Resources, Workload};
use creel_store::Format;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::lifecycle::{Action, Input, Lifecycle, State};
use crate::authorization::Authorization;
use crate::disks::store::Record;
use crate::disks::{Disk, Place, Slot};
use crate::ending::Ending;
use crate::enforce::{ContainerCgroup, Usage};
use crate::request::ContainerRequest;
use crate::status::{ContainerStatus, Phase};
use crate::storage::Storage;

/// A stored record. Add fields with defaults, and never change one.
#[derive(Clone, Serialize, Deserialize)]
pub struct ContainerRecord {
    pub request: Arc<ContainerRequest>,
    pub workload: Workload,
    /// Absent if the node refused it.
    pub home: Option<Home>,
    pub accepted_ms: u64,
    pub started_ms: Option<u64>,
    pub processes: Option<Processes>,
    /// The first reason given for stopping it.
    pub stop: Option<Ending>,
    pub ending: Option<Ending>,
    pub finished_ms: Option<u64>,
}

impl Record for ContainerRecord {
    const FORMAT: Format = Format::new(b"CRco", 1);
    const FOLDER: &'static str = "containers";
}

impl ContainerRecord {
    pub fn new(request: ContainerRequest, home: Result<Home, Ending>, accepted_ms: u64) -> Self {
        Self {
            workload: Workload::of(&request.commands),
            request: Arc::new(request),
            stop: home.as_ref().err().cloned(),
            home: home.ok(),
            accepted_ms,
            started_ms: None,
            processes: None,
            ending: None,
            finished_ms: None,
        }
    }

    /// Where a daemon takes the container up.
    fn state(&self) -> State {
        match (&self.ending, self.processes) {
            (Some(_), _) => State::CleanedUp,
            (None, Some(_)) => State::Running,
            (None, None) => State::Localizing,
        }
    }

    /// Notes the end, and drops what only a launch needs, the credentials among it.
    pub fn finish(&mut self, ending: Ending, now_ms: u64) {
        self.ending = Some(ending);
        self.finished_ms = Some(now_ms);
        let request = Arc::make_mut(&mut self.request);
        (request.commands, request.environment, request.resources, request.credentials) =
            Default::default();
    }

    pub fn status_file(&self) -> Option<PathBuf> {
        Some(layout::status_file(&self.home.as_ref()?.local_dir, self.request.id))
    }

    pub fn working_folder(&self) -> Option<PathBuf> {
        self.home.as_ref().map(|home| {
            layout::working_folder(&home.local_dir, &self.request.user, self.request.id)
        })
    }
}

pub struct Container {
    pub id: ContainerId,
    pub details: Mutex<Details>,
    pub slot: Slot,
    pub wishes_changed: Notify,
    pub cleaned_up: CancellationToken,
    pub forgotten: CancellationToken,
}

pub struct Details {
    pub record: ContainerRecord,
    lifecycle: Lifecycle,
    /// The container's cgroup, and the size that it enforces.
    pub cgroup: Option<(Arc<ContainerCgroup>, Resources)>,
    pub ticket: Option<Ticket>,
    /// Its JVM, as of the last reading.
    pub jvm: Option<(ProcessId, Jvm)>,
    pub final_usage: Usage,
    /// The local dirs on which launches were given up. Each may hold a status file.
    pub former_local_dirs: Vec<PathBuf>,
}

impl Details {
    /// The state as callers see it. They learn of a start or an end as soon as the record has it.
    fn phase(&self) -> Phase {
        match self.lifecycle.state() {
            State::CleanedUp => Phase::CleanedUp,
            _ if self.record.ending.is_some() => Phase::Exited,
            _ if self.record.processes.is_some() => Phase::Running,
            _ if self.lifecycle.was_scheduled() => Phase::Scheduled,
            _ => Phase::Localizing,
        }
    }
}

impl Container {
    pub(super) fn new(record: ContainerRecord, storage: &Storage) -> Arc<Self> {
        let local_dir = record.home.as_ref().map(|home| home.local_dir.as_path());
        let slot = storage.slot::<ContainerRecord>(&record.request.id, local_dir);
        Arc::new(Self {
            id: record.request.id,
            details: Mutex::new(Details {
                lifecycle: Lifecycle::at(record.state()),
                record,
                cgroup: None,
                ticket: None,
                jvm: None,
                final_usage: Usage::default(),
                former_local_dirs: Vec::new(),
            }),
            slot,
            wishes_changed: Notify::new(),
            cleaned_up: CancellationToken::new(),
            forgotten: CancellationToken::new(),
        })
    }

    pub fn record(&self) -> ContainerRecord {
        self.details.lock().record.clone()
    }

    pub fn request(&self) -> Arc<ContainerRequest> {
        self.details.lock().record.request.clone()
    }

    pub fn phase(&self) -> Phase {
        self.details.lock().phase()
    }

    pub fn state(&self) -> State {
        self.details.lock().lifecycle.state()
    }

    /// The only way in which its state changes.
    pub fn handle(&self, input: Input) -> Option<Action> {
        self.details.lock().lifecycle.handle(input)
    }

    pub fn stop(&self, ending: impl Into<Ending>) {
        let record = &mut self.details.lock().record;
        if record.stop.is_none() && record.ending.is_none() {
            record.stop = Some(ending.into());
            self.wishes_changed.notify_one();
        }
    }

    /// Returns the container's former size.
    pub fn resize(&self, resource: Resources, authorization: Arc<Authorization>) -> Resources {
        let mut details = self.details.lock();
        let request = Arc::make_mut(&mut details.record.request);
        request.authorization = authorization;
        self.wishes_changed.notify_one();
        std::mem::replace(&mut request.resource, resource)
    }

    /// Moves a container that has not started. `local` is the disk of the new working folder.
    pub fn move_to(&self, home: Home, local: &Disk) {
        self.slot.add_copy::<ContainerRecord>(Place::on(local), &self.id);
        let details = &mut *self.details.lock();
        let former = details.record.home.replace(home);
        details.former_local_dirs.extend(former.map(|it| it.local_dir));
    }

    pub async fn save(&self) -> Result<(), Failure> {
        self.slot.save(|| self.record()).await
    }

    pub fn status(&self) -> ContainerStatus {
        let details = self.details.lock();
        let record = &details.record;
        let (request, ending) = (&record.request, record.ending.as_ref());
        ContainerStatus {
            id: self.id,
            user: request.user.clone(),
            resource: request.resource,
            workload: record.workload,
            is_application_master: record.request.is_application_master,
            phase: details.phase(),
            exit_status: ending.map(|ending| ending.exit_status),
            diagnostics: ending.map(|ending| ending.diagnostics.clone()).unwrap_or_default(),
            usage: details.cgroup.as_ref().map_or(details.final_usage, |(it, _)| it.usage()),
            heap: details.jvm.map(|(_, jvm)| jvm.heap),
            pid: record.processes.map(|processes| processes.leader.pid),
            started_ms: record.started_ms,
            finished_ms: record.finished_ms,
            authorization: request.authorization.clone(),
        }
    }
}
