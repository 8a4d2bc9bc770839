//! Threads that belong to one disk, so that a disk that hangs blocks nothing but its own work.

mod by_hand;
mod pool;

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot;

pub use self::pool::DiskPool;

const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(30);
/// Looks at a stall that are further apart mean that the whole process was paused in between.
const MAX_LOOK_GAP: Duration = Duration::from_secs(5);

type Job = Box<dyn FnOnce() + Send>;

/// A queue of blocking jobs, run in order by threads that start on demand and end when idle.
///
/// Callers bound the queue: each job should hold something scarce, such as a lease or a request slot.
#[derive(Clone)]
pub struct DiskThreads(Arc<WorkQueue>);

struct WorkQueue {
    name: String,
    max_threads: usize,
    state: Mutex<State>,
    work_arrived: Condvar,
}

struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    running: usize,
    last_progress: Instant,
    last_look: Instant,
    keeps_one_thread: bool,
}

impl DiskThreads {
    pub fn new(name: impl Into<String>, max_threads: usize) -> Self {
        let state = State {
            jobs: VecDeque::new(),
            threads: 0,
            running: 0,
            last_progress: Instant::now(),
            last_look: Instant::now(),
            keeps_one_thread: false,
        };
        Self(Arc::new(WorkQueue {
            name: name.into(),
            max_threads: max_threads.max(1),
            state: Mutex::new(state),
            work_arrived: Condvar::new(),
        }))
    }

    /// Starts a thread now that never idles out, for jobs that must run when no thread can start.
    /// It ends after the last clone.
    pub fn keep_one_thread(&self) {
        self.0.state.lock().keeps_one_thread = true;
        self.spawn(|| {});
    }

    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        if state.running == 0 && state.jobs.is_empty() {
            state.last_progress = Instant::now();
        }
        state.jobs.push_back(Box::new(job));
        if state.running + state.jobs.len() > state.threads && state.threads < self.0.max_threads {
            let shared = self.0.clone();
            match std::thread::Builder::new().name(self.0.name.clone()).spawn(move || shared.work())
            {
                Ok(_) => state.threads += 1,
                // The job stays queued, the next one tries again, and meanwhile the disk shows as stalled.
                Err(error) => tracing::warn!("cannot start a thread for {}: {error}", self.0.name),
            }
        }
        drop(state);
        self.0.work_arrived.notify_one();
    }

    /// Queues `job` at once. If the future is dropped before the job's turn, the job is skipped.
    pub fn run<T, F>(&self, job: F) -> impl Future<Output = io::Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> io::Result<T> + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        self.spawn(move || {
            if !sender.is_closed() {
                drop(sender.send(job()));
            }
        });
        async { result.await.unwrap_or_else(|_| Err(io::Error::other("a disk job panicked"))) }
    }

    /// Lets a long job show that the disk still responds.
    pub fn note_progress(&self) {
        self.0.state.lock().last_progress = Instant::now();
    }

    /// For how long there has been work but no progress. It must be asked about once a second, since
    /// it leaves out a longer gap, in which the threads could not run either.
    pub fn stalled_for(&self) -> Duration {
        let (mut state, now) = (self.0.state.lock(), Instant::now());
        let gap = now - std::mem::replace(&mut state.last_look, now).max(state.last_progress);
        if gap > MAX_LOOK_GAP {
            state.last_progress += gap;
        }
        if state.running == 0 && state.jobs.is_empty() {
            Duration::ZERO
        } else {
            state.last_progress.elapsed()
        }
    }
}

impl WorkQueue {
    fn work(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.running += 1;
                // The panic hook has already reported it.
                MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(job))));
                state.running -= 1;
                state.last_progress = Instant::now();
            } else if self.work_arrived.wait_for(&mut state, IDLE_THREAD_LIFETIME).timed_out()
                && state.jobs.is_empty()
                && !(state.keeps_one_thread && state.threads == 1 && Arc::strong_count(&self) > 1)
            {
                state.threads -= 1;
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_stuck_job_shows_as_a_stall_and_abandoned_jobs_behind_it_are_skipped() {
        let disk = DiskThreads::new("stuck", 1);
        assert_eq!(disk.stalled_for(), Duration::ZERO);
        let (release, released) = mpsc::channel::<()>();
        disk.spawn(move || _ = released.recv());
        let (ran, has_run) = mpsc::channel();
        drop(disk.run(move || ran.send(()).map_err(io::Error::other)));
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert!(disk.stalled_for() >= Duration::from_millis(20));

        drop(release);
        assert_eq!(disk.run(|| Ok(7)).await.unwrap(), 7);
        assert!(has_run.try_recv().is_err());
    }

    #[test]
    fn a_pause_of_the_process_is_no_stall() {
        const MINUTE: Duration = Duration::from_secs(60);
        let disk = DiskThreads::by_hand("paused".into(), 1);
        disk.spawn(|| {});
        disk.stall(3 * MINUTE);
        disk.0.state.lock().last_look -= 2 * MINUTE;
        assert!((MINUTE..2 * MINUTE).contains(&disk.stalled_for()));
    }

    #[tokio::test]
    async fn a_panic_fails_its_job_alone() {
        let disk = DiskThreads::new("panicky", 1);
        assert!(disk.run::<(), _>(|| panic!("a bug")).await.is_err());
        assert!(disk.run(|| Ok(())).await.is_ok());
    }
}
