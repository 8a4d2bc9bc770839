//! The sums of a report.

use std::collections::BTreeMap;

use creel_history::advice::after;
use creel_history::usage::{ApplicationUsage, Usage};
use serde::Serialize;
use serde_json::Value;

use crate::fleet::ListedApplication;

const MB_SECONDS_PER_GB_HOUR: f64 = 1024.0 * 3600.0;
/// The default of `creel.budget.max-overcommit`.
const MAX_OVERCOMMIT: f64 = 2.0;
const UNKNOWN: &str = "(unknown)";

#[derive(Default, Serialize)]
pub struct Report {
    pub total: Group,
    pub by_user: Vec<Group>,
    pub by_queue: Vec<Group>,
    pub by_name: Vec<Group>,
    /// Most frequent first.
    pub failures: Vec<(String, u64)>,
    pub observed_kills: u64,
    /// How many times as much would fit, if every container held its peak throughout.
    pub overcommit_gain: f64,
    pub creel: Option<Launches>,
    pub java: Option<Launches>,
    pub silent: Vec<String>,
}

#[derive(Clone, Default, Serialize)]
pub struct Group {
    pub name: String,
    pub granted_gb_hours: f64,
    pub peak_gb_hours: f64,
    /// The one that frees the most.
    pub saving: Option<Saving>,
}

#[derive(Clone, Serialize)]
pub struct Saving {
    pub job: String,
    pub settings: String,
    pub gb_hours: f64,
}

/// All the runs with one user, queue and name.
#[derive(Default)]
struct Job {
    usage: ApplicationUsage,
    has_unfinished_run: bool,
}

impl Job {
    /// A size must fit the largest of its runs.
    fn as_group(&self, name: &str) -> Group {
        let (kinds, is_whole) =
            (&self.usage.kinds, !self.has_unfinished_run && !self.usage.went_wrong);
        let savings = kinds.iter().filter_map(|(program, kind)| {
            let advice = after::advise_kind(*program, &kind.tally, is_whole);
            let freed = kind.granted_mb_seconds - advice.suggested_mb as f64 * kind.seconds;
            let settings =
                Vec::from_iter(advice.settings.iter().map(|(key, value)| format!("{key}={value}")));
            let settings = if settings.is_empty() {
                format!("{} MB", advice.suggested_mb)
            } else {
                settings.join(" ")
            };
            let is_saving = advice.freed_mb > 0 && freed > 0.0 && advice.peak_mb > 0;
            is_saving.then(|| Saving {
                job: name.into(),
                settings,
                gb_hours: freed / MB_SECONDS_PER_GB_HOUR,
            })
        });
        Group {
            name: String::new(),
            granted_gb_hours: kinds.values().map(|it| it.granted_mb_seconds).sum::<f64>()
                / MB_SECONDS_PER_GB_HOUR,
            peak_gb_hours: kinds.values().map(|it| it.peak_mb_seconds).sum::<f64>()
                / MB_SECONDS_PER_GB_HOUR,
            saving: best(savings),
        }
    }
}

fn best(savings: impl Iterator<Item = Saving>) -> Option<Saving> {
    savings.max_by(|a, b| a.gb_hours.total_cmp(&b.gb_hours))
}

impl Group {
    fn add(&mut self, other: &Self) {
        self.granted_gb_hours += other.granted_gb_hours;
        self.peak_gb_hours += other.peak_gb_hours;
        self.saving = best(self.saving.take().into_iter().chain(other.saving.clone()));
    }
}

