//! What the scheduler knows and decides, without I/O.
//!
//! Calls from clients (`applications`), application masters (`masters`) and nodes (`nodes`) go
//! in with the time. [`Cluster::handle_timeouts`] must be called regularly, and
//! [`Cluster::poll_action`] drained after every call.

mod applications;
mod masters;
mod nodes;
mod placement;
mod records;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use creel_model::events::scheduler::SchedulerEvent;
use creel_model::{ApplicationId, AttemptId, ContainerId, ExitStatus, Resources};
use creel_wire::yarn::NodeId;
use creel_wire::yarn_scheduler::FinalStatus;
use serde::{Deserialize, Serialize};

pub use self::masters::Allocation;
use self::nodes::RegisteredNode;
pub use self::records::*;
use super::SchedulerConfig;

/// Deadlines use the monotonic clock, so that a laptop's sleep expires nothing.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_ms: i64,
}

#[derive(Debug)]
pub enum Action {
    /// Start this container as its attempt's master, or report why not.
    LaunchMaster(Grant),
    Emit(SchedulerEvent),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("{0} is not known to this scheduler")]
    UnknownApplication(ApplicationId),
    #[error("{0} was not issued by this scheduler")]
    ForeignId(ApplicationId),
    #[error("{0} has ended, or never began")]
    UnknownAttempt(AttemptId),
    #[error("{0} has ended, or was never granted")]
    UnknownContainer(ContainerId),
    #[error("the request for {requested} is above the maximum allocation of {maximum}")]
    Oversized { requested: Resources, maximum: Resources },
    #[error("{0} applications are waiting or running, which is the limit")]
    TooManyApplications(usize),
    #[error("an application may have {0} kinds of request outstanding, and no more")]
    TooManyAsks(usize),
    #[error("the master of {0} has not registered")]
    NotRegistered(AttemptId),
    // `AMRMClientUtils` recognises this case by these words.
    #[error("Application Master is already registered : {0}")]
    AlreadyRegistered(ApplicationId),
    #[error("expected response id {expected}, but got {got}")]
    OutOfStep { expected: i32, got: i32 },
    #[error("{0} belongs to another attempt")]
    ForeignContainer(ContainerId),
    #[error("there is no node {0}")]
    UnknownNode(NodeId),
    #[error("the node offers {offered}, which is below the minimum allocation of {minimum}")]
    NodeTooSmall { offered: Resources, minimum: Resources },
}

/// What has happened since the scheduler started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub applications_submitted: u64,
    pub applications_succeeded: u64,
    pub applications_failed: u64,
    pub applications_killed: u64,
    pub containers_granted: u64,
    /// The sum of the sizes of all containers.
    pub granted_memory_mb: u64,
    /// The most memory that containers held at one time.
    pub peak_granted_memory_mb: u64,
}

pub struct Cluster {
    config: SchedulerConfig,
    last_issued: ApplicationId,
    applications: BTreeMap<ApplicationId, Application>,
    /// The applications that have ended, oldest first.
    finished: VecDeque<ApplicationId>,
    nodes: BTreeMap<NodeId, RegisteredNode>,
    /// Every container that takes room on a node.
    containers: BTreeMap<ContainerId, Container>,
    totals: Totals,
    actions: VecDeque<Action>,
}

