//! The history's files: numbered journals, of which the oldest are deleted.
//!
//! A record's payload is the entry's time, as eight big-endian bytes, and then its JSON. A query
//! can thus pass over most records without parsing them.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use creel_store::Format;

use super::Entry;
use super::index::{Index, Version};
use super::query::{Query, Record};

pub const FORMAT: Format = Format::new(b"CRHI", 1);
const JOURNAL_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: u64 = 128 << 20;
/// Each start begins a journal, so their number needs a bound of its own.
const MAX_JOURNALS: usize = 256;

pub(super) struct Writer {
    folder: PathBuf,
    /// The open journal and its length.
    journal: Option<(File, u64)>,
    is_failing: bool,
}

impl Writer {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, journal: None, is_failing: false }
    }

    /// History is not worth stopping for, so a failure is logged once and the entry is lost.
    pub fn append(&mut self, entry: &Entry) {
        let outcome = self.try_append(entry);
        if let (Err(error), false) = (&outcome, self.is_failing) {
            tracing::warn!("cannot keep history in {}: {error}", self.folder.display());
        }
        self.is_failing = outcome.is_err();
    }

    /// Nothing follows a failed write in the same journal, where a torn record would hide it.
    fn try_append(&mut self, entry: &Entry) -> io::Result<()> {
        let mut payload = entry.at_ms.to_be_bytes().to_vec();
        serde_json::to_writer(&mut payload, entry)?;
        let record = FORMAT.seal(&payload);
        let (mut file, length) = match self.journal.take() {
            Some((file, length)) if length < JOURNAL_BYTES => (file, length),
            _ => (self.begin_journal(MAX_TOTAL_BYTES)?, 0),
        };
        file.write_all(&record)?;
        self.journal = Some((file, length + record.len() as u64));
        Ok(())
    }

    fn begin_journal(&self, max_total_bytes: u64) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let journals = journals(&self.folder)?;
        let (mut kept, mut kept_bytes) = (1, JOURNAL_BYTES);
        for (_, path) in journals.iter().rev() {
            let length = path.metadata()?.len();
            // A full disk leaves empty journals, which must not crowd out the others.
            kept += usize::from(length > 0);
            kept_bytes += length;
            let must_go = length == 0 || kept > MAX_JOURNALS || kept_bytes > max_total_bytes;
            if must_go && !is_newer(path) {
                fs::remove_file(path)?;
            }
        }
        let next = journals.last().map_or(1, |(number, _)| number.saturating_add(1));
        File::create_new(self.folder.join(format!("{next:08}")))
    }
}

/// One process writes a journal, so its first record speaks for all.
fn is_newer(journal: &Path) -> bool {
    creel_store::refuse_newer(FORMAT, journal).is_err()
}

/// Oldest first.
fn journals(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let numbered =
        |file: fs::DirEntry| Some((file.file_name().to_str()?.parse().ok()?, file.path()));
    let mut journals: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(numbered).collect();
    journals.sort();
    Ok(journals)
}

/// Reads a history, one journal at a time. It indexes each journal that it meets, so that later
/// queries open only those that matter.
pub struct Journals {
    folder: PathBuf,
    indexes: BTreeMap<PathBuf, Index>,
}

