//! The lines that lead an explanation: how it went, the cause, and what to change.

use creel_model::{ByteSize, ContainerId, EndCause, ExitStatus, Program};

use crate::Sample;
use crate::advice::after;
use crate::outline::Rank;
use crate::story::{ContainerStory, Story};

const ERROR_WORDS: [&str; 3] = [" ERROR ", " FATAL ", "Exception in thread"];
const MIN_LEAK_SAMPLES: usize = 8;
/// How much of the variation a straight line must account for.
const MIN_STRAIGHTNESS: f64 = 0.97;

/// The first names the cause. There are none if the story knows neither containers nor an outcome.
pub fn lines(story: &Story) -> Vec<String> {
    let outcome = outcome(story);
    let Some((id, culprit)) = culprit(story) else {
        let exit = story.heading.command_exit.filter(|code| ![0, 130].contains(code));
        let why =
            exit.map(|code| format!(" Its command exited with {code}, and no container failed."));
        let sentence = |it| format!("The application {it}.{}", why.unwrap_or_default());
        return outcome.map(sentence).into_iter().collect();
    };
    let (outline, program) = (&culprit.outline, culprit.outline.workload.program);
    let mut lines = vec![format!("A {program} {}. {}", outline.fate(), remedy(story, culprit))];
    let quoted = culprit.diagnostics.lines().find(|line| line.starts_with("In "));
    let evidence = quoted.or_else(|| match outline.cause {
        None | Some(EndCause::MissingCommand) => {
            // A JVM goes on logging while it shuts down.
            let lines = || culprit.diagnostics.lines().filter(|it| !it.trim().is_empty());
            let is_error = |line: &&str| ERROR_WORDS.iter().any(|it| line.contains(it));
            lines().find(is_error).or(lines().next_back())
        }
        Some(_) => culprit.diagnostics.lines().next(),
    });
    lines.extend(evidence.map(str::to_owned));
    if lines[0].contains("=-X") {
        lines.push("Keep the other Java options that the job sets.".into());
    }
    lines.extend(leak(culprit));
    lines.push(match outcome {
        Some(outcome) => format!("That was {id}. The application {outcome}."),
        None => format!("That was {id}."),
    });
    lines
}

/// Goes on from the application as the subject, and counts its kills.
pub fn outcome(story: &Story) -> Option<String> {
    let count = |is_counted: fn(&Rank) -> bool| {
        story.containers.values().filter(|it| is_counted(&it.outline.rank())).count()
    };
    let verdict = match (story.heading.failure(), &story.heading.verdict) {
        (Some(failure), _) => failure,
        _ if story.was_cut_short() => "was cut short when its node stopped".into(),
        (_, Some(verdict)) => verdict.clone(),
        _ if story.heading.command_exit.is_some() => "ended with its command".into(),
        _ if count(|rank| *rank == Rank::Running) > 0 => "is running".into(),
        _ => return None,
    };
    let (killed, failed) = (
        count(|it| matches!(it, Rank::Killed { .. })),
        count(|it| matches!(it, Rank::Failed { .. })),
    );
    // Spark's master cannot know how a job in client mode went.
    let is_doubtful = story.heading.command_exit.is_none() && verdict == "succeeded";
    Some(match (killed, failed) {
        (0, 0) => verdict,
        _ if is_doubtful => format!(
            "reported success, but of its containers {killed} were killed and {failed} failed"
        ),
        _ => format!("{verdict}, and of its containers {killed} were killed and {failed} failed"),
    })
}

/// Masters fail in the wake of their tasks, and so does whatever fails later.
fn culprit(story: &Story) -> Option<(ContainerId, &ContainerStory)> {
    let troubled = story.containers.iter().filter(|(_, it)| {
        matches!(it.outline.rank(), Rank::Killed { .. } | Rank::Failed { .. })
            || it.outline.cause == Some(EndCause::NodeFault)
    });
    // An engine replaces a preempted task and does not count it, so that cannot be why it failed.
    let troubled = troubled.filter(|(_, ContainerStory { outline: it, .. })| {
        let is_task = it.workload.program != Program::Other && !it.workload.program.is_master();
        !(is_task
            && it.exit_status == Some(ExitStatus::PREEMPTED)
            && story.heading.failure().is_some())
    });
    let order = |(_, ContainerStory { outline: it, .. }): &(_, &ContainerStory)| {
        (!it.went_wrong(), it.cause.is_none(), it.workload.program.is_master(), it.finished_ms)
    };
    troubled.min_by_key(order).map(|(id, it)| (*id, it))
}

