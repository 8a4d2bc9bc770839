//! A container as `ps`, `top` and the web page list it.

use std::path::Path;

use anyhow::Result;
use creel_containers::{ContainerStatus, Phase};
use creel_model::{ByteSize, ContainerId, ExitStatus, Program};
use serde::{Deserialize, Serialize};

use crate::history::now_ms;
use crate::history::story::{ContainerStory, Story};
use crate::output;

const MAX_FINISHED: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub id: ContainerId,
    pub user: String,
    pub program: Program,
    pub phase: Phase,
    pub exit_status: Option<ExitStatus>,
    /// The grant.
    pub memory_mb: u64,
    pub vcores: u32,
    /// Use that cannot be reclaimed.
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub cpu_cores: f64,
    pub cpu_seconds: f64,
    pub started_ms: Option<u64>,
    pub finished_ms: Option<u64>,
}

impl Listed {
    pub fn live(status: ContainerStatus) -> Self {
        Self {
            id: status.id,
            user: status.user,
            program: status.workload.program,
            phase: status.phase,
            exit_status: status.exit_status,
            memory_mb: status.resource.memory_mb,
            vcores: status.resource.vcores,
            memory_bytes: status.usage.memory_bytes,
            peak_memory_bytes: status.usage.peak_memory_bytes,
            cpu_cores: status.usage.cpu_cores,
            cpu_seconds: status.usage.cpu_seconds,
            started_ms: status.started_ms,
            finished_ms: status.finished_ms,
        }
    }

    fn past((id, story): (ContainerId, ContainerStory)) -> Self {
        Self {
            id,
            user: story.user,
            program: story.workload.program,
            phase: Phase::CleanedUp,
            exit_status: story.exit_status,
            memory_mb: story.resource.memory_mb,
            vcores: story.resource.vcores,
            memory_bytes: 0,
            peak_memory_bytes: story.peak_memory_bytes,
            cpu_cores: 0.0,
            cpu_seconds: story.cpu_seconds,
            started_ms: story.started_ms,
            finished_ms: story.finished_ms,
        }
    }
}

/// The containers that ended last, from the history in `folder`. Blocks.
pub fn finished(folder: &Path) -> Result<Vec<Listed>> {
    Ok(Story::finished(folder, MAX_FINISHED)?.containers.into_iter().map(Listed::past).collect())
}

pub fn table(containers: &[Listed]) -> String {
    let heading =
        ["CONTAINER", "STATE", "USED", "PEAK", "GRANTED", "CORES", "TIME", "USER", "KIND"];
    output::table([heading.map(String::from)].into_iter().chain(containers.iter().map(row)))
}

fn row(it: &Listed) -> [String; 9] {
    let state = match (it.exit_status, it.phase) {
        (Some(exit_status), _) => format!("exit {exit_status}"),
        (None, phase) => format!("{phase:?}").to_lowercase(),
    };
    let if_running = |text: String| if it.phase == Phase::Running { text } else { "-".into() };
    let ran_ms =
        it.started_ms.map(|start| it.finished_ms.unwrap_or_else(now_ms).saturating_sub(start));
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
        it.program.to_string(),
    ]
}