impl Journals {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, indexes: BTreeMap::new() }
    }

    /// Shows `visit` each record that answers `query`, oldest first. Blocks.
    pub fn each(&mut self, query: &Query, mut visit: impl FnMut(Record)) -> Result<()> {
        let matches = query.matcher();
        let paths = self.paths()?;
        self.indexes.retain(|path, _| paths.contains(path));
        for path in paths {
            // Taken before the read, so that a journal which grows meanwhile is indexed again.
            let version = Version::of(&path);
            let index = self.indexes.get(&path).filter(|index| Some(index.version) == version);
            if index.is_some_and(|index| !index.may_answer(query)) {
                continue;
            }
            let is_indexed = index.is_some();
            with_records(&path, |records| {
                let index = version.filter(|_| !is_indexed).map(|it| Index::new(it, records));
                self.indexes.extend(index.map(|index| (path.clone(), index)));
                if self.indexes.get(&path).is_none_or(|index| index.may_answer(query)) {
                    records.iter().copied().filter(|it| matches(*it)).for_each(&mut visit);
                }
            })?;
        }
        Ok(())
    }

    /// The last `count` things that `pick` makes of the records, newest first. It opens no more
    /// journals than it must. Blocks.
    pub fn last<T>(&self, count: usize, pick: impl Fn(Record) -> Option<T>) -> Result<Vec<T>> {
        self.last_within(usize::MAX, count, pick)
    }

    /// As [`Self::last`], in no more than the newest `journals`.
    pub(crate) fn last_within<T>(
        &self,
        journals: usize,
        count: usize,
        pick: impl Fn(Record) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut picked = Vec::new();
        for path in self.paths()?.iter().rev().take(journals) {
            with_records(path, |records| {
                let missing = count - picked.len();
                picked.extend(records.iter().rev().copied().filter_map(&pick).take(missing));
            })?;
            if picked.len() == count {
                break;
            }
        }
        Ok(picked)
    }

    fn paths(&self) -> Result<Vec<PathBuf>> {
        let journals = absent_is_empty(journals(&self.folder));
        let journals = journals.with_context(|| cannot_read(&self.folder))?;
        Ok(journals.into_iter().map(|(_, path)| path).collect())
    }
}

fn with_records(path: &Path, read: impl FnOnce(&[Record])) -> Result<()> {
    let journal = absent_is_empty(fs::read(path)).with_context(|| cannot_read(path))?;
    let mut records = Vec::new();
    // Damage is not reported: the writer may be in the middle of the last record.
    creel_store::replay(FORMAT, &journal, |record| {
        if let Some((at_ms, json)) = record.payload.split_first_chunk()
            && let Ok(json) = str::from_utf8(json)
        {
            records.push(Record { at_ms: u64::from_be_bytes(*at_ms), json });
        }
        Ok(())
    })
    .with_context(|| cannot_read(path))?;
    read(&records);
    Ok(())
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn absent_is_empty<T>(read: io::Result<Vec<T>>) -> io::Result<Vec<T>> {
    read.or_else(
        |error| if error.kind() == io::ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) },
    )
}

#[cfg(test)]
mod tests {
    use creel_model::events::container::ContainerEvent;
    use creel_model::{ApplicationId, ContainerId, Stalls};
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;
    use crate::story::{Id, Story};
    use crate::{Fact, History, Load, Sample, explanation, listing};

    const SAMPLE: &[u8] = include_bytes!("../../../fuzz/samples/history-1.bin");

    fn entry(at_ms: u64) -> Entry {
        Entry { at_ms, application: None, container: None, fact: Fact::Samples(Vec::new()) }
    }

    fn read(folder: &Path) -> Result<Vec<Entry>> {
        let (mut journals, mut entries) = (Journals::new(folder.into()), Vec::new());
        journals.each(&Query::During(0..=u64::MAX), |record| entries.extend(record.entry()))?;
        Ok(entries)
    }

    fn times(folder: &Path) -> Vec<u64> {
        read(folder).unwrap().iter().map(|entry| entry.at_ms).collect()
    }