fn remedy(story: &Story, culprit: &ContainerStory) -> String {
    use EndCause::*;
    let outline = &culprit.outline;
    let is_overrun = [ExitStatus::EXCEEDED_PHYSICAL_MEMORY, ExitStatus::EXCEEDED_VIRTUAL_MEMORY]
        .map(Some)
        .contains(&outline.exit_status);
    let words = match outline.cause.or(is_overrun.then_some(OverGrant)) {
        Some(Heap | Metaspace | DirectMemory | OverGrant | VirtualMemory) => {
            let advice =
                after::advise(story).into_iter().find(|it| it.program == outline.workload.program);
            let Some(advice) = advice else { return "Give it more memory.".into() };
            let settings =
                Vec::from_iter(advice.settings.iter().map(|(key, it)| format!("{key}={it}")));
            return match &settings[..] {
                [] => format!("Ask for {} MB.", advice.suggested_mb),
                _ => format!("Set {}", settings.join(" and ")),
            };
        }
        Some(KernelMemory) => "Look for those that it never reads or closes.",
        Some(Processes | Threads) => "Look for threads or processes that it never ends.",
        Some(JvmCrash) => "Its stdout names the frame, which is usually in a native library.",
        Some(FullDisk | ApplicationDisk) => {
            "Spill or shuffle less on each node, or give the nodes more room."
        }
        Some(LogSize) => "Log less.",
        Some(MissingClass) => "Add its jar to the job.",
        Some(MissingCommand) => "Check its path, and JAVA_HOME on the node.",
        Some(Download) => {
            "Check that the file exists, is readable, and does not change while the job runs."
        }
        Some(Eviction | Drain | NodeFault | NodeShutdown) => "The job need not change.",
        None if outline.exit_status.is_some_and(ExitStatus::is_kill) => "The reason follows.",
        None | Some(Other) => "creel does not know why. Its last words follow.",
    };
    words.to_owned()
}

fn leak(container: &ContainerStory) -> Option<String> {
    let reading: fn(&Sample) -> Option<u64> = match container.outline.cause? {
        EndCause::Heap => |it| Some(it.heap?.live_bytes),
        EndCause::OverGrant | EndCause::Eviction => |it| Some(it.memory_bytes),
        _ => return None,
    };
    let points =
        Vec::from_iter(container.samples.iter().filter_map(|it| Some((it.at_ms, reading(it)?))));
    // Every program grows while it starts.
    let per_minute = straight_growth(&points[points.len() / 5..])?;
    Some(format!(
        "Its memory grew in a straight line, by {per_minute} a minute. That looks like a leak, which more memory only delays."
    ))
}

/// The slope of the line of least squares, if that fits and accounts for a third of the last reading.
fn straight_growth(points: &[(u64, u64)]) -> Option<ByteSize> {
    let (first, last) = (points.first()?, points.last()?);
    let points = Vec::from_iter(
        points.iter().map(|it| (it.0.saturating_sub(first.0) as f64 / 60e3, it.1 as f64)),
    );
    let mean =
        |of: &dyn Fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
    let (minutes, bytes) = (mean(&|it| it.0), mean(&|it| it.1));
    let covariance = mean(&|it| (it.0 - minutes) * (it.1 - bytes));
    let (of_time, of_memory) =
        (mean(&|it| (it.0 - minutes).powi(2)), mean(&|it| (it.1 - bytes).powi(2)));
    let is_leak = points.len() >= MIN_LEAK_SAMPLES
        && last.1.saturating_sub(first.1) > last.1 / 3
        && covariance.powi(2) > MIN_STRAIGHTNESS * of_time * of_memory;
    #[expect(clippy::cast_possible_truncation, reason = "a fraction of a byte")]
    is_leak.then(|| ByteSize((covariance / of_time) as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_steady_growth_is_a_leak() {
        let growth = |bytes: fn(u64) -> u64| {
            straight_growth(&Vec::from_iter((0..30).map(|it| (it * 60_000, bytes(it)))))
        };
        assert!(growth(|it| 1000 + 500 * it).is_some_and(|it| it.0.abs_diff(500) < 2));
        assert_eq!(growth(|it| if it < 28 { 100 } else { 9000 }), None);
        assert_eq!(growth(|it| 1000 * it.min(8)), None);
        assert_eq!(growth(|it| 100_000 + it), None);
    }
}
