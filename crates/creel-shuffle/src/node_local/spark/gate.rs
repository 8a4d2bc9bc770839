//! Which application a connection may act for.

use creel_model::ApplicationId;
use creel_wire::sasl::{self, DigestServer, NULL_SERVICE, SaslError};
use creel_wire::spark::{SASL_USER, sasl_password};

use super::{Refusal, SparkShuffle};

#[derive(Default)]
pub enum Gate {
    #[default]
    Anonymous,
    Challenged(DigestServer),
    Proven(ApplicationId),
}

impl Gate {
    /// One step of SASL: the client opens with nothing, and then answers the challenge.
    pub fn step(
        &mut self,
        service: &SparkShuffle,
        application: &str,
        token: &[u8],
    ) -> Result<Vec<u8>, Refusal> {
        let (id, secret) = service.registry.job(application)?;
        let secret = secret.ok_or(Refusal::Invalid("the application brought no secret"))?;
        let Self::Challenged(server) = std::mem::take(self) else {
            let mut nonce = sasl::Nonce::default();
            getrandom::fill(&mut nonce).expect("Linux always has random bytes");
            let server = DigestServer::new(NULL_SERVICE, nonce);
            let challenge = server.challenge();
            *self = Self::Challenged(server);
            return Ok(challenge);
        };
        let claim = server.read_response(token)?;
        if claim.user_bytes()? != SASL_USER.as_bytes() {
            return Err(SaslError::Unexpected("username").into());
        }
        let proof = claim.verify(&sasl_password(&secret))?;
        *self = Self::Proven(id);
        Ok(proof)
    }

    /// A job that has a secret always authenticates, so nobody else is served in its name.
    pub fn admit(
        &self,
        service: &SparkShuffle,
        application: &str,
    ) -> Result<ApplicationId, Refusal> {
        let (id, secret) = service.registry.job(application)?;
        let is_allowed = match self {
            Self::Proven(proven) => *proven == id,
            _ => secret.is_none() && !service.always_authenticate,
        };
        if is_allowed { Ok(id) } else { Err(Refusal::Unauthenticated(id)) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use creel_machine::disk_threads::DiskPool;
    use creel_machine::ledger::{Ledger, MIN_CAPACITY_BYTES};
    use creel_model::auxiliary::Application;
    use creel_model::{Events, Settings};

    use super::*;
    use crate::node_local::NodeLocalConfig;
    use crate::node_local::job_files::Disks;

    #[test]
    fn a_proof_opens_one_application_and_a_node_may_demand_one_of_all() {
        let [own, other, open] = ["application_1_0001", "application_1_0002", "application_1_0003"];
        for node_demands_proof in [false, true] {
            let settings = Settings::default()
                .with("yarn.nodemanager.local-dirs", "/data")
                .with("spark.authenticate", node_demands_proof);
            let config = NodeLocalConfig::from_settings(&settings).unwrap();
            let disks = Arc::new(Disks::new(&[], &DiskPool::new(1)));
            let (state, ledger) = (tempfile::tempdir().unwrap(), Ledger::new(MIN_CAPACITY_BYTES));
            let service =
                SparkShuffle::new(&config, disks, state.path(), &ledger, Events::discard());
            for (name, secret) in [(own, Some("a")), (other, Some("b")), (open, None)] {
                let application = Application {
                    id: name.parse().unwrap(),
                    user: "alice".into(),
                    folders: vec![],
                };
                service.registry.start_application(&application, secret.map(String::from));
            }

            let admitted =
                |gate: Gate| [own, other, open].map(|name| gate.admit(&service, name).is_ok());
            assert_eq!(admitted(Gate::Proven(own.parse().unwrap())), [true, false, false]);
            assert_eq!(admitted(Gate::Anonymous), [false, false, !node_demands_proof]);
        }
    }
}
