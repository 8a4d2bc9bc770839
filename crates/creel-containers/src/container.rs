//! One container, as its callers and its driver share it.
//!
//! A caller changes what is wished for and returns at once. The driver makes it so.

use std::path::PathBuf;
use std::sync::Arc;

use creel_machine::budget::Ticket;
use creel_model::stored::Format;
use creel_model::{ContainerId, Resources, Workload};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::enforce::{Enclosure, Usage};
use crate::failure::Failure;
use crate::helper::Home;
use crate::launch::Processes;
use crate::lifecycle::Ending;
use crate::store::{Record, Slot};
use crate::{ContainerRequest, ContainerStatus, Phase, blocking, layout};

/// What outlives the daemon. Add fields with defaults, and never change one.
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

    pub fn status_file(&self) -> Option<PathBuf> {
        self.home
            .as_ref()
            .map(|home| layout::status_files(&home.local_dir).join(self.request.id.to_string()))
    }

    pub fn working_folder(&self) -> Option<PathBuf> {
        self.home.as_ref().map(|home| {
            layout::working_folder(&home.local_dir, &self.request.user, self.request.id)
        })
    }
}

pub struct Container {
    pub id: ContainerId,
    pub state: Mutex<State>,
    pub slot: Slot,
    pub wishes_changed: Notify,
    pub cleaned_up: CancellationToken,
    pub forgotten: CancellationToken,
}

pub struct State {
    pub record: ContainerRecord,
    pub phase: Phase,
    /// With the size that it enforces.
    pub enclosure: Option<(Arc<Enclosure>, Resources)>,
    pub ticket: Option<Ticket>,
    pub final_usage: Usage,
}

impl Container {
    pub fn new(record: ContainerRecord, slot: Slot, phase: Phase) -> Arc<Self> {
        Arc::new(Self {
            id: record.request.id,
            state: Mutex::new(State {
                record,
                phase,
                enclosure: None,
                ticket: None,
                final_usage: Usage::default(),
            }),
            slot,
            wishes_changed: Notify::new(),
            cleaned_up: CancellationToken::new(),
            forgotten: CancellationToken::new(),
        })
    }

    pub fn record(&self) -> ContainerRecord {
        self.state.lock().record.clone()
    }

    pub fn request(&self) -> Arc<ContainerRequest> {
        self.state.lock().record.request.clone()
    }

    pub fn phase(&self) -> Phase {
        self.state.lock().phase
    }

    pub fn stop(&self, ending: Ending) {
        let record = &mut self.state.lock().record;
        if record.stop.is_none() && record.ending.is_none() {
            record.stop = Some(ending);
            self.wishes_changed.notify_one();
        }
    }

    /// Returns the size it had.
    pub fn resize(&self, resource: Resources, attachment: Vec<u8>) -> Resources {
        let mut state = self.state.lock();
        let request = Arc::make_mut(&mut state.record.request);
        request.attachment = attachment;
        self.wishes_changed.notify_one();
        std::mem::replace(&mut request.resource, resource)
    }

    pub async fn save(self: &Arc<Self>) -> Result<(), Failure> {
        let container = self.clone();
        blocking(move || container.slot.save(|| container.record())).await
    }

    pub fn status(&self) -> ContainerStatus {
        let state = self.state.lock();
        let record = &state.record;
        let (request, ending) = (&record.request, record.ending.as_ref());
        let mut status = ContainerStatus {
            id: self.id,
            user: request.user.clone(),
            resource: request.resource,
            priority: request.priority,
            is_application_master: request.is_application_master,
            workload: record.workload,
            phase: state.phase,
            exit_status: ending.map(|ending| ending.exit_status),
            diagnostics: ending.map(|ending| ending.diagnostics.clone()).unwrap_or_default(),
            usage: state.final_usage,
            pid: record.processes.map(|processes| processes.leader.pid),
            accepted_ms: record.accepted_ms,
            started_ms: record.started_ms,
            finished_ms: record.finished_ms,
            attachment: request.attachment.as_slice().into(),
        };
        let enclosure = state.enclosure.clone();
        // The usage waits for any reading in progress.
        drop(state);
        if let Some((enclosure, _)) = enclosure {
            status.usage = enclosure.usage();
        }
        status
    }
}
