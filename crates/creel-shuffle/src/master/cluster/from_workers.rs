//! The master's answers to workers.

use std::time::Instant;

use creel_model::events::master::MasterEvent;
use creel_wire::celeborn::control::{
    DiskInfo, WorkerAddress, WorkerEvent, WorkerHeartbeat, WorkerHeartbeatResponse, WorkerState,
};
use creel_wire::celeborn::data::ShuffleKey;

use super::Cluster;
use crate::master::errands::Order;
use crate::master::journal::Change;
use crate::master::rejection::Rejection;
use crate::master::workers::{self, MAX_DISKS, MAX_WORKERS};

const MAX_LOST: usize = 1000;

impl Cluster {
    /// Registering again clears every earlier mark against the worker.
    pub fn register_worker(
        &mut self,
        address: &WorkerAddress,
        rack: String,
        disks: &[DiskInfo],
        now: Instant,
    ) -> Result<(), Rejection> {
        self.config.check_host(&address.host)?;
        if self.workers.len() >= MAX_WORKERS && !self.workers.contains_key(address) {
            return Err(Rejection::TooManyWorkers(MAX_WORKERS));
        }
        if disks.len() > MAX_DISKS {
            return Err(Rejection::TooManyDisks { limit: MAX_DISKS, asked: disks.len() });
        }
        self.record(workers::joined(address, &rack, disks.iter()), now);
        self.lost.retain(|(lost, _)| lost != address);
        self.events.emit(MasterEvent::WorkerJoined { worker: address.to_string(), rack });
        Ok(())
    }

    pub fn worker_heartbeat(
        &mut self,
        address: &WorkerAddress,
        heartbeat: WorkerHeartbeat,
        now: Instant,
    ) -> WorkerHeartbeatResponse {
        self.last_worker_heartbeat = now;
        if self.is_first_word_since_amnesia(address) {
            self.adopt(address, &heartbeat.shuffle_keys, now);
        }
        let mut expired_shuffle_keys = heartbeat.shuffle_keys;
        expired_shuffle_keys.retain(|key| !key.parse().is_ok_and(|key| self.has_shuffle(&key)));
        let worker = self.workers.get_mut(address);
        let registered = worker.is_some();
        if let Some(worker) = worker {
            worker.last_heard = now;
            worker.update_disks(heartbeat.disks, now);
            worker.usage = heartbeat.usage;
            worker.overloaded = heartbeat.high_workload;
            worker.leaving |= heartbeat.status.state != WorkerState::Normal as i32;
            worker.state = heartbeat.status.state();
        }
        let event = self.pending_order(address, now).map_or(WorkerEvent::None, Into::into);
        WorkerHeartbeatResponse { expired_shuffle_keys, registered, event: event.into() }
    }

    /// An order to stop stands until the worker leaves or registers again.
    fn pending_order(&mut self, address: &WorkerAddress, now: Instant) -> Option<Order> {
        let worker = self.workers.get_mut(address)?;
        match (worker.order?.0, worker.state) {
            (Order::Recommission, WorkerState::Normal) => worker.leaving = false,
            (Order::DecommissionThenIdle, WorkerState::Idle) => {}
            (order, _) => return Some(order),
        }
        self.record(Change::WorkerOrdered { worker: address.to_string(), order: None }, now);
        None
    }

    pub fn mark_leaving(&mut self, address: &WorkerAddress) {
        if let Some(worker) = self.workers.get_mut(address) {
            worker.leaving = true;
        }
    }

    pub fn remove_worker(&mut self, address: &WorkerAddress, reason: &str, now: Instant) {
        if self.workers.contains_key(address) {
            let worker = address.to_string();
            self.record(Change::WorkerLeft { worker: worker.clone() }, now);
            self.events.emit(MasterEvent::WorkerLost { worker, reason: reason.to_owned() });
            self.lost.push_front((address.clone(), now));
            self.lost.truncate(MAX_LOST);
            if let Some(amnesia) = &mut self.amnesia {
                amnesia.departed.insert(address.clone());
            }
        }
    }

    fn is_first_word_since_amnesia(&self, address: &WorkerAddress) -> bool {
        self.amnesia.as_ref().is_some_and(|amnesia| {
            amnesia.surveyed.len() < MAX_WORKERS && !amnesia.surveyed.contains(address)
        })
    }

    /// Adopted shuffles end as all do: when unregistered, or when their application falls silent.
    fn adopt(&mut self, worker: &WorkerAddress, keys: &[String], now: Instant) {
        let mut shuffles = 0;
        for key in keys.iter().filter_map(|key| key.parse::<ShuffleKey>().ok()) {
            let (application, id) = (key.application(), key.shuffle().cast_signed());
            let is_known = self.has_shuffle(&key)
                || self.unregistered.iter().any(|it| it.1 == id && it.0 == application);
            if !is_known && self.add_shuffles(application, vec![id], now).is_ok() {
                shuffles += 1;
            }
        }
        self.record(Change::WorkerSurveyed { worker: worker.to_string() }, now);
        if shuffles > 0 {
            self.events.emit(MasterEvent::ShufflesAdopted { worker: worker.to_string(), shuffles });
        }
    }
}
