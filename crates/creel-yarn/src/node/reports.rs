//! The node and its containers as YARN's messages describe them.

use std::time::Instant;

use creel_containers::{ContainerStatus, Health, Phase};
use creel_linux::machine::{self, CpuTimes};
use creel_model::{ByteSize, ExitStatus, Resources};
use creel_wire::yarn::resource_tracker::{ContainerReport, NodeHealth};
use creel_wire::yarn::{self, ContainerState, ContainerSubState, Resource, Utilization};

/// A container counts as running until its cleanup ends: only then is its room free.
fn state(container: &ContainerStatus) -> ContainerState {
    match container.phase {
        Phase::CleanedUp => ContainerState::Complete,
        _ => ContainerState::Running,
    }
}

pub(crate) fn exit_status(container: &ContainerStatus) -> i32 {
    container.exit_status.unwrap_or(ExitStatus::INVALID).0
}

pub(super) fn status(container: &ContainerStatus) -> yarn::ContainerStatus {
    let sub_state = match container.phase {
        Phase::Localizing | Phase::Scheduled => ContainerSubState::Scheduled,
        Phase::Running => ContainerSubState::Running,
        Phase::Exited => ContainerSubState::Completing,
        Phase::CleanedUp => ContainerSubState::Done,
    };
    yarn::ContainerStatus {
        id: container.id.into(),
        state: state(container).into(),
        diagnostics: container.diagnostics.clone(),
        exit_status: exit_status(container),
        resource: Some(container.resource.into()),
        sub_state: Some(sub_state.into()),
    }
}

pub(super) fn full_report(container: &ContainerStatus) -> ContainerReport {
    let token = container.authorization.token();
    ContainerReport {
        id: container.id.into(),
        state: state(container).into(),
        resource: container.resource.into(),
        priority: token.priority,
        diagnostics: container.diagnostics.clone(),
        exit_status: exit_status(container),
        created_ms: token.created_ms,
        node_label: token.node_label.clone(),
        version: token.version,
        request_id: token.request_id,
        tags: token.tags.clone(),
    }
}

pub(super) fn health(Health { healthy, report, checked_ms, .. }: Health) -> NodeHealth {
    NodeHealth { healthy, report, checked_ms: checked_ms.cast_signed() }
}

pub(super) fn physical_resource() -> Option<Resource> {
    let memory = ByteSize(machine::memory().ok()?.total_bytes);
    Some(Resources::new(memory.as_mb(), machine::cpus()).into())
}

pub(super) fn containers_utilization(containers: &[ContainerStatus]) -> Utilization {
    let running = containers.iter().filter(|container| container.phase == Phase::Running);
    let usages = running.map(|container| &container.usage);
    let memory = ByteSize(usages.clone().map(|usage| usage.memory_bytes).sum());
    utilization(memory, usages.map(|usage| usage.cpu_cores).sum())
}

/// The whole machine's use, with CPU averaged since the previous reading.
#[derive(Default)]
pub(super) struct MachineMeter {
    previous: Option<(Instant, CpuTimes)>,
    last: Utilization,
}

impl MachineMeter {
    /// Repeats the last reading if it can take none. One heartbeat without it would make the
    /// ResourceManager's list of all nodes fail.
    pub(super) fn read(&mut self) -> Utilization {
        self.last = self.measure().unwrap_or(self.last);
        self.last
    }

    fn measure(&mut self) -> Option<Utilization> {
        let memory = machine::memory().ok()?;
        let (now, cpu) = (Instant::now(), machine::cpu_times().ok()?);
        let cores = self.previous.replace((now, cpu)).map_or(0.0, |(then, before)| {
            cpu.busy.saturating_sub(before.busy).div_duration_f64(now - then)
        });
        Some(utilization(
            ByteSize(memory.total_bytes.saturating_sub(memory.available_bytes)),
            cores,
        ))
    }
}

#[expect(clippy::cast_possible_truncation, reason = "the wire has single precision")]
fn utilization(memory: ByteSize, cores: f64) -> Utilization {
    let memory_mb = memory.as_mb().try_into().unwrap_or(i32::MAX);
    Utilization { physical_memory_mb: memory_mb, virtual_memory_mb: memory_mb, cores: cores as f32 }
}
