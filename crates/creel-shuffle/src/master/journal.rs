//! What the master must remember, as a file of changes. Changes that arrive together share one sync.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::{fs, io, iter, thread};

use creel_linux::files::Durability;
use creel_store::{Format, Journal, Replayed};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::MasterError;
use super::errands::Order;

/// Version 2 adds the changes that operators make.
pub const FORMAT: Format = Format::new(b"CRSM", 2);
pub(super) const FILE_NAME: &str = "journal";
const DAMAGED_COPY: &str = "journal.damaged";
const SLACK_BYTES: u64 = 1 << 20;

/// Applying a change twice does no harm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Change {
    SecretSet {
        application: String,
        secret: String,
    },
    InterruptsAccepted {
        application: String,
    },
    ShufflesAdded {
        application: String,
        shuffles: Vec<i32>,
    },
    ShufflesRemoved {
        application: String,
        shuffles: Vec<i32>,
    },
    ApplicationEnded {
        application: String,
    },
    WorkerJoined {
        worker: String,
        rack: String,
        disks: Vec<StoredDisk>,
    },
    WorkerLeft {
        worker: String,
    },
    /// The journal was missing or damaged, so workers may hold shuffles that it does not name.
    AmnesiaBegan,
    WorkerSurveyed {
        worker: String,
    },
    AmnesiaEnded,
    /// By an operator. It outlasts the worker's restarts.
    WorkerExcluded {
        worker: String,
        is_excluded: bool,
    },
    WorkerOrdered {
        worker: String,
        order: Option<Order>,
    },
}

/// Enough to place slots on a disk until its worker's next heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredDisk {
    pub mount_point: String,
    pub storage_type: i32,
    pub status: i32,
    pub usable_bytes: i64,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {operation} the shuffle master's journal {}: {cause}", path.display())]
pub struct JournalError {
    operation: &'static str,
    path: PathBuf,
    cause: Arc<io::Error>,
}

impl JournalError {
    pub(super) fn new(operation: &'static str, path: &Path, cause: io::Error) -> Self {
        Self { operation, path: path.to_owned(), cause: cause.into() }
    }
}

#[derive(Debug, Default)]
pub(super) struct Recovered {
    pub changes: Vec<Change>,
    /// False when the journal was missing or damaged, so that shuffles may exist which it does not name.
    pub complete: bool,
}

/// Each record holds the changes that shared one sync.
fn journal(folder: &Path) -> Journal<Vec<Change>> {
    Journal::new(FORMAT, folder.join(FILE_NAME), Durability::Synced, SLACK_BYTES)
}

pub(super) fn recover(folder: &Path) -> Result<Recovered, MasterError> {
    let journal = journal(folder);
    let Replayed { records, damage } = journal.load()?;
    if damage.is_some() {
        let copied = fs::copy(journal.path(), folder.join(DAMAGED_COPY));
        copied.map_err(|error| JournalError::new("copy", journal.path(), error))?;
        tracing::warn!("a copy of the damaged journal is kept as {DAMAGED_COPY}");
    }
    // A journal begins with a snapshot, so an empty one was cut short.
    let complete = damage.is_none() && !records.is_empty();
    Ok(Recovered { changes: records.into_iter().flatten().collect(), complete })
}

/// Removes a file whose state has moved to another. Read again later, it would deny newer shuffles.
pub(super) fn retire(file: &Path) {
    if let Err(error) = fs::remove_file(file)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {}, which is out of date: {error}", file.display());
    }
}

pub(super) type Synced = oneshot::Receiver<Result<(), JournalError>>;

struct Submission {
    changes: Vec<Change>,
    /// The changes describe the whole state, and replace the file.
    is_snapshot: bool,
    synced: oneshot::Sender<Result<(), JournalError>>,
}

/// The handle of the thread that writes the journal.
pub(super) struct JournalWriter {
    /// Holds at most one submission for each request in progress.
    queue: mpsc::Sender<Submission>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    wants_snapshot: AtomicBool,
    last_failure: Mutex<Option<JournalError>>,
}

