//! What to set after a JVM has run out of one of its own kinds of memory.

use creel_model::{EndCause, Program};

use super::{HEAP_SHARE_PERCENT, Sizing};
use crate::outline::Tally;

const MIN_METASPACE_MB: u64 = 256;

pub(super) struct Cure {
    pub container_mb: u64,
    pub settings: Vec<(&'static str, String)>,
    pub reason: String,
}

/// An error does not show how much more was needed, so each size doubles.
pub(super) fn cure(program: Program, tally: &Tally, granted_mb: u64) -> Option<Cure> {
    let causes = [EndCause::Heap, EndCause::Metaspace, EndCause::DirectMemory];
    let (cause, count) = causes.iter().find_map(|it| tally.causes.get_key_value(it))?;
    let heap_mb = if tally.heap_mb > 0 {
        tally.heap_mb
    } else {
        granted_mb.saturating_mul(HEAP_SHARE_PERCENT) / 100
    };
    let (option, old_mb, least_mb) = match cause {
        EndCause::Metaspace => ("-XX:MaxMetaspaceSize=", tally.metaspace_mb, MIN_METASPACE_MB),
        // Left unset, it is as large as the heap.
        EndCause::DirectMemory if tally.direct_memory_mb == 0 => {
            ("-XX:MaxDirectMemorySize=", heap_mb, 0)
        }
        EndCause::DirectMemory => ("-XX:MaxDirectMemorySize=", tally.direct_memory_mb, 0),
        _ => ("-Xmx", heap_mb, 0),
    };
    let new_mb = old_mb.saturating_mul(2).max(least_mb);
    let (option, grown_mb) =
        (format!("{option}{new_mb}m"), granted_mb.saturating_add(new_mb - old_mb));
    let is_heap = *cause == EndCause::Heap;
    let (container_mb, settings) = match Sizing::of(program) {
        Sizing::Spark { heap, .. } if is_heap => (grown_mb, vec![(heap, format!("{new_mb}m"))]),
        Sizing::Spark { .. } => (granted_mb, vec![(spark_options(program), option)]),
        Sizing::MapReduce { container, options } => {
            let needed_mb = new_mb.saturating_mul(100) / HEAP_SHARE_PERCENT;
            let mut settings = vec![(options, option)];
            let grows = is_heap && needed_mb > granted_mb;
            settings.extend(grows.then(|| (container, needed_mb.to_string())));
            (if grows { needed_mb } else { granted_mb }, settings)
        }
        Sizing::Whole(_) if *cause == EndCause::Metaspace => {
            let is_manager = program == Program::FlinkJobManager;
            let key = if is_manager {
                "jobmanager.memory.jvm-metaspace.size"
            } else {
                "taskmanager.memory.jvm-metaspace.size"
            };
            (granted_mb, vec![(key, format!("{new_mb}m"))])
        }
        Sizing::Whole(key) => (
            granted_mb.saturating_mul(2),
            vec![(key, format!("{}m", granted_mb.saturating_mul(2)))],
        ),
        Sizing::Unknown => {
            return Some(Cure {
                container_mb: grown_mb,
                settings: Vec::new(),
                reason: format!("{count} {cause}. Give Java {option}."),
            });
        }
    };
    let reason =
        format!("{count} {cause}. That does not show how much more was needed, so double it.");
    Some(Cure { container_mb, settings, reason })
}

fn spark_options(program: Program) -> &'static str {
    match program {
        Program::SparkExecutor => "spark.executor.extraJavaOptions",
        Program::SparkDriver => "spark.driver.extraJavaOptions",
        _ => "spark.yarn.am.extraJavaOptions",
    }
}
