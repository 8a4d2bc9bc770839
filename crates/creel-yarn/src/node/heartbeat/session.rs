//! What the node tells the ResourceManager, and what it makes of each reply. Nothing here waits or
//! touches a socket.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use creel_containers::{ContainerStatus, Health, Phase};
use creel_model::events::node::NodeEvent;
use creel_model::{ApplicationId, ContainerId, ExitStatus, Resources};
use creel_wire::yarn::admin::{NodeSize, ResizeNodes};
use creel_wire::yarn::resource_tracker::{
    Collector, Heartbeat, HeartbeatReply, NodeAction, NodeStatus, Register, RegisterReply,
};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::token_sequence::TokenSequence;
use crate::node::context::{NodeContext, now_ms};
use crate::node::descriptors::Descriptors;
use crate::node::reports::{self, MachineMeter};
use crate::node::sizing::{Sizing, Step};

pub(super) const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
/// Early heartbeats stay this far apart, however many containers end.
pub(super) const LEAST_INTERVAL: Duration = Duration::from_millis(50);
/// A label may be created, and rights may be granted, after they were refused. Renewed tokens may
/// have been stored after their number was acknowledged.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(120);

/// Listed in place of no application. With none, `RMNodeImpl` removes a node that registers
/// again, and with it the containers that were granted but have not started. It answers this one by
/// calling it finished.
const PLACEHOLDER: ApplicationId = ApplicationId { cluster_timestamp: 0, id: 0 };

/// What the node does after an exchange.
pub(super) enum Next {
    Register,
    Beat { after: Duration },
    AskAdmin { size: Resources, beat_after: Duration },
    Resynchronize { reason: String },
    Leave { reason: String },
}

pub(super) struct Session {
    node: Arc<NodeContext>,
    meter: MachineMeter,
    manager_id: Option<i64>,
    response_id: i32,
    /// The last call failed. If it arrived all the same, the ResourceManager answers the next
    /// heartbeat with its old reply and ignores the contents.
    pub(super) in_doubt: bool,
    /// Released containers can be acknowledged while they still run.
    acknowledged: BTreeSet<ContainerId>,
    labels_accepted: bool,
    /// The label and attributes that the ResourceManager has heard.
    described: Descriptors,
    /// The applications whose masters run here, and whose collector it has heard of.
    collected: BTreeSet<ApplicationId>,
    token_sequence: TokenSequence,
    ask_again_at: Instant,
}

impl Session {
    pub(super) fn new(node: Arc<NodeContext>, now: Instant) -> Self {
        Self {
            meter: MachineMeter::default(),
            manager_id: None,
            response_id: 0,
            in_doubt: false,
            acknowledged: BTreeSet::new(),
            labels_accepted: false,
            described: Descriptors::default(),
            collected: BTreeSet::new(),
            token_sequence: TokenSequence::default(),
            ask_again_at: now + ASK_AGAIN_AFTER,
            node,
        }
    }

    pub(super) fn handle_registration(
        &mut self,
        size: Resources,
        request: &Register,
        reply: RegisterReply,
        resource_manager: &str,
    ) -> Next {
        let node = self.node.clone();
        let was_registered = node.link.borrow().registered;
        if reply.action() == NodeAction::Shutdown {
            let learn = |sizing: &mut Sizing| sizing.handle_refusal(size, &reply.diagnostics);
            return if node.change_sizing(learn) {
                Next::Register
            } else if was_registered {
                // The earlier registration stands. If it does not, the next reply says so.
                Next::Beat { after: LEAST_INTERVAL }
            } else {
                Next::Leave { reason: reply.diagnostics }
            };
        }
        let known = self.manager_id.replace(reply.resource_manager_id);
        if was_registered && known != self.manager_id {
            return Next::Resynchronize { reason: "it restarted during a resize".to_owned() };
        }
        self.response_id = 0;
        self.token_sequence = TokenSequence::default();
        node.uploads.manager_version.send_replace(Some(reply.version));
        {
            let mut keychain = node.keys.keychain.lock();
            keychain.registered_with(reply.resource_manager_id);
            keychain.learn(reply.container_token_key, reply.node_token_key);
        }
        node.unsaved.notify_one();
        node.change_sizing(|sizing| {
            sizing.manager_id = Some(reply.resource_manager_id);
            sizing.handle_registration(size, reply.resource.map(Into::into))
        });
        self.labels_accepted = reply.labels_accepted;
        self.described =
            Descriptors { labels: request.labels.clone(), attributes: request.attributes.clone() };
        self.collected.clear();
        if !was_registered {
            node.link.send_modify(|link| (link.has_registered, link.registered) = (true, true));
            node.events.emit(NodeEvent::Registered {
                resource_manager: resource_manager.to_owned(),
                size: node.sizing.borrow().advertised(),
                containers: request.containers.len(),
            });
            if request.labels.is_some() && !reply.labels_accepted {
                let unexplained = "yarn.node-labels.configuration-type is not distributed";
                let given = Some(reply.diagnostics).filter(|reason| !reason.is_empty());
                node.events
                    .emit(NodeEvent::LabelsRefused { reason: given.unwrap_or(unexplained.into()) });
            }
        }
        Next::Beat { after: LEAST_INTERVAL }
    }