impl JournalWriter {
    pub fn start(folder: &Path, snapshot: Vec<Change>) -> Result<Self, JournalError> {
        let failed = |error| JournalError::new("write", &folder.join(FILE_NAME), error);
        let mut journal = journal(folder);
        journal.rewrite(&[snapshot]).map_err(failed)?;
        let (queue, submissions) = mpsc::channel();
        let writer = Self { queue, progress: Arc::default() };
        let progress = writer.progress.clone();
        thread::Builder::new()
            .name("master-journal".to_owned())
            .spawn(move || write_all(journal, &submissions, &progress))
            .map_err(failed)?;
        Ok(writer)
    }

    /// Why the last write failed, if it did.
    pub fn fault(&self) -> Option<JournalError> {
        self.progress.last_failure.lock().clone()
    }

    /// The caller holds the state's lock, so that the file has changes in the order they were made.
    /// `snapshot` already includes `changes`.
    pub fn submit(&self, changes: Vec<Change>, snapshot: impl FnOnce() -> Vec<Change>) -> Synced {
        let is_snapshot = self.progress.wants_snapshot.swap(false, Ordering::Relaxed);
        let changes = if is_snapshot { snapshot() } else { changes };
        let (synced, receiver) = oneshot::channel();
        let _ = self.queue.send(Submission { changes, is_snapshot, synced });
        receiver
    }
}

fn write_all(
    mut journal: Journal<Vec<Change>>,
    submissions: &mpsc::Receiver<Submission>,
    progress: &Progress,
) {
    while let Ok(first) = submissions.recv() {
        let mut batch: Vec<_> = iter::once(first).chain(submissions.try_iter()).collect();
        let snapshot = batch.iter().rposition(|submission| submission.is_snapshot);
        let current = batch[snapshot.unwrap_or(0)..].iter_mut();
        let record = [current.flat_map(|submission| submission.changes.drain(..)).collect()];
        let written =
            if snapshot.is_some() { journal.rewrite(&record) } else { journal.append(&record) };
        let outcome = written.map_err(|error| JournalError::new("write", journal.path(), error));
        if journal.wants_rewrite() {
            progress.wants_snapshot.store(true, Ordering::Relaxed);
        }
        *progress.last_failure.lock() = outcome.clone().err();
        for submission in batch {
            let _ = submission.synced.send(outcome.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(application: &str) -> Vec<Change> {
        vec![Change::ApplicationEnded { application: application.to_owned() }]
    }

    fn write(journal: &JournalWriter, changes: Vec<Change>) -> Result<(), JournalError> {
        journal.submit(changes, || ended("snapshot")).blocking_recv().unwrap()
    }

    #[test]
    fn a_torn_end_loses_only_its_own_record() {
        let folder = tempfile::tempdir().unwrap();
        let journal = JournalWriter::start(folder.path(), ended("a")).unwrap();
        write(&journal, ended("b")).unwrap();
        let whole = recover(folder.path()).unwrap();
        assert_eq!((whole.changes, whole.complete), ([ended("a"), ended("b")].concat(), true));

        let file = fs::File::options().write(true).open(folder.path().join(FILE_NAME)).unwrap();
        file.set_len(file.metadata().unwrap().len() - 1).unwrap();
        let torn = recover(folder.path()).unwrap();
        assert_eq!((torn.changes, torn.complete), (ended("a"), false));
        file.set_len(0).unwrap();
        assert!(!recover(folder.path()).unwrap().complete);
    }

    #[test]
    fn a_grown_file_is_rewritten_and_a_failed_rewrite_is_tried_again() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("state");
        let journal = JournalWriter::start(&folder, Vec::new()).unwrap();
        write(&journal, ended(&"a".repeat(SLACK_BYTES.try_into().unwrap()))).unwrap();

        fs::remove_dir_all(&folder).unwrap();
        fs::write(&folder, "in the way").unwrap();
        assert!(write(&journal, ended("b")).unwrap_err().to_string().contains("state/journal"));

        fs::remove_file(&folder).unwrap();
        write(&journal, ended("c")).unwrap();
        write(&journal, ended("d")).unwrap();
        assert_eq!(recover(&folder).unwrap().changes, [ended("snapshot"), ended("d")].concat());
    }

    #[test]
    fn a_newer_release_s_journal_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let newer = Format { version: FORMAT.version + 1, ..FORMAT };
        fs::write(folder.path().join(FILE_NAME), newer.seal(b"[]")).unwrap();
        assert!(recover(folder.path()).unwrap_err().to_string().contains("a newer creel"));
    }
}
