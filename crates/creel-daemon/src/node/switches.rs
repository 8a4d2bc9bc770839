//! What an operator has switched off over the settings. It stays off through reloads and restarts.

use std::path::Path;

use anyhow::{Context, Result};
use creel_containers::enforce::MemoryMode;
use creel_linux::files::Durability;
use creel_machine::budget::BudgetConfig;
use creel_store::{Format, StateFile};
use serde::{Deserialize, Serialize};

pub const FORMAT: Format = Format::new(b"CRSW", 1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Switches {
    pub overcommit_off: bool,
    pub kills_off: bool,
}

impl Switches {
    fn file(dir: &Path) -> StateFile<Self> {
        StateFile::new(FORMAT, dir.join(creel_store::folder::SWITCHES))
    }

    pub(super) fn load(dir: &Path) -> Result<Self> {
        Ok(Self::file(dir).load()?.unwrap_or_default())
    }

    pub(super) fn store(self, dir: &Path) -> Result<()> {
        let stored = Self::file(dir).save(&self, Durability::Synced);
        stored.context("the switch holds, but not through a restart, since it cannot be stored")
    }

    /// A node that may kill nothing must not promise more than it has.
    pub(super) fn applied_to(
        self,
        (budget, mode): (BudgetConfig, MemoryMode),
    ) -> (BudgetConfig, MemoryMode) {
        (
            if self.overcommit_off || self.kills_off { budget.switched_off() } else { budget },
            if self.kills_off { MemoryMode::Observe } else { mode },
        )
    }

    pub(super) fn warnings(self) -> impl Iterator<Item = String> {
        let names = [(self.overcommit_off, "overcommit"), (self.kills_off, "kills")];
        let off = names.into_iter().filter(|(is_off, _)| *is_off);
        off.map(|(_, name)| format!("switched off until `creel switch {name} on`: {name}"))
    }
}

/// What is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeOrder {
    pub overcommit: Option<bool>,
    pub kills: Option<bool>,
    pub drain: Option<bool>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_opens_whole() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::copy(creel_testkit::stored_sample("switches-1.bin"), dir.path().join("switches"))
            .unwrap();
        assert_eq!(
            Switches::load(dir.path()).unwrap(),
            Switches { overcommit_off: true, kills_off: true }
        );
    }
}