    pub(super) fn registration(&mut self, size: Resources) -> Register {
        let node = self.node.clone();
        let only_resizes = node.link.borrow().registered;
        let containers = node.containers.statuses();
        // `RMNodeImpl` appends these to a list each time and removes each only once. Repeating them
        // would grow that list for ever, and keep a decommission waiting for applications long gone.
        let mut applications =
            if only_resizes { BTreeSet::new() } else { self.running_applications() };
        // After the daemon's own restart it probably knows them too, and it learns of one that has
        // a container from the report of that.
        if self.manager_id.is_none() {
            for container in containers.iter().filter(|it| it.phase < Phase::CleanedUp) {
                applications.remove(&container.id.application());
            }
        }
        if applications.is_empty() {
            applications.insert(PLACEHOLDER);
        }
        let Descriptors { labels, attributes } = node.descriptors.now();
        Register {
            node: node.id.clone(),
            http_port: node.http_port.into(),
            resource: size.into(),
            version: node.config.hadoop_version.clone(),
            containers: containers.iter().map(reports::full_report).collect(),
            running_applications: applications.into_iter().map(Into::into).collect(),
            labels,
            attributes,
            physical_resource: reports::physical_resource(),
            status: Some(NodeStatus {
                response_id: 0,
                ..self.status(&containers, node.containers.health())
            }),
        }
    }

    /// Lists every container: one that is left out is declared lost.
    fn status(&mut self, containers: &[ContainerStatus], health: Health) -> NodeStatus {
        let finishing = self.node.containers.applications().into_iter().filter(|it| it.finishing);
        NodeStatus {
            node: self.node.id.clone(),
            response_id: self.response_id,
            containers: containers.iter().map(reports::status).collect(),
            health: reports::health(health),
            keep_alive: finishing.map(|application| application.id.into()).collect(),
            containers_utilization: Some(reports::containers_utilization(containers)),
            node_utilization: Some(self.meter.read()),
            grown_containers: self.node.grown.pending(),
        }
    }

    pub(super) fn heartbeat(&mut self, containers: &[ContainerStatus], now: Instant) -> Heartbeat {
        let node = self.node.clone();
        let ask_again = self.ask_again_at <= now;
        if ask_again {
            self.ask_again_at = now + ASK_AGAIN_AFTER;
            self.token_sequence = TokenSequence::default();
            node.change_sizing(Sizing::forget_refusals);
        }
        let health = node.containers.health();
        self.note_fault(&health);
        self.note_container_sizes(containers);
        let [container_token_key, node_token_key] = node.keys.keychain.lock().newest_key_ids();
        let Descriptors { labels, attributes } = node.descriptors.now();
        let offers_labels = labels != self.described.labels || (ask_again && !self.labels_accepted);
        Heartbeat {
            status: self.status(containers, health),
            container_token_key,
            node_token_key,
            labels: labels.filter(|_| offers_labels),
            attributes: attributes.filter(|it| Some(it) != self.described.attributes.as_ref()),
            collectors: self.new_collectors(containers),
            log_reports: node.uploads.reports.pending(),
            token_sequence: self.token_sequence.acknowledged,
        }
    }

    /// `containers` are those that `request` reported.
    pub(super) fn handle_heartbeat(
        &mut self,
        request: &Heartbeat,
        containers: &[ContainerStatus],
        reply: HeartbeatReply,
    ) -> Next {
        let node = self.node.clone();
        match reply.action() {
            NodeAction::Normal => {}
            NodeAction::Resync => return Next::Resynchronize { reason: reply.diagnostics },
            NodeAction::Shutdown => return Next::Leave { reason: reply.diagnostics },
        }
        self.response_id = reply.response_id;
        if request.labels.is_some() {
            self.labels_accepted = reply.labels_accepted;
        }
        self.token_sequence.hear(reply.token_sequence);
        self.acknowledged
            .extend(reply.containers_to_forget.iter().map(|id| ContainerId::from(*id)));
        if !self.in_doubt {
            node.grown.delivered(&request.status.grown_containers);
            node.uploads.reports.delivered(&request.log_reports);
            self.forget_settled(containers);
            let described = &mut self.described;
            described.labels = request.labels.clone().or(described.labels.take());
            described.attributes = request.attributes.clone().or(described.attributes.take());
            self.collected
                .extend(request.collectors.iter().map(|it| ApplicationId::from(it.application)));
        }
        let interval = u64::try_from(reply.interval_ms).ok().filter(|ms| *ms > 0);
        let after = interval.map_or(DEFAULT_INTERVAL, Duration::from_millis);
        self.obey(reply);

        // Only now is it safe to register again, which discards any reply that was lost.
        match self.node.sizing.borrow().next_step() {
            Some(Step::Register) => Next::Register,
            Some(Step::AskAdmin(size)) => Next::AskAdmin { size, beat_after: after },
            None => Next::Beat { after },
        }
    }

