//! Keeps the master informed of a worker, and the worker of what the master decided.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use creel_model::Events;
use creel_model::events::master::MasterEvent;
use creel_wire::celeborn::control::{
    RegisterWorker, ReportDecommission, ReportShutdown, UserIdentifier, WorkerAddress,
    WorkerHeartbeat, WorkerLost, WorkerState, WorkerStatus,
};
use tokio::sync::watch;

use super::lifecycle::Lifecycle;
use super::{Contact, LinkConfig, WorkerReport, WorkerService};
use crate::control::FetchedSecrets;
use crate::control::master_client::{Leader, MasterCallError, request_id};

/// How long a worker that leaves waits for a master to hear of it.
pub(super) const FAREWELL_TIMEOUT: Duration = Duration::from_secs(3);
/// How often the worker is looked at for news that should not wait for the next heartbeat.
const NEWS_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error(transparent)]
    Master(#[from] MasterCallError),
    #[error("the shuffle master refuses this worker: {0}")]
    Unwelcome(String),
    #[error("the shuffle master has lost track of this worker, which will register again")]
    Forgotten,
}

pub(super) struct Heartbeat<S> {
    pub config: LinkConfig,
    pub address: WorkerAddress,
    pub leader: Leader,
    pub secrets: Option<Arc<FetchedSecrets>>,
    pub service: Arc<S>,
    pub lifecycle: watch::Sender<Lifecycle>,
    pub contact: watch::Sender<Contact>,
    pub events: Events,
}

impl<S: WorkerService> Heartbeat<S> {
    pub async fn run(mut self) {
        let mut changes = self.lifecycle.subscribe();
        loop {
            let (state, since) = {
                let lifecycle = changes.borrow_and_update();
                (lifecycle.state, lifecycle.since)
            };
            let report = self.report();
            let outcome = self.round(state, since, &report).await;
            let pause =
                if outcome.is_ok() { self.config.heartbeat_interval } else { RETRY_INTERVAL };
            self.record(outcome);
            if self.contact.borrow().reported == Some(WorkerState::Exit) {
                return;
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                _ = changes.changed() => {}
                () = news(&*self.service, &report) => {}
            }
        }
    }

    async fn round(
        &mut self,
        state: WorkerState,
        since: Instant,
        report: &WorkerReport,
    ) -> Result<(), LinkError> {
        let mut reported = self.contact.borrow().reported;
        // Registering is also the only way to make a Java master forget a decommission.
        let returning = state == WorkerState::Normal && reported != Some(state);
        if returning || reported.is_none() && state != WorkerState::Exit {
            self.register(report).await?;
            reported = Some(WorkerState::Normal);
        }
        if reported != Some(state) {
            self.announce(state).await?;
        }
        self.contact.send_modify(|contact| contact.reported = Some(state));
        if state == WorkerState::Exit { Ok(()) } else { self.beat(state, since, report).await }
    }

    async fn register(&mut self, report: &WorkerReport) -> Result<(), LinkError> {
        let rack = match &self.config.rack {
            Some(rack) => rack.clone(),
            None => self.config.topology.rack_of(&self.address.host).await,
        };
        let request = RegisterWorker {
            disks: report.disks.clone(),
            usage: report.usage.clone(),
            request_id: request_id(),
            // Java masters push secrets to this port. creel fetches them instead, and names a port
            // that refuses at once, since a closed one would tie up the master's threads in retries.
            internal_port: self.address.rpc_port.into(),
            rack: rack.clone(),
            ..(&self.address).into()
        };
        let reply = self.leader.ask(&request).await?;
        if !reply.success {
            return Err(LinkError::Unwelcome(reply.message));
        }
        self.events.emit(MasterEvent::JoinedMaster { master: self.leader.address(), rack });
        Ok(())
    }

    async fn announce(&mut self, state: WorkerState) -> Result<(), MasterCallError> {
        let (workers, request_id) = (vec![(&self.address).into()], request_id());
        // Applications give up the data of a lost worker, and a graceful stop keeps that data.
        let will_return = self.lifecycle.borrow().will_return;
        if state == WorkerState::InGraceful || will_return {
            self.leader.ask(&ReportShutdown { workers, request_id }).await?;
        } else if state == WorkerState::Exit {
            self.leader.ask(&WorkerLost { request_id, ..(&self.address).into() }).await?;
        } else {
            self.leader.ask(&ReportDecommission { workers, request_id }).await?;
        }
        Ok(())
    }

    async fn beat(
        &mut self,
        state: WorkerState,
        since: Instant,
        report: &WorkerReport,
    ) -> Result<(), LinkError> {
        let since_epoch =
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(since.elapsed());
        let request = WorkerHeartbeat {
            disks: report.disks.clone(),
            shuffle_keys: report.shuffle_keys.clone(),
            request_id: request_id(),
            usage: report.usage.clone(),
            high_workload: report.high_workload,
            status: WorkerStatus {
                state: state.into(),
                since_epoch_ms: since_epoch.as_millis().try_into().unwrap_or(0),
            },
            ..(&self.address).into()
        };
        let reply = self.leader.ask(&request).await?;
        self.service.note_contact();
        if !reply.registered {
            self.contact.send_modify(|contact| contact.reported = None);
            return Err(LinkError::Forgotten);
        }
        self.lifecycle.send_if_modified(|lifecycle| {
            lifecycle.handle_event(reply.event(), "its master asked", Instant::now())
        });
        if !reply.expired_shuffle_keys.is_empty() {
            self.service.expire(reply.expired_shuffle_keys);
        }
        if let Some(secrets) = &self.secrets {
            let keys = report.shuffle_keys.iter();
            let active: HashSet<_> = keys.filter_map(|key| Some(key.rsplit_once('-')?.0)).collect();
            secrets.retain(|application| active.contains(application));
        }
        Ok(())
    }

    /// One user whose name Java cannot parse would make a Java master refuse every heartbeat.
    fn report(&self) -> WorkerReport {
        let mut report = self.service.report();
        report.usage.retain(|user, _| {
            UserIdentifier::from_key(user).is_some() && !user.contains(char::is_control)
        });
        report
    }

    fn record(&self, outcome: Result<(), LinkError>) {
        self.contact.send_modify(|contact| {
            if let Err(problem) = &outcome
                && contact.problem.as_ref().map(LinkError::to_string) != Some(problem.to_string())
            {
                tracing::warn!("{problem}");
            }
            contact.master = outcome.is_ok().then(|| self.leader.address());
            contact.problem = outcome.err();
        });
    }
}

/// Waits until something changes on which the master's placement depends.
async fn news(service: &impl WorkerService, reported: &WorkerReport) {
    let summary = |report: &WorkerReport| {
        (report.high_workload, report.disks.iter().map(|disk| disk.status).collect::<Vec<_>>())
    };
    loop {
        tokio::time::sleep(NEWS_INTERVAL).await;
        if summary(&service.report()) != summary(reported) {
            return;
        }
    }
}
