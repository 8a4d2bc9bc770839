//! Celeborn's SASL. An application gives the master a secret once, and proves it with DIGEST-MD5
//! on each later connection, to the master and to workers.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use creel_wire::celeborn::control::{
    AuthType, AuthenticationInitiation, AuthenticationInitiationResponse, ControlError, Numbered,
    RegisterApplication, RegisterApplicationResponse, SaslMechanism, SaslRequest,
};
use creel_wire::celeborn::data::RpcBody;
use creel_wire::sasl::{self, DigestServer, Nonce, SaslError};

/// `RegistrationClientBootstrap` accepts no other.
const PROTOCOL_VERSION: &str = "1.0";

pub(crate) type SecretFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, String>> + Send + 'a>>;

/// Where applications' secrets are kept.
pub(crate) trait Secrets: Send + Sync {
    fn look_up<'a>(&'a self, application: &'a str) -> SecretFuture<'a, String>;
    fn register<'a>(&'a self, application: &'a str, secret: &'a str) -> SecretFuture<'a, ()>;
}

pub struct Authenticator {
    secrets: Arc<dyn Secrets>,
}

impl Authenticator {
    pub(crate) fn new(secrets: Arc<dyn Secrets>) -> Arc<Self> {
        Arc::new(Self { secrets })
    }

    /// The gate of a new connection.
    pub fn gate(&self) -> Gate {
        Gate { secrets: self.secrets.clone(), stage: Stage::Stranger }
    }

    /// The gate of a connection that authenticated with the process before this one.
    pub fn resume(&self, application: impl Into<String>) -> Gate {
        Gate { secrets: self.secrets.clone(), stage: Stage::Proven(application.into()) }
    }
}

/// One connection's progress. Until it knows the application, every request goes to [`Gate::handle`].
pub struct Gate {
    secrets: Arc<dyn Secrets>,
    stage: Stage,
}

enum Stage {
    Stranger,
    Challenged(DigestServer),
    Proven(String),
}

#[derive(Debug, thiserror::Error)]
enum AuthError {
    #[error("this port needs authentication: set celeborn.auth.enabled=true in the application")]
    Required,
    #[error("authentication failed: {0}")]
    Unreadable(#[from] ControlError),
    #[error("authentication failed: {0}")]
    Sasl(#[from] SaslError),
    #[error("authentication failed for application {application}: {cause}")]
    Denied { application: String, cause: String },
    #[error("authentication failed for want of random bytes: {0}")]
    Random(getrandom::Error),
}

impl Gate {
    pub fn application(&self) -> Option<&str> {
        match &self.stage {
            Stage::Proven(application) => Some(application),
            _ => None,
        }
    }

    /// Takes a request's body, and gives the response's body or the failure's text.
    pub async fn handle(&mut self, body: Bytes) -> Result<Bytes, String> {
        self.step(body)
            .await
            .map_err(|error| error.to_string())
            .inspect_err(|error| tracing::warn!("refused a connection: {error}"))
    }

    async fn step(&mut self, body: Bytes) -> Result<Bytes, AuthError> {
        let stage = std::mem::replace(&mut self.stage, Stage::Stranger);
        let body = RpcBody::decode(body).map_err(|_| AuthError::Required)?;
        match body.message_type {
            AuthenticationInitiation::TYPE => Ok(offer().to_body().to_bytes()),
            RegisterApplication::TYPE => self.register(RegisterApplication::from_body(body)?).await,
            SaslRequest::TYPE => {
                let request = SaslRequest::from_body(body)?;
                match (request.auth_type(), stage) {
                    // The mechanism before a registration is ANONYMOUS, which proves nothing.
                    (AuthType::Client, _) => Ok(Bytes::new()),
                    (_, Stage::Challenged(server)) => self.verify(server, &request.token).await,
                    _ => self.challenge(),
                }
            }
            _ => Err(AuthError::Required),
        }
    }

    async fn register(&mut self, request: RegisterApplication) -> Result<Bytes, AuthError> {
        let application = request.application_id;
        if let Err(cause) = self.secrets.register(&application, &request.secret).await {
            return Err(AuthError::Denied { application, cause });
        }
        self.stage = Stage::Proven(application);
        Ok(RegisterApplicationResponse { success: true }.to_body().to_bytes())
    }

    fn challenge(&mut self) -> Result<Bytes, AuthError> {
        let mut nonce = Nonce::default();
        getrandom::fill(&mut nonce).map_err(AuthError::Random)?;
        let server = DigestServer::new(sasl::NULL_SERVICE, nonce);
        let challenge = server.challenge();
        self.stage = Stage::Challenged(server);
        Ok(challenge.into())
    }

    async fn verify(&mut self, server: DigestServer, response: &[u8]) -> Result<Bytes, AuthError> {
        let claim = server.read_response(response)?;
        let application = String::from_utf8(claim.user_bytes()?)
            .map_err(|_| SaslError::Unexpected("username"))?;
        let proof = self.secrets.look_up(&application).await.and_then(|secret| {
            claim.verify(&sasl::to_text(secret.as_bytes())).map_err(|error| error.to_string())
        });
        match proof {
            Ok(proof) => {
                self.stage = Stage::Proven(application);
                Ok(proof.into())
            }
            Err(cause) => Err(AuthError::Denied { application, cause }),
        }
    }
}

fn offer() -> AuthenticationInitiationResponse {
    let mechanism = |name: &str, purpose: AuthType| SaslMechanism {
        name: name.to_owned(),
        auth_types: vec![purpose.into()],
    };
    AuthenticationInitiationResponse {
        version: PROTOCOL_VERSION.to_owned(),
        auth_enabled: true,
        mechanisms: vec![
            mechanism("ANONYMOUS", AuthType::Client),
            mechanism(sasl::MECHANISM, AuthType::Connection),
        ],
    }
}
