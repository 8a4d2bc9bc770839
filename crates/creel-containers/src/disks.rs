//! The local dirs or the log dirs, by what they are still good for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use creel_machine::disk_health::{Condition, Folders, Policy};
use creel_model::Events;

#[derive(Clone)]
pub struct Disks {
    paths: Arc<[PathBuf]>,
    pub folders: Folders,
    turn: Arc<AtomicUsize>,
}

impl Disks {
    pub fn watch(paths: &[PathBuf], policy: Policy, events: &Events) -> Self {
        let folders = Folders::watch(paths.to_vec(), policy, events.clone());
        Self { paths: paths.into(), folders, turn: Arc::default() }
    }

    /// Those that take new data.
    pub fn writable(&self) -> Vec<PathBuf> {
        self.having(&[Condition::Healthy])
    }

    /// Those whose files can be read and deleted.
    pub fn readable(&self) -> Vec<PathBuf> {
        self.having(&[Condition::Healthy, Condition::Full])
    }

    pub fn is_readable(&self, path: &Path) -> bool {
        self.index_of(path).is_some_and(|index| {
            matches!(self.folders.condition(index), Condition::Healthy | Condition::Full)
        })
    }

    /// The writable ones take turns.
    pub fn choose(&self) -> Option<PathBuf> {
        let mut writable = self.writable();
        let index = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(writable.len())?;
        Some(writable.swap_remove(index))
    }

    /// Has a folder checked now, after an error there.
    pub fn suspect(&self, path: &Path) {
        self.index_of(path).inspect(|index| self.folders.suspect(*index));
    }

    fn index_of(&self, path: &Path) -> Option<usize> {
        self.paths.iter().position(|known| known == path)
    }

    fn having(&self, conditions: &[Condition]) -> Vec<PathBuf> {
        let paths = self.paths.iter().enumerate();
        paths
            .filter(|(index, _)| conditions.contains(&self.folders.condition(*index)))
            .map(|(_, path)| path.clone())
            .collect()
    }
}
