//! What nodes report and are told.

use std::collections::BTreeSet;
use std::time::Instant;

use creel_model::events::scheduler::SchedulerEvent;
use creel_model::{ApplicationId, ContainerId, ExitStatus, Resources};
use creel_wire::yarn::resource_tracker::{HeartbeatReply, NodeStatus, Register};
use creel_wire::yarn::{ContainerState, ContainerStatus, NodeId};

use super::{Cluster, Exit, Now, RequestError, Stage, next_response_id};

#[derive(Debug)]
pub struct RegisteredNode {
    pub size: Resources,
    pub http_port: i32,
    /// Why it takes no new containers. Those that it has are left to finish.
    pub ailment: Option<String>,
    pub(super) heard_at: Instant,
    /// Those that may have files there, and whose end the node must therefore hear of.
    pub(super) applications: BTreeSet<ApplicationId>,
    /// An administrator has given it a size, which it has yet to hear of.
    is_resized: bool,
    last_reply: HeartbeatReply,
}

impl Cluster {
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (&NodeId, &RegisteredNode)> {
        self.nodes.iter()
    }

    /// A known node registers again to change its size, or after a restart. It keeps the
    /// containers that it reports, even if they exceed its new size.
    pub fn handle_node_registration(
        &mut self,
        request: Register,
        now: Now,
    ) -> Result<(), RequestError> {
        let Register { node: name, http_port, containers, running_applications, .. } = request;
        let (size, minimum) = (request.resource.into(), self.config.sizes.minimum);
        if !minimum.fits_in(size) {
            return Err(RequestError::NodeTooSmall { offered: size, minimum });
        }
        let before = self.nodes.remove(&name).map(|node| node.applications).unwrap_or_default();
        let running = running_applications.into_iter().map(Into::into);
        let node = RegisteredNode {
            size,
            http_port,
            ailment: None,
            heard_at: now.instant,
            applications: before.into_iter().chain(running).collect(),
            is_resized: false,
            last_reply: HeartbeatReply::default(),
        };
        self.nodes.insert(name.clone(), node);
        self.emit(SchedulerEvent::NodeJoined { node: name.to_string(), size });
        let statuses = containers.into_iter().map(|report| ContainerStatus {
            id: report.id,
            state: report.state,
            diagnostics: report.diagnostics,
            exit_status: report.exit_status,
            ..ContainerStatus::default()
        });
        self.reconcile(&name, &Vec::from_iter(statuses), now);
        Ok(())
    }

    /// `None` means that the node must register again.
    pub fn handle_heartbeat(&mut self, status: NodeStatus, now: Now) -> Option<HeartbeatReply> {
        let node = self.nodes.get_mut(&status.node)?;
        node.heard_at = now.instant;
        let expected = node.last_reply.response_id;
        if next_response_id(status.response_id) == expected {
            return Some(node.last_reply.clone());
        }
        if status.response_id != expected {
            return None;
        }
        node.ailment = (!status.health.healthy).then_some(status.health.report);
        self.reconcile(&status.node, &status.containers, now);

        let node = self.nodes.get_mut(&status.node)?;
        let mut reply =
            HeartbeatReply { response_id: next_response_id(expected), ..Default::default() };
        for container in status.containers {
            let id = ContainerId::from(container.id);
            if container.state() == ContainerState::Complete {
                reply.containers_to_forget.push(container.id);
            } else if self.containers.get(&id).is_none_or(|held| held.stage == Stage::Stopping) {
                reply.containers_to_stop.push(container.id);
                // It may have started after the node heard of its application's end.
                node.applications.insert(id.application());
            }
        }
        let has_ended = |id: &_| self.applications.get(id).is_none_or(|app| app.has_ended());
        reply.finished_applications =
            node.applications.extract_if(.., has_ended).map(Into::into).collect();
        reply.resource = std::mem::take(&mut node.is_resized).then_some(node.size.into());
        node.last_reply = reply.clone();
        Some(reply)
    }

    /// Resizes all of these nodes or none. Containers run on, even where they no longer fit.
    pub fn handle_node_resizes(
        &mut self,
        sizes: &[(NodeId, Resources)],
        now: Now,
    ) -> Result<(), RequestError> {
        if let Some((name, _)) = sizes.iter().find(|(name, _)| !self.nodes.contains_key(name)) {
            return Err(RequestError::UnknownNode(name.clone()));
        }
        for (name, size) in sizes {
            // A node that hears one size twice in a row takes it to be fixed for good.
            if let Some(node) = self.nodes.get_mut(name).filter(|node| node.size != *size) {
                (node.size, node.is_resized) = (*size, true);
            }
        }
        self.place_masters(now);
        Ok(())
    }

    pub fn handle_node_departure(&mut self, name: &NodeId, reason: &str, now: Now) {
        if self.nodes.remove(name).is_none() {
            return;
        }
        self.emit(SchedulerEvent::NodeLeft { node: name.to_string(), reason: reason.to_owned() });
        for id in self.select(|container| container.grant.node == *name) {
            self.complete(id, lost(&format!("its node, {name}, left: {reason}")), now);
        }
        self.place_masters(now);
    }

    pub(super) fn expire_nodes(&mut self, now: Now) {
        let expiry = self.config.node_expiry;
        let silent = self.nodes().filter(|(_, node)| now.instant - node.heard_at >= expiry);
        for name in silent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.handle_node_departure(&name, &format!("it was silent for {expiry:?}"), now);
        }
    }

    /// Brings the containers on a node into line with its full report of them.
    fn reconcile(&mut self, name: &NodeId, statuses: &[ContainerStatus], now: Now) {
        let reported: BTreeSet<ContainerId> = statuses.iter().map(|it| it.id.into()).collect();
        let missing = self.select(|container| {
            let grant = &container.grant;
            grant.node == *name
                && container.stage != Stage::Granted
                && !reported.contains(&grant.id)
        });
        for status in statuses {
            let id = ContainerId::from(status.id);
            match self.containers.get_mut(&id).filter(|held| held.grant.node == *name) {
                Some(_) if status.state() == ContainerState::Complete => {
                    let diagnostics = status.diagnostics.clone();
                    self.complete(
                        id,
                        Exit { status: ExitStatus(status.exit_status), diagnostics },
                        now,
                    );
                }
                Some(held) if held.stage == Stage::Granted => held.stage = Stage::Running,
                _ => {}
            }
        }
        for id in missing {
            self.complete(id, lost(&format!("its node, {name}, no longer has it")), now);
        }
        self.place_masters(now);
    }
}

fn lost(reason: &str) -> Exit {
    Exit { status: ExitStatus::ABORTED, diagnostics: format!("The container is lost: {reason}.") }
}
