//! How busy the device beneath a folder is. The kernel's count includes shuffle, containers' spill
//! and logs, HDFS and all else on it, so each role sees the other's load.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// A rate over less is noise.
pub const MIN_SPAN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default)]
pub struct DiskLoad {
    base: Option<(Instant, Duration)>,
    busy_share: f64,
}

impl DiskLoad {
    /// The share of the time, from 0 to 1, for which the device has lately had requests in flight.
    /// It stays 0 for a file system that has no one device.
    pub fn busy_share(self) -> f64 {
        self.busy_share
    }

    /// Takes a new reading, unless the last is too young. Blocks.
    #[must_use]
    pub fn measured(self, folder: &Path) -> Self {
        if self.base.is_some_and(|(then, _)| then.elapsed() < MIN_SPAN) {
            return self;
        }
        let base = busy_time(folder).map(|busy| (Instant::now(), busy));
        let busy_share = self.base.zip(base).map_or(0.0, |((then, before), (now, busy))| {
            busy.saturating_sub(before).div_duration_f64(now - then).min(1.0)
        });
        Self { base, busy_share }
    }
}

fn busy_time(folder: &Path) -> Option<Duration> {
    const IO_TICKS_FIELD: usize = 9;
    let device = folder.metadata().ok()?.dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let counters = std::fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
    counters.split_whitespace().nth(IO_TICKS_FIELD)?.parse().ok().map(Duration::from_millis)
}
