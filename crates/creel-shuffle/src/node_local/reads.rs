//! Reads from many files of jobs: on all their disks at once, and in few turns on each.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::job_files::{JobPath, Opener};
use super::transfer::on_disk;

/// Far longer than cached reads take, and shorter than a seek. A turn ends after this long, so that
/// on a busy disk each reader still waits for only one seek of each other.
const PROMPT: Duration = Duration::from_millis(3);

/// Is given an open file and its length.
pub type Read<T> = Box<dyn FnOnce(File, u64) -> io::Result<T> + Send>;

type Pending<T> = VecDeque<(JobPath, Read<T>)>;
type Done<T> = VecDeque<io::Result<T>>;

/// Gives the results in the order of the reads, so a disk that hangs holds up none before its own.
pub struct Reads<T> {
    /// The lane of each result that has not been taken.
    order: VecDeque<usize>,
    lanes: Vec<Lane<T>>,
}

/// The reads of one disk.
struct Lane<T> {
    done: Done<T>,
    turn: Option<BoxFuture<'static, (Done<T>, Pending<T>)>>,
}

impl<T: Send + 'static> Reads<T> {
    pub fn start(reads: impl IntoIterator<Item = (JobPath, Read<T>)>) -> Self {
        let (mut order, mut by_disk) = (VecDeque::new(), Vec::<Pending<T>>::new());
        for read in reads {
            let known = by_disk.iter().position(|lane| lane[0].0.shares_disk_with(&read.0));
            let lane = known.unwrap_or(by_disk.len());
            by_disk.extend(known.is_none().then(VecDeque::new));
            by_disk[lane].push_back(read);
            order.push_back(lane);
        }
        let lane = |pending| Lane { done: VecDeque::new(), turn: queue_turn(pending) };
        Self { order, lanes: by_disk.into_iter().map(lane).collect() }
    }

    /// Whether there is a next result, and it comes without a wait for its disk.
    pub async fn is_prompt(&mut self) -> bool {
        let Some(lane) = self.order.front().map(|lane| &mut self.lanes[*lane]) else {
            return false;
        };
        !lane.done.is_empty() || timeout(PROMPT, lane.refill()).await.is_ok()
    }

    pub async fn next(&mut self) -> Option<io::Result<T>> {
        let lane = &mut self.lanes[self.order.pop_front()?];
        lane.refill().await;
        lane.done.pop_front()
    }
}

impl<T: Send + 'static> Lane<T> {
    /// Safe to cancel.
    async fn refill(&mut self) {
        if let Some(turn) = self.turn.as_mut().filter(|_| self.done.is_empty()) {
            let (done, rest) = turn.await;
            (self.done, self.turn) = (done, queue_turn(rest));
        }
    }
}

fn queue_turn<T: Send + 'static>(
    mut pending: Pending<T>,
) -> Option<BoxFuture<'static, (Done<T>, Pending<T>)>> {
    let (threads, count) = (pending.front()?.0.threads().clone(), pending.len());
    let turn = on_disk(&threads, move || {
        let (started, mut opener, mut done) = (Instant::now(), Opener::default(), Done::new());
        while let Some((path, read)) =
            pending.pop_front_if(|_| done.is_empty() || started.elapsed() < PROMPT)
        {
            done.push_back(opener.read(&path, read));
        }
        Ok((done, pending))
    });
    Some(Box::pin(async move {
        turn.await.unwrap_or_else(|error| {
            let failed = (0..count).map(|_| Err(io::Error::new(error.kind(), error.to_string())));
            (failed.collect(), Pending::new())
        })
    }))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::{fs, thread};

    use creel_machine::disk_threads::DiskPool;

    use super::*;
    use crate::node_local::job_files::Disks;

    /// A file on a disk with one thread of its own.
    fn file_in(root: &tempfile::TempDir) -> JobPath {
        let (folder, mut known) = (root.path().join("application"), Vec::new());
        fs::create_dir(&folder).and_then(|()| fs::write(folder.join("file"), "")).unwrap();
        Disks::new(&[root.path().into()], &DiskPool::new(1)).add_folders(&mut known, &[folder]);
        known[0].join("file")
    }

    #[tokio::test]
    async fn a_disk_that_hangs_holds_up_nothing_before_its_own_first_read() {
        let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [sound, hung] = roots.each_ref().map(file_in);
        let (release, held) = mpsc::channel::<()>();
        hung.threads().spawn(move || _ = held.recv());
        let read = |(number, path): (u8, &JobPath)| {
            (path.clone(), Box::new(move |_, _| Ok(number)) as Read<u8>)
        };
        let mut reads = Reads::start((0..).zip([&sound, &sound, &hung, &sound]).map(read));
        for expected in [0, 1] {
            assert_eq!(reads.next().await.unwrap().unwrap(), expected);
        }
        assert!(!reads.is_prompt().await);
        drop(release);
        for expected in [Some(2), Some(3), None] {
            assert_eq!(reads.next().await.transpose().unwrap(), expected);
        }
    }

    #[tokio::test]
    async fn readers_of_a_slow_disk_take_turns_after_each_read() {
        let root = tempfile::tempdir().unwrap();
        let (file, (ran, order)) = (file_in(&root), mpsc::channel());
        let mut readers = ['a', 'b'].map(|name| {
            let slow = |ran: mpsc::Sender<_>| -> Read<()> {
                Box::new(move |_, _| {
                    ran.send(name).map(|()| thread::sleep(PROMPT)).map_err(io::Error::other)
                })
            };
            Reads::start([(); 2].map(|()| (file.clone(), slow(ran.clone()))))
        });
        for reader in [0, 1, 0, 1] {
            readers[reader].next().await.unwrap().unwrap();
        }
        assert_eq!(String::from_iter(order.try_iter()), "abab");
    }
}
