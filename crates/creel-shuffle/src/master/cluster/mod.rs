//! The master's decisions. A message and the time go in; a reply and changes for the journal come out.

mod applications;
mod from_applications;
mod from_operators;
mod from_workers;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_model::Events;
use creel_model::events::master::MasterEvent;
use creel_wire::celeborn::control::WorkerAddress;
use fastrand::Rng;

pub use self::applications::Application;
use super::estimate::Estimate;
use super::journal::{Change, Recovered};
use super::quota::Accounts;
use super::workers::{self, Exclusion, Worker, Workers};
use super::{DiskSummary, MasterConfig, MasterStatus, Member, Roster, WorkerSummary};

pub(super) const TICK: Duration = Duration::from_secs(1);
/// Ticks further apart than this mean that the master itself was frozen, and heard nobody.
const MAX_TICK_GAP: Duration = Duration::from_secs(10);
const MAX_UNREGISTERED: usize = 1024;

/// For a while after a start without a complete journal, the master trusts what workers hold.
/// This is itself journalled, or a second restart would end it before all of them were heard.
struct Amnesia {
    until: Instant,
    /// The workers whose shuffles it has taken over.
    surveyed: HashSet<WorkerAddress>,
    /// The workers that it has seen leave.
    departed: HashSet<WorkerAddress>,
}

pub(super) struct Cluster {
    config: MasterConfig,
    workers: Workers,
    /// The workers that left most recently and have not come back, for operators to see.
    lost: VecDeque<(WorkerAddress, Instant)>,
    /// By an operator, whether they are registered or not.
    excluded: BTreeSet<WorkerAddress>,
    applications: HashMap<String, Application>,
    estimate: Estimate,
    accounts: Accounts,
    accounts_due: Instant,
    /// Applications that are told to stop, with the reason.
    interrupted: HashMap<String, String>,
    amnesia: Option<Amnesia>,
    /// The shuffles that were unregistered last. Workers that have yet to hear of that still hold them,
    /// and must not bring them back during an amnesia.
    unregistered: VecDeque<(String, i32)>,
    unsaved: Vec<Change>,
    last_tick: Instant,
    last_worker_heartbeat: Instant,
    events: Events,
    rng: Rng,
}

impl Cluster {
    pub fn new(
        config: MasterConfig,
        recovered: Recovered,
        events: Events,
        rng: Rng,
        now: Instant,
    ) -> Self {
        let mut cluster = Self {
            workers: Workers::new(),
            lost: VecDeque::new(),
            excluded: BTreeSet::new(),
            applications: HashMap::new(),
            estimate: Estimate::new(config.estimate, now),
            accounts: Accounts::default(),
            accounts_due: now,
            interrupted: HashMap::new(),
            amnesia: None,
            unregistered: VecDeque::new(),
            unsaved: Vec::new(),
            last_tick: now,
            last_worker_heartbeat: now,
            config,
            events,
            rng,
        };
        recovered.changes.iter().for_each(|change| cluster.apply(change, now));
        if !recovered.complete {
            cluster.apply(&Change::AmnesiaBegan, now);
        }
        // The patterns may have changed since these workers registered.
        cluster.workers.retain(|worker, _| cluster.config.check_host(&worker.host).is_ok());
        cluster
    }