impl Cluster {
    pub fn new(config: SchedulerConfig, cluster_timestamp: i64) -> Self {
        Self {
            config,
            last_issued: ApplicationId { cluster_timestamp, id: 0 },
            applications: BTreeMap::new(),
            finished: VecDeque::new(),
            nodes: BTreeMap::new(),
            containers: BTreeMap::new(),
            totals: Totals::default(),
            actions: VecDeque::new(),
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn handle_timeouts(&mut self, now: Now) {
        self.expire_nodes(now);
        self.expire_masters(now);
        let expiry = self.config.grant_expiry;
        let unused = self.select(|container| {
            container.stage == Stage::Granted && now.instant - container.grant.at.instant >= expiry
        });
        for id in unused {
            self.revoke(id, &format!("it was not started within {expiry:?} of its grant"), now);
        }
        self.break_deadlock(now);
        self.place_masters(now);
    }

    /// For a scheduler that was paused, and could hear nobody.
    pub fn excuse_silence(&mut self, now: Now) {
        self.nodes.values_mut().for_each(|node| node.heard_at = now.instant);
        self.applications.values_mut().for_each(|it| it.attempt.heard_at = now.instant);
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.values()
    }

    /// The largest request that is accepted now.
    pub fn maximum(&self) -> Resources {
        let limit = self.config.sizes.maximum;
        let sizes = || self.nodes.values().map(|node| node.size);
        Resources::new(
            sizes()
                .map(|size| size.memory_mb.min(limit.memory_mb))
                .max()
                .unwrap_or(limit.memory_mb),
            sizes().map(|size| size.vcores.min(limit.vcores)).max().unwrap_or(limit.vcores),
        )
    }

    /// The room taken by the containers that `counts` picks.
    pub fn held(&self, counts: impl Fn(&Container) -> bool) -> Resources {
        self.containers().filter(|container| counts(container)).map(|c| c.grant.size).sum()
    }

    fn normalize(
        &self,
        requested: Resources,
        maximum: Resources,
    ) -> Result<Resources, RequestError> {
        let size = self.config.sizes.normalize(requested, maximum);
        size.ok_or(RequestError::Oversized { requested, maximum })
    }

    fn select(&self, picks: impl Fn(&Container) -> bool) -> Vec<ContainerId> {
        self.containers().filter(|container| picks(container)).map(|c| c.grant.id).collect()
    }

    fn emit(&mut self, event: SchedulerEvent) {
        self.actions.push_back(Action::Emit(event));
    }

    /// Takes a container from its application. One that runs keeps its room until it has exited.
    fn revoke(&mut self, id: ContainerId, reason: &str, now: Now) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        match container.stage {
            Stage::Stopping => return,
            Stage::Running => container.stage = Stage::Stopping,
            Stage::Granted => drop(self.vacate(id, now)),
        }
        self.emit(SchedulerEvent::Revoked { container: id, reason: reason.to_owned() });
        let diagnostics = format!("The scheduler took the container back: {reason}.");
        self.report_exit(id, Exit { status: ExitStatus::ABORTED, diagnostics }, now);
    }

    /// The container is gone from its node.
    fn complete(&mut self, id: ContainerId, exit: Exit, now: Now) {
        if self.vacate(id, now).is_some_and(|stage| stage != Stage::Stopping) {
            self.report_exit(id, exit, now);
        }
    }

    fn vacate(&mut self, id: ContainerId, now: Now) -> Option<Stage> {
        let Container { grant, stage } = self.containers.remove(&id)?;
        if let Some(application) = self.applications.get_mut(&id.application()) {
            application.spent.charge(&grant, now);
        }
        Some(stage)
    }

    fn report_exit(&mut self, id: ContainerId, exit: Exit, now: Now) {
        if exit.status.is_kill()
            && let Some(application) = self.applications.get_mut(&id.application())
        {
            application.kills.get_or_insert_with(|| (0, exit.diagnostics.clone())).0 += 1;
        }
        let Ok(attempt) = self.live_attempt(id.attempt) else { return };
        if attempt.master == Some(id) {
            let reason = format!(
                "its master, {id}, exited with code {}.\n{}",
                exit.status,
                exit.diagnostics.trim_end()
            );
            let application = self.applications.get_mut(&id.application());
            if let Some(outcome) = application.and_then(|app| app.outcome.as_mut())
                && outcome.verdict == Verdict::Reported(FinalStatus::Failed)
            {
                outcome.diagnostics = format!("{}\nThen {reason}", outcome.diagnostics.trim_end());
            }
            self.end_attempt(id.attempt, &reason, is_masters_fault(exit.status), now);
        } else {
            attempt.exits.push((id, exit));
        }
    }
}

/// The exits that `RMAppAttemptImpl` counts against an application's attempts.
fn is_masters_fault(status: ExitStatus) -> bool {
    !matches!(
        status,
        ExitStatus::ABORTED
            | ExitStatus::DISKS_FAILED
            | ExitStatus::PREEMPTED
            | ExitStatus::KILLED_BY_RESOURCE_MANAGER
    )
}

/// Response ids count up to the largest `int`, and start again at 0.
fn next_response_id(id: i32) -> i32 {
    id.wrapping_add(1) & i32::MAX
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
