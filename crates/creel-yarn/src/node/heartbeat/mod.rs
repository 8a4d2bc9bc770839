//! The thread that keeps the node registered. It makes the calls and times them, and a [`Session`]
//! says what they hold.

mod session;
mod token_sequence;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use creel_model::events::node::NodeEvent;
use creel_model::{ExitStatus, Resources};
use creel_wire::yarn::resource_tracker::Unregister;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, error};

use self::session::{DEFAULT_INTERVAL, LEAST_INTERVAL, Next, Session};
use super::context::NodeContext;
use super::sizing::{AdminError, Sizing};
use super::{Departure, cut_off};
use crate::rpc::{Client, Failover, RpcError};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// For calls that hold up heartbeats, or the daemon's exit.
const SIDE_CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than any daemon runs.
const RESOLVER_LIFETIME: Duration = Duration::from_secs(1 << 32);
/// Threads for names and Kerberos logins. More than one start only while another is stuck.
const MAX_RESOLVERS: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);

pub(super) fn spawn(node: Arc<NodeContext>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("resolver")
        .max_blocking_threads(MAX_RESOLVERS)
        .thread_keep_alive(RESOLVER_LIFETIME)
        .build()?;
    // The thread that resolves names starts now, since a crowded machine may refuse one later.
    drop(runtime.spawn_blocking(|| ()));
    let beat = move || {
        let session = || runtime.block_on(async { Driver::new(node.clone()).run().await });
        while catch_unwind(AssertUnwindSafe(session)).is_err() {
            error!("heartbeats start over after a panic");
            std::thread::sleep(DEFAULT_INTERVAL);
        }
        node.link.send_modify(|link| {
            link.registered = false;
            link.ended = true;
        });
    };
    std::thread::Builder::new().name("heartbeat".to_owned()).spawn(beat).map(drop)
}

struct Driver {
    node: Arc<NodeContext>,
    tracker: Failover,
    changes: watch::Receiver<()>,
    session: Session,
}

impl Driver {
    fn new(node: Arc<NodeContext>) -> Self {
        node.link.send_modify(|link| link.registered = false);
        Self {
            tracker: Failover::new(&node.config.trackers, &node.config.login, CALL_TIMEOUT)
                .with_spare_descriptors(),
            changes: node.containers.changes(),
            session: Session::new(node.clone(), Instant::now()),
            node,
        }
    }

    async fn run(mut self) {
        let mut departure = self.node.departure.subscribe();
        let departure =
            async move { departure.wait_for(Option::is_some).await.ok().and_then(|d| *d) };
        let node = self.node.clone();
        tokio::select! {
            reason = self.stay_registered() => self.leave(reason).await,
            never = cut_off::enforce_max_wait(&node) => match never {},
            departure = departure => {
                if departure == Some(Departure::Final) && self.node.link.borrow().registered {
                    self.unregister().await;
                }
            }
        }
    }

    /// Returns the reason when the ResourceManager dismisses the node.
    async fn stay_registered(&mut self) -> String {
        self.node.descriptors.await_first_runs().await;
        let mut next = Next::Register;
        let mut retry = FIRST_RETRY;
        loop {
            let exchange = match &next {
                Next::Register => self.register().await,
                Next::Beat { after } => {
                    self.pause(*after).await;
                    self.beat().await
                }
                Next::AskAdmin { size, beat_after } => {
                    self.ask_admin(*size).await;
                    next = Next::Beat { after: *beat_after };
                    continue;
                }
                Next::Resynchronize { reason } => {
                    self.resynchronize(reason.clone()).await;
                    next = Next::Register;
                    continue;
                }
                Next::Leave { reason } => return reason.clone(),
            };
            self.note_contact(exchange.as_ref().err());
            match exchange {
                Ok(step) => {
                    next = step;
                    retry = FIRST_RETRY;
                }
                Err(_) => {
                    // The jitter keeps thousands of nodes from arriving together after a failover.
                    sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                    retry =
                        retry.mul_f64(1.25).min(self.node.config.retry_interval).max(FIRST_RETRY);
                    if let Next::Beat { after } = &mut next {
                        *after = Duration::ZERO;
                    }
                }
            }
        }
    }

