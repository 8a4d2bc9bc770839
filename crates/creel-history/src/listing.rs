//! A container as `ps`, `top` and the web page list it.

use std::collections::BTreeMap;

use anyhow::Result;
use creel_containers::{ContainerStatus, Phase};
use creel_linux::machine::epoch_ms;
use creel_model::events::Event;
use creel_model::events::container::ContainerEvent;
use creel_model::{ByteSize, ContainerId, EndCause, ExitStatus, Heap, Program};
use serde::{Deserialize, Serialize};

use crate::Journals;
use crate::query::Record;
use crate::story::ContainerStory;

const MAX_FINISHED: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContainerSummary {
    pub id: ContainerId,
    pub user: String,
    pub program: Program,
    pub phase: Phase,
    pub exit_status: Option<ExitStatus>,
    #[serde(default)]
    pub cause: Option<EndCause>,
    /// What the container was granted.
    pub memory_mb: u64,
    pub vcores: u32,
    /// The memory in use that the kernel cannot reclaim.
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    /// Of its JVM, while it runs one.
    #[serde(default)]
    pub heap: Option<Heap>,
    pub cpu_cores: f64,
    pub cpu_seconds: f64,
    pub started_ms: Option<u64>,
    pub finished_ms: Option<u64>,
}

impl ContainerSummary {
    pub fn live(status: ContainerStatus) -> Self {
        Self {
            id: status.id,
            user: status.user,
            program: status.workload.program,
            phase: status.phase,
            exit_status: status.exit_status,
            cause: None,
            memory_mb: status.resource.memory_mb,
            vcores: status.resource.vcores,
            memory_bytes: status.usage.memory_bytes,
            peak_memory_bytes: status.usage.peak_memory_bytes,
            heap: status.heap,
            cpu_cores: status.usage.cpu_cores,
            cpu_seconds: status.usage.cpu_seconds,
            started_ms: status.started_ms,
            finished_ms: status.finished_ms,
        }
    }

    /// `None` unless the record is that of a container's end.
    fn ended(record: Record) -> Option<Self> {
        let id = record.container()?;
        let Event::Container(end @ ContainerEvent::Finished { .. }) = record.event()? else {
            return None;
        };
        let mut story = ContainerStory::default();
        story.apply(end, record.at_ms);
        Some(Self {
            id,
            user: story.user,
            program: story.outline.workload.program,
            phase: Phase::CleanedUp,
            exit_status: story.outline.exit_status,
            cause: story.outline.cause,
            memory_mb: story.outline.resource.memory_mb,
            vcores: story.outline.resource.vcores,
            memory_bytes: 0,
            peak_memory_bytes: story.outline.peak_memory_bytes,
            heap: None,
            cpu_cores: 0.0,
            cpu_seconds: story.cpu_seconds,
            started_ms: story.started_ms,
            finished_ms: story.outline.finished_ms,
        })
    }
}

/// The `live` containers, followed by those that ended last. Blocks.
pub fn with_finished(
    live: Vec<ContainerSummary>,
    history: &Journals,
) -> Result<Vec<ContainerSummary>> {
    let past = history.last(MAX_FINISHED, ContainerSummary::ended)?;
    // Of several reports on one container, the latest stays.
    let mut by_id = BTreeMap::<_, ContainerSummary>::new();
    for mut container in past.into_iter().rev().chain(live) {
        container.cause = container.cause.or_else(|| by_id.get(&container.id)?.cause);
        by_id.insert(container.id, container);
    }
    let mut listed: Vec<_> = by_id.into_values().collect();
    listed.sort_by_key(|container| container.exit_status.is_some());
    Ok(listed)
}

pub fn table(containers: &[ContainerSummary]) -> String {
    let heading = [
        "CONTAINER",
        "STATE",
        "USED",
        "PEAK",
        "GRANTED",
        "CORES",
        "TIME",
        "USER",
        "LIVE/HEAP",
        "KIND",
    ];
    creel_model::table([heading.map(String::from)].into_iter().chain(containers.iter().map(row)))
}

fn row(it: &ContainerSummary) -> [String; 10] {
    let state = match (it.exit_status, it.phase) {
        (Some(exit_status), _) => format!("exit {exit_status}"),
        (None, phase) => format!("{phase:?}").to_lowercase(),
    };
    let if_running = |text: String| if it.phase == Phase::Running { text } else { "-".into() };
    let ran_ms =
        it.started_ms.map(|start| it.finished_ms.unwrap_or_else(epoch_ms).saturating_sub(start));
    let seconds = ran_ms.unwrap_or(0) / 1000;
    [
        it.id.to_string(),
        state,
        if_running(ByteSize(it.memory_bytes).to_string()),
        ByteSize(it.peak_memory_bytes).to_string(),
        ByteSize::mb(it.memory_mb).to_string(),
        if_running(format!("{:.2}/{}", it.cpu_cores, it.vcores)),
        format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        it.user.clone(),
        it.heap.map_or("-".into(), |heap| {
            format!("{}/{}", ByteSize(heap.live_bytes), ByteSize(heap.capacity_bytes))
        }),
        it.program.to_string(),
    ]
}

#[cfg(test)]
mod tests {
    use creel_model::{Resources, Workload};

    use super::*;
    use crate::History;

    #[test]
    fn no_word_in_an_event_makes_its_container_count_as_ended() {
        let state = tempfile::tempdir().unwrap();
        let history = History::new(state.path());
        history.start().unwrap();
        let accepted = ContainerEvent::Accepted {
            container: "container_1_0001_01_000001".parse().unwrap(),
            user: "peak_memory_bytes".into(),
            resource: Resources::new(256, 1),
            is_application_master: false,
            workload: Workload::default(),
        };
        history.record(&accepted.into());
        history.flush();

        let journals = Journals::new(crate::folder(state.path()));
        assert_eq!(journals.last(2, |record| record.event()).unwrap().len(), 1);
        assert!(with_finished(Vec::new(), &journals).unwrap().is_empty());
    }
}
