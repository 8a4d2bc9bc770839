//! Stored state. The input is a magic and then one payload to a line, each of which is sealed in
//! its envelope, so that no checksum stands between the fuzzer and the readers.

use std::collections::BTreeMap;
use std::iter;

use creel_containers::fuzzing::{
    ApplicationRecord, CacheEntry, ContainerRecord, PageRecord, Record, Stamped,
};
use creel_daemon::fuzzing::{
    DRAIN_FORMAT, PORTS_FORMAT, SOCKETS_FORMAT, SWITCHES_FORMAT, Switches,
};
use creel_helper::status_file::{self, Status};
use creel_shuffle::fuzzing::worker_journal::Fate;
use creel_shuffle::fuzzing::{
    EXECUTOR_FORMAT, ExecutorRecord, HANDOVER_FORMAT, HandoverState, master_group, master_journal,
    worker_journal,
};
use creel_store::{Format, Replayed, StoredError};
use creel_yarn::fuzzing::{KEY_FORMAT, KeyChange, OwnSize, SIZE_FORMAT};

use crate::{files, rewritten};

pub struct Kind {
    pub format: Format,
    /// Reads one record's payload, and writes it again.
    pub rewrite: fn(&[u8]) -> Option<Vec<u8>>,
    /// For a journal, its reader.
    replay: Option<Replay>,
}

/// Returns how much it found, by a measure of its own.
type Replay = fn(&[u8]) -> Result<usize, StoredError>;

const fn single(format: Format, rewrite: fn(&[u8]) -> Option<Vec<u8>>) -> Kind {
    Kind { format, rewrite, replay: None }
}

/// All whose records are JSON. The history has a target of its own.
pub const KINDS: &[Kind] = &[
    single(PORTS_FORMAT, rewritten::<BTreeMap<String, u16>>),
    single(SWITCHES_FORMAT, rewritten::<Switches>),
    single(ApplicationRecord::FORMAT, rewritten::<Stamped<ApplicationRecord>>),
    single(PageRecord::FORMAT, rewritten::<Stamped<PageRecord>>),
    single(ContainerRecord::FORMAT, rewritten::<Stamped<ContainerRecord>>),
    single(CacheEntry::FORMAT, rewritten::<Stamped<CacheEntry>>),
    single(status_file::FORMAT, rewritten::<Status>),
    single(SIZE_FORMAT, rewritten::<OwnSize>),
    single(EXECUTOR_FORMAT, rewritten::<ExecutorRecord>),
    single(HANDOVER_FORMAT, rewritten::<HandoverState>),
    Kind { format: KEY_FORMAT, rewrite: rewritten::<KeyChange>, replay: Some(keys) },
    Kind {
        format: master_journal::FORMAT,
        rewrite: rewritten::<Vec<master_journal::Change>>,
        replay: Some(master),
    },
    Kind {
        format: master_group::FORMAT,
        rewrite: rewritten::<master_group::Record>,
        replay: Some(group),
    },
    Kind {
        format: worker_journal::FORMAT,
        rewrite: rewritten::<worker_journal::Record>,
        replay: Some(worker),
    },
];

/// Those of which only the envelope is read.
const OPAQUE: [Format; 2] = [DRAIN_FORMAT, SOCKETS_FORMAT];

pub fn check(input: &[u8]) -> Option<()> {
    let (magic, lines) = input.split_first_chunk()?;
    if let Some(format) = OPAQUE.iter().find(|format| format.magic == *magic) {
        assert_eq!(payloads(*format, &format.seal(lines)), [lines]);
        return format.open(input).ok().map(drop);
    }
    let Kind { format, rewrite, replay } = KINDS.iter().find(|kind| kind.format.magic == *magic)?;
    if let Ok(record) = format.open(input) {
        assert!(
            input.starts_with(&Format { version: record.version, ..*format }.seal(record.payload))
        );
    }
    let lines: Vec<_> = lines.split(|byte| *byte == b'\n').collect();
    let file: Vec<_> = lines.iter().flat_map(|payload| format.seal(payload)).collect();
    assert_eq!(payloads(*format, &file), lines);
    let rewritten: Vec<_> = lines.iter().map(|payload| rewrite(payload)).collect::<Option<_>>()?;
    if let Some(replay) = replay {
        let whole = replay(&file).unwrap();
        let rewritten: Vec<_> = rewritten.iter().flat_map(|payload| format.seal(payload)).collect();
        assert_eq!(replay(&rewritten).unwrap(), whole);
        // A torn record costs only itself.
        let found = replay(&[&file[..], &file[..file.len().min(15)]].concat()).unwrap();
        assert_eq!(found, whole);
        let newer = Format { version: format.version + 1, ..*format }.seal(lines[0]);
        let outcome = replay(&[file, newer].concat());
        assert!(matches!(outcome, Err(StoredError::Newer { .. })), "{outcome:?}");
    }
    Some(())
}

fn keys(file: &[u8]) -> Result<usize, StoredError> {
    Ok(Replayed::<KeyChange>::from_bytes(KEY_FORMAT, file)?.records.len())
}

fn master(file: &[u8]) -> Result<usize, StoredError> {
    let batches = Replayed::<Vec<master_journal::Change>>::from_bytes(master_journal::FORMAT, file);
    Ok(batches?.records.iter().map(Vec::len).sum())
}

fn group(file: &[u8]) -> Result<usize, StoredError> {
    Ok(Replayed::<master_group::Record>::from_bytes(master_group::FORMAT, file)?.records.len())
}

/// Recovery cuts a journal where it says. That must lose no commit, and leave nothing to resume twice.
fn worker(file: &[u8]) -> Result<usize, StoredError> {
    let first = worker_journal::replay(file)?;
    let again = worker_journal::replay(&file[..first.kept_bytes.try_into().unwrap()]).unwrap();
    assert_eq!(again.kept_bytes, first.kept_bytes);
    assert!(!again.slots.values().any(|fate| matches!(fate, Fate::Parked(_))));
    for (slot, fate) in &first.slots {
        assert!(matches!(fate, Fate::Parked(_)) || again.slots.get(slot) == Some(fate));
    }
    Ok(first.slots.len())
}

/// The payloads of the records that `file` starts with.
pub fn payloads(format: Format, file: &[u8]) -> Vec<&[u8]> {
    let records = iter::successors(format.open(file).ok(), |last| format.open(last.rest).ok());
    records.map(|record| record.payload).collect()
}

/// One file for each version of each format.
pub fn samples() -> Vec<Vec<u8>> {
    files("fuzz/samples", "bin")
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |sample: &Vec<u8>| {
        let format = KINDS.iter().find(|kind| sample.starts_with(&kind.format.magic))?.format;
        Some([&format.magic[..], &payloads(format, sample).join(&b'\n')].concat())
    };
    let is_opaque =
        |sample: &Vec<u8>| OPAQUE.iter().any(|format| sample.starts_with(&format.magic));
    samples().iter().filter_map(seed).chain(samples().into_iter().filter(is_opaque)).collect()
}
