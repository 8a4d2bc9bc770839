//! The settings that fit a finished application's measured peaks.

use std::collections::BTreeMap;

use creel_model::{ByteSize, ExitStatus, Program};
use serde::Serialize;

use super::{HEAP_SHARE_PERCENT, SPARK_MIN_OVERHEAD_MB, Sizing};
use crate::history::story::{ContainerStory, Story};

/// The next run's data will differ a little.
const HEADROOM_PERCENT: u64 = 20;
const STEP_MB: u64 = 128;
/// Spark refuses to start with much less.
const SPARK_MIN_HEAP_MB: u64 = 512;
/// A peak above this share of the heap may be garbage that the JVM had no reason to collect.
const HEAP_BOUND_PERCENT: u64 = 80;

/// For all the containers of one kind.
#[derive(Debug, PartialEq, Serialize)]
pub struct Advice {
    pub program: Program,
    pub containers: u64,
    pub killed_for_memory: u64,
    pub granted_mb: u64,
    pub peak_mb: u64,
    pub suggested_mb: u64,
    /// Empty if nothing should change, or if the engine is unknown.
    pub settings: BTreeMap<&'static str, String>,
    /// Over all these containers.
    pub freed_mb: u64,
    pub reason: String,
}

pub fn advise(story: &Story) -> Vec<Advice> {
    let mut kinds: BTreeMap<Program, Vec<&ContainerStory>> = BTreeMap::new();
    for container in story.containers.values().filter(|c| c.peak_memory_bytes > 0) {
        kinds.entry(container.workload.program).or_default().push(container);
    }
    kinds.into_iter().map(|(program, containers)| advise_kind(program, &containers)).collect()
}

fn advise_kind(program: Program, containers: &[&ContainerStory]) -> Advice {
    let highest =
        |of: fn(&ContainerStory) -> u64| containers.iter().map(|c| of(c)).max().unwrap_or(0);
    let granted_mb = highest(|c| c.resource.memory_mb);
    let peak_mb = highest(|c| c.peak_memory_bytes.div_ceil(1 << 20));
    let heap_mb = highest(|c| c.workload.heap.map_or(0, ByteSize::as_mb));
    let overran =
        |c: &&&ContainerStory| c.exit_status == Some(ExitStatus::EXCEEDED_PHYSICAL_MEMORY);
    let killed_for_memory = containers.iter().filter(overran).count() as u64;

    let (sizing, peak, granted) =
        (Sizing::of(program), ByteSize::mb(peak_mb), ByteSize::mb(granted_mb));
    let floor_mb = match sizing {
        Sizing::Spark { .. } => SPARK_MIN_HEAP_MB + SPARK_MIN_OVERHEAD_MB,
        _ => STEP_MB,
    };
    let fitting_mb =
        (peak_mb * (100 + HEADROOM_PERCENT) / 100).next_multiple_of(STEP_MB).max(floor_mb);
    let (suggested_mb, mut reason) = if killed_for_memory > 0 {
        let reason = format!(
            "{killed_for_memory} ran out of memory at {granted}. A kill does not show how much more \
             was needed, so double the grant, and ask again after a run that passes."
        );
        (granted_mb.saturating_mul(2), reason)
    } else if peak_mb > granted_mb {
        (
            fitting_mb,
            format!("The peak of {peak} is above the grant, which a strict node would not allow."),
        )
    } else if fitting_mb < granted_mb {
        (
            fitting_mb,
            format!(
                "The peak was {peak} of {granted}; this leaves {HEADROOM_PERCENT}% or more above it."
            ),
        )
    } else {
        (granted_mb, format!("The grant of {granted} fits the peak of {peak}."))
    };
    if killed_for_memory == 0 && heap_mb > 0 && peak_mb * 100 >= heap_mb * HEAP_BOUND_PERCENT {
        reason += &format!(
            " A JVM fills the heap that it is given ({}), so this peak may reflect that setting \
             more than the job's need.",
            ByteSize::mb(heap_mb)
        );
    }
    Advice {
        program,
        containers: containers.len() as u64,
        killed_for_memory,
        granted_mb,
        peak_mb,
        suggested_mb,
        settings: settings(sizing, heap_mb, granted_mb, suggested_mb).into_iter().collect(),
        freed_mb: containers
            .iter()
            .map(|c| c.resource.memory_mb.saturating_sub(suggested_mb))
            .sum(),
        reason,
    }
}

