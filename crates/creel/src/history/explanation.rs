//! A story in plain words.

use std::collections::BTreeSet;
use std::fmt::Write;

use creel_model::{ByteSize, ContainerId, ExitStatus};

use super::story::{ContainerStory, Moment, Shuffled, Story};
use crate::advice::after;
use crate::output::{self, clock};

/// More kills than this are alike, and only listed.
const MAX_TOLD_IN_FULL: usize = 3;

pub fn explain(story: &Story) -> String {
    let mut sections = Vec::new();
    if !story.timeline.is_empty() {
        sections.push(timeline(&story.timeline));
    }
    if story.containers.len() > 1 {
        sections.push(overview(story));
    }
    if !story.shuffled.is_empty() {
        sections.push(shuffles(story));
    }
    let mut told: Vec<_> = story.containers.iter().collect();
    if told.len() > 1 {
        told.retain(|(_, it)| {
            it.killed_ms().is_some()
                || it.exit_status.is_some_and(|end| end.0 > 0 || end == ExitStatus::INVALID)
        });
        told.sort_by_key(|(_, it)| (it.killed_ms().is_none(), it.finished_ms));
    }
    sections.extend(told.into_iter().take(MAX_TOLD_IN_FULL).map(|(id, it)| container(*id, it)));
    let advice: String = after::advise(story).iter().map(ToString::to_string).collect();
    if !advice.is_empty() {
        sections.push(format!("Next time\n{}", indented(&advice)));
    }
    sections.join("\n")
}

/// Who ended a container.
pub fn fate(exit_status: Option<ExitStatus>) -> String {
    let Some(exit_status) = exit_status else { return "has not ended".into() };
    let words = match exit_status {
        ExitStatus::SUCCESS => "succeeded",
        ExitStatus::INVALID => "could not be started",
        ExitStatus::ABORTED => "was released or lost",
        ExitStatus::DISKS_FAILED => "was stopped because the node's disks failed",
        ExitStatus::PREEMPTED => "was evicted, through no fault of its own",
        ExitStatus::EXCEEDED_VIRTUAL_MEMORY => "was killed by creel for its virtual memory",
        ExitStatus::EXCEEDED_PHYSICAL_MEMORY => {
            "was killed by creel for using more memory than its grant"
        }
        ExitStatus::KILLED_BY_APPLICATION_MASTER => "was stopped by its application",
        ExitStatus::KILLED_BY_RESOURCE_MANAGER => "was stopped by the scheduler",
        ExitStatus::KILLED_AFTER_APPLICATION_END => "was stopped after its application ended",
        ExitStatus::EXCEEDED_LOG_LIMIT => "was stopped by creel for the size of its logs",
        ExitStatus(129..=192) => "was ended by a signal that creel did not send",
        _ => "failed by itself",
    };
    format!("{words} ({exit_status})")
}

fn overview(story: &Story) -> String {
    let heading = ["CONTAINER", "KIND", "GRANTED", "PEAK", "END"].map(String::from);
    let rows = story.containers.iter().map(|(id, it)| {
        let (granted, peak) = (it.resource.memory(), ByteSize(it.peak_memory_bytes));
        let kind = it.workload.program.to_string();
        [id.to_string(), kind, granted.to_string(), peak.to_string(), fate(it.exit_status)]
    });
    output::table([heading].into_iter().chain(rows))
}

fn shuffles(story: &Story) -> String {
    let (remote, local): (Vec<_>, Vec<_>) =
        story.shuffled.iter().partition(|part| part.shuffle.is_some());
    let total = |parts: &[&Shuffled]| {
        ByteSize(parts.iter().map(|part| part.bytes).fold(0, u64::saturating_add))
    };
    let mut text = String::new();
    if !remote.is_empty() {
        let count = BTreeSet::from_iter(remote.iter().map(|part| &part.shuffle)).len();
        let shuffles = if count == 1 { "shuffle" } else { "shuffles" };
        let _ = writeln!(text, "Remote shuffle stored {} in {count} {shuffles}.", total(&remote));
    }
    if !local.is_empty() {
        let _ = writeln!(text, "The nodes' own shuffle services sent {}.", total(&local));
    }
    text
}

fn container(id: ContainerId, it: &ContainerStory) -> String {
    let mut text = format!("{id} {}.\n", fate(it.exit_status));
    let heap = it.workload.heap.map(|heap| format!(", with a heap of {heap}")).unwrap_or_default();
    let (program, peak) = (it.workload.program, ByteSize(it.peak_memory_bytes));
    let _ = writeln!(text, "This {program} of {} was granted {}{heap}.", it.user, it.resource);
    if let Some(node) = &it.node {
        let _ = writeln!(text, "Its node is {node}.");
    }
    let _ = write!(text, "Its peak was {peak}");
    if it.exit_status.is_some() {
        let _ = write!(text, ", and it used {:.1} s of CPU", it.cpu_seconds);
    }
    if it.throttled_seconds > 0.0 {
        let _ = write!(text, "; its CPU cap held it back for {:.1} s", it.throttled_seconds);
    }
    if !it.stalls.is_negligible() {
        let _ = write!(text, ". It waited {}", it.stalls);
    }
    // The heading has given the id, and the diagnostics follow in full.
    let reason = format!(": {}\n", it.diagnostics.lines().next().unwrap_or_default());
    let moments = timeline(&it.timeline).replace(&reason, "\n").replace(&id.to_string(), "it");
    let _ = write!(text, ".\n\n{}", moments.replace(&format!("it of {}", it.user), "it"));
    if !it.diagnostics.trim().is_empty() {
        let _ = write!(text, "\nWhy\n{}", indented(it.diagnostics.trim()));
    }
    if let Some(load) = it.load.filter(|_| it.killed_ms().is_some()) {
        let [advertised, granted, used] =
            [load.advertised_bytes, load.granted_bytes, load.used_bytes].map(ByteSize);
        let _ = writeln!(
            text,
            "\nMeanwhile\n  The machine offered {advertised}. Running containers ({}) were granted {granted} and used {used}.",
            load.containers
        );
        text += &indented(&timeline(&it.meanwhile));
    }
    text
}

fn timeline(moments: &[Moment]) -> String {
    moments.iter().map(|moment| format!("{}  {}\n", clock(moment.at_ms), moment.text)).collect()
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}
