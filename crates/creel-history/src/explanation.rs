//! A story in plain words.

use std::collections::BTreeSet;
use std::fmt::Write;

use creel_model::{ByteSize, ContainerId, Heap};

use super::story::{ContainerStory, Moment, Shuffled, Story};
use crate::advice::after;
use crate::diagnosis;
use crate::outline::{Outline, Rank};

/// How many containers an application's explanation describes in full. The others are only listed.
pub(super) const MAX_TOLD_IN_FULL: usize = 3;

pub fn explain(story: &Story) -> String {
    let lead = String::from_iter(diagnosis::lines(story).iter().map(|line| format!("{line}\n")));
    let mut sections = Vec::from_iter(Some(lead).filter(|it| !it.is_empty()));
    if !story.timeline.is_empty() {
        sections.push(timeline(&story.timeline, ""));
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
            matches!(it.outline.rank(), Rank::Killed { .. } | Rank::Failed { .. })
        });
        told.sort_by_key(|(_, it)| it.outline.rank());
    }
    sections.extend(told.into_iter().take(MAX_TOLD_IN_FULL).map(|(id, it)| container(*id, it)));
    let advice: String = after::advise(story).iter().map(ToString::to_string).collect();
    if !advice.is_empty() {
        sections.push(format!("Next time\n{}", indented(&advice)));
    }
    sections.join("\n")
}

/// A few lines for the end of a run.
pub fn summary(story: &Story) -> Vec<String> {
    let total = |figure: fn(&Outline) -> u64| {
        ByteSize(
            story.containers.values().map(|it| figure(&it.outline)).fold(0, u64::saturating_add),
        )
    };
    let (granted, used) = (total(|it| it.resource.memory().0), total(|it| it.peak_memory_bytes));
    let memory = format!(
        "Its containers ({}) were granted {granted}, and used {used} at their peaks.",
        story.containers.len()
    );
    [diagnosis::lines(story), vec![memory]].concat()
}

fn fate(it: &Outline) -> String {
    it.exit_status.map_or_else(|| it.fate(), |status| format!("{} ({status})", it.fate()))
}

fn overview(story: &Story) -> String {
    let heading = ["CONTAINER", "KIND", "GRANTED", "PEAK", "END"].map(String::from);
    let rows = story.containers.iter().map(|(id, ContainerStory { outline: it, .. })| {
        let (granted, peak) = (it.resource.memory(), ByteSize(it.peak_memory_bytes));
        let kind = it.workload.program.to_string();
        [id.to_string(), kind, granted.to_string(), peak.to_string(), fate(it)]
    });
    let table = creel_model::table([heading].into_iter().chain(rows));
    match story.total_omitted(|omitted| omitted.containers) {
        0 => table,
        more => format!(
            "{table}{more} more are not listed. Kills and failures come first, then those that \
             still run, then the highest peaks.\n"
        ),
    }
}

fn shuffles(story: &Story) -> String {
    let (remote, local): (Vec<_>, Vec<_>) =
        story.shuffled.iter().partition(|part| part.shuffle.is_some());
    let total = |parts: &[&Shuffled], omitted| {
        ByteSize(parts.iter().map(|part| part.bytes).fold(omitted, u64::saturating_add))
    };
    let more_remote = story.total_omitted(|omitted| omitted.remote_shuffle_bytes);
    let more_local = story.total_omitted(|omitted| omitted.local_shuffle_bytes);
    let mut text = String::new();
    if !remote.is_empty() || more_remote > 0 {
        let count = BTreeSet::from_iter(remote.iter().map(|part| &part.shuffle)).len();
        let shuffles = if count == 1 { "shuffle" } else { "shuffles" };
        let at_least = if more_remote > 0 { "at least " } else { "" };
        let stored = total(&remote, more_remote);
        let _ = writeln!(text, "Remote shuffle stored {stored} in {at_least}{count} {shuffles}.");
    }
    if !local.is_empty() || more_local > 0 {
        let _ =
            writeln!(text, "The nodes' own shuffle services sent {}.", total(&local, more_local));
    }
    text
}

