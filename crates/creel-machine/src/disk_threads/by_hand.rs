//! A queue without threads, for a simulation that decides itself when each job runs.

use std::time::{Duration, Instant};

use super::{DiskThreads, Job};

impl DiskThreads {
    /// It starts no thread. Its jobs wait for [`Self::take_job`].
    pub fn by_hand(name: String, max_threads: usize) -> Self {
        let threads = Self::new(name, max_threads);
        threads.0.state.lock().threads = threads.0.max_threads;
        threads
    }

    /// How many jobs threads would have in hand. Any of them could be the first to end.
    pub fn jobs_in_hand(&self) -> usize {
        self.0.state.lock().jobs.len().min(self.0.max_threads)
    }

    pub fn take_job(&self, position: usize) -> Option<Job> {
        let mut state = self.0.state.lock();
        state.last_progress = Instant::now();
        state.jobs.remove(position)
    }

    /// Lets this long pass without progress.
    pub fn stall(&self, duration: Duration) {
        let mut state = self.0.state.lock();
        state.last_progress -= duration;
        state.last_look = Instant::now();
    }
}
