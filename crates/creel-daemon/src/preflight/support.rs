//! Whether creel honours each key that the operator set.

use std::collections::BTreeSet;

use creel_containers::enforce::site_hierarchy;
use creel_model::Settings;
use creel_model::settings::Source;
use creel_model::settings::keys;
use creel_model::settings::keys::containers::AUX_SERVICES;
use creel_shuffle::node_local::NodeLocalConfig;
use creel_yarn::aggregation::AggregationConfig;
use creel_yarn::timeline;
use serde::Serialize;

use super::ignored::{self, Effect};
use super::{choices, unsupported};
use crate::Roles;
use crate::web::Protection;

const HIDDEN: &str = "<hidden>";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Support {
    Honoured,
    Ignored,
    /// The daemon does not start with this.
    Refused,
}

#[derive(Debug, Serialize)]
pub struct JudgedSetting {
    pub key: String,
    pub value: String,
    pub source: String,
    pub support: Support,
    /// Of one that is ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    /// Why it is not honoured, or only in part, where there is more to say than that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl JudgedSetting {
    /// Ignored, though whoever wrote it expected an effect on this node.
    pub fn is_missed(&self) -> bool {
        self.effect == Some(Effect::Lost)
    }
}

pub fn judge(settings: &Settings, roles: Roles) -> Vec<JudgedSetting> {
    // A key of root's is absent if another's file has made it final without a value.
    let roots_keys = settings.authorship().into_iter().flat_map(|it| it.by_root.keys());
    let keys: BTreeSet<_> = settings.keys().chain(roots_keys).collect();
    let mut judged: Vec<_> = keys.into_iter().map(|key| judge_key(settings, key, roles)).collect();
    hide_secrets(&mut judged);
    judged
}

fn judge_key(settings: &Settings, key: &str, roles: Roles) -> JudgedSetting {
    let resolved = settings.resolved(key).map(Option::unwrap_or_default);
    let (support, note) = match &resolved {
        Ok(value) => verdict(settings, key, value.trim(), roles),
        Err(error) => (Support::Refused, Some(error.problem.clone())),
    };
    let (value, source) = (resolved.unwrap_or_default(), settings.source(key).to_string());
    let (effect, note) = match (support, note) {
        (Support::Ignored, None) => {
            let (effect, note) = ignored::explain(key, value.trim());
            (Some(effect), note)
        }
        (Support::Ignored, note) if key == keys::enforcement::SITE_HIERARCHY.key() => {
            (Some(Effect::NotNeeded), note)
        }
        (Support::Ignored, note) => (Some(Effect::Lost), note),
        (_, note) => (None, note),
    };
    JudgedSetting { key: key.to_owned(), value, source, support, effect, note }
}

fn verdict(settings: &Settings, key: &str, value: &str, roles: Roles) -> (Support, Option<String>) {
    if key == AUX_SERVICES.key()
        && let Ok(NodeLocalConfig { unsupported, .. }) = NodeLocalConfig::from_settings(settings)
        && let unsupported =
            Vec::from_iter(unsupported.into_iter().filter(|it| it != timeline::SERVICE))
        && !unsupported.is_empty()
    {
        let names = unsupported.join(", ");
        return (
            Support::Ignored,
            Some(format!("{names} is not supported; the other services run")),
        );
    }
    if key == AUX_SERVICES.key() && timeline::is_asked_for(settings) {
        let note = "timeline_collector takes jobs' timeline data, and stores none";
        return (Support::Ignored, Some(note.to_owned()));
    }
    if keys::docker::is_roots(key) && !settings.authors(key).is_root_alone() {
        let note = "Docker's rules count only in a file that only root can change";
        return (Support::Ignored, Some(note.to_owned()));
    }
    if key == keys::enforcement::SITE_HIERARCHY.key()
        && let Ok(Some(Err(why))) = site_hierarchy(settings)
    {
        return (Support::Ignored, Some(why));
    }
    let is_foreign_login = || {
        key == keys::web::AUTHENTICATION.key() && settings.get(&keys::web::AUTHENTICATION).is_err()
    };
    if !roles.containers && (Protection::is_asked_for_by(settings, key) || is_foreign_login()) {
        let note = "it protects only the pages of a node that runs containers";
        return (Support::Ignored, Some(note.to_owned()));
    }
    if let Some((support, note)) = unsupported::find(key, value, roles) {
        return (support, Some(note));
    }
    if key == keys::aggregation::FILE_FORMATS.key()
        && let Some(problem) = AggregationConfig::format_problem_in(settings)
    {
        return (Support::Ignored, Some(problem));
    }
    match keys::find(key).map(|declared| declared.validate(settings, key)) {
        Some(Ok(())) => match choices::objection(settings, key, roles) {
            Some(objection) => (Support::Refused, Some(objection)),
            None => (Support::Honoured, None),
        },
        Some(Err(error)) => (Support::Refused, Some(error.problem)),
        None => match near_miss(key) {
            None if is_for_java_client(settings, key) => (Support::Honoured, None),
            near => (Support::Ignored, near.map(|near| format!("did you mean {near}?"))),
        },
    }
}

/// The site's Hadoop client reads a file system's keys from the site's files by itself.
fn is_for_java_client(settings: &Settings, key: &str) -> bool {
    let scheme = key.strip_prefix("fs.").and_then(|rest| Some(rest.split_once('.')?.0));
    scheme.is_some_and(|it| !["trash", "permissions"].contains(&it))
        && matches!(settings.source(key), Source::File { .. })
}

/// A known key that differs by a slip or two of the hand, or in punctuation and case alone.
fn near_miss(key: &str) -> Option<&'static str> {
    // Other programs have keys that differ from creel's by two letters. Ambari's have no dots.
    let max_slips = if ignored::is_own(key) { 2 } else { 1 };
    key.contains('.').then_some(())?;
    let letters = |key: &str| key.to_lowercase().replace(['.', '-', '_', ' '], "");
    let given = letters(key);
    (keys::all().map(|declared| declared.key))
        .chain(unsupported::security_keys().filter(|known| *known != key))
        .filter(|known| !known.contains('*'))
        .map(|known| (strsim::osa_distance(&given, &letters(known)), known))
        .filter(|(slips, _)| *slips <= max_slips)
        .min()
        .map(|(_, key)| key)
}

fn is_secret(key: &str) -> bool {
    const WORDS: [&str; 6] = ["secret", "password", "passwd", "credential", "account.key", "jaas"];
    let key = key.to_lowercase();
    let named = WORDS.iter().any(|word| key.contains(word))
        || [".pass", "token", "access.key", "encryption.key"].iter().any(|end| key.ends_with(end));
    key.ends_with("password") || named && keys::find(&key).is_none()
}

/// A secret is also hidden where a `${…}` reference has copied it into another value.
fn hide_secrets(judged: &mut [JudgedSetting]) {
    const MIN_SECRET_BYTES: usize = 4;
    let mut secrets = Vec::new();
    for setting in judged.iter_mut().filter(|setting| is_secret(&setting.key)) {
        secrets.push(std::mem::replace(&mut setting.value, HIDDEN.into()).trim().to_owned());
    }
    secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES && secret.parse::<bool>().is_err());
    for setting in judged {
        for text in [Some(&mut setting.value), setting.note.as_mut()].into_iter().flatten() {
            secrets.iter().for_each(|secret| *text = text.replace(secret, HIDDEN));
        }
    }
}
