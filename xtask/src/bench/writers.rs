//! One application's map tasks, which push on a schedule and within the stock client's window.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use creel_testkit::shuffle::{Pusher, RawShuffle, batch};

const BATCH_BYTES: usize = 64 << 10;
const WINDOW: usize = 32;
const LONGEST_RUN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Offer {
    pub connections: u32,
    pub partitions: u32,
    /// Over all connections.
    pub bytes_per_second: u32,
}

pub struct Writers {
    progress: Arc<Progress>,
    threads: Vec<JoinHandle<Duration>>,
}

#[derive(Default)]
struct Progress {
    acknowledged_bytes: AtomicUsize,
    stopped: AtomicBool,
}

impl Writers {
    /// Reserves the partitions first, also on `replica`'s worker if there is one.
    pub fn start(primary: &RawShuffle, replica: Option<&RawShuffle>, offer: Offer) -> Self {
        replica.into_iter().chain([primary]).for_each(|copy| _ = copy.reserve(0..offer.partitions));
        let progress = Arc::new(Progress::default());
        let start = |connection| {
            let (pusher, progress) = (primary.pusher(), progress.clone());
            thread::spawn(move || write(pusher, connection, offer, &progress))
        };
        Self { threads: (0..offer.connections).map(start).collect(), progress }
    }

    pub fn acknowledged_bytes(&self) -> usize {
        self.progress.acknowledged_bytes.load(Relaxed)
    }

    /// Sends no more. Pushes that are in flight go on.
    pub fn stop(&self) {
        self.progress.stopped.store(true, Relaxed);
    }

    /// Waits until every push is stored, and gives the time that the slowest took.
    pub fn finish(self) -> Duration {
        self.stop();
        let slowest = self.threads.into_iter().map(|writer| writer.join().expect("no push fails"));
        slowest.max().unwrap_or_default()
    }
}

fn write(mut pusher: Pusher, connection: u32, offer: Offer, progress: &Progress) -> Duration {
    let (batch, start) = (batch(connection, 0, BATCH_BYTES), Instant::now());
    let rate = f64::from(offer.bytes_per_second / offer.connections);
    let gap = Duration::from_secs_f64(BATCH_BYTES as f64 / rate);
    let (mut sent, mut slowest) = (0, Duration::ZERO);
    loop {
        let is_over = progress.stopped.load(Relaxed) || start.elapsed() > LONGEST_RUN;
        let until_due = (gap * sent).saturating_sub(start.elapsed());
        if !is_over && until_due.is_zero() && pusher.in_flight() < WINDOW {
            let partition = (sent * offer.connections + connection) % offer.partitions;
            pusher.send(&[(partition, batch.clone())]);
            sent += 1;
        } else if pusher.in_flight() > 0 {
            pusher.wait_for_fewer_than(pusher.in_flight());
            progress.acknowledged_bytes.fetch_add(BATCH_BYTES, Relaxed);
            slowest = slowest.max(pusher.latency);
        } else if is_over {
            return slowest;
        } else {
            thread::sleep(until_due);
        }
    }
}
