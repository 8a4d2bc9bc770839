//! The size that operators gave the node, which survives a restart.

use std::path::Path;
use std::{fs, io};

use creel_linux::files::Durability;
use creel_model::Resources;
use creel_model::events::node::SizeSource;
use creel_store::{Format, ReadError, StateFile};
use serde::{Deserialize, Serialize};

pub const FORMAT: Format = Format::new(b"CRSZ", 1);

/// Each choice overrides those above it, and clears those below, so that the latest wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnSize {
    pub(in crate::node) configured: Resources,
    commanded: Option<Resources>,
    assigned: Option<Resources>,
    /// The id of a ResourceManager that has begun to decommission this node. It outlasts every choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) decommissioned_by: Option<i64>,
}

impl OwnSize {
    pub(in crate::node) fn new(configured: Resources) -> Self {
        Self { configured, commanded: None, assigned: None, decommissioned_by: None }
    }

    pub(in crate::node) fn size(self) -> Resources {
        self.assigned.or(self.commanded).unwrap_or(self.configured)
    }

    pub(in crate::node) fn source(self) -> SizeSource {
        match (self.assigned, self.commanded) {
            (Some(_), _) => SizeSource::ResourceManager,
            (None, Some(_)) => SizeSource::Command,
            (None, None) => SizeSource::Settings,
        }
    }

    /// Settings count as a choice only when their size has changed.
    pub(in crate::node) fn configured(self, size: Resources) -> Self {
        if size == self.configured {
            self
        } else {
            Self { configured: size, commanded: None, assigned: None, ..self }
        }
    }

    pub(in crate::node) fn commanded(self, size: Resources) -> Self {
        Self { commanded: Some(size).filter(|_| size != self.configured), assigned: None, ..self }
    }

    pub(in crate::node) fn assigned(self, size: Option<Resources>) -> Self {
        Self { assigned: size, ..self }
    }

    pub(in crate::node) fn load(folder: &Path, configured: Resources) -> Result<Self, ReadError> {
        let stored = file(folder).load()?;
        Ok(stored.map_or(Self::new(configured), |stored| stored.configured(configured)))
    }

    pub(in crate::node) fn store(self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        file(folder).save(&self, Durability::Synced)
    }
}

fn file(folder: &Path) -> StateFile<OwnSize> {
    StateFile::new(FORMAT, folder.join("size"))
}
