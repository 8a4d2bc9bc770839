//! Reads committed locations. A range of maps is picked out by the index, with no sort and no copy.
//!
//! A chunk is checked in full before its first byte is sent, and what the socket does not take at
//! once is sent from the page cache. So a reader holds no buffer while it waits, and reads go on when
//! pushes have used up the budget.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use creel_linux::reclaim::is_cached;
use creel_machine::ledger::{Account, Buffer};

use super::disk::Disk;
use super::layout::{Chunk, entries, is_broadcast};
use super::location::Location;

/// Small enough to stay in a core's own cache between the read and the checksum.
const CHECK_BUFFER_BYTES: usize = 128 << 10;

/// As much as a socket takes at once, by Linux's default.
const MAX_COPY_BYTES: usize = 4 << 20;

type Batches = Vec<(Range<u64>, u32)>;

/// Whole batches, ready to be sent.
pub enum Payload {
    Memory(Vec<Bytes>),
    File { disk: Arc<Disk>, path: PathBuf, runs: VecDeque<Range<u64>> },
}

/// What a disk's thread holds of the batches that it has just checked.
pub struct AtHand<'a> {
    pub file: &'a File,
    /// All their bytes. Writing these costs less than a second pass over the file by `sendfile`.
    pub copy: Option<&'a [u8]>,
}

impl Payload {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Memory(pieces) => pieces.iter().map(Bytes::len).sum(),
            Self::File { runs, .. } => runs.iter().map(length).sum(),
        }
    }
}

/// A batch of a map partition. It holds no buffer, so while its reader withholds credit, a
/// location in memory can still move to disk.
pub struct MapBatch {
    /// Its subpartition, or its region if that is a broadcast.
    pub label: u32,
    chunk: usize,
    within_chunk: Range<u64>,
}

/// A chunk and, if it is in memory, all the pieces of its location.
type Source = (Chunk, Option<VecDeque<Bytes>>);

impl Location {
    pub fn chunk_count(&self) -> io::Result<usize> {
        self.inspect(|chunks, _| chunks.len())
    }

    /// The chunks that hold batches of `maps`. `CelebornInputStream` fails on a chunk with none.
    pub async fn chunks_holding(self: &Arc<Self>, maps: Range<u32>) -> io::Result<Vec<usize>> {
        let candidates: Vec<_> = self.inspect(|chunks, _| {
            (0..chunks.len()).filter(|number| chunks[*number].may_hold(&maps)).collect()
        })?;
        if candidates.is_empty() {
            return Ok(candidates);
        }
        let location = self.clone();
        let search = move || {
            // The location's own file and the pack, each opened once.
            let (mut holding, mut files) = (Vec::new(), [None::<File>, None]);
            for number in candidates {
                let (chunk, pieces) = location.source(number)?;
                let index = match (pieces, &mut files[usize::from(chunk.packed)]) {
                    (Some(pieces), _) => index_in_memory(&chunk, &pieces),
                    (None, Some(file)) => index_in_file(&chunk, file)?,
                    (None, unopened) => {
                        let file = unopened.insert(File::open(location.path_of(&chunk))?);
                        index_in_file(&chunk, file)?
                    }
                };
                holding
                    .extend((!select(&chunk, &index, Some(&maps))?.is_empty()).then_some(number));
                location.disk().reads.note_progress();
            }
            Ok(holding)
        };
        self.disk().run(&self.disk().reads, search).await
    }

