//! The figures of the whole machine that go into a reading.

use std::time::{Duration, Instant};

use creel_linux::machine::{self, CpuTimes};
use creel_linux::pressure;

use super::Load;
use super::policy::Reading;

/// `/proc/stat` is long on a large machine, and a rate over less is noise.
const CPU_SPAN: Duration = Duration::from_secs(2);
/// Never counted on, however much the kernel says is available.
const KEPT_FREE_BYTES: u64 = 256 << 20;

pub(super) struct Sensors {
    cpu_base: (Instant, CpuTimes),
    cpu_percent: f64,
}

impl Sensors {
    pub(super) fn new() -> Self {
        Self {
            cpu_base: (Instant::now(), machine::cpu_times().unwrap_or_default()),
            cpu_percent: 0.0,
        }
    }

    pub(super) fn read(&mut self, load: Load, shuffle_bytes: u64) -> Reading {
        if self.cpu_base.0.elapsed() >= CPU_SPAN
            && let Ok(times) = machine::cpu_times()
        {
            let (_, before) = std::mem::replace(&mut self.cpu_base, (Instant::now(), times));
            let busy = times.busy.saturating_sub(before.busy);
            let all = (busy + times.idle.saturating_sub(before.idle)).max(Duration::from_millis(1));
            self.cpu_percent = 100.0 * busy.div_duration_f64(all);
        }
        // A DataNode that outgrows the reserve takes from the capacity too.
        let available = machine::memory().map_or(u64::MAX, |memory| memory.available_bytes);
        let reachable = available.saturating_add(load.used_bytes + shuffle_bytes);
        Reading {
            own_size: load.own_size,
            granted: load.granted,
            capacity_bytes: load.limit_bytes.min(reachable.saturating_sub(KEPT_FREE_BYTES)),
            container_bytes: load.used_bytes,
            shuffle_bytes,
            cpu_percent: self.cpu_percent,
            memory_stall_percent: pressure::memory_stall_percent().unwrap_or(0.0),
        }
    }
}
