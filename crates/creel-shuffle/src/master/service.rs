//! Decodes and authorises requests, and has them decided.

use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_net::{Identity, Quota};
use creel_wire::celeborn::control::*;
use creel_wire::celeborn::data::RpcBody;
use serde::de::DeserializeOwned;

use super::alone::Alone;
use super::cluster::Cluster;
use super::errands::Errand;
use super::group::Group;
use super::rejection::Rejection;
use crate::control::{
    ControlRefusal, DEFAULT_RACK, Endpoint, Rights, SecretError, SecretFuture, Secrets, Topology,
};

/// A client whose registration fails does not try again, and waits 30 s for it.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(15);
/// Less than a worker waits for a secret.
const PATIENCE: Duration = Duration::from_secs(4);

/// Who decides, and keeps what was decided.
pub(super) enum Authority {
    Alone(Box<Alone>),
    Group(Arc<Group>),
}

pub(super) struct Service {
    pub authority: Authority,
    pub topology: Topology,
}

impl Service {
    pub async fn run(self: Arc<Self>) {
        match &self.authority {
            Authority::Alone(alone) => alone.keep_time().await,
            Authority::Group(group) => group.clone().run().await,
        }
    }

    /// For display only, since it may be stale.
    pub fn read<T>(&self, read: impl FnOnce(&Cluster) -> T) -> T {
        match &self.authority {
            Authority::Alone(alone) => read(&alone.cluster.lock()),
            Authority::Group(group) => group.read(read),
        }
    }

    async fn decide<T>(
        &self,
        decision: impl FnOnce(&mut Cluster, Instant) -> T,
    ) -> Result<T, ControlRefusal> {
        match &self.authority {
            Authority::Alone(alone) => alone.decide(decision).await,
            Authority::Group(group) => Ok(group.decide(decision).await?),
        }
    }

    pub async fn run_errand<T: DeserializeOwned>(
        &self,
        errand: Errand,
    ) -> Result<T, ControlRefusal> {
        let outcome = match &self.authority {
            Authority::Alone(alone) => alone.decide(|it, now| errand.run(it, now)).await?,
            Authority::Group(group) => {
                let is_registration = matches!(errand, Errand::RegisterSecret { .. });
                let patience = if is_registration { REGISTRATION_PATIENCE } else { PATIENCE };
                group.run_errand(&errand, patience).await?
            }
        };
        serde_json::from_value(outcome.map_err(ControlRefusal::failed)?)
            .map_err(ControlRefusal::failed)
    }

    async fn secret(&self, application: &str) -> Result<String, ControlRefusal> {
        if let Authority::Group(group) = &self.authority
            && let Some(secret) = group.committed_secret(application)
        {
            return Ok(secret);
        }
        self.run_errand(Errand::LookUpSecret { application: application.to_owned() }).await
    }

    async fn try_decide<T>(
        &self,
        decision: impl FnOnce(&mut Cluster, Instant) -> Result<T, Rejection>,
    ) -> Result<T, ControlRefusal> {
        self.decide(decision).await?.map_err(ControlRefusal::failed)
    }

    async fn answer_worker(&self, body: RpcBody) -> Result<RpcBody, ControlRefusal> {
        Ok(match body.message_type {
            RegisterWorker::TYPE => {
                self.register_worker(RegisterWorker::from_body(body)?).await?.to_body()
            }
            WorkerHeartbeat::TYPE => {
                let heartbeat = WorkerHeartbeat::from_body(body)?;
                let address = heartbeat.address()?;
                self.decide(|cluster, now| cluster.worker_heartbeat(&address, heartbeat, now))
                    .await?
                    .to_body()
            }
            ReportShutdown::TYPE => {
                self.mark_leaving(&ReportShutdown::from_body(body)?.workers).await?
            }
            ReportDecommission::TYPE => {
                self.mark_leaving(&ReportDecommission::from_body(body)?.workers).await?
            }
            WorkerLost::TYPE => {
                let address = WorkerLost::from_body(body)?.address()?;
                self.decide(|cluster, now| cluster.remove_worker(&address, "it left", now)).await?;
                WorkerLostResponse { success: true }.to_body()
            }
            ApplicationSecretRequest::TYPE => {
                let ApplicationSecretRequest { application_id } = Numbered::from_body(body)?;
                let secret = self.secret(&application_id).await?;
                ApplicationSecret { application_id, secret }.to_body()
            }
            other => return Err(ControlRefusal::Unsupported(other)),
        })
    }

