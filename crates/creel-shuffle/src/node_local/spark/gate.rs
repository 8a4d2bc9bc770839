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
