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

/// An error does not show how much more was needed, so each size doubles. If one of the same kind
/// `was_killed` for its grant, the container also gets the room that this calls for.
pub(super) fn cure(
    program: Program,
    tally: &Tally,
    granted_mb: u64,
    was_killed: bool,
) -> Option<Cure> {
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
    let (option, is_heap) = (format!("{option}{new_mb}m"), *cause == EndCause::Heap);
    let room_mb = if was_killed { granted_mb.saturating_mul(2) } else { granted_mb };
    let grown_mb = room_mb.saturating_add(new_mb - old_mb);
    let (container_mb, settings) = match Sizing::of(program) {
        Sizing::Spark { heap, overhead } => {
            let (first, heap_mb) = match is_heap {
                true => ((heap, format!("{new_mb}m")), new_mb),
                false => ((spark_options(program), option), heap_mb),
            };
            let outside = (overhead, format!("{}m", grown_mb.saturating_sub(heap_mb)));
            let second = (was_killed || !is_heap).then_some(outside);
            (grown_mb, [first].into_iter().chain(second).collect())
        }
        Sizing::MapReduce { container, options } => {
            let needed_mb = match is_heap && !was_killed {
                true => (new_mb.saturating_mul(100) / HEAP_SHARE_PERCENT).max(granted_mb),
                false => grown_mb,
            };
            let mut settings = vec![(options, option)];
            settings.extend((needed_mb > granted_mb).then(|| (container, needed_mb.to_string())));
            (needed_mb, settings)
        }
        Sizing::Whole(whole) if *cause == EndCause::Metaspace => {
            let is_manager = program == Program::FlinkJobManager;
            let key = if is_manager {
                "jobmanager.memory.jvm-metaspace.size"
            } else {
                "taskmanager.memory.jvm-metaspace.size"
            };
            let mut settings = vec![(key, format!("{new_mb}m"))];
            settings.extend(was_killed.then(|| (whole, format!("{room_mb}m"))));
            (room_mb, settings)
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