    async fn register_worker(
        &self,
        request: RegisterWorker,
    ) -> Result<RegisterWorkerResponse, ControlRefusal> {
        let address = request.address()?;
        let rack = match request.rack.as_str() {
            "" | DEFAULT_RACK => self.topology.rack_of(&address.host).await,
            _ => request.rack,
        };
        let outcome = self
            .decide(|cluster, now| cluster.register_worker(&address, rack, &request.disks, now))
            .await?;
        Ok(RegisterWorkerResponse {
            success: outcome.is_ok(),
            message: outcome.err().map(|it| it.to_string()).unwrap_or_default(),
        })
    }

    async fn mark_leaving(&self, workers: &[WorkerInfo]) -> Result<RpcBody, ControlRefusal> {
        for worker in workers {
            let address = worker.address()?;
            self.decide(|cluster, _| cluster.mark_leaving(&address)).await?;
        }
        Ok(Acknowledgement {}.to_body())
    }
}

impl Endpoint for Service {
    const CONNECTIONS: Quota = Quota::ShuffleMaster;

    async fn answer(&self, caller: Identity, body: RpcBody) -> Result<RpcBody, ControlRefusal> {
        let status = Status::Success.into();
        Ok(match body.message_type {
            RequestSlots::TYPE => {
                let request = RequestSlots::from_body(body)?;
                caller.must_be(&request.application_id)?;
                self.try_decide(|cluster, now| cluster.request_slots(&request, now))
                    .await?
                    .to_body()
            }
            ApplicationHeartbeat::TYPE => {
                let heartbeat = ApplicationHeartbeat::from_body(body)?;
                caller.must_be(&heartbeat.application_id)?;
                let wants_response = heartbeat.wants_response;
                let reply = self
                    .decide(|cluster, now| cluster.application_heartbeat(heartbeat, now))
                    .await?;
                if wants_response { reply.to_body() } else { Acknowledgement {}.to_body() }
            }
            RegisterApplicationInfo::TYPE => {
                let info = RegisterApplicationInfo::from_body(body)?;
                caller.must_be(&info.application_id)?;
                self.try_decide(|cluster, now| cluster.register_info(info, now)).await?;
                Acknowledgement {}.to_body()
            }
            UnregisterShuffle::TYPE => {
                let UnregisterShuffle { application_id, shuffle_id } = Numbered::from_body(body)?;
                caller.must_be(&application_id)?;
                self.decide(|cluster, now| {
                    cluster.remove_shuffles(application_id, vec![shuffle_id], now)
                })
                .await?;
                UnregisterShuffleResponse { status }.to_body()
            }
            UnregisterShuffles::TYPE => {
                let UnregisterShuffles { application_id, shuffle_ids } = Numbered::from_body(body)?;
                caller.must_be(&application_id)?;
                self.decide(|cluster, now| {
                    cluster.remove_shuffles(application_id, shuffle_ids.clone(), now)
                })
                .await?;
                UnregisterShufflesResponse { status, shuffle_ids }.to_body()
            }
            ReviseLostShuffles::TYPE => {
                let ReviseLostShuffles { application_id, shuffle_ids } = Numbered::from_body(body)?;
                caller.must_be(&application_id)?;
                self.try_decide(|cluster, now| {
                    cluster.add_shuffles(&application_id, shuffle_ids, now)
                })
                .await?;
                ReviseLostShufflesResponse { success: true }.to_body()
            }
            ApplicationLost::TYPE => {
                let ApplicationLost { application_id } = Numbered::from_body(body)?;
                caller.must_be(&application_id)?;
                self.decide(|cluster, now| cluster.end_application(application_id, now)).await?;
                ApplicationLostResponse { status }.to_body()
            }
            CheckQuota::TYPE => {
                let CheckQuota { user } = Numbered::from_body(body)?;
                self.decide(|cluster, _| cluster.check_quota(&user)).await?.to_body()
            }
            CheckWorkersAvailable::TYPE => {
                let available = self.decide(|cluster, _| cluster.has_available_workers()).await?;
                CheckWorkersAvailableResponse { available }.to_body()
            }
            _ => {
                caller.must_be_worker()?;
                self.answer_worker(body).await?
            }
        })
    }
}

impl Secrets for Service {
    fn look_up<'a>(&'a self, application: &'a str) -> SecretFuture<'a, String> {
        Box::pin(async { self.secret(application).await.map_err(|it| Arc::new(it) as SecretError) })
    }

    fn register<'a>(&'a self, application: &'a str, secret: &'a str) -> SecretFuture<'a, ()> {
        let errand =
            Errand::RegisterSecret { application: application.into(), secret: secret.into() };
        Box::pin(async { self.run_errand(errand).await.map_err(|it| Arc::new(it) as SecretError) })
    }
}