impl Report {
    pub fn of(usage: Usage, listed: &[ListedApplication]) -> Self {
        let listed = BTreeMap::from_iter(listed.iter().map(|it| (it.id.as_str(), it)));
        let (mut jobs, mut all) =
            (BTreeMap::<[String; 3], Job>::new(), ApplicationUsage::default());
        for (id, mut run) in usage {
            let listed = listed.get(id.to_string().as_str());
            listed.inspect(|it| run.heading.merge(it.heading()));
            let name = run.heading.name.clone().unwrap_or(UNKNOWN.into());
            let job = jobs
                .entry([run.user.clone(), listed.map_or(UNKNOWN, |it| &it.queue).into(), name])
                .or_default();
            job.has_unfinished_run |=
                run.heading.verdict.is_none() || run.heading.failure().is_some();
            all.merge(run.clone());
            job.usage.merge(run);
        }
        let (mut total, mut groups) = (Group::default(), <[BTreeMap<String, Group>; 3]>::default());
        for (keys, job) in jobs {
            let figures = job.as_group(&keys[2]);
            total.add(&figures);
            groups
                .iter_mut()
                .zip(keys)
                .for_each(|(by_key, key)| by_key.entry(key).or_default().add(&figures));
        }
        let [by_user, by_queue, by_name] = groups.map(|groups| {
            let mut groups =
                Vec::from_iter(groups.into_iter().map(|(name, it)| Group { name, ..it }));
            let unused = |it: &Group| it.granted_gb_hours - it.peak_gb_hours;
            groups.sort_by(|a, b| unused(b).total_cmp(&unused(a)));
            groups
        });
        let mut failures = Vec::from_iter(all.failures);
        failures.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let overcommit_gain = match total.granted_gb_hours {
            0.0 => 1.0,
            granted => (granted / total.peak_gb_hours).clamp(1.0, MAX_OVERCOMMIT),
        };
        Self {
            total,
            by_user,
            by_queue,
            by_name,
            failures,
            observed_kills: all.observed_kills,
            overcommit_gain,
            ..Self::default()
        }
    }
}

/// The nodes of one kind, since each of them started. Java's keep no history.
#[derive(Default, Serialize)]
pub struct Launches {
    pub nodes: u64,
    pub launched: u64,
    pub failed: u64,
    pub mean_launch_ms: Option<f64>,
    #[serde(skip)]
    timed: f64,
}

impl Launches {
    pub fn add(&mut self, bean: &Value) {
        self.nodes += 1;
        self.launched =
            self.launched.saturating_add(bean["ContainersLaunched"].as_u64().unwrap_or(0));
        self.failed = self.failed.saturating_add(bean["ContainersFailed"].as_u64().unwrap_or(0));
        let [count, mean] = ["NumOps", "AvgTime"]
            .map(|it| bean[format!("ContainerLaunchDuration{it}")].as_f64().unwrap_or(0.0));
        if count > 0.0 && mean > 0.0 {
            let total = self.mean_launch_ms.unwrap_or(0.0) * self.timed + mean * count;
            self.timed += count;
            self.mean_launch_ms = Some(total / self.timed);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(verdict: &str, peak_mb: u64) -> Value {
        let tally = json!({ "grants": { "8192": 1 }, "ends": { "0": 1 }, "peak_bytes": peak_mb << 20, "heap_mb": 7168 });
        let kind = json!({ "tally": tally, "seconds": 3600, "granted_mb_seconds": 8192 * 3600, "peak_mb_seconds": peak_mb * 3600 });
        json!({ "user": "ann", "heading": { "name": "etl", "verdict": verdict }, "kinds": { "spark_executor": kind } })
    }

    #[test]
    fn a_saving_fits_the_largest_run_of_a_job_and_needs_all_to_have_succeeded() {
        let report = |second| {
            let usage = json!({ "application_1_0001": run("succeeded", 1024), "application_1_0002": second });
            Report::of(serde_json::from_value(usage).unwrap(), &[])
        };
        let fine = report(run("succeeded", 3072));
        let (user, saving) = (&fine.by_user[0], fine.total.saving.as_ref().unwrap());
        assert_eq!(
            (user.granted_gb_hours, user.peak_gb_hours, fine.overcommit_gain),
            (16.0, 4.0, 2.0)
        );
        assert!(saving.gb_hours == 8.0 && saving.settings.contains("spark.executor.memory=3712m"));
        assert!(report(run("failed", 3072)).total.saving.is_none());
    }
}
