//! A master among others, which elect a leader and share one log of changes through Raft.

mod config;
pub(crate) mod log;
mod membership;
pub(crate) mod messages;
mod peer;
mod port;
mod reign;
mod replica;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, io};

use creel_model::Events;
use creel_model::events::master::MasterEvent;
use openraft::SnapshotPolicy;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use self::config::{GroupConfig, Seat};
use self::log::Log;
use self::messages::Request;
use self::peer::{Network, Peer};
use self::reign::{Mandate, Reign};
use self::replica::Replica;
use super::cluster::Cluster;
use super::errands::{Errand, Outcome};
use super::journal::Change;
use super::{GroupStatus, JournalError, MasterConfig, MasterError};
use crate::control::NotLeader;

const ENTRIES_BETWEEN_SNAPSHOTS: u64 = 1000;
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// One entry of the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changes(Vec<Change>);

/// Raft logs this, and a change may hold a secret.
impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} changes", self.0.len())
    }
}

openraft::declare_raft_types!(pub Types: D = Changes, R = (), Node = Seat);

type Raft = openraft::Raft<Types, Replica>;

#[derive(Clone)]
enum Standing {
    Leads(Arc<Reign>),
    Follows(Seat),
    Leaderless { since: Instant },
}

pub(super) struct Group {
    config: GroupConfig,
    master: Arc<MasterConfig>,
    folder: PathBuf,
    events: Events,
    log: Log,
    replica: Replica,
    /// Absent while the log cannot be written.
    raft: Mutex<Option<Raft>>,
    standing: watch::Sender<Standing>,
    leader_heard: Mutex<Option<Instant>>,
    /// No leader has served since this process started.
    is_cold: AtomicBool,
    /// Why each member that does not answer is missing.
    absences: Mutex<Vec<String>>,
}

impl Group {
    pub fn open(
        config: GroupConfig,
        master: MasterConfig,
        folder: &Path,
        events: Events,
    ) -> Result<Self, MasterError> {
        let (log, master) = (Log::open(folder)?, Arc::new(master));
        Ok(Self {
            replica: Replica::new(log.clone(), master.clone()),
            standing: watch::Sender::new(Standing::Leaderless { since: Instant::now() }),
            folder: folder.to_owned(),
            raft: Mutex::default(),
            leader_heard: Mutex::default(),
            is_cold: true.into(),
            absences: Mutex::default(),
            config,
            master,
            events,
            log,
        })
    }

    /// Raft stops at the first failed write. It starts again once the log can be written.
    pub async fn run(self: Arc<Self>) {
        loop {
            let Err(error) = self.run_raft().await;
            tracing::warn!("this master leaves its group for now: {error}");
            self.stop().await;
            sleep(RETRY_INTERVAL).await;
            while self.log.write(None).await.is_err() {
                sleep(RETRY_INTERVAL).await;
            }
        }
    }

