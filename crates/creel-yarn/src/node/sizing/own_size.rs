//! The size that operators gave the node, which survives a restart.

use std::path::Path;
use std::{fs, io};

use creel_linux::files::{self, Durability};
use creel_model::Resources;
use creel_model::events::node::SizeSource;
use creel_model::stored::Format;
use serde::{Deserialize, Serialize};
use tracing::warn;

const FORMAT: Format = Format::new(b"CRSZ", 1);
const FILE: &str = "size";

/// Each choice overrides those above it, and clears those below, so that the latest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::node) struct OwnSize {
    pub(super) configured: Resources,
    commanded: Option<Resources>,
    assigned: Option<Resources>,
}

impl OwnSize {
    pub(in crate::node) fn new(configured: Resources) -> Self {
        Self { configured, commanded: None, assigned: None }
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
        if size == self.configured { self } else { Self::new(size) }
    }

    pub(in crate::node) fn commanded(self, size: Resources) -> Self {
        Self { commanded: Some(size), ..Self::new(self.configured) }
    }

    pub(in crate::node) fn assigned(self, size: Option<Resources>) -> Self {
        Self { assigned: size, ..self }
    }

    pub(in crate::node) fn load(folder: &Path, configured: Resources) -> Self {
        let path = folder.join(FILE);
        let stored =
            fs::read(&path).and_then(|bytes| FORMAT.open_json(&bytes).map_err(io::Error::other));
        match stored {
            Ok(stored) => Self::configured(stored, configured),
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound {
                    warn!("cannot read {}, so the settings give the size: {error}", path.display());
                }
                Self::new(configured)
            }
        }
    }

    pub(in crate::node) fn store(self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        files::replace(&folder.join(FILE), &FORMAT.seal_json(&self), Durability::Synced)
    }
}
