//! One storage folder: its threads, its room, its health and its timings.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use bytes::Bytes;
use creel_machine::disk_health::{Condition, Folders};
use creel_machine::disk_load::DiskLoad;
use creel_machine::disk_threads::DiskThreads;
use creel_model::events::disk::DiskEvent;
use creel_model::{ByteSize, Events};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::claim::Claim;
use super::timing::Timing;
use crate::worker::config::{DiskConfig, StoreConfig};

const WORKING_FOLDER: &str = "creel-shuffle";
const READ_THREADS: usize = 4;
const DEFAULT_RESERVE: ByteSize = ByteSize::gb(5);
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);
/// Memory is given back after each write of this much.
pub const WRITE_BYTES: usize = 1 << 20;
/// Linux's `IOV_MAX`.
const MAX_SLICES: usize = 1024;
/// Timings are scaled to the usual flush and chunk of a Java worker, so that a master can compare them.
const FLUSH_UNIT_BYTES: u64 = 256 << 10;
const FETCH_UNIT_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskStatus {
    pub path: String,
    pub condition: Condition,
    /// Why it is not healthy.
    pub reason: String,
    pub total_bytes: u64,
    /// What is left of the total, with the reserve.
    pub free_bytes: u64,
    pub usable_bytes: u64,
    pub stored_bytes: u64,
    pub open_partitions: usize,
    pub flush_nanos: u64,
    pub fetch_nanos: u64,
    /// All the time that writes have taken, summed over threads.
    pub write_seconds: f64,
    /// The share of the time for which the device has lately been busy, with anyone's work.
    pub busy_share: f64,
}

