//! The CPU controller: weights, caps and time used.

use std::io;
use std::time::Duration;

use super::{Cgroup, Controller, Version};
use crate::error::if_present;
use crate::kernel_file::{self, KeptFile, field};

/// A throttled task waits for the next period, so periods are short.
const PERIOD_MICROS: u32 = 50_000;
/// The kernel accepts no smaller quota.
const MIN_QUOTA_MICROS: u32 = 1_000;
const MAX_PERIOD_MICROS: u32 = 1_000_000;

impl Cgroup {
    /// Gives it a share of contended CPU time in proportion to `vcores`.
    pub fn set_cpu_weight(&self, vcores: u32) -> io::Result<()> {
        let Some(folder) = self.folder(Controller::Cpu) else { return Ok(()) };
        // One vcore is each version's default weight. Mapping one range onto the other, as some
        // container runtimes do, would bend the ratios.
        match folder.version {
            Version::V1 => folder.write("cpu.shares", vcores.clamp(1, 256) * 1024),
            Version::V2 => folder.write("cpu.weight", vcores.clamp(1, 100) * 100),
        }
    }

    /// Caps it at a number of cores, or lifts the cap.
    pub fn set_cpu_cap(&self, cores: Option<f64>) -> io::Result<()> {
        let Some(folder) = self.folder(Controller::Cpu) else { return Ok(()) };
        match (folder.version, cores.map(quota_and_period)) {
            // A kernel built without CPU bandwidth control has no cap to lift.
            (Version::V1, None) => if_present(folder.write("cpu.cfs_quota_us", -1)).map(drop),
            (Version::V2, None) => if_present(folder.write("cpu.max", "max")).map(drop),
            (Version::V1, Some((quota, period))) => {
                // The kernel checks each write against the caps above and beneath, so the old
                // quota must not meet the new period.
                folder.write("cpu.cfs_quota_us", -1)?;
                folder.write("cpu.cfs_period_us", period)?;
                folder.write("cpu.cfs_quota_us", quota)
            }
            (Version::V2, Some((quota, period))) => {
                folder.write("cpu.max", format_args!("{quota} {period}"))
            }
        }
    }

    /// The lowest cap, in cores, on this cgroup or one above it.
    pub fn inherited_cpu_cap(&self) -> Option<f64> {
        let folder = self.folder(Controller::Cpu)?;
        let caps = folder.path.ancestors().filter_map(|path| {
            let read = |file| kernel_file::read(path.join(file)).ok();
            let both = match folder.version {
                Version::V1 => read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?,
                Version::V2 => read("cpu.max")?,
            };
            let (quota, period) = both.trim_end().split_once([' ', '\n'])?;
            Some(f64::from(quota.parse::<u32>().ok()?) / period.parse::<f64>().ok()?)
        });
        caps.min_by(f64::total_cmp)
    }

    /// `None` if no hierarchy counts its CPU time.
    pub fn cpu_gauge(&self) -> io::Result<Option<CpuGauge>> {
        let (accounting, cpu) =
            (self.folder(Controller::CpuAccounting), self.folder(Controller::Cpu));
        let v1_throttling = match cpu.filter(|folder| folder.version == Version::V1) {
            Some(folder) => if_present(folder.keep("cpu.stat"))?,
            None => None,
        };
        // Before Linux 4.15, a v2 cgroup has no `cpu.stat`.
        let v2_stat = self.unified().map(|folder| if_present(folder.keep("cpu.stat")));
        let time = match (v2_stat.transpose()?.flatten(), accounting) {
            (Some(stat), _) => (Version::V2, stat),
            (None, Some(folder)) => (Version::V1, folder.keep("cpuacct.usage")?),
            (None, None) => return Ok(None),
        };
        Ok(Some(CpuGauge { time, v1_throttling }))
    }
}

/// Rounds down, so that a cap never passes an equal cap above it.
#[expect(clippy::cast_possible_truncation, reason = "rounding down is intended")]
fn quota_and_period(cores: f64) -> (u64, u32) {
    // The nudge keeps 40.8 cores, which is 40.799… in binary, from losing a microsecond.
    let quota = (cores * f64::from(PERIOD_MICROS) + 1e-6) as u64;
    if quota >= MIN_QUOTA_MICROS.into() {
        return (quota, PERIOD_MICROS);
    }
    let period = (f64::from(MIN_QUOTA_MICROS) / cores).ceil() as u32;
    (MIN_QUOTA_MICROS.into(), period.min(MAX_PERIOD_MICROS))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuUse {
    pub used: Duration,
    /// Time spent held back by the cgroup's own cap.
    pub throttled: Duration,
}

/// Reads a cgroup's CPU time through kept descriptors.
#[derive(Debug)]
pub struct CpuGauge {
    time: (Version, KeptFile),
    v1_throttling: Option<KeptFile>,
}

impl CpuGauge {
    pub fn read(&self) -> io::Result<CpuUse> {
        let mut cpu = match &self.time {
            (Version::V1, usage) => {
                CpuUse { used: Duration::from_nanos(usage.number()?), throttled: Duration::ZERO }
            }
            (Version::V2, stat) => stat.parse(|text| {
                Some(CpuUse {
                    used: Duration::from_micros(field(text, "usage_usec")?),
                    throttled: Duration::from_micros(field(text, "throttled_usec").unwrap_or(0)),
                })
            })?,
        };
        if let Some(stat) = &self.v1_throttling {
            let nanos = stat.parse(|text| Some(field(text, "throttled_time").unwrap_or(0)))?;
            cpu.throttled = Duration::from_nanos(nanos);
        }
        Ok(cpu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_are_quota_over_a_short_period() {
        assert_eq!(quota_and_period(48.0 * 0.85), (2_040_000, 50_000));
        assert_eq!(quota_and_period(2.0), (100_000, 50_000));
        assert_eq!(quota_and_period(0.5), (25_000, 50_000));
    }

    #[test]
    fn a_tiny_cap_stretches_the_period_as_far_as_the_kernel_allows() {
        assert_eq!(quota_and_period(0.01), (1_000, 100_000));
        assert_eq!(quota_and_period(0.0), (1_000, 1_000_000));
    }
}