/// A heap never grows here: a JVM that outgrows its heap fails by itself, and is not killed.
fn settings(sizing: Sizing, heap_mb: u64, from_mb: u64, to_mb: u64) -> Vec<(&'static str, String)> {
    match sizing {
        _ if from_mb == to_mb => Vec::new(),
        Sizing::Spark { heap, overhead } => {
            let new_heap_mb = heap_mb.min(to_mb.saturating_sub(SPARK_MIN_OVERHEAD_MB));
            let mut settings = vec![(overhead, format!("{}m", to_mb - new_heap_mb))];
            settings.extend((new_heap_mb < heap_mb).then(|| (heap, format!("{new_heap_mb}m"))));
            settings
        }
        Sizing::MapReduce { container, options } => {
            // Left unset, MapReduce's heap would grow with the container.
            let room_mb = to_mb * HEAP_SHARE_PERCENT / 100;
            let new_heap_mb = if heap_mb == 0 { room_mb } else { heap_mb.min(room_mb) };
            vec![(container, to_mb.to_string()), (options, format!("-Xmx{new_heap_mb}m"))]
        }
        Sizing::Whole(key) => vec![(key, format!("{to_mb}m"))],
        Sizing::Unknown => Vec::new(),
    }
}

impl std::fmt::Display for Advice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plural = if self.containers == 1 { "" } else { "s" };
        writeln!(f, "{} {}{plural}: {}", self.containers, self.program, self.reason)?;
        self.settings.iter().try_for_each(|(key, value)| writeln!(f, "  {key}={value}"))?;
        if self.settings.is_empty() && self.suggested_mb != self.granted_mb {
            writeln!(f, "  Ask for {} MB.", self.suggested_mb)?;
        }
        if self.freed_mb > 0 {
            writeln!(f, "  This frees {} in all.", ByteSize::mb(self.freed_mb))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use creel_model::{Resources, Workload};

    use super::*;

    fn two(program: Program, [granted, heap, peak]: [u64; 3], status: i32) -> Advice {
        let container = ContainerStory {
            resource: Resources::new(granted, 1),
            workload: Workload { program, heap: Some(ByteSize::mb(heap)) },
            peak_memory_bytes: ByteSize::mb(peak).0,
            exit_status: Some(ExitStatus(status)),
            ..ContainerStory::default()
        };
        advise_kind(program, &[&container, &container])
    }

    fn lines(advice: &Advice) -> Vec<String> {
        advice.settings.iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    #[test]
    fn a_killed_executor_gets_more_overhead_and_the_same_heap() {
        let advice = two(Program::SparkExecutor, [1408, 1024, 1408], -104);
        assert_eq!(lines(&advice), ["spark.executor.memoryOverhead=1792m"]);
    }

    #[test]
    fn an_oversized_executor_is_trimmed_to_its_peak_with_headroom() {
        let advice = two(Program::SparkExecutor, [9216, 8192, 2000], 0);
        let expected = ["spark.executor.memory=2048m", "spark.executor.memoryOverhead=384m"];
        assert_eq!(lines(&advice), expected);
        assert_eq!(advice.freed_mb, 2 * (9216 - 2432));
        assert!(!advice.reason.contains("A JVM fills"));
    }

    #[test]
    fn a_peak_near_the_heap_is_called_out() {
        let advice = two(Program::MapTask, [2048, 1536, 1800], 0);
        assert!(advice.settings.is_empty() && advice.reason.contains("A JVM fills"), "{advice}");
    }

    #[test]
    fn a_heap_larger_than_its_container_is_brought_inside() {
        let advice = two(Program::ReduceTask, [1024, 4096, 1024], -104);
        let expected = ["mapreduce.reduce.java.opts=-Xmx1536m", "mapreduce.reduce.memory.mb=2048"];
        assert_eq!(lines(&advice), expected);
    }
}