    pub(super) fn resize_request(&self, size: Resources) -> ResizeNodes {
        let mut order = NodeSize::new(self.node.id.clone(), size);
        // Any timeout makes the ResourceManager warn masters of preemption, so most orders have none.
        if self.node.sizing.borrow().is_preempted_on_shrinking() {
            order = order.with_longest_timeout();
        }
        ResizeNodes { nodes: vec![order] }
    }

    fn new_collectors(&mut self, containers: &[ContainerStatus]) -> Vec<Collector> {
        let node = &self.node;
        let masters = containers.iter().filter(|it| {
            node.config.collects_timelines && it.is_application_master && it.phase < Phase::Exited
        });
        let applications = BTreeSet::from_iter(masters.map(|master| master.id.application()));
        self.collected.retain(|application| applications.contains(application));
        let collector = |application: &ApplicationId| Collector {
            application: (*application).into(),
            address: format!("{}:{}", node.id.host, node.http_port),
        };
        applications.difference(&self.collected).map(collector).collect()
    }

    fn note_fault(&self, health: &Health) {
        let node = &self.node;
        // An unhealthy node is given nothing anyway, and its size may be what lets a job be submitted.
        let fault = health.fault.as_ref().filter(|_| health.healthy);
        let was_faulty = node.sizing.borrow().is_faulty();
        if was_faulty != fault.is_some() {
            node.change_sizing(|sizing| sizing.set_faulty(!was_faulty));
            fault.inspect(|fault| warn!("the node asks to be given no containers: {fault}"));
        }
        let withheld_mb = node.containers.withheld().as_mb();
        if withheld_mb != node.sizing.borrow().withheld_mb {
            node.change_sizing(|sizing| sizing.withheld_mb = withheld_mb);
        }
    }

    fn note_container_sizes(&self, containers: &[ContainerStatus]) {
        let running = self.running_applications();
        let largest = {
            let mut sizes = self.node.container_sizes.lock();
            sizes.note(containers, &running);
            sizes.largest()
        };
        self.node.change_sizing(|sizing| sizing.largest_container = largest);
    }

    /// Forgets the containers whose end has been reported, once nobody is left to hear of it.
    fn forget_settled(&mut self, reported: &[ContainerStatus]) {
        let acknowledged = std::mem::take(&mut self.acknowledged);
        let running = self.running_applications();
        for container in reported {
            let id = container.id;
            if !acknowledged.contains(&id) && running.contains(&id.application()) {
                continue;
            }
            if container.phase == Phase::CleanedUp {
                self.node.containers.forget(id);
            } else {
                self.acknowledged.insert(id);
            }
        }
    }

    fn running_applications(&self) -> BTreeSet<ApplicationId> {
        let applications = self.node.containers.applications();
        applications.iter().filter(|each| !each.finishing).map(|each| each.id).collect()
    }

    fn obey(&self, reply: HeartbeatReply) {
        let node = &self.node;
        node.keys.keychain.lock().learn(reply.container_token_key, reply.node_token_key);
        node.change_sizing(|sizing| sizing.handle_reply(reply.resource.map(Into::into)));
        // This comes first, since an application that has finished uploads its logs with them.
        let renewed = reply.system_credentials.into_iter();
        node.containers
            .renew_tokens(renewed.map(|it| (it.application.into(), it.credentials)).collect());
        for id in reply.containers_to_stop {
            let reason = "Container Killed by ResourceManager";
            if node
                .containers
                .stop(id.into(), ExitStatus::KILLED_BY_RESOURCE_MANAGER, reason)
                .is_err()
            {
                debug!("{} was stopped before it started", ContainerId::from(id));
            }
        }
        for application in reply.finished_applications.into_iter().map(ApplicationId::from) {
            if application != PLACEHOLDER {
                node.containers.finish_application(application);
                node.keys.keychain.lock().end_application(application);
            }
        }
        for token in reply.containers_to_update.iter().filter_map(|update| update.token.as_ref()) {
            let grant = node.keys.keychain.lock().verify(token);
            // The application master may have delivered the same update first.
            if let Err(refusal) = grant.and_then(|grant| node.update(grant)) {
                debug!("an update from the ResourceManager was not applied: {refusal}");
            }
        }
        for request in reply.signals {
            if let Err(refusal) = node.signal(&request) {
                warn!("a signal from the ResourceManager was not delivered: {refusal}");
            }
        }
        let mut keychain = node.keys.keychain.lock();
        keychain.forget_expired(now_ms());
        if keychain.has_unsaved() {
            node.unsaved.notify_one();
        }
    }
}