fn container(id: ContainerId, it: &ContainerStory) -> String {
    let Outline { resource, workload, exit_status, peak_memory_bytes, .. } = it.outline;
    let mut text = format!("{id} {}.\n", fate(&it.outline));
    let heap = workload.heap.map(|heap| format!(", with a heap of {heap}")).unwrap_or_default();
    let (program, peak) = (workload.program, ByteSize(peak_memory_bytes));
    let _ = writeln!(text, "This {program} of {} was granted {resource}{heap}.", it.user);
    if let Some(node) = &it.node {
        let _ = writeln!(text, "Its node is {node}.");
    }
    let _ = write!(text, "Its peak was {peak}");
    if exit_status.is_some() {
        let _ = write!(text, ", and it used {:.1} s of CPU", it.cpu_seconds);
    }
    if it.throttled_seconds > 0.0 {
        let _ = write!(text, "; its CPU cap held it back for {:.1} s", it.throttled_seconds);
    }
    if !it.stalls.is_negligible() {
        let _ = write!(text, ". It waited {}", it.stalls);
    }
    if let Some(heap) = it.samples.iter().filter_map(|sample| sample.heap).reduce(Heap::highest) {
        let [capacity, live] = [heap.capacity_bytes, heap.live_bytes].map(ByteSize);
        let _ = write!(
            text,
            ".\nIts JVM's heap grew to {capacity}, of which at most {live} outlived a collection. \
             Collecting took {:.1} s",
            heap.collection_seconds
        );
    }
    let _ = write!(text, ".\n\n{}", timeline(&it.timeline, &it.diagnostics));
    if !it.diagnostics.trim().is_empty() {
        let _ = write!(text, "\nWhy\n{}", indented(it.diagnostics.trim()));
    }
    if let Some(load) = it.load.filter(|_| it.killed_ms().is_some()) {
        let [advertised, granted, used] =
            [load.advertised_bytes, load.granted_bytes, load.used_bytes].map(ByteSize);
        let _ = writeln!(
            text,
            "\nMeanwhile\n  Just before, the machine offered {advertised}. Running containers ({}) were granted {granted} and used {used}.",
            load.containers
        );
        text += &indented(&timeline(&it.meanwhile, ""));
    }
    text
}

/// `diagnostics` will follow in full, so the timeline does not repeat them.
fn timeline(moments: &[Moment], diagnostics: &str) -> String {
    let line = |Moment { at_ms, text, brief, .. }: &Moment| {
        let brief = brief.as_ref().map(|brief| brief.beside(diagnostics));
        format!("{}  {}\n", clock(*at_ms), brief.as_ref().unwrap_or(text))
    };
    moments.iter().map(line).collect()
}

/// A time as the daemon's log spells it, in UTC.
fn clock(epoch_ms: u64) -> String {
    /// The end of the year 9999, after which `humantime` fails.
    const LATEST_MS: u64 = 253_402_300_799_999;
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_millis(epoch_ms.min(LATEST_MS));
    humantime::format_rfc3339_seconds(time).to_string()
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use creel_model::ExitStatus;
    use creel_model::events::Event;
    use creel_model::events::enforcement::EnforcementEvent;

    use super::*;
    use crate::{Entry, Fact};

    #[test]
    fn a_timeline_repeats_neither_the_id_nor_the_diagnostics_also_on_a_gateway() {
        let id: ContainerId = "container_1_0001_01_000001".parse().unwrap();
        let mut it =
            ContainerStory { diagnostics: "Too large.\nMore.".into(), ..Default::default() };
        for diagnostics in [format!("See /containers/{id}"), it.diagnostics.clone()] {
            let (container, exit_status) = (id.to_string(), ExitStatus(-104));
            let event =
                Event::from(EnforcementEvent::Killed { container, exit_status, diagnostics });
            let data = serde_json::to_value(&event).unwrap();
            let fact = Fact::Event { text: event.to_string(), is_warning: true, data };
            it.add(Entry { at_ms: 0, application: None, container: Some(id), fact });
        }
        let story = Story { containers: [(id, it)].into(), ..Story::default() };
        let sent = serde_json::to_string(&story).unwrap();

        let told = explain(&serde_json::from_str(&sent).unwrap());
        let lines =
            Vec::from_iter(told.lines().filter_map(|it| it.strip_prefix("1970-01-01T00:00:00Z  ")));
        assert_eq!(
            lines,
            [&format!("killed it with -104: See /containers/{id}"), "killed it with -104"]
        );
        assert!(!serde_json::to_string(&story.without_briefs()).unwrap().contains("brief"));
    }
}
