//! Which changes of the settings a reload cannot apply.

use std::collections::BTreeMap;

use creel_model::Settings;
use creel_model::settings::{Source, keys};

/// The beginnings of the keys that take effect at a reload.
const LIVE: [&str; 7] = [
    "yarn.nodemanager.resource.memory-mb",
    "yarn.nodemanager.resource.cpu-vcores",
    "yarn.nodemanager.pmem-check-enabled",
    "yarn.nodemanager.elastic-memory-control.enabled",
    "creel.budget.",
    "creel.cpu.cores-per-vcore",
    "creel.memory.mode",
];

/// The values of the others that creel reads. `None` stands for one that the daemon has chosen itself.
pub struct FixedSettings(BTreeMap<String, Option<String>>);

impl FixedSettings {
    pub fn of(settings: &Settings) -> Self {
        let fixed = settings
            .keys()
            .filter(|key| keys::find(key).is_some() && !LIVE.iter().any(|it| key.starts_with(it)));
        let value = |key| {
            (settings.source(key) != Source::Derived)
                .then(|| settings.resolved(key).ok().flatten().unwrap_or_default())
        };
        Self(fixed.map(|key| (key.to_owned(), value(key))).collect())
    }

    pub fn changed_in(&self, settings: &Settings) -> Vec<String> {
        let (old, new) = (&self.0, Self::of(settings).0);
        let all = old.keys().chain(new.keys().filter(|key| !old.contains_key(*key)));
        all.filter(|key| old.get(*key) != new.get(*key) && old.get(*key) != Some(&None))
            .cloned()
            .collect()
    }
}
