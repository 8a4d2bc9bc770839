//! What is checked before a daemon starts. Nothing that was asked for goes silently unenforced.

mod choices;
mod class_paths;
mod cure;
mod file_systems;
mod ignored;
pub mod login;
pub mod machine;
mod shuffle_tls;
mod support;
pub mod trust;
mod unsupported;
mod web_port;

use anyhow::{Result, ensure};
use creel_model::Settings;
pub use ignored::Effect;
pub use support::{JudgedSetting, Support, judge};

use crate::Roles;

/// Names each setting that will have no effect, and fails on those that forbid a start.
pub fn admit(settings: &Settings, roles: Roles) -> Result<()> {
    let judged = judge(settings, roles);
    let name = |setting: &JudgedSetting| match &setting.note {
        Some(note) => format!("{} ({}): {note}", setting.key, setting.source),
        None => format!("{} ({})", setting.key, setting.source),
    };
    let refused = judged.iter().filter(|setting| setting.support == Support::Refused);
    let refused: Vec<_> = refused.map(name).collect();
    ensure!(refused.is_empty(), "refused {}", refused.join("; and "));

    for setting in judged.iter().filter(|it| it.support == Support::Honoured && it.note.is_some()) {
        tracing::warn!("{}", name(setting));
    }
    let ignored = judged.iter().filter(|setting| setting.support == Support::Ignored);
    let (missed, foreign): (Vec<_>, Vec<_>) = ignored.partition(|setting| setting.is_missed());
    for setting in missed {
        tracing::warn!("ignoring {}", name(setting));
    }
    if !foreign.is_empty() {
        let keys: Vec<_> = foreign.iter().map(|setting| setting.key.as_str()).collect();
        tracing::info!(
            "leaving aside these settings, which are for other programs or not needed: {}",
            keys.join(", ")
        );
    }
    Ok(())
}