    async fn pause(&mut self, interval: Duration) {
        let due = Instant::now() + interval;
        sleep(interval.min(LEAST_INTERVAL)).await;
        tokio::select! {
            () = sleep_until(due) => {}
            () = self.node.wake.notified() => {}
            Ok(()) = self.changes.changed() => {}
        }
    }

    fn note_contact(&mut self, failure: Option<&RpcError>) {
        self.session.in_doubt = failure.is_some();
        let resource_manager = self.tracker.address().to_owned();
        let problem = failure.map(RpcError::to_string);
        let had_problem = self.node.link.borrow().problem.is_some();
        self.node.link.send_modify(|link| {
            link.resource_manager.clone_from(&resource_manager);
            link.problem.clone_from(&problem);
        });
        match (problem, had_problem) {
            (Some(problem), false) => self.node.events.emit(NodeEvent::ContactLost { problem }),
            (None, true) => self.node.events.emit(NodeEvent::ContactRestored { resource_manager }),
            _ => {}
        }
    }

    async fn register(&mut self) -> Result<Next, RpcError> {
        let node = self.node.clone();
        // A start that hangs on a disk must not keep the node from registering.
        let _no_starts = timeout(SIDE_CALL_TIMEOUT, node.registration.write()).await;
        let size = node.sizing.borrow().size_to_register();
        let request = self.session.registration(size);
        let reply = self.tracker.call(&request).await?;
        Ok(self.session.handle_registration(size, &request, reply, self.tracker.address()))
    }

    async fn beat(&mut self) -> Result<Next, RpcError> {
        self.changes.mark_unchanged();
        let containers = self.node.containers.statuses();
        let request = self.session.heartbeat(&containers, Instant::now());
        let reply = self.tracker.call(&request).await?;
        Ok(self.session.handle_heartbeat(&request, &containers, reply))
    }

    async fn ask_admin(&mut self, size: Resources) {
        let config = &self.node.config;
        let active = config.trackers.iter().position(|address| address == self.tracker.address());
        let reply = match active.and_then(|index| config.admins.get(index)) {
            Some(address) => {
                let admin = Client::new(address, config.login.clone());
                let request = self.session.resize_request(size);
                let reply = admin.with_call_timeout(SIDE_CALL_TIMEOUT).call(&request).await;
                reply.map(drop).map_err(AdminError::Call)
            }
            None => Err(AdminError::NotUsed),
        };
        self.node.change_sizing(|sizing| sizing.handle_admin_reply(size, reply));
    }

    async fn resynchronize(&mut self, reason: String) {
        self.node.link.send_modify(|link| link.registered = false);
        self.node.events.emit(NodeEvent::Resynchronizing { reason });
        self.node.change_sizing(Sizing::forget_refusals);
        if !self.node.config.work_preserving {
            let reason = "The ResourceManager restarted, and is not set to preserve work.";
            self.node.containers.stop_all(ExitStatus::KILLED_BY_RESOURCE_MANAGER, reason).await;
        }
    }

    async fn leave(&self, reason: String) {
        let node = &self.node;
        node.link.send_modify(|link| link.registered = false);
        node.events.emit(NodeEvent::Dismissed { reason: reason.clone() });
        // A decommission shrinks the node to what runs on it, and that must not outlast it.
        node.change_sizing(|sizing| sizing.set_own(sizing.own.assigned(None)));
        let diagnostics = format!("The ResourceManager shut the node down: {reason}");
        node.containers.stop_all(ExitStatus::ABORTED, &diagnostics).await;
        for application in node.containers.applications() {
            node.containers.finish_application(application.id);
        }
        node.link.send_modify(|link| link.dismissal = Some(reason));
    }

    async fn unregister(&mut self) {
        let request = Unregister { node: self.node.id.clone() };
        if let Ok(Err(error)) = timeout(SIDE_CALL_TIMEOUT, self.tracker.call(&request)).await {
            debug!("the node leaves without unregistering: {error}");
        }
    }
}
