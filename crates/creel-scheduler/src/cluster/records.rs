//! Applications, their attempts and their containers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_model::{ApplicationId, AttemptId, ContainerId, ExitStatus, Resources};
use creel_wire::yarn::{LaunchContext, LogAggregationContext, NodeId};
use creel_wire::yarn_scheduler::FinalStatus;
use creel_wire::yarn_scheduler::master::Register;

use super::{Allocation, Now};

#[derive(Clone, Debug, Default)]
pub struct Submission {
    pub name: String,
    /// The engine, such as `SPARK`.
    pub kind: String,
    pub user: String,
    pub queue: String,
    pub tags: Vec<String>,
    pub priority: i32,
    /// `None` if the client runs the master itself.
    pub master_size: Option<Resources>,
    /// Dropped when the application ends, since it is large and holds secrets.
    pub master_launch: Option<Arc<LaunchContext>>,
    pub log_aggregation: Option<LogAggregationContext>,
    pub max_attempts: Option<u32>,
    /// How long a failure counts against `max_attempts`.
    pub failure_window: Option<Duration>,
}

#[derive(Debug)]
pub struct Application {
    pub submission: Submission,
    pub submitted_ms: i64,
    pub attempt: Attempt,
    pub earlier_attempts: Vec<Attempt>,
    /// Known once the master unregisters, which is a little before the application ends.
    pub(super) outcome: Option<Outcome>,
    /// By containers that have ended.
    pub spent: Spent,
    /// How many containers the nodes have killed, and why the first.
    pub kills: Option<(u32, String)>,
    /// Its master gave way to that application, and waits for its end.
    pub(super) yields_to: Option<ApplicationId>,
}

impl Application {
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.earlier_attempts.iter().chain([&self.attempt])
    }

    /// Clients print the diagnostics once and leave, so a failure is told only when the master
    /// has exited and its last output is known.
    pub fn published_outcome(&self) -> Option<&Outcome> {
        let is_failure =
            |outcome: &Outcome| outcome.verdict == Verdict::Reported(FinalStatus::Failed);
        self.outcome.as_ref().filter(|outcome| self.has_ended() || !is_failure(outcome))
    }

    pub fn has_ended(&self) -> bool {
        self.attempt.phase == Phase::Ended
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub verdict: Verdict,
    pub diagnostics: String,
    pub at_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The master unregistered, and said how it went.
    Reported(FinalStatus),
    OutOfAttempts,
    Killed,
}

#[derive(Debug)]
pub struct Attempt {
    pub id: AttemptId,
    pub phase: Phase,
    pub started_ms: i64,
    pub launched_ms: Option<i64>,
    pub ended_ms: Option<i64>,
    pub master: Option<ContainerId>,
    /// Where its master says it can be reached.
    pub endpoint: Register,
    pub progress: f32,
    /// Why it failed, or why it cannot make progress.
    pub diagnostics: String,
    /// When it failed by its own fault.
    pub(super) blamed_at: Option<Instant>,
    pub(super) heard_at: Instant,
    /// What the master was told it may ask for. A node that shrinks does not break that promise.
    pub(super) promised_maximum: Resources,
    pub(super) containers_granted: i64,
    pub(super) asks: BTreeMap<AskKey, Pending>,
    /// Not yet told to the master.
    pub(super) exits: Vec<(ContainerId, Exit)>,
    pub(super) last_allocation: Allocation,
}

impl Attempt {
    pub(super) fn new(id: AttemptId, phase: Phase, now: Now) -> Self {
        Self {
            id,
            phase,
            started_ms: now.unix_ms,
            launched_ms: None,
            ended_ms: None,
            master: None,
            endpoint: Register::default(),
            progress: 0.0,
            diagnostics: String::new(),
            blamed_at: None,
            heard_at: now.instant,
            promised_maximum: Resources::default(),
            containers_granted: 0,
            asks: BTreeMap::new(),
            exits: Vec::new(),
            last_allocation: Allocation::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// For room for its master.
    Waiting,
    Launched,
    Running,
    /// The master has unregistered, and is tidying up.
    Finishing,
    Ended,
}

/// Masters count their requests by these, and the order is the order of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskKey {
    pub priority: i32,
    pub request_id: i64,
    pub memory_mb: u64,
    pub vcores: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pending {
    pub size: Resources,
    pub count: u32,
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub id: ContainerId,
    pub node: NodeId,
    pub http_port: i32,
    pub size: Resources,
    pub priority: i32,
    pub request_id: i64,
    pub is_master: bool,
    pub at: Now,
}

#[derive(Debug)]
pub struct Container {
    pub grant: Grant,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its node has not reported it yet.
    Granted,
    Running,
    /// Revoked, and its node has been or will be told to kill it.
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub status: ExitStatus,
    pub diagnostics: String,
}

/// Room multiplied by the time it was held.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub mb_seconds: f64,
    pub vcore_seconds: f64,
}

impl Spent {
    pub fn charge(&mut self, grant: &Grant, now: Now) {
        let seconds = (now.instant - grant.at.instant).as_secs_f64();
        self.mb_seconds += grant.size.memory_mb as f64 * seconds;
        self.vcore_seconds += f64::from(grant.size.vcores) * seconds;
    }
}
