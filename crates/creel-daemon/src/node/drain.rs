//! Empties a node: neither role takes new work, and what is there runs its course.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use creel_containers::Phase;
use creel_linux::files::{self, Durability};
use creel_model::ApplicationId;
use creel_store::{Format, StateFile};
use serde::{Deserialize, Serialize};

use super::Node;

/// This file exists from the order to drain until the node takes work again.
const MARK: &str = creel_store::folder::DRAINING;
pub const FORMAT: Format = Format::new(b"CRDN", 1);

/// What would be lost if the node stopped now.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DrainStatus {
    pub node: String,
    pub draining: bool,
    /// The ResourceManager has yet to hear of the drain, or of its end.
    pub untold: bool,
    pub containers: usize,
    /// The node takes work until these have ended, since their containers fit no other node.
    pub needed_by: Vec<ApplicationId>,
    pub serving_shuffle_files: Vec<ApplicationId>,
    pub awaiting_log_upload: Vec<ApplicationId>,
    /// The shuffles that the shuffle role holds.
    pub remote_shuffles: usize,
    /// Why the scheduler may still send containers here.
    pub note: Option<String>,
}

impl DrainStatus {
    /// Each kind of unfinished work, with how much of it there is.
    pub fn remaining(&self) -> impl Iterator<Item = (&'static str, usize)> {
        [
            ("containers", self.containers),
            ("applications that fit no other node", self.needed_by.len()),
            ("applications with shuffle files here", self.serving_shuffle_files.len()),
            ("log uploads", self.awaiting_log_upload.len()),
            ("remote shuffles", self.remote_shuffles),
            ("ResourceManagers to tell", self.untold.into()),
        ]
        .into_iter()
        .filter(|(_, count)| *count > 0)
    }
}

/// A newer release's mark may say more than that it exists, and this one would replace it.
pub(super) fn refuse_newer_mark(dir: &Path) -> Result<()> {
    Ok(creel_store::refuse_newer(FORMAT, &dir.join(MARK))?)
}

/// Whether the last daemon in `dir` was draining.
pub(super) fn was_ordered(dir: &Path) -> bool {
    dir.join(MARK).exists()
}

impl Node {
    /// Also records the order for the next daemon. Blocks.
    pub fn order_drain(&self, draining: bool) {
        self.set_draining(draining);
        // The drain goes on without its mark, since a failing disk is a common reason to drain.
        if let Err(error) = self.mark(draining) {
            tracing::warn!("{error:#}");
        }
    }

    /// Continues a drain that a restart interrupted. A drain that had finished only prepared that
    /// restart, so the node takes work again.
    pub(super) fn resume_drain(&self) {
        if was_ordered(&self.dir) {
            let status = DrainStatus { untold: false, ..self.drain_status() };
            let is_unfinished = status.remaining().next().is_some();
            let outcome = if is_unfinished { "goes on" } else { "is over" };
            tracing::info!("the drain from before the restart {outcome}");
            self.order_drain(is_unfinished);
        }
    }

    fn mark(&self, draining: bool) -> Result<()> {
        let path = self.dir.join(MARK);
        let marked = match draining {
            true => StateFile::new(FORMAT, path).save(&(), Durability::Unsynced),
            false => files::remove_tree(&path),
        };
        marked.context("a restart may not keep to the last `creel drain`")
    }

    fn set_draining(&self, draining: bool) {
        self.containers.iter().for_each(|role| role.yarn.set_draining(draining));
        if !draining || self.is_drain_in_effect() {
            self.set_shuffle_draining(draining);
        }
    }

    /// Has the shuffle role drain only while the containers' drain is in effect. An application
    /// that needs this node for its containers may need it for its shuffles too.
    pub(super) fn couple_drains(self: &Arc<Self>) {
        let Some(role) = &self.containers else { return };
        let node = Arc::downgrade(self);
        role.yarn.on_drain(move |in_effect| {
            node.upgrade().inspect(|node| node.set_shuffle_draining(in_effect));
        });
    }

    fn set_shuffle_draining(&self, draining: bool) {
        self.shuffle.iter().for_each(|role| role.worker.link().set_draining(draining));
    }

    fn is_drain_in_effect(&self) -> bool {
        self.containers.as_ref().is_none_or(|role| role.yarn.status().drain_in_effect)
    }

    pub fn drain_status(&self) -> DrainStatus {
        let mut status = DrainStatus { node: self.id(), draining: true, ..DrainStatus::default() };
        let was_in_effect = self.is_drain_in_effect();
        if let Some(role) = &self.containers {
            let yarn = role.yarn.status();
            status.draining &= yarn.draining;
            status.untold = yarn.resizing;
            status.note = yarn.drain_note.map(|reason| {
                let size = yarn.advertised;
                format!("the node advertises {size} and returns new containers with -102: {reason}")
            });
            if yarn.draining && !yarn.needed_by.is_empty() {
                let names = Vec::from_iter(yarn.needed_by.iter().map(ToString::to_string));
                status.note = Some(format!(
                    "no other node is large enough for the containers of {}, so this one takes \
                     work until no such application is left",
                    names.join(", ")
                ));
                status.needed_by = yarn.needed_by;
            }
            let containers = role.containers.statuses();
            status.containers = containers.iter().filter(|it| it.phase < Phase::CleanedUp).count();
            for application in role.containers.applications() {
                status
                    .serving_shuffle_files
                    .extend(application.has_served_files.then_some(application.id));
                status
                    .awaiting_log_upload
                    .extend(application.has_logs_to_upload.then_some(application.id));
            }
        }
        if let Some(role) = &self.shuffle {
            // The shuffle role follows the containers' drain, which may change during this reading.
            status.draining &=
                role.worker.link().is_draining() || !(was_in_effect && self.is_drain_in_effect());
            status.remote_shuffles = role.worker.status().shuffles;
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_stands_for_an_order() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::copy(creel_testkit::stored_sample("draining-1.bin"), dir.path().join("draining"))
            .unwrap();
        assert!(refuse_newer_mark(dir.path()).is_ok() && was_ordered(dir.path()));
    }
}
