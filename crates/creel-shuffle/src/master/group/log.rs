//! A member's identity, vote, log and latest snapshot: in memory, and in one synced file.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use creel_linux::files::Durability;
use creel_store::{Format, Journal, Replayed};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Types;
use crate::master::journal::Change;
use crate::master::{JournalError, MasterError};

pub const FORMAT: Format = Format::new(b"CRSG", 1);
pub(in crate::master) const FILE_NAME: &str = "group";
const SLACK_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub meta: SnapshotMetaOf<Types>,
    /// Absent until the group's first leader has given it a state.
    pub state: Option<Vec<Change>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    /// Drawn anew with each file. A member that has forgotten its votes must not pass for itself.
    pub id: u64,
    /// Drawn by the founder, so that a mistake in the settings cannot mix two groups.
    pub group: Option<u64>,
    vote: Option<VoteOf<Types>>,
    purged: Option<LogIdOf<Types>>,
    entries: VecDeque<EntryOf<Types>>,
    pub snapshot: Option<Snapshot>,
}

/// The file begins with `Whole`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Whole(Box<Contents>),
    Joined(u64),
    Voted(VoteOf<Types>),
    Appended(Vec<EntryOf<Types>>),
    TruncatedAfter(Option<u64>),
    Purged(LogIdOf<Types>),
    Snapshot(Snapshot),
}

impl Contents {
    fn of(records: Vec<Record>) -> Self {
        let (group, vote, purged, entries, snapshot) = Default::default();
        let mut contents = Self { id: fastrand::u64(..), group, vote, purged, entries, snapshot };
        records.into_iter().for_each(|record| contents.apply(record));
        contents
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Whole(whole) => *self = *whole,
            Record::Joined(group) => self.group = Some(group),
            Record::Voted(vote) => self.vote = Some(vote),
            Record::Appended(entries) => self.entries.extend(entries),
            Record::TruncatedAfter(last) => self.entries.retain(|it| Some(it.log_id.index) <= last),
            Record::Purged(last) => {
                self.entries.retain(|entry| entry.log_id.index > last.index);
                self.purged = Some(last);
            }
            // One that was built here can be overtaken by one from the leader.
            Record::Snapshot(snapshot) => {
                let last = |it: &Snapshot| it.meta.last_log_id;
                if self.snapshot.as_ref().and_then(last) <= last(&snapshot) {
                    self.snapshot = Some(snapshot);
                }
            }
        }
    }

    /// Whether a leader has ever reached it, or it has founded a group.
    pub fn has_begun(&self) -> bool {
        self.purged.is_some() || !self.entries.is_empty() || self.snapshot.is_some()
    }
}

#[derive(Clone)]
pub(super) struct Log(Arc<Shared>);

struct Shared {
    contents: Mutex<Contents>,
    /// Locked before `contents`, and held through a write, so that the file has records in their order.
    journal: Mutex<Journal<Record>>,
    fault: Mutex<Option<JournalError>>,
}

fn journal(folder: &Path) -> Journal<Record> {
    Journal::new(FORMAT, folder.join(FILE_NAME), Durability::Synced, SLACK_BYTES)
}

/// All the changes that a member's file in `folder` has, for a master that goes on alone.
pub(in crate::master) fn salvage(folder: &Path) -> Result<Vec<Change>, MasterError> {
    let Contents { snapshot, entries, .. } = Contents::of(journal(folder).load()?.records);
    let Snapshot { meta, state } = snapshot.unwrap_or_default();
    let later = entries.into_iter().filter(|entry| Some(entry.log_id) > meta.last_log_id);
    let later = later.filter_map(|entry| match entry.payload {
        EntryPayload::Normal(changes) => Some(changes.0),
        _ => None,
    });
    Ok(state.into_iter().chain(later).flatten().collect())
}

impl Log {
    pub fn open(folder: &Path) -> Result<Self, MasterError> {
        let journal = journal(folder);
        let Replayed { mut records, damage } = journal.load()?;
        if damage.is_some() {
            let failed = |error| JournalError::new("copy", journal.path(), error);
            let bytes = fs::read(journal.path()).map_err(failed)?;
            // A last record that a power cut has torn was never acknowledged. Any other was.
            let begun = bytes.windows(4).filter(|it| *it == FORMAT.magic).count();
            if records.is_empty() || begun > records.len() + 1 {
                fs::copy(journal.path(), journal.path().with_extension("damaged"))
                    .map_err(failed)?;
                tracing::warn!(
                    "this master joins its group anew, and keeps its log as {FILE_NAME}.damaged"
                );
                records.clear();
            }
        }
        let contents = Contents::of(records).into();
        let shared = Shared { contents, journal: journal.into(), fault: Mutex::default() };
        shared.write(None)?;
        Ok(Self(Arc::new(shared)))
    }

    pub fn read<T>(&self, read: impl FnOnce(&Contents) -> T) -> T {
        read(&self.0.contents.lock())
    }

    /// Why the last write failed, if it did.
    pub fn fault(&self) -> Option<JournalError> {
        self.0.fault.lock().clone()
    }

    /// Returns once it is synced. Without a record, it writes the whole file again.
    ///
    /// Raft waits for this, so a leader whose disk hangs falls silent and is replaced.
    pub async fn write(&self, record: impl Into<Option<Record>>) -> io::Result<()> {
        let (shared, record) = (self.0.clone(), record.into());
        tokio::task::spawn_blocking(move || shared.write(record)).await?.map_err(io::Error::other)
    }
}

impl Shared {
    fn write(&self, record: Option<Record>) -> Result<(), JournalError> {
        let mut journal = self.journal.lock();
        record.iter().for_each(|record| self.contents.lock().apply(record.clone()));
        let written = match record {
            Some(record) if !journal.wants_rewrite() => journal.append(&[record]),
            _ => {
                let whole = Record::Whole(self.contents.lock().clone().into());
                journal.rewrite(&[whole])
            }
        };
        let outcome = written.map_err(|error| JournalError::new("write", journal.path(), error));
        *self.fault.lock() = outcome.clone().err();
        outcome
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let is_wanted = |entry: &&EntryOf<Types>| range.contains(&entry.log_id.index);
        Ok(self.read(|it| it.entries.iter().filter(is_wanted).cloned().collect()))
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.read(|it| it.vote))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(self.read(|it| LogState {
            last_purged_log_id: it.purged,
            last_log_id: it.entries.back().map(|entry| entry.log_id).or(it.purged),
        }))
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(Record::Voted(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: Send> + Send,
    {
        self.write(Record::Appended(entries.into_iter().collect())).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Record::TruncatedAfter(last.map(|it| it.index))).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(Record::Purged(last)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_torn_end_keeps_the_members_identity_and_other_damage_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let (log, file) = (Log::open(folder.path()).unwrap(), folder.path().join(FILE_NAME));
        for group in [1, 2, 3] {
            log.write(Record::Joined(group)).await.unwrap();
        }
        let (id, whole) = (log.read(|it| it.id), fs::read(&file).unwrap());
        let reopened = |bytes: &[u8]| {
            fs::write(&file, bytes).unwrap();
            Log::open(folder.path()).unwrap().read(|it| (it.id == id, it.group))
        };
        assert_eq!(reopened(&whole), (true, Some(3)));
        assert_eq!(reopened(&whole[..whole.len() - 1]), (true, Some(2)));

        let mut rotten = whole.clone();
        rotten[whole.windows(3).rposition(|it| it == b":2}").unwrap()] ^= 1;
        assert_eq!(reopened(&rotten), (false, None));
        assert_eq!(fs::read(file.with_extension("damaged")).unwrap(), rotten);
    }
}
