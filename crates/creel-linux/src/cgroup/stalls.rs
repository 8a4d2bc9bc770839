//! A cgroup's own pressure stall information.

use creel_model::Stalls;

use super::Cgroup;
use crate::{features, kernel_file};

impl Cgroup {
    /// `None` without a v2 hierarchy, which need have no controller, or before Linux 4.20.
    pub fn stalls(&self) -> Option<Stalls> {
        let folder = self.unified().filter(|_| features::available().pressure)?;
        let seconds = |file| total_seconds(&kernel_file::read(folder.path.join(file)).ok()?);
        Some(Stalls {
            cpu_seconds: seconds("cpu.pressure")?,
            memory_seconds: seconds("memory.pressure")?,
            io_seconds: seconds("io.pressure")?,
        })
    }
}

pub(crate) fn total_seconds(text: &str) -> Option<f64> {
    let partial = text.lines().find(|line| line.starts_with("some "))?;
    let micros: u64 = partial.rsplit_once("total=")?.1.parse().ok()?;
    Some((micros / 1000) as f64 / 1e3)
}

#[cfg(test)]
mod tests {
    #[test]
    fn takes_the_total_of_partial_stalls_to_the_millisecond() {
        let text = "some avg10=1.50 avg60=0.00 total=2500999\nfull avg10=0.00 avg60=0.00 total=7\n";
        assert_eq!(super::total_seconds(text), Some(2.5));
    }
}