    /// Finds and checks the batches of a chunk that belong to `maps`, and calls `then` with them. For
    /// batches in a file it does so on the disk's thread, with what that has at hand.
    pub async fn read_chunk<T: Send + 'static>(
        &self,
        number: usize,
        maps: Option<Range<u32>>,
        account: Account,
        then: impl FnOnce(Payload, Option<AtHand>) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (chunk, pieces) = self.source(number)?;
        if let Some(pieces) = pieces {
            let runs = runs(&select(&chunk, &index_in_memory(&chunk, &pieces), maps.as_ref())?);
            return then(Payload::Memory(slice(&pieces, runs)), None);
        }
        let (disk, path) = (self.disk().clone(), self.path_of(&chunk));
        let prepare = move || {
            let started = Instant::now();
            let file = File::open(&path)?;
            let (batches, copy) = match disk.settings.verify_reads {
                true => {
                    check(&file, &chunk, maps.as_ref(), &account, || disk.reads.note_progress())?
                }
                false => (select(&chunk, &index_in_file(&chunk, &file)?, maps.as_ref())?, None),
            };
            disk.record_read(started, 0);
            let copy = copy.as_ref().map(|copy| &copy[..length(&chunk.data())]);
            then(
                Payload::File { disk, path, runs: runs(&batches) },
                Some(AtHand { file: &file, copy }),
            )
        };
        self.disk().run(&self.disk().reads, prepare).await
    }

    /// Finds and checks the batches of a map partition's chunk that `subpartitions` get.
    pub async fn find_batches(
        &self,
        number: usize,
        subpartitions: RangeInclusive<u32>,
    ) -> io::Result<Vec<MapBatch>> {
        let (chunk, pieces) = self.source(number)?;
        if !chunk.holds_broadcast()
            && !chunk.may_hold(&(*subpartitions.start()..subpartitions.end() + 1))
        {
            return Ok(Vec::new());
        }
        let pick = move |index: Vec<u8>| {
            let all = select(&chunk, &index, None)?;
            let labelled = entries(&index).map(|entry| entry.map).zip(all);
            let wanted =
                labelled.filter(|(label, _)| is_broadcast(*label) || subpartitions.contains(label));
            let found = wanted.map(|(label, (place, checksum))| {
                let within_chunk = place.start - chunk.offset..place.end - chunk.offset;
                (MapBatch { label, chunk: number, within_chunk }, (place, checksum))
            });
            io::Result::<(Vec<MapBatch>, Batches)>::Ok(found.unzip())
        };
        if let Some(pieces) = pieces {
            return Ok(pick(index_in_memory(&chunk, &pieces))?.0);
        }
        let (disk, path) = (self.disk().clone(), self.path_of(&chunk));
        let prepare = move || {
            let file = File::open(path)?;
            let (found, places) = pick(index_in_file(&chunk, &file)?)?;
            if disk.settings.verify_reads {
                verify(&file, &places, || disk.reads.note_progress())?;
            }
            Ok(found)
        };
        self.disk().run(&self.disk().reads, prepare).await
    }

    /// The batch's bytes, which may have moved from memory to disk since it was found.
    pub fn payload_of(&self, batch: &MapBatch) -> io::Result<Payload> {
        self.inspect(|chunks, pieces| {
            let (chunk, Range { start, end }) = (&chunks[batch.chunk], &batch.within_chunk);
            let runs = VecDeque::from([chunk.offset + start..chunk.offset + end; 1]);
            match pieces.filter(|_| !chunk.packed) {
                Some(pieces) => Payload::Memory(slice(pieces, runs)),
                None => {
                    Payload::File { disk: self.disk().clone(), path: self.path_of(chunk), runs }
                }
            }
        })
    }

    fn source(&self, number: usize) -> io::Result<Source> {
        let source = self.inspect(|chunks, pieces| {
            chunks.get(number).map(|chunk| (*chunk, pieces.filter(|_| !chunk.packed).cloned()))
        })?;
        source.ok_or_else(|| io::Error::other(format!("it has no chunk {number}")))
    }

    fn path_of(&self, chunk: &Chunk) -> PathBuf {
        if chunk.packed { self.folder.pack_path() } else { self.folder.own_path(self.slot) }
    }
}

/// Checks the batches of `maps`. For a whole chunk it also returns a copy, if `memory` has room for one.
fn check(
    file: &File,
    chunk: &Chunk,
    maps: Option<&Range<u32>>,
    memory: &Account,
    note_progress: impl Fn(),
) -> io::Result<(Batches, Option<Buffer>)> {
    // Few sizes, so that the buffer is likely one that was just used.
    let spare = |bytes: usize| {
        (bytes <= MAX_COPY_BYTES)
            .then(|| memory.optional_buffer(bytes.next_power_of_two()))
            .flatten()
    };
    // A whole chunk is read from start to end. To begin at its index would cost a hard disk a seek.
    if maps.is_none() {
        let whole = chunk.offset..chunk.data().end + chunk.index_bytes as u64;
        if let Some(mut copy) = spare(length(&whole)) {
            file.read_exact_at(&mut copy[..length(&whole)], whole.start)?;
            let (data, index) = copy[..length(&whole)].split_at(length(&chunk.data()));
            let batches = select(chunk, index, None)?;
            return verify_copy(data, &batches).map(|()| (batches, Some(copy)));
        }
        // With a large buffer, the kernel asks the disk for as much at once as that takes.
        if !is_cached(file, whole.start)
            && let Some(mut buffer) = spare(MAX_COPY_BYTES)
        {
            for start in whole.clone().step_by(buffer.len()) {
                let bytes = length(&(start..whole.end)).min(buffer.len());
                file.read_exact_at(&mut buffer[..bytes], start)?;
                note_progress();
            }
        }
    }
    let batches = select(chunk, &index_in_file(chunk, file)?, maps)?;
    verify(file, &batches, note_progress).map(|()| (batches, None))
}

