//! The figures of Hadoop's `NodeManagerMetrics`, as its `/jmx` servlet gives them.

use creel_model::ExitStatus;
use serde_json::{Value, json};

use super::metrics::Readings;

const BEAN: &str = "Hadoop:service=NodeManager,name=NodeManagerMetrics";

/// `query` is a bean's name, in which `*` stands for any text.
pub fn beans(readings: &Readings, query: Option<&str>) -> Value {
    let is_wanted =
        query.is_none_or(|query| query.split(['*', ',', ':']).all(|it| BEAN.contains(it)));
    json!({ "beans": Vec::from_iter(node_manager(readings).filter(|_| is_wanted)) })
}

fn node_manager(Readings { status, counters, load }: &Readings) -> Option<Value> {
    let node = status.nodes.first()?;
    let (summary, counters) = (node.containers.as_ref()?, counters.as_ref()?);
    let (granted, used) = (summary.granted, load.unwrap_or_default());
    let mean = |total_ms: u64| total_ms as f64 / counters.started.max(1) as f64;
    let has_failed = |end: ExitStatus| end.0 > 0 || end == ExitStatus::INVALID;
    let [local, logs] = [&summary.local_dirs, &summary.log_dirs].map(|disks| {
        let (good, bad): (Vec<_>, Vec<_>) = disks.iter().partition(|it| it.reason.is_empty());
        let (total, free) =
            good.iter().fold((0, 0), |sum, it| (sum.0 + it.total_bytes, sum.1 + it.free_bytes));
        (bad.len(), (total.saturating_sub(free) * 100).checked_div(total).unwrap_or(0))
    });
    Some(json!({
        "name": BEAN,
        "modelerType": "NodeManagerMetrics",
        "tag.Context": "yarn",
        "tag.Hostname": node.id.rsplit_once(':')?.0,
        "ContainersLaunched": counters.accepted,
        "ContainersCompleted": counters.ended(|end| end == ExitStatus::SUCCESS),
        "ContainersFailed": counters.ended(has_failed),
        "ContainersKilled": counters.ended(|end| end.0 < 0 && !has_failed(end)),
        "ContainersIniting": summary.localizing + summary.scheduled,
        "ContainersRunning": summary.running,
        "ApplicationsRunning": summary.applications,
        "AllocatedContainers": summary.localizing + summary.scheduled + summary.running,
        "AllocatedGB": granted.memory_mb.div_ceil(1024),
        "AvailableGB": node.totals.memory_mb.saturating_sub(granted.memory_mb) / 1024,
        "AllocatedVCores": granted.vcores,
        "AvailableVCores": i64::from(node.totals.vcores) - i64::from(granted.vcores),
        "ContainerUsedMemGB": used.used_bytes >> 30,
        "ContainerLaunchDurationNumOps": counters.started,
        "ContainerLaunchDurationAvgTime": mean(counters.launch_ms),
        "LocalizationDurationMillisNumOps": counters.started,
        "LocalizationDurationMillisAvgTime": mean(counters.preparation_ms),
        "BadLocalDirs": local.0,
        "BadLogDirs": logs.0,
        "GoodLocalDirsDiskUtilizationPerc": local.1,
        "GoodLogDirsDiskUtilizationPerc": logs.1,
    }))
}
