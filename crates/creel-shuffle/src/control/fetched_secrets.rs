//! The secrets of applications, which a worker fetches from its master at their first login.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use creel_wire::celeborn::control::{ApplicationSecret, ApplicationSecretRequest};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use super::master_client::{Leader, MasterCallError, Retries};
use super::{Authenticator, LinkConfig, SecretError, SecretFuture, Secrets};

/// How many requests for secrets may be with the master at once. Each has its own connection,
/// which is opened when it is first needed.
const CONNECTIONS: usize = 8;
/// A client waits 30 s for its login, and a master that hangs must not use that up.
const PATIENCE: Duration = Duration::from_secs(5);

type Fetch = OnceCell<Result<String, Arc<MasterCallError>>>;

#[derive(Debug, thiserror::Error)]
#[error("applications register with the master, and not with a worker")]
struct NotTheMaster;

/// It has connections of its own, so that failed logins cannot hold up heartbeats.
pub(crate) struct FetchedSecrets {
    known: Mutex<HashMap<String, String>>,
    /// An application's executors connect together, and share one fetch and its outcome.
    fetches: Mutex<HashMap<String, Weak<Fetch>>>,
    connections: [tokio::sync::Mutex<Leader>; CONNECTIONS],
    /// One permit for each of `connections` that is not locked.
    free_connections: Semaphore,
}

impl FetchedSecrets {
    /// `None` if authentication is off.
    pub fn new(config: &LinkConfig) -> Option<Arc<Self>> {
        let secrets = || Self {
            known: Mutex::default(),
            fetches: Mutex::default(),
            connections: std::array::from_fn(|_| Leader::new(config).into()),
            free_connections: Semaphore::new(CONNECTIONS),
        };
        config.authenticate.then(secrets).map(Arc::new)
    }

    pub fn authenticator(self: Arc<Self>) -> Arc<Authenticator> {
        Authenticator::new(self)
    }

    pub fn retain(&self, is_active: impl Fn(&str) -> bool) {
        self.known.lock().retain(|application, _| is_active(application));
    }

    fn join_fetch(&self, application: &str) -> Arc<Fetch> {
        let mut fetches = self.fetches.lock();
        if let Some(fetch) = fetches.get(application).and_then(Weak::upgrade) {
            return fetch;
        }
        fetches.retain(|_, fetch| fetch.strong_count() > 0);
        let fetch = Arc::default();
        fetches.insert(application.to_owned(), Arc::downgrade(&fetch));
        fetch
    }

    /// A connection is held for one try and never through a pause. So a login that keeps failing
    /// costs the others no more than its round trips.
    async fn fetch(&self, application: &str) -> Result<String, Arc<MasterCallError>> {
        let request = ApplicationSecretRequest { application_id: application.to_owned() };
        let mut retries = Retries::default();
        let secret = loop {
            match self.attempt(&request).await {
                Ok(reply) => break reply.secret,
                Err(error) => retries.pause_after(error).await?,
            }
        };
        self.known.lock().insert(request.application_id, secret.clone());
        Ok(secret)
    }

    async fn attempt(
        &self,
        request: &ApplicationSecretRequest,
    ) -> Result<ApplicationSecret, MasterCallError> {
        let _permit = self.free_connections.acquire().await;
        // A pass can miss the free connection, if others let go and lock again behind it.
        let mut passes = self.connections.iter().cycle();
        let mut leader = passes.find_map(|it| it.try_lock().ok()).expect("a cycle has no end");
        leader.attempt(request, PATIENCE).await
    }
}

impl Secrets for FetchedSecrets {
    fn look_up<'a>(&'a self, application: &'a str) -> SecretFuture<'a, String> {
        Box::pin(async move {
            if let Some(secret) = self.known.lock().get(application) {
                return Ok(secret.clone());
            }
            let fetch = self.join_fetch(application);
            let fetched = fetch.get_or_init(|| self.fetch(application)).await;
            fetched.clone().map_err(|error| error as SecretError)
        })
    }

    fn register<'a>(&'a self, _: &'a str, _: &'a str) -> SecretFuture<'a, ()> {
        Box::pin(async { Err(Arc::new(NotTheMaster) as SecretError) })
    }
}