fn index_in_file(chunk: &Chunk, file: &File) -> io::Result<Vec<u8>> {
    let mut index = vec![0; chunk.index_bytes];
    file.read_exact_at(&mut index, chunk.data().end)?;
    Ok(index)
}

fn index_in_memory(chunk: &Chunk, pieces: &VecDeque<Bytes>) -> Vec<u8> {
    let start = chunk.data().end;
    slice(pieces, std::iter::once(start..start + chunk.index_bytes as u64)).concat()
}

fn select(chunk: &Chunk, index: &[u8], maps: Option<&Range<u32>>) -> io::Result<Batches> {
    chunk.select(index, maps).ok_or_else(|| damaged("the index", chunk.data().end))
}

/// The pieces within `runs`, which are in order. Each piece is one batch or one index.
fn slice(pieces: &VecDeque<Bytes>, runs: impl IntoIterator<Item = Range<u64>>) -> Vec<Bytes> {
    let (mut runs, mut offset) = (runs.into_iter().peekable(), 0);
    let is_wanted = |piece: &&Bytes| {
        let start = offset;
        offset += piece.len() as u64;
        while runs.next_if(|run| run.end <= start).is_some() {}
        runs.peek().is_some_and(|run| run.contains(&start))
    };
    pieces.iter().filter(is_wanted).cloned().collect()
}

fn verify(file: &File, batches: &Batches, note_progress: impl Fn()) -> io::Result<()> {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; CHECK_BUFFER_BYTES]));
    BUFFER.with_borrow_mut(|buffer| {
        for run in batches.chunk_by(touch) {
            let (end, mut buffered) = (run[run.len() - 1].0.end, 0..0);
            for (place, expected) in run {
                let (mut checksum, mut unchecked) = (crc32fast::Hasher::new(), place.clone());
                while !unchecked.is_empty() {
                    if buffered.is_empty() {
                        buffered = 0..length(&(unchecked.start..end)).min(buffer.len());
                        file.read_exact_at(&mut buffer[buffered.clone()], unchecked.start)?;
                        note_progress();
                    }
                    let taken = buffered.len().min(length(&unchecked));
                    checksum.update(&buffer[buffered.start..][..taken]);
                    buffered.start += taken;
                    unchecked.start += taken as u64;
                }
                if checksum.finalize() != *expected {
                    return Err(damaged("the batch", place.start));
                }
            }
        }
        Ok(())
    })
}

/// `copy` holds the batches end to end.
fn verify_copy(mut copy: &[u8], batches: &Batches) -> io::Result<()> {
    batches.iter().try_for_each(|(place, expected)| {
        let is_sound = copy.split_off(..length(place)).map(crc32fast::hash) == Some(*expected);
        if is_sound { Ok(()) } else { Err(damaged("the batch", place.start)) }
    })
}

fn touch((before, _): &(Range<u64>, u32), (after, _): &(Range<u64>, u32)) -> bool {
    before.end == after.start
}

/// Joins batches that touch.
fn runs(batches: &Batches) -> VecDeque<Range<u64>> {
    batches.chunk_by(touch).map(|run| run[0].0.start..run[run.len() - 1].0.end).collect()
}

fn length(range: &Range<u64>) -> usize {
    (range.end - range.start).try_into().unwrap_or(usize::MAX)
}

fn damaged(what: &str, offset: u64) -> io::Error {
    creel_net::malformed(format!("{what} at byte {offset} fails its checksum"))
}
