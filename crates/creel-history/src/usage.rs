//! What the containers that ended in some period were granted and used, by application.

use std::collections::BTreeMap;

use anyhow::Result;
use creel_model::events::Event;
use creel_model::events::container::ContainerEvent;
use creel_model::events::enforcement::EnforcementEvent;
use creel_model::{ApplicationId, Program};
use serde::{Deserialize, Serialize};

use crate::Journals;
use crate::outline::{Outline, Rank, Tally, add_counts};
use crate::query::Query;
use crate::story::Heading;

pub type Usage = BTreeMap<ApplicationId, ApplicationUsage>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ApplicationUsage {
    pub heading: Heading,
    pub user: String,
    pub kinds: BTreeMap<Program, KindUsage>,
    /// By their cause in words.
    pub failures: BTreeMap<String, u64>,
    /// Whether the job is to blame for one of them.
    pub went_wrong: bool,
    pub observed_kills: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KindUsage {
    pub tally: Tally,
    pub seconds: f64,
    pub granted_mb_seconds: f64,
    /// As if each container had held its peak throughout.
    pub peak_mb_seconds: f64,
}

impl ApplicationUsage {
    pub fn merge(&mut self, other: Self) {
        self.heading.merge(other.heading);
        self.user = other.user.max(std::mem::take(&mut self.user));
        add_counts(&mut self.failures, &other.failures);
        self.went_wrong |= other.went_wrong;
        self.observed_kills = self.observed_kills.saturating_add(other.observed_kills);
        for (program, more) in other.kinds {
            let kind = self.kinds.entry(program).or_default();
            kind.tally.merge(&more.tally);
            kind.seconds += more.seconds;
            kind.granted_mb_seconds += more.granted_mb_seconds;
            kind.peak_mb_seconds += more.peak_mb_seconds;
        }
    }

    fn add(&mut self, container: &Outline, seconds: f64) {
        let kind = self.kinds.entry(container.workload.program).or_default();
        kind.tally.add(container);
        kind.seconds += seconds;
        kind.granted_mb_seconds += container.resource.memory_mb as f64 * seconds;
        kind.peak_mb_seconds += (container.peak_memory_bytes >> 20) as f64 * seconds;
        self.went_wrong |= container.went_wrong();
        if matches!(container.rank(), Rank::Killed { .. } | Rank::Failed { .. }) {
            *self.failures.entry(container.fate()).or_default() += 1;
        }
    }
}

/// Blocks.
pub fn read(journals: &mut Journals, since_ms: u64) -> Result<Usage> {
    let mut usage = Usage::new();
    journals.each(&Query::During(since_ms..=u64::MAX), |record| {
        let Some((id, event)) = record.application().and_then(|id| Some((id, record.event()?)))
        else {
            return;
        };
        let application = usage.entry(id).or_default();
        match event {
            Event::Container(ref end @ ContainerEvent::Finished { ref user, ran_ms, .. }) => {
                let mut outline = Outline::default();
                outline.apply(end, record.at_ms);
                // Only the part of its life within the period counts.
                application.add(&outline, ran_ms.min(record.at_ms - since_ms) as f64 / 1e3);
                application.user.clone_from(user);
            }
            Event::Enforcement(EnforcementEvent::WouldHaveKilled { .. }) => {
                application.observed_kills += 1
            }
            Event::Scheduler(event) => application.heading.add(event),
            _ => {}
        }
    })?;
    usage.retain(|_, it| !it.kinds.is_empty() || it.observed_kills > 0);
    Ok(usage)
}