    async fn run_raft(self: &Arc<Self>) -> io::Result<Infallible> {
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        let election = millis(self.config.election_timeout);
        let config = openraft::Config {
            heartbeat_interval: millis(self.config.heartbeat_interval()),
            election_timeout_min: election,
            election_timeout_max: election * 3 / 2,
            enable_pre_vote: Some(true),
            // A leader that is heard but cannot hear must fall silent, or nobody would replace it.
            quorum_loss_probe_interval: Some(election * 4),
            allow_log_reversion: Some(true),
            backoff: Some("50ms ...200ms".to_owned()),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_BETWEEN_SNAPSHOTS),
            max_in_snapshot_log_to_keep: ENTRIES_BETWEEN_SNAPSHOTS / 5,
            ..openraft::Config::default()
        };
        let config = Arc::new(config.validate().map_err(io::Error::other)?);
        let (id, network) = (self.log.read(|it| it.id), Network(self.clone()));
        let raft = Raft::new(id, config, network, self.log.clone(), self.replica.clone()).await;
        let raft = raft.map_err(io::Error::other)?;
        *self.raft.lock() = Some(raft.clone());
        tokio::select! {
            never = self.tend_membership(&raft) => match never {},
            failed = self.follow_raft(&raft) => failed,
        }
    }

    /// Keeps the standing in step with Raft's, and reigns whenever it is elected.
    async fn follow_raft(&self, raft: &Raft) -> io::Result<Infallible> {
        let (metrics, beat) = (raft.metrics(), self.config.heartbeat_interval());
        loop {
            metrics.borrow_watched().running_state.clone().map_err(io::Error::other)?;
            let known = match raft.as_leader() {
                Ok(elected) => {
                    let mandate =
                        Mandate { group: self, raft, leader: elected.to_committed_leader_id() };
                    tokio::select! {
                        Err(error) = mandate.reign() => tracing::debug!("this master does not lead: {error}"),
                        () = lapse(raft) => {}
                    }
                    None
                }
                Err(other) => other.leader_node,
            };
            // Raft names a dead leader until another is elected, which may be never.
            let is_heard = self.leader_heard.lock().is_some_and(|at| at.elapsed() < beat * 3);
            self.stand(match known.filter(|_| is_heard) {
                Some(leader) => Standing::Follows(self.config.current(&leader).clone()),
                None => Standing::Leaderless { since: Instant::now() },
            });
            sleep(beat / 4).await;
        }
    }

    fn stand(&self, new: Standing) {
        use Standing::{Follows, Leaderless, Leads};
        self.is_cold.fetch_and(matches!(new, Leaderless { .. }), Ordering::Relaxed);
        self.standing.send_if_modified(|old| {
            match (&*old, &new) {
                (Leaderless { .. }, Leaderless { .. }) => return false,
                (Follows(old), Follows(new)) if old == new => return false,
                (_, Leads(_)) => self.events.emit(MasterEvent::Elected),
                (Leads(_), _) => self.events.emit(MasterEvent::SteppedDown),
                (_, Follows(leader)) => {
                    tracing::info!("this master follows master {}", leader.name)
                }
                (_, Leaderless { .. }) => tracing::info!("this master hears no leader"),
            }
            *old = new;
            true
        });
    }

    fn note_absences(&self, absences: Vec<String>) {
        let mut noted = self.absences.lock();
        if absences.len() > noted.len() {
            tracing::warn!("{}", absences.join("; "));
        }
        *noted = absences;
    }

    fn raft(&self) -> Option<Raft> {
        self.raft.lock().clone()
    }

    fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// Waits for an election that is likely under way, which is quicker than a client's retries.
    async fn settled_standing(&self) -> Standing {
        if let Standing::Leaderless { since } = self.standing() {
            let mut standing = self.standing.subscribe();
            let settled = standing.wait_for(|it| !matches!(it, Standing::Leaderless { .. }));
            drop(timeout(self.config.patience().saturating_sub(since.elapsed()), settled).await);
        }
        self.standing()
    }

    pub async fn decide<T>(
        &self,
        decision: impl FnOnce(&mut Cluster, Instant) -> T,
    ) -> Result<T, NotLeader> {
        if let Standing::Leads(reign) = self.settled_standing().await
            && let Ok(outcome) = reign.decide(decision).await
        {
            return Ok(outcome);
        }
        Err(self.redirect())
    }

    /// Has the leader run it, wherever that is, and tries for as long as `patience`.
    pub async fn run_errand(
        &self,
        errand: &Errand,
        patience: Duration,
    ) -> Result<Outcome, NotLeader> {
        let request =
            Request::Errand { group: self.log.read(|it| it.group), errand: errand.clone() };
        let tries = async {
            loop {
                let outcome = match self.standing() {
                    Standing::Leads(reign) => {
                        reign.decide(|it, now| errand.run(it, now)).await.ok()
                    }
                    Standing::Follows(leader) => Peer::new(self, &leader).ask(&request).await.ok(),
                    Standing::Leaderless { .. } => None,
                };
                match outcome {
                    Some(outcome) => return outcome,
                    None => sleep(self.config.heartbeat_interval()).await,
                }
            }
        };
        timeout(patience, tries).await.map_err(|_| self.redirect())
    }

    fn redirect(&self) -> NotLeader {
        let own = &self.config.own.name;
        match self.standing() {
            Standing::Follows(leader) => NotLeader {
                cause: format!("master {own} follows master {}", leader.name),
                leader: Some(leader.addresses()),
            },
            _ => NotLeader { cause: self.why_leaderless(), leader: None },
        }
    }

    fn why_leaderless(&self) -> String {
        let (own, all) = (&self.config.own.name, self.config.seats.len());
        let need = match self.log.fault() {
            Some(fault) => fault.to_string(),
            None if !self.log.read(|it| it.has_begun()) => {
                format!(
                    "it is new, and waits for a leader or for all {all} masters to be new and up"
                )
            }
            None if self.raft().is_some_and(|it| it.is_leader()) && !self.replica.has_state() => {
                "it is elected, but cannot read each member's journal; see its log".to_owned()
            }
            None => format!("a leader needs {} of the {all} masters, with their logs", all / 2 + 1),
        };
        let causes = [&[need], &self.absences.lock()[..]].concat();
        format!("master {own} knows no leader: {}", causes.join("; "))
    }

    /// The leader's view has the heartbeats. Any other's has what the log says.
    pub fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        match self.standing() {
            Standing::Leads(reign) => read(&reign.cluster.lock()),
            _ => self.replica.read(read),
        }
    }

    /// Needs no leader, so that running shuffles go on without one.
    pub fn committed_secret(&self, application: &str) -> Option<String> {
        self.replica.read(|cluster| cluster.secret(application).map(str::to_owned))
    }

    pub fn fault(&self) -> Option<JournalError> {
        self.log.fault()
    }

    pub fn status(&self) -> GroupStatus {
        let own = &self.config.own;
        let leader = match self.standing() {
            Standing::Leads(_) => Some(own.clone()),
            Standing::Follows(leader) => Some(leader),
            Standing::Leaderless { .. } => None,
        };
        let members = self.raft().map(|it| it.metrics().borrow_watched().membership_config.clone());
        let members = members.unwrap_or_default();
        let (id, group) = self.log.read(|it| (it.id, it.group));
        let problem = match leader {
            None => Some(self.why_leaderless()),
            Some(_) if members.voter_ids().any(|voter| voter == id) => None,
            Some(_) => Some(format!("master {} still copies the group's state", own.name)),
        };
        let voters = members.voter_ids().filter_map(|id| members.get_node(&id));
        let mut voters = Vec::from_iter(voters.map(|seat| self.config.current(seat).clone()));
        voters.sort_by(|a, b| a.name.cmp(&b.name));
        GroupStatus {
            id: group.map(|it| format!("{it:016x}")),
            name: own.name.clone(),
            leader,
            members: voters,
            absences: self.absences.lock().clone(),
            problem,
        }
    }

    /// Whether a rolling restart may go on to the next member. One that no leader takes in must not
    /// hold that up, since the others may need the restart to learn of it.
    pub fn is_left_out(&self) -> bool {
        let has_waited = matches!(self.standing(), Standing::Leaderless { since } if since.elapsed() > JOIN_TIMEOUT);
        has_waited && !self.log.read(|it| it.has_begun())
    }

    /// Spares clients the wait for an election.
    pub async fn hand_over(&self) {
        let Some(raft) = self.raft().filter(Raft::is_leader) else { return };
        let metrics = raft.metrics().borrow_watched().clone();
        let heard = metrics.heartbeat.unwrap_or_default();
        let others = raft.voter_ids().filter(|id| *id != metrics.id);
        let Some(heir) = others.max_by_key(|id| heard.get(id).copied().flatten()) else { return };
        let mut standing = self.standing.subscribe();
        let handed_over = async {
            drop(raft.trigger().transfer_leader(heir).await);
            drop(standing.wait_for(|it| matches!(it, Standing::Follows(_))).await);
        };
        drop(timeout(self.config.patience(), handed_over).await);
    }

    pub async fn stop(&self) {
        self.stand(Standing::Leaderless { since: Instant::now() });
        let raft = self.raft.lock().take();
        if let Some(raft) = raft {
            drop(timeout(self.config.patience(), raft.shutdown()).await);
        }
    }
}

/// Returns when this master no longer leads.
async fn lapse(raft: &Raft) {
    let mut metrics = raft.metrics();
    while raft.as_leader().is_ok() && metrics.changed().await.is_ok() {}
}
