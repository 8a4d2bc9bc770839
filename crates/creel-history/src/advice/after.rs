//! The settings that fit a finished application's measured peaks.

use std::collections::BTreeMap;

use creel_model::{ByteSize, ExitStatus, Program};
use serde::Serialize;

use super::{HEAP_SHARE_PERCENT, SPARK_MIN_OVERHEAD_MB, Sizing, jvm};
use crate::outline::Tally;
use crate::story::Story;

/// Added to the peak, since the next run's data will differ a little.
const HEADROOM_PERCENT: u64 = 20;
const STEP_MB: u64 = 128;
/// What Hadoop rounds up to by default. A grant that is a multiple of it was probably rounded so.
const HADOOP_STEP_MB: u64 = 1024;
/// Spark refuses to start with a much smaller heap.
const SPARK_MIN_HEAP_MB: u64 = 512;
/// A peak above this share of the heap may be garbage that the JVM had no reason to collect.
const HEAP_BOUND_PERCENT: u64 = 80;

/// The advice for all of an application's containers of one kind.
#[derive(Debug, PartialEq, Serialize)]
pub struct Advice {
    pub program: Program,
    pub containers: u64,
    pub killed_for_memory: u64,
    pub granted_mb: u64,
    pub peak_mb: u64,
    /// The most that outlived a collection, or 0 if no JVM was seen.
    pub peak_live_mb: u64,
    pub suggested_mb: u64,
    /// Empty if nothing should change, or if the engine is unknown.
    pub settings: BTreeMap<&'static str, String>,
    /// What the suggestion saves, summed over these containers.
    pub freed_mb: u64,
    pub reason: String,
}

pub fn advise(story: &Story) -> Vec<Advice> {
    let advise = |(program, tally)| advise_kind(program, &tally, story.is_a_whole_run());
    story.measured().into_iter().map(advise).collect()
}

