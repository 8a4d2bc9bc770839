//! The master's answers to operators.

use std::collections::BTreeSet;
use std::time::Instant;

use creel_model::events::master::MasterEvent;
use creel_wire::celeborn::control::{WorkerAddress, WorkerState};

use super::Cluster;
use crate::master::errands::{Control, Order};
use crate::master::journal::Change;
use crate::master::rejection::Rejection;
use crate::master::workers::{MAX_WORKERS, is_named};

impl Cluster {
    /// Returns the workers or applications that it concerns. A refusal changes nothing.
    pub fn control(&mut self, control: &Control, now: Instant) -> Result<Vec<String>, Rejection> {
        let registered = || self.workers.keys().map(|address| &**address);
        let (changes, subjects): (Vec<_>, Vec<_>) = match control {
            Control::Exclude { add, remove } => {
                // A worker may be excluded while it is down.
                let whole = Vec::from_iter(add.iter().flat_map(|name| name.parse()));
                let added = find(add, registered().chain(&whole))?;
                let removed = find(remove, registered().chain(&self.excluded))?;
                if self.excluded.len() + added.len() > MAX_WORKERS {
                    return Err(Rejection::TooManyWorkers(MAX_WORKERS));
                }
                let all = added.into_iter().map(|it| (it, true));
                (all.chain(removed.into_iter().map(|it| (it, false))))
                    .map(|(worker, is_excluded)| {
                        (Change::WorkerExcluded { worker: worker.clone(), is_excluded }, worker)
                    })
                    .unzip()
            }
            Control::Order { order, workers } => {
                let workers = find(workers, registered())?;
                if *order == Some(Order::Recommission) {
                    self.require_recallable(&workers)?;
                }
                let change = |worker| Change::WorkerOrdered { worker, order: *order };
                workers.into_iter().map(|worker| (change(worker.clone()), worker)).unzip()
            }
            Control::ForgetLost { workers } => {
                self.lost.retain(|(lost, _)| !workers.iter().any(|name| is_named(lost, name)));
                (Vec::new(), workers.clone())
            }
            Control::EndApplications { applications } => {
                let unknown = applications.iter().find(|id| !self.applications.contains_key(*id));
                unknown.map_or(Ok(()), |id| Err(Rejection::Unregistered(id.clone())))?;
                let end = |id: &String| Change::ApplicationEnded { application: id.clone() };
                (applications.iter().map(end).collect(), applications.clone())
            }
        };
        changes.into_iter().for_each(|change| self.record(change, now));
        let (request, listed) = (describe(control), subjects.join(", "));
        self.events.emit(MasterEvent::OperatorAsked { request, subjects: listed });
        Ok(subjects)
    }

    fn require_recallable(&self, workers: &BTreeSet<String>) -> Result<(), Rejection> {
        use WorkerState::{Exit, InDecommission, InExit, InGraceful};
        let stopping = self
            .workers
            .iter()
            .filter(|(_, it)| matches!(it.state, InDecommission | InGraceful | InExit | Exit));
        let mut stopping = stopping.map(|(address, _)| address.to_string());
        stopping.find(|it| workers.contains(it)).map_or(Ok(()), |it| Err(Rejection::Stopping(it)))
    }
}

fn find<'a>(
    names: &[String],
    known: impl Iterator<Item = &'a WorkerAddress> + Clone,
) -> Result<BTreeSet<String>, Rejection> {
    let mut found = BTreeSet::new();
    for name in names {
        let mut named = known.clone().filter(|address| is_named(address, name)).peekable();
        named.peek().ok_or_else(|| Rejection::UnknownWorker(name.clone()))?;
        found.extend(named.map(WorkerAddress::to_string));
    }
    Ok(found)
}

fn describe(control: &Control) -> String {
    match control {
        Control::Exclude { remove, .. } if remove.is_empty() => "an exclusion".into(),
        Control::Exclude { .. } => "a change of exclusions".into(),
        Control::Order { order: Some(order), .. } => format!("the order {order:?}"),
        Control::Order { order: None, .. } => "the end of an order".into(),
        Control::ForgetLost { .. } => "the end of a record as lost".into(),
        Control::EndApplications { .. } => "the deletion of all shuffles".into(),
    }
}
