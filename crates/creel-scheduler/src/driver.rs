//! Gives the cluster its clock, and carries out its decisions.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_model::{ApplicationId, Events};
use creel_wire::hadoop::{Credentials, DecodeError, JavaException};
use creel_wire::yarn::container_management::{StartContainer, StartContainers};
use creel_wire::yarn::{LaunchContext, TextEntry};
use creel_yarn::rpc::{CallError, Client, Login, RpcError};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::SchedulerConfig;
use super::cluster::{Action, Cluster, Grant, Now, RequestError, Submission};
use super::tokens::Issuer;

const TICK: Duration = Duration::from_millis(250);
/// A tick that takes longer means that the process was paused, as by Ctrl-Z.
const MAX_TICK: Duration = Duration::from_secs(10);
/// A node registers a moment before it takes containers, and may be restarting.
const LAUNCH_TRIES: u32 = 150;
const LAUNCH_PAUSE: Duration = Duration::from_millis(100);

pub struct Driver {
    pub config: SchedulerConfig,
    pub issuer: Issuer,
    pub web_address: SocketAddr,
    cluster: Mutex<Cluster>,
    events: Events,
    runtime: Handle,
}

#[derive(Debug, thiserror::Error)]
enum LaunchError {
    #[error("its credentials are unreadable: {0}")]
    Credentials(#[from] DecodeError),
    #[error(transparent)]
    Node(#[from] RpcError),
}

impl Driver {
    pub fn new(config: SchedulerConfig, web_address: SocketAddr, events: Events) -> Self {
        let started_ms = now().unix_ms;
        Self {
            issuer: Issuer::new(started_ms, config.grant_expiry),
            cluster: Mutex::new(Cluster::new(config.clone(), started_ms)),
            config,
            web_address,
            events,
            runtime: Handle::current(),
        }
    }

    /// Runs one step of the cluster, and then whatever it decided.
    pub fn with<T>(self: &Arc<Self>, step: impl FnOnce(&mut Cluster, Now) -> T) -> T {
        let mut cluster = self.cluster.lock();
        let result = step(&mut cluster, now());
        let actions: Vec<_> = std::iter::from_fn(|| cluster.poll_action()).collect();
        drop(cluster);
        for action in actions {
            match action {
                Action::Emit(event) => self.events.emit(event),
                Action::LaunchMaster(grant) => {
                    self.runtime.spawn(Arc::clone(self).launch_master(grant));
                }
            }
        }
        result
    }

    pub async fn keep_time(self: Arc<Self>) {
        let mut last_tick = Instant::now();
        loop {
            tokio::time::sleep(TICK).await;
            self.with(|cluster, now| {
                if now.instant - std::mem::replace(&mut last_tick, now.instant) > MAX_TICK {
                    cluster.excuse_silence(now);
                }
                cluster.handle_timeouts(now);
            });
        }
    }

    async fn launch_master(self: Arc<Self>, grant: Grant) {
        for tries_left in (0..LAUNCH_TRIES).rev() {
            let wanted = self.with(|cluster, _| {
                let application = cluster.application(grant.id.application()).ok()?;
                let is_current = application.attempt.id == grant.id.attempt;
                is_current.then(|| (application.submission.clone(), application.submitted_ms))
            });
            let Some((submission, submitted_ms)) = wanted else { return };
            match self.start_master(&grant, &submission, submitted_ms).await {
                Ok(()) => return,
                Err(LaunchError::Node(error)) if tries_left > 0 && was_too_early(&error) => {
                    tokio::time::sleep(LAUNCH_PAUSE).await;
                }
                Err(error) => {
                    let error = error.to_string();
                    return self
                        .with(|cluster, now| cluster.handle_launch_failure(grant.id, &error, now));
                }
            }
        }
    }

    /// Adds what `AMLauncher` adds: the master's token and two variables.
    async fn start_master(
        &self,
        grant: &Grant,
        submission: &Submission,
        submitted_ms: i64,
    ) -> Result<(), LaunchError> {
        let Some(context) = &submission.master_launch else { return Ok(()) };
        let mut context = LaunchContext::clone(context);
        let mut credentials = Credentials::decode(context.credentials())?;
        credentials.tokens.insert(String::new(), self.issuer.master_token(grant.id.attempt));
        context.credentials = Some(credentials.encode());
        for (key, value) in [
            ("APP_SUBMIT_TIME_ENV", submitted_ms.to_string()),
            ("APPLICATION_WEB_PROXY_BASE", proxy_base(grant.id.application())),
        ] {
            context.environment.retain(|variable| variable.key != key);
            context.environment.push(TextEntry { key: key.to_owned(), value });
        }
        let node_token = self.issuer.node_token(grant.id.attempt, &grant.node, submission);
        let token = self.issuer.container_token(grant, submission);
        let mut node = Client::new(&grant.node, Login::Token(node_token));
        let request = StartContainers { containers: vec![StartContainer { context, token }] };
        match node.call(&request).await?.failed.pop() {
            Some(failure) => Err(node.error::<StartContainers>(failure.exception.into()).into()),
            None => Ok(()),
        }
    }
}

/// Whether the node certainly has not started the container, and may soon be able to.
fn was_too_early(error: &RpcError) -> bool {
    match &error.cause {
        CallError::Io(error) => error.kind() == std::io::ErrorKind::ConnectionRefused,
        CallError::Remote(exception) => exception.class == JavaException::NODE_NOT_READY,
        _ => false,
    }
}

pub fn proxy_base(id: ApplicationId) -> String {
    format!("/proxy/{id}")
}

fn now() -> Now {
    Now { instant: Instant::now(), unix_ms: creel_linux::machine::epoch_ms().cast_signed() }
}

/// Java callers act on the class: they resubmit, register again or shut down.
impl From<RequestError> for JavaException {
    fn from(refusal: RequestError) -> Self {
        let class = match refusal {
            RequestError::UnknownApplication(_) => "ApplicationNotFoundException",
            RequestError::UnknownAttempt(_) => "ApplicationAttemptNotFoundException",
            RequestError::UnknownContainer(_) => "ContainerNotFoundException",
            RequestError::Oversized { .. } | RequestError::TooManyAsks(_) => {
                "InvalidResourceRequestException"
            }
            RequestError::NotRegistered(_) => "ApplicationMasterNotRegisteredException",
            RequestError::AlreadyRegistered(_) | RequestError::OutOfStep { .. } => {
                "InvalidApplicationMasterRequestException"
            }
            RequestError::ForeignContainer(_) => "InvalidContainerReleaseException",
            RequestError::ForeignId(_)
            | RequestError::TooManyApplications(_)
            | RequestError::UnknownNode(_)
            | RequestError::NodeTooSmall { .. } => "YarnException",
        };
        Self::new(&format!("org.apache.hadoop.yarn.exceptions.{class}"), refusal)
    }
}
