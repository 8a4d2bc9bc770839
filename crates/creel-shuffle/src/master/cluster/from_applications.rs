//! The master's answers to applications, whose `LifecycleManager` asks.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use creel_model::events::master::MasterEvent;
use creel_model::settings::keys::master as keys;
use creel_wire::celeborn::control::{
    ApplicationHeartbeat, ApplicationHeartbeatResponse, CheckQuotaResponse, ControlError,
    RegisterApplicationInfo, RequestSlots, RequestSlotsResponse, Status, UserIdentifier,
    WorkerInfo,
};
use creel_wire::celeborn::data::ShuffleKey;
use subtle::ConstantTimeEq;

use super::Cluster;
use super::applications::Origin;
use crate::master::journal::Change;
use crate::master::rejection::Rejection;
use crate::master::slots::{self, Allocation};
use crate::master::workers::Exclusion;

const MAX_SECRET_BYTES: usize = 4096;

impl Cluster {
    /// Whoever comes first owns the id. The same secret may come again, as after a lost reply.
    pub fn register_secret(
        &mut self,
        application: &str,
        secret: &str,
        now: Instant,
    ) -> Result<(), Rejection> {
        if secret.is_empty() || secret.len() > MAX_SECRET_BYTES {
            return Err(Rejection::SecretLength(MAX_SECRET_BYTES));
        }
        let known = self.secret(application);
        if known.is_some_and(|known| known.as_bytes().ct_ne(secret.as_bytes()).into()) {
            return Err(Rejection::OtherSecret);
        }
        self.check_room(application, &[])?;
        self.record(
            Change::SecretSet { application: application.into(), secret: secret.into() },
            now,
        );
        Ok(())
    }

    pub fn secret(&self, application: &str) -> Option<&str> {
        self.applications.get(application)?.secret.as_deref()
    }

    pub fn register_info(
        &mut self,
        info: RegisterApplicationInfo,
        now: Instant,
    ) -> Result<(), Rejection> {
        let accepts = info.extra_info.get(keys::QUOTA_INTERRUPTS.key());
        if accepts.is_some_and(|accepts| accepts.eq_ignore_ascii_case("true")) {
            self.check_room(&info.application_id, &[])?;
            self.record(Change::InterruptsAccepted { application: info.application_id }, now);
        }
        Ok(())
    }

    /// An error is for a request that no retry can help.
    pub fn request_slots(
        &mut self,
        request: &RequestSlots,
        now: Instant,
    ) -> Result<RequestSlotsResponse, Rejection> {
        let shuffle = format!("{}-{}", request.application_id, request.shuffle_id);
        if !request.packed {
            return Err(ControlError::ClientTooOld.into());
        }
        if let Err(refusal) = self.config.admission.check(&request.application_id) {
            self.events.emit(MasterEvent::SlotsRefused { shuffle, reason: refusal.to_string() });
            return Err(refusal.into());
        }
        slots::check(request)?;
        let rulebook = self.config.rulebook.get();
        let has_tags = rulebook.tag_filter(&request.user, &request.tags)?;
        self.check_room(&request.application_id, &[request.shuffle_id])?;

        let shunned: HashSet<_> =
            request.excluded_workers.iter().filter_map(|worker| worker.address().ok()).collect();
        let registered = self.workers.len();
        let all = self.exclusions().into_iter().zip(&mut self.workers);
        let fit = all.filter_map(|(exclusion, worker)| exclusion.is_none().then_some(worker));
        let candidates: Vec<_> = fit
            .filter(|(address, _)| !shunned.contains(&***address) && has_tags(address))
            .collect();
        let available = candidates.len();
        let partition_bytes = self.estimate.partition_bytes();
        let rules = self.config.slots;
        let allocation = Allocation { request, rules, partition_bytes, rng: &mut self.rng, now };
        let Some(offer) = allocation.offer(candidates) else {
            let reason = format!(
                "only {available} of {registered} workers are available, and each copy needs its own"
            );
            self.events.emit(MasterEvent::SlotsRefused { shuffle, reason });
            let status =
                if available == 0 { Status::WorkerExcluded } else { Status::SlotNotAvailable };
            return Ok(RequestSlotsResponse { status: status.into(), workers: BTreeMap::new() });
        };

        self.add_shuffles(&request.application_id, vec![request.shuffle_id], now)?;
        self.touch(&request.application_id, now).origin = Origin::of(request);
        if offer.racks_ignored {
            self.events.emit(MasterEvent::RacksIgnored { shuffle: shuffle.clone() });
        }
        self.events.emit(MasterEvent::SlotsOffered {
            shuffle,
            partitions: request.partitions.len(),
            workers: offer.workers_used,
        });
        Ok(RequestSlotsResponse { status: Status::Success.into(), workers: offer.workers })
    }

    /// Records even shuffles that it knows, since the sync of their first record may have failed.
    pub fn add_shuffles(
        &mut self,
        application: &str,
        shuffles: Vec<i32>,
        now: Instant,
    ) -> Result<(), Rejection> {
        self.check_room(application, &shuffles)?;
        self.record(Change::ShufflesAdded { application: application.to_owned(), shuffles }, now);
        Ok(())
    }

    pub fn remove_shuffles(&mut self, application: String, shuffles: Vec<i32>, now: Instant) {
        // A name that no shuffle can have is not worth remembering, and may be of any length.
        if ShuffleKey::new(&application, 0).is_ok() {
            self.record(Change::ShufflesRemoved { application, shuffles }, now);
        }
    }

    pub fn end_application(&mut self, application: String, now: Instant) {
        self.record(Change::ApplicationEnded { application }, now);
    }

    pub fn application_heartbeat(
        &mut self,
        heartbeat: ApplicationHeartbeat,
        now: Instant,
    ) -> ApplicationHeartbeatResponse {
        self.estimate.handle_written(heartbeat.total_written, heartbeat.file_count);
        let mut reply = ApplicationHeartbeatResponse {
            quota: verdict(self.interrupted.get(&heartbeat.application_id).cloned()),
            ..ApplicationHeartbeatResponse::default()
        };
        if let Some(application) = self.applications.get_mut(&heartbeat.application_id) {
            application.last_heard = now;
            reply.registered_shuffles.extend(&application.shuffles);
        }
        for (address, exclusion) in self.workers.keys().zip(self.exclusions()) {
            match exclusion {
                Some(Exclusion::Leaving) => reply.stopping_workers.push((&**address).into()),
                Some(_) => reply.excluded_workers.push((&**address).into()),
                None => {}
            }
        }
        reply.unknown_workers = heartbeat.workers_to_check;
        reply.unknown_workers.retain(|worker| self.is_gone(worker));
        reply
    }

    pub fn check_quota(&self, user: &UserIdentifier) -> CheckQuotaResponse {
        verdict(self.accounts.objection(user, &self.config.rulebook.get()))
    }

    pub fn has_available_workers(&self) -> bool {
        self.exclusions().contains(&None)
    }

    /// An application gives up what it stored on such a worker, so a master that may simply have
    /// forgotten the worker does not say so.
    fn is_gone(&self, worker: &WorkerInfo) -> bool {
        worker.address().is_ok_and(|address| {
            let forgotten =
                self.amnesia.as_ref().is_some_and(|amnesia| !amnesia.departed.contains(&address));
            !self.workers.contains_key(&address) && !forgotten
        })
    }
}

fn verdict(objection: Option<String>) -> CheckQuotaResponse {
    CheckQuotaResponse { available: objection.is_none(), reason: objection.unwrap_or_default() }
}