    #[test]
    fn a_torn_record_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(folder.path().into());
        [1, 2].iter().for_each(|at_ms| writer.append(&entry(*at_ms)));
        let (file, length) = writer.journal.unwrap();
        file.set_len(length - 1).unwrap();
        Writer::new(folder.path().into()).append(&entry(3));
        assert_eq!(times(folder.path()), [1, 3]);
    }

    #[test]
    fn the_last_entries_are_found_without_a_look_at_older_journals() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("00000001")).unwrap();
        (1..=3).for_each(|at_ms| Writer::new(folder.path().into()).append(&entry(at_ms)));
        let last = |count| Journals::new(folder.path().into()).last(count, |record| record.entry());
        assert_eq!(last(2).unwrap(), [entry(3), entry(2)]);
        assert!(last(4).is_err());
    }

    #[test]
    fn a_journal_that_grows_or_is_replaced_is_indexed_again() {
        let folder = tempfile::tempdir().unwrap();
        let id = |id| ApplicationId { cluster_timestamp: 1, id };
        let about = |number, at_ms| Entry { application: Some(id(number)), ..entry(at_ms) };
        let mut journals = Journals::new(folder.path().into());
        let mut times_of = |number| {
            let (query, mut times) = (Query::About(Id::Application(id(number))), Vec::new());
            journals.each(&query, |record| times.push(record.at_ms)).unwrap();
            times
        };
        let mut writer = Writer::new(folder.path().into());
        writer.append(&about(1, 10));
        assert_eq!((times_of(1), times_of(2)), (vec![10], vec![]));
        writer.append(&about(2, 20));
        assert_eq!(times_of(2), [20]);

        fs::remove_file(folder.path().join("00000001")).unwrap();
        Writer::new(folder.path().into()).append(&about(3, 30));
        assert_eq!((times_of(2), times_of(3)), (vec![], vec![30]));
    }

    fn entries_in(journal: &[u8]) -> Vec<Entry> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("00000001"), journal).unwrap();
        read(folder.path()).unwrap()
    }

    #[test]
    fn the_sample_opens_whole() {
        let id: ContainerId = "container_e03_1700000000000_0007_01_000002".parse().unwrap();
        let data = json!({ "container": { "container": id, "kind": "adopted" } });
        let stalls = Stalls { cpu_seconds: 1.0, memory_seconds: 2.0, io_seconds: 3.0 };
        let facts = [
            Fact::Event { text: "It was found again.".into(), is_warning: true, data },
            Fact::Samples(vec![Sample {
                heap: None,
                at_ms: 4,
                memory_bytes: 5,
                cpu_cores: 0.5,
                throttled_seconds: 6.0,
                stalls,
            }]),
            Fact::Load(Load {
                at_ms: 7,
                containers: 8,
                advertised_bytes: 9,
                granted_bytes: 10,
                used_bytes: 11,
                cpu_cores: 1.5,
            }),
        ];
        let (application, container) = (Some(id.application()), Some(id));
        let expected = facts.map(|fact| Entry { at_ms: 12, application, container, fact });
        assert_eq!(entries_in(SAMPLE), expected);
        assert_eq!(expected[0].event(), Some(ContainerEvent::Adopted { container: id }.into()));
    }

    #[test]
    fn damage_anywhere_leaves_just_the_entries_before_it() {
        let whole = entries_in(SAMPLE);
        for at in 0..SAMPLE.len() {
            let mut damaged = SAMPLE.to_vec();
            damaged[at] ^= 1;
            let before = entries_in(&SAMPLE[..at]);
            assert!(whole.starts_with(&before) && entries_in(&damaged) == before, "byte {at}");
        }
    }

    #[test]
    fn a_newer_journal_is_refused_and_never_makes_room() {
        let folder = tempfile::tempdir().unwrap();
        let newer = folder.path().join("00000001");
        fs::write(&newer, Format { version: FORMAT.version + 1, ..FORMAT }.seal(b"")).unwrap();
        Writer::new(folder.path().into()).begin_journal(0).unwrap();
        let refusal = read(folder.path()).unwrap_err();
        assert!(format!("{refusal:#}").contains("00000001: a newer creel"), "{refusal:#}");
        assert!(newer.exists());
    }

    #[test]
    fn the_oldest_journals_make_room() {
        let folder = tempfile::tempdir().unwrap();
        (1..=3).for_each(|at_ms| Writer::new(folder.path().into()).append(&entry(at_ms)));
        let one = folder.path().join("00000001").metadata().unwrap().len();
        Writer::new(folder.path().into()).begin_journal(JOURNAL_BYTES + 2 * one).unwrap();
        assert_eq!(times(folder.path()), [2, 3]);
    }

    fn payload(entry: &Value) -> Vec<u8> {
        let at_ms = entry["at_ms"].as_u64().unwrap();
        [&at_ms.to_be_bytes(), entry.to_string().as_bytes()].concat()
    }

    #[test]
    fn at_most_256_starts_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        for start in 1..256 {
            let journal = FORMAT.seal(&payload(&json!(entry(start))));
            fs::write(folder.path().join(format!("{start:08}")), journal).unwrap();
        }
        Writer::new(folder.path().into()).append(&entry(256));
        assert_eq!(times(folder.path()), Vec::from_iter(1..=256));
        Writer::new(folder.path().into()).append(&entry(257));
        assert_eq!(times(folder.path()), Vec::from_iter(2..=257));
    }

    /// The sample's entries, and the events whose numbers `explain` computes with.
    fn entries_of(application: ApplicationId, program: &str) -> Vec<Value> {
        let event = |container: Option<ContainerId>, data: Value| {
            let fact = Fact::Event { text: "It happened.".into(), is_warning: true, data };
            let entry = Entry { at_ms: 12, application: Some(application), container, fact };
            assert!(entry.event().is_some(), "{entry:?}");
            json!(entry)
        };
        let ends = [2, 3, 4].map(|number| {
            let container = application.attempt(1).container(3 << 40 | number);
            let finished = json!({
                "kind": "finished", "container": container, "user": "ann", "diagnostics": "Why",
                "resource": { "memory_mb": 2048, "vcores": 1 }, "is_application_master": false,
                "workload": { "program": program, "heap": 1 << 30 }, "exit_status": -105,
                "ran_ms": 5, "peak_memory_bytes": 1 << 29, "cpu_seconds": 0.5,
            });
            event(Some(container), json!({ "container": finished }))
        });
        let shuffles = ["0", "1"].map(|shuffle| {
            event(None, json!({ "worker": { "kind": "expired", "shuffle": shuffle, "bytes": 1 } }))
        });
        entries_in(SAMPLE).iter().map(|entry| json!(entry)).chain(ends).chain(shuffles).collect()
    }

    /// Each number keeps its kind, so that most entries still parse.
    fn push_to_extremes(value: &mut Value, rng: &mut Rng) {
        let extremes = match value {
            Value::Object(all) => return all.values_mut().for_each(|it| push_to_extremes(it, rng)),
            Value::Array(all) => return all.iter_mut().for_each(|it| push_to_extremes(it, rng)),
            Value::String(_) if rng.u8(..16) == 0 => json!(["", "\n", "é\u{1b}\n\n"]),
            _ if rng.bool() => return,
            _ if value.is_u64() => json!([0, u32::MAX, u64::MAX]),
            _ if value.is_i64() => json!([0, -102, -104, i32::MIN, i32::MAX]),
            _ if value.is_f64() => json!([0.0, f64::MIN, f64::MAX]),
            _ => return,
        };
        *value = rng.choice(extremes.as_array().unwrap()).unwrap().clone();
    }

    #[test]
    fn no_payload_makes_a_reader_panic() {
        let (state, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
        let folder = crate::folder(state.path());
        fs::create_dir(&folder).unwrap();
        let id = entries_in(SAMPLE)[0].application.unwrap();
        let seeds = ["spark_executor", "map_task", "other"].map(|program| entries_of(id, program));
        let mut advised = 0;
        for entries in seeds.iter().cycle().take(300) {
            let records = entries.iter().cloned().flat_map(|mut entry| {
                push_to_extremes(&mut entry, &mut rng);
                let mut payload = payload(&entry);
                let at = rng.usize(..payload.len());
                match rng.u8(..16) {
                    0 => payload.truncate(at),
                    1 => payload[at] = rng.u8(..),
                    _ => {}
                }
                FORMAT.seal(&payload)
            });
            fs::write(folder.join("00000001"), Vec::from_iter(records)).unwrap();
            let mut journals = Journals::new(folder.clone());
            let story = Story::read(&mut journals, Id::Application(id)).unwrap();
            advised += usize::from(explanation::explain(&story).contains("Next time"));
            listing::table(&listing::with_finished(Vec::new(), &journals).unwrap());
            History::new(state.path()).recall_decisions();
        }
        assert!(advised > 100, "only {advised} stories were whole enough for advice");
    }
}