impl DiskStatus {
    /// What a request waits behind others' on a busy device. The page cache hides that from the
    /// timings, and a disk that containers keep busy may have no timings at all.
    pub fn queueing_nanos(&self) -> u64 {
        const NOTICEABLE_SHARE: f64 = 0.5;
        const WHEN_ALWAYS_BUSY: Duration = Duration::from_millis(10);
        let excess = (self.busy_share - NOTICEABLE_SHARE).max(0.0) / (1.0 - NOTICEABLE_SHARE);
        WHEN_ALWAYS_BUSY.mul_f64(excess).as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

pub struct Disk {
    pub config: DiskConfig,
    pub settings: Arc<StoreConfig>,
    pub events: Events,
    pub root: PathBuf,
    // Each kind of work has its own queue, so that a backlog of writes delays no other.
    pub writes: DiskThreads,
    pub reads: DiskThreads,
    /// A checked chunk is in the page cache. Were it sent by `reads`, its whole connection would
    /// wait behind that disk's other readers.
    pub sends: DiskThreads,
    pub journals: DiskThreads,
    deletions: DiskThreads,
    pub claim: Claim,
    /// A shortage of the whole worker, such as of descriptors, that keeps it from using this disk.
    pub shortage: Mutex<Option<String>>,
    pub open_locations: AtomicUsize,
    pub stored_bytes: AtomicU64,
    pub unwritten_bytes: AtomicU64,
    room_bytes: AtomicI64,
    /// The last batch that did not fit.
    refused: Mutex<Option<(i64, Instant)>>,
    total_bytes: AtomicU64,
    free_bytes: AtomicU64,
    writes_stalled: AtomicBool,
    probes: (Folders, usize),
    announced: Mutex<Condition>,
    undeleted: Mutex<Vec<PathBuf>>,
    meters: Mutex<Meters>,
    load: Mutex<DiskLoad>,
}

struct Meters {
    flush: Timing,
    fetch: Timing,
    writing: Duration,
    /// When the bytes written so far will have been earned, under a limit on the rate.
    paid_until: Instant,
}

impl DiskConfig {
    pub fn root(&self) -> PathBuf {
        self.path.join(WORKING_FOLDER)
    }
}

impl Disk {
    pub fn new(
        index: usize,
        settings: &Arc<StoreConfig>,
        probes: &Folders,
        mut threads: impl FnMut(String, usize) -> DiskThreads,
        events: &Events,
    ) -> Self {
        let config = settings.disks[index].clone();
        let mut threads = |work: &str, count| threads(format!("disk{index}-{work}"), count);
        let now = Instant::now();
        let timing = || Timing::new(settings.timing_window, now);
        Self {
            root: config.root(),
            writes: threads("write", config.write_threads),
            reads: threads("read", READ_THREADS.max(config.write_threads)),
            sends: threads("send", READ_THREADS.max(config.write_threads)),
            journals: threads("journal", 1),
            deletions: threads("delete", 1),
            claim: Claim::unread(),
            shortage: Mutex::default(),
            open_locations: AtomicUsize::new(0),
            stored_bytes: AtomicU64::new(0),
            unwritten_bytes: AtomicU64::new(0),
            room_bytes: AtomicI64::new(0),
            refused: Mutex::default(),
            total_bytes: AtomicU64::new(0),
            free_bytes: AtomicU64::new(0),
            writes_stalled: AtomicBool::new(false),
            probes: (probes.clone(), index),
            announced: Mutex::new(Condition::Healthy),
            undeleted: Mutex::default(),
            load: Mutex::default(),
            meters: Mutex::new(Meters {
                flush: timing(),
                fetch: timing(),
                writing: Duration::ZERO,
                paid_until: now,
            }),
            config,
            settings: settings.clone(),
            events: events.clone(),
        }
    }

    /// Runs `job` on `threads`. It may wait long for a slow disk, but fails on one that hangs.
    pub async fn run<T: Send + 'static>(
        &self,
        threads: &DiskThreads,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let path = self.config.path.display();
        let hangs = || io::Error::new(io::ErrorKind::TimedOut, format!("{path} does not respond"));
        if self.has_given_up_on(threads) {
            return Err(hangs());
        }
        let mut done = std::pin::pin!(threads.run(job));
        loop {
            match timeout(self.settings.hang_timeout / 4, &mut done).await {
                Ok(result) => return result.inspect_err(|_| self.suspect()),
                Err(_) if self.has_given_up_on(threads) => return Err(hangs()),
                Err(_) => {}
            }
        }
    }

    pub fn has_given_up_on(&self, threads: &DiskThreads) -> bool {
        threads.stalled_for() > 2 * self.settings.hang_timeout
    }

    pub fn suspect(&self) {
        self.probes.0.suspect(self.probes.1);
    }

    /// Whether an open location may grow by `bytes`. A probe that is merely late does not
    /// count, since a busy disk makes it so while writes go on.
    pub fn accepts(&self, bytes: usize) -> bool {
        let wanted = (bytes as u64).cast_signed();
        if self.room_bytes.load(Relaxed) < wanted {
            *self.refused.lock() = Some((wanted, Instant::now()));
            return false;
        }
        let probed = self.probes.0.condition(self.probes.1);
        !self.writes_stalled.load(Relaxed) && matches!(probed, Condition::Healthy | Condition::Hung)
    }

    pub fn take_room(&self, bytes: u64) {
        self.room_bytes.fetch_sub(bytes.cast_signed(), Relaxed);
        self.stored_bytes.fetch_add(bytes, Relaxed);
    }

    /// Blocks.
    pub fn review_claim(&self) {
        match self.probes.0.condition(self.probes.1) {
            Condition::Broken => self.claim.suspend(),
            _ => self.claim.renew(&self.root),
        }
    }

    /// Blocks.
    pub fn measure_room(&self) -> io::Result<()> {
        let space = rustix::fs::statvfs(&self.root)?;
        let [total, free] =
            [space.f_blocks, space.f_bavail].map(|blocks| blocks.saturating_mul(space.f_frsize));
        let reserve = self.settings.disk_reserve_bytes.unwrap_or(DEFAULT_RESERVE.0.min(total / 20));
        let capacity = self.config.capacity_bytes.unwrap_or(total).min(total);
        let room = free.saturating_sub(reserve.saturating_add(self.unwritten_bytes.load(Relaxed)));
        let unused = capacity.saturating_sub(self.stored_bytes.load(Relaxed));
        self.room_bytes.store(room.min(unused).cast_signed(), Relaxed);
        self.free_bytes.store(free.min(unused), Relaxed);
        self.total_bytes.store(capacity, Relaxed);
        let load = *self.load.lock();
        let load = load.measured(&self.root);
        *self.load.lock() = load;
        Ok(())
    }

    /// Its path and why it takes no new data, unless it is healthy.
    pub fn fault(&self) -> Option<String> {
        let (condition, reason) = self.condition();
        let path = self.config.path.display();
        (condition != Condition::Healthy).then(|| format!("{path}: {reason}"))
    }

    pub fn condition(&self) -> (Condition, String) {
        let probed = self.probes.0.reports().swap_remove(self.probes.1);
        let hang_timeout = self.settings.hang_timeout;
        let shortage = self.shortage.lock().clone();
        let stalls =
            [&self.writes, &self.reads, &self.sends, &self.journals].map(DiskThreads::stalled_for);
        // Threads that wait for a descriptor stall too, through no fault of the disk.
        if shortage.is_none() && stalls.iter().any(|stall| *stall > hang_timeout) {
            (Condition::Hung, format!("it has made no progress for {hang_timeout:?}"))
        } else if probed.condition != Condition::Healthy {
            (probed.condition, probed.reason)
        } else if let Some(reason) = self.claim.problem().or(shortage) {
            (Condition::Broken, reason)
        } else if self.room_bytes.load(Relaxed) < self.needed_room() {
            (Condition::Full, "it has reached its capacity or its reserve of free space".into())
        } else {
            (Condition::Healthy, String::new())
        }
    }

    /// A disk that refuses batches must count as full, or their client would be sent back to it for ever.
    fn needed_room(&self) -> i64 {
        let refused = self.refused.lock().filter(|(_, when)| when.elapsed() < REFUSAL_MEMORY);
        refused.map_or(0, |(bytes, _)| bytes).max((WRITE_BYTES as u64).cast_signed())
    }

    /// Looks at the disk's health and announces a change. It touches no disk itself.
    pub fn review(self: &Arc<Self>) {
        self.writes_stalled.store(self.writes.stalled_for() > self.settings.hang_timeout, Relaxed);
        let (condition, reason) = self.condition();
        if std::mem::replace(&mut *self.announced.lock(), condition) != condition {
            let folder = self.config.path.clone();
            self.events.emit(DiskEvent::Changed { folder, condition, reason });
        }
        if matches!(condition, Condition::Healthy | Condition::Full) {
            std::mem::take(&mut *self.undeleted.lock())
                .into_iter()
                .for_each(|path| self.delete(path));
        }
    }

    /// Removes a folder in the background, and tries again until that succeeds.
    pub fn delete(self: &Arc<Self>, path: PathBuf) {
        let disk = self.clone();
        self.deletions.spawn(move || {
            if let Err(error) = creel_linux::files::remove_tree(&path) {
                tracing::debug!("cannot remove {} yet: {error}", path.display());
                disk.undeleted.lock().push(path);
                disk.suspect();
            }
        });
    }

    /// Blocks. Each piece is dropped as soon as it is written.
    pub fn write(
        &self,
        file: &File,
        mut offset: u64,
        mut pieces: VecDeque<Bytes>,
    ) -> io::Result<()> {
        while !pieces.is_empty() {
            let mut bytes = 0;
            let mut slices = Vec::with_capacity(pieces.len().min(MAX_SLICES));
            for piece in pieces.iter().take(MAX_SLICES) {
                slices.push(IoSlice::new(piece));
                bytes += piece.len();
                if bytes >= WRITE_BYTES {
                    break;
                }
            }
            let (count, started) = (slices.len(), Instant::now());
            write_all_at(file, &mut slices, offset)?;
            self.pace(bytes as u64);
            self.record_write(started, bytes as u64);
            pieces.drain(..count);
            offset += bytes as u64;
        }
        Ok(())
    }

    /// Blocks, unless the settings leave commits unsynced.
    pub fn sync_commit(&self, file: &File) -> io::Result<()> {
        if self.settings.sync_commits {
            let started = Instant::now();
            file.sync_data()?;
            self.record_write(started, 0);
        }
        Ok(())
    }

    fn pace(&self, bytes: u64) {
        let Some(rate) = self.config.max_write_rate else { return };
        let now = Instant::now();
        let mut meters = self.meters.lock();
        meters.paid_until =
            meters.paid_until.max(now) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        let wait = meters.paid_until - now;
        drop(meters);
        std::thread::sleep(wait);
    }

    fn record_write(&self, started: Instant, bytes: u64) {
        self.writes.note_progress();
        let now = Instant::now();
        let mut meters = self.meters.lock();
        meters.writing += now - started;
        meters.flush.record(now - started, bytes, now);
    }

    pub fn record_read(&self, started: Instant, served_bytes: u64) {
        let now = Instant::now();
        self.meters.lock().fetch.record(now - started, served_bytes, now);
    }

    pub fn status(&self) -> DiskStatus {
        let (condition, reason) = self.condition();
        let (now, mut meters) = (Instant::now(), self.meters.lock());
        let nanos = |mean: Duration| mean.as_nanos().try_into().unwrap_or(u64::MAX);
        let room = self.room_bytes.load(Relaxed).try_into().unwrap_or(0);
        DiskStatus {
            path: self.config.path.display().to_string(),
            condition,
            reason,
            total_bytes: self.total_bytes.load(Relaxed),
            free_bytes: self.free_bytes.load(Relaxed),
            usable_bytes: if condition == Condition::Healthy { room } else { 0 },
            stored_bytes: self.stored_bytes.load(Relaxed),
            open_partitions: self.open_locations.load(Relaxed),
            flush_nanos: nanos(meters.flush.mean(FLUSH_UNIT_BYTES, now)),
            fetch_nanos: nanos(meters.fetch.mean(FETCH_UNIT_BYTES, now)),
            write_seconds: meters.writing.as_secs_f64(),
            busy_share: self.load.lock().busy_share(),
        }
    }
}

fn write_all_at(file: &File, mut slices: &mut [IoSlice<'_>], mut offset: u64) -> io::Result<()> {
    while !slices.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, slices, offset))?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut slices, written);
        offset += written as u64;
    }
    Ok(())
}