    /// What must be synced before the last reply is sent.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.unsaved)
    }

    /// Changes that rebuild all that is remembered.
    pub fn snapshot(&self) -> Vec<Change> {
        let workers = self.workers.iter().map(|(address, worker)| {
            workers::joined(address, &worker.rack, worker.disks.iter().map(|disk| &disk.info))
        });
        let amnesia = self.amnesia.iter().flat_map(|amnesia| {
            let surveyed = amnesia.surveyed.iter().map(WorkerAddress::to_string);
            iter::once(Change::AmnesiaBegan)
                .chain(surveyed.map(|worker| Change::WorkerSurveyed { worker }))
        });
        let applications = self.applications.iter().flat_map(|(id, it)| it.snapshot(id));
        let orders = self.workers.iter().filter_map(|(address, worker)| {
            Some(Change::WorkerOrdered {
                worker: address.to_string(),
                order: Some(worker.order?.0),
            })
        });
        let excluded = (self.excluded.iter()).map(|address| Change::WorkerExcluded {
            worker: address.to_string(),
            is_excluded: true,
        });
        let unregistered = self.unregistered.iter().map(|(application, shuffle)| {
            Change::ShufflesRemoved { application: application.clone(), shuffles: vec![*shuffle] }
        });
        // Before the applications, which may have registered such a shuffle again.
        let shuffles = unregistered.chain(applications);
        workers.chain(orders).chain(excluded).chain(shuffles).chain(amnesia).collect()
    }

    /// To be called once each [`TICK`].
    pub fn handle_tick(&mut self, now: Instant) {
        let was_frozen = now.duration_since(self.last_tick) > MAX_TICK_GAP;
        if was_frozen {
            self.workers.values_mut().for_each(|worker| worker.last_heard = now);
        }
        // A master that hears no worker may be cut off, and would have live shuffles deleted.
        if was_frozen || now - self.last_worker_heartbeat > self.config.worker_timeout {
            self.applications.values_mut().for_each(|application| application.last_heard = now);
        }
        self.last_tick = now;
        // A master may be started long before the workers are sent to it.
        if self.amnesia.as_ref().is_some_and(|amnesia| amnesia.surveyed.is_empty()) {
            self.apply(&Change::AmnesiaBegan, now);
        }
        if self.amnesia.as_ref().is_some_and(|amnesia| now >= amnesia.until) {
            self.record(Change::AmnesiaEnded, now);
        }
        self.expire_workers(now);
        self.expire_applications(now);
        self.announce_exclusions();
        self.estimate.handle_time(now);
        if now >= self.accounts_due {
            self.accounts_due = now + self.config.quota.interval;
            self.settle_accounts();
        }
    }

    pub fn status(&self) -> MasterStatus {
        let workers = self.workers.iter().zip(self.exclusions());
        let workers = workers.map(|((address, worker), exclusion)| WorkerSummary {
            address: address.to_string(),
            rack: worker.rack.clone(),
            state: format!("{:?}", worker.state),
            order: worker.order.map(|(order, _)| order),
            excluded: exclusion.map(|exclusion| exclusion.to_string()),
            disks: worker.disks.iter().map(DiskSummary::of).collect(),
        });
        MasterStatus {
            applications: self.applications.len(),
            shuffles: self.applications.values().map(|it| it.shuffles.len()).sum(),
            estimated_partition_bytes: self.estimate.partition_bytes(),
            workers: workers.collect(),
            group: None,
        }
    }

    pub fn roster(&self) -> Roster {
        let workers = self.workers.iter().zip(self.exclusions());
        let workers = workers.map(|((address, worker), exclusion)| Member {
            address: WorkerAddress::clone(address),
            worker: worker.clone(),
            is_unfit: exclusion
                .is_some_and(|why| ![Exclusion::Leaving, Exclusion::ByOperator].contains(&why)),
        });
        let lost = self.lost.clone().into();
        let excluded = self.excluded.clone();
        Roster {
            workers: workers.collect(),
            lost,
            excluded,
            applications: self.applications.clone(),
        }
    }

    fn record(&mut self, change: Change, now: Instant) {
        self.apply(&change, now);
        self.unsaved.push(change);
    }

    pub fn apply(&mut self, change: &Change, now: Instant) {
        match change {
            Change::SecretSet { application, secret } => {
                self.touch(application, now).secret = Some(secret.clone())
            }
            Change::InterruptsAccepted { application } => {
                self.touch(application, now).accepts_interrupts = true
            }
            Change::ShufflesAdded { application, shuffles } => {
                self.touch(application, now).shuffles.extend(shuffles)
            }
            Change::ShufflesRemoved { application, shuffles } => {
                let last = shuffles.iter().rev().take(MAX_UNREGISTERED).rev();
                self.unregistered.extend(last.map(|shuffle| (application.clone(), *shuffle)));
                self.unregistered.drain(..self.unregistered.len().saturating_sub(MAX_UNREGISTERED));
                if let Some(application) = self.applications.get_mut(application) {
                    for shuffle in shuffles {
                        application.shuffles.remove(shuffle);
                    }
                }
            }
            Change::ApplicationEnded { application } => {
                self.applications.remove(application);
                self.interrupted.remove(application);
            }
            Change::WorkerJoined { worker, rack, disks } => {
                let joined = worker
                    .parse()
                    .map(|address| (Arc::new(address), Worker::new(rack.clone(), disks, now)));
                self.workers.extend(joined);
            }
            Change::AmnesiaBegan => {
                let until = now + self.config.application_timeout.max(self.config.worker_timeout);
                self.amnesia =
                    Some(Amnesia { until, surveyed: HashSet::new(), departed: HashSet::new() });
            }
            Change::WorkerSurveyed { worker } => {
                if let Some(amnesia) = &mut self.amnesia {
                    amnesia.surveyed.extend(worker.parse());
                }
            }
            Change::AmnesiaEnded => self.amnesia = None,
            Change::WorkerExcluded { worker, is_excluded: true } => {
                self.excluded.extend(worker.parse::<WorkerAddress>())
            }
            Change::WorkerExcluded { worker, .. } => {
                self.excluded.retain(|it| it.to_string() != *worker)
            }
            Change::WorkerOrdered { worker, order } => {
                let address = worker.parse::<WorkerAddress>().ok();
                if let Some(worker) = address.and_then(|it| self.workers.get_mut(&it)) {
                    worker.order = order.map(|order| (order, now));
                }
            }
            Change::WorkerLeft { worker } => {
                if let Ok(address) = worker.parse::<WorkerAddress>() {
                    self.workers.remove(&address);
                }
            }
        }
    }

    fn exclusions(&self) -> Vec<Option<Exclusion>> {
        workers::exclusions(&self.workers, &self.excluded, self.config.exclusion)
    }

    fn announce_exclusions(&mut self) {
        for (exclusion, (address, worker)) in self.exclusions().into_iter().zip(&mut self.workers) {
            if std::mem::replace(&mut worker.announced, exclusion) != exclusion {
                let worker = address.to_string();
                self.events.emit(match exclusion {
                    Some(exclusion) => {
                        MasterEvent::WorkerExcluded { worker, reason: exclusion.to_string() }
                    }
                    None => MasterEvent::WorkerReadmitted { worker },
                });
            }
        }
    }

    fn expire_workers(&mut self, now: Instant) {
        let timeout = self.config.worker_timeout;
        let silent = self.workers.iter().filter(|(_, it)| now - it.last_heard > timeout);
        for address in silent.map(|(address, _)| address.clone()).collect::<Vec<_>>() {
            self.remove_worker(&address, &format!("it sent no heartbeat for {timeout:?}"), now);
        }
    }

    fn expire_applications(&mut self, now: Instant) {
        let timeout = self.config.application_timeout;
        let silent = self.applications.iter().filter(|(_, it)| now - it.last_heard > timeout);
        let silent: Vec<_> =
            silent.map(|(id, application)| (id.clone(), application.shuffles.len())).collect();
        for (application, shuffles) in silent {
            self.events.emit(MasterEvent::ApplicationExpired {
                application: application.clone(),
                shuffles,
            });
            self.record(Change::ApplicationEnded { application }, now);
        }
    }

    fn settle_accounts(&mut self) {
        self.accounts = Accounts::sum(self.workers.values().flat_map(|worker| &worker.usage));
        if !self.config.quota.interrupts {
            return;
        }
        let before: HashSet<_> = self.interrupted.keys().cloned().collect();
        let accepts = |id: &str| self.applications.get(id).is_some_and(|it| it.accepts_interrupts);
        self.accounts.interrupt(&self.config.rulebook.get(), accepts, &mut self.interrupted);
        for (application, reason) in self.interrupted.iter().filter(|(id, _)| !before.contains(*id))
        {
            self.events.emit(MasterEvent::ApplicationInterrupted {
                application: application.clone(),
                reason: reason.clone(),
            });
        }
    }
}