/// Only a run that did all its work shows what is enough.
pub fn advise_kind(program: Program, tally: &Tally, is_a_whole_run: bool) -> Advice {
    let granted_mb = tally.grants.keys().copied().max().unwrap_or(0);
    let (peak_mb, heap_mb) = (tally.peak_bytes.div_ceil(1 << 20), tally.heap_mb);
    let overruns = [ExitStatus::EXCEEDED_PHYSICAL_MEMORY, ExitStatus::EXCEEDED_VIRTUAL_MEMORY];
    let killed_for_memory = tally.ended(|end| overruns.contains(&end));
    let failed = tally.ended(|end| end.0 > 0);
    let by_node = [ExitStatus::PREEMPTED, ExitStatus::DISKS_FAILED, ExitStatus::EXCEEDED_LOG_LIMIT];
    let were_all_cut_short = tally.ended(|end| by_node.contains(&end)) == tally.containers();

    let (sizing, peak, granted) =
        (Sizing::of(program), ByteSize::mb(peak_mb), ByteSize::mb(granted_mb));
    let floor_mb = match sizing {
        Sizing::Spark { .. } => SPARK_MIN_HEAP_MB + SPARK_MIN_OVERHEAD_MB,
        _ => STEP_MB,
    };
    let step_mb = if granted_mb.is_multiple_of(HADOOP_STEP_MB) { HADOOP_STEP_MB } else { STEP_MB };
    let fitting_mb =
        (peak_mb * (100 + HEADROOM_PERCENT) / 100).max(floor_mb).next_multiple_of(step_mb);
    let cure = jvm::cure(program, tally, granted_mb, killed_for_memory > 0);
    let (suggested_mb, mut reason) = if let Some(cure) = &cure {
        (cure.container_mb, cure.reason.clone())
    } else if killed_for_memory > 0 {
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
    } else if failed > 0 {
        let reason = format!(
            "{failed} failed with a peak of {peak} of {granted}, which says little of the need."
        );
        (granted_mb, reason)
    } else if tally.running > 0 {
        (granted_mb, format!("The peak so far is {peak} of {granted}. Ask again after the end."))
    } else if were_all_cut_short {
        (
            granted_mb,
            format!(
                "The node cut the work short at {peak} of {granted}, which says little of the need."
            ),
        )
    } else if !is_a_whole_run {
        (
            granted_mb,
            format!(
                "The peak was {peak} of {granted}, but only a whole run that is known to have succeeded shows the need."
            ),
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
    if cure.is_none()
        && killed_for_memory == 0
        && heap_mb > 0
        && peak_mb * 100 >= heap_mb * HEAP_BOUND_PERCENT
    {
        reason += &format!(
            " A JVM fills the heap that it is given ({}), so this peak may reflect that setting \
             more than the job's need.",
            ByteSize::mb(heap_mb)
        );
    }
    let peak_live_mb = tally.peak_live_bytes.div_ceil(1 << 20);
    if peak_live_mb > 0 {
        reason += &format!(" At most {} outlived a collection.", ByteSize::mb(peak_live_mb));
    }
    let may_be_shared_out = granted_mb > heap_mb + spark_overhead_mb(heap_mb) + step_mb;
    if cure.is_none()
        && program == Program::SparkExecutor
        && may_be_shared_out
        && suggested_mb != granted_mb
    {
        reason += " The overhead below is all that lies outside the heap: share it out if \
                   spark.memory.offHeap.size or spark.executor.pyspark.memory is set.";
    }
    Advice {
        program,
        containers: tally.containers(),
        killed_for_memory,
        granted_mb,
        peak_mb,
        peak_live_mb,
        suggested_mb,
        settings: cure
            .map_or_else(|| settings(sizing, heap_mb, granted_mb, suggested_mb), |it| it.settings)
            .into_iter()
            .collect(),
        freed_mb: tally
            .grants
            .iter()
            .map(|(mb, count)| mb.saturating_sub(suggested_mb).saturating_mul(*count))
            .fold(0, u64::saturating_add),
        reason,
    }
}

/// What Spark adds to a heap by default.
fn spark_overhead_mb(heap_mb: u64) -> u64 {
    (heap_mb / 10).max(SPARK_MIN_OVERHEAD_MB)
}

/// A heap never grows here: a JVM that outgrows its heap fails by itself, and is not killed.
fn settings(sizing: Sizing, heap_mb: u64, from_mb: u64, to_mb: u64) -> Vec<(&'static str, String)> {
    match sizing {
        _ if from_mb == to_mb => Vec::new(),
        Sizing::Spark { heap, overhead } => {
            let room_mb = to_mb.saturating_sub(spark_overhead_mb(to_mb.saturating_mul(10) / 11));
            let new_heap_mb = heap_mb.min(room_mb);
            let mut settings = vec![(overhead, format!("{}m", to_mb - new_heap_mb))];
            settings.extend((new_heap_mb < heap_mb).then(|| (heap, format!("{new_heap_mb}m"))));
            settings
        }
        Sizing::MapReduce { container, options } => {
            // Left unset, MapReduce's heap would grow with the container.
            let room_mb = to_mb.saturating_mul(HEAP_SHARE_PERCENT) / 100;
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
        if self.settings.values().any(|value| value.starts_with("-X")) {
            writeln!(f, "  Keep the other Java options that the job sets.")?;
        }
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
    use creel_model::{EndCause, Resources, Workload};

    use super::*;
    use crate::outline::Outline;

    fn two(program: Program, sizes: [u64; 3], status: i32) -> Advice {
        advise_kind(program, &tally_of_two(program, sizes, status), true)
    }

    fn tally_of_two(program: Program, [granted, heap, peak]: [u64; 3], status: i32) -> Tally {
        let container = Outline {
            resource: Resources::new(granted, 1),
            workload: Workload { program, heap: Some(ByteSize::mb(heap)), ..Workload::default() },
            peak_memory_bytes: ByteSize::mb(peak).0,
            exit_status: Some(ExitStatus(status)),
            cause: None,
            finished_ms: Some(0),
            peak_live_bytes: 0,
        };
        let mut tally = Tally::default();
        [container; 2].iter().for_each(|container| tally.add(container));
        tally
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
    fn what_grows_outside_the_heap_gets_room_in_the_container() {
        let after = |cause, status| {
            let mut tally = tally_of_two(Program::SparkExecutor, [1408, 1024, 1408], status);
            tally.causes.insert(cause, 1);
            lines(&advise_kind(Program::SparkExecutor, &tally, false))
        };
        assert_eq!(after(EndCause::Heap, 52), ["spark.executor.memory=2048m"]);
        let both = ["spark.executor.memory=2048m", "spark.executor.memoryOverhead=1792m"];
        assert_eq!(after(EndCause::Heap, -104), both);
        assert_eq!(after(EndCause::DirectMemory, 52)[1], "spark.executor.memoryOverhead=1408m");
    }

    #[test]
    fn an_oversized_executor_is_trimmed_to_its_peak_with_headroom() {
        let advice = two(Program::SparkExecutor, [9216, 8192, 2000], 0);
        let expected = ["spark.executor.memory=2688m", "spark.executor.memoryOverhead=384m"];
        assert_eq!(lines(&advice), expected);
        assert_eq!(advice.freed_mb, 2 * (9216 - 3072));
        assert!(!advice.reason.contains("A JVM fills"));
    }

    #[test]
    fn a_large_executor_keeps_a_tenth_of_its_heap_as_overhead() {
        let advice = two(Program::SparkExecutor, [36_864, 32_768, 20_000], 0);
        let expected = ["spark.executor.memory=22342m", "spark.executor.memoryOverhead=2234m"];
        assert_eq!(lines(&advice), expected);
        assert!(!advice.reason.contains("offHeap"));
        let with_off_heap = two(Program::SparkExecutor, [17_408, 8192, 12_000], 0);
        assert!(with_off_heap.reason.contains("spark.memory.offHeap.size"), "{with_off_heap}");
    }

    #[test]
    fn no_saving_is_promised_that_rounding_would_undo() {
        assert_eq!(two(Program::MapTask, [2048, 1536, 1000], 0).freed_mb, 0);
        assert_eq!(two(Program::MapTask, [1920, 1536, 1000], 0).suggested_mb, 1280);
    }

    #[test]
    fn a_run_that_went_wrong_is_never_told_to_shrink() {
        let after = |status| two(Program::SparkExecutor, [8192, 1024, 1200], status).suggested_mb;
        assert_eq!([after(52), after(-103), after(-105)], [8192, 16_384, 2048]);
        assert_eq!([-101, -102, -109].map(after), [8192; 3]);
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
