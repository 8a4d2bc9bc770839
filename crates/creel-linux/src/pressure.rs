//! Pressure stall information: how long tasks waited for a resource.

use crate::{features, kernel_file};

/// The percentage of the last ten seconds in which some task of the machine waited for memory.
/// `None` where the kernel keeps no such figure.
pub fn memory_stall_percent() -> Option<f64> {
    if !features::available().pressure {
        return None;
    }
    parse(&kernel_file::read("/proc/pressure/memory").ok()?)
}

pub(crate) fn parse(text: &str) -> Option<f64> {
    text.strip_prefix("some avg10=")?.split(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn takes_the_ten_second_average_of_partial_stalls() {
        let text = "some avg10=12.50 avg60=3.00 avg300=1.00 total=9\nfull avg10=1.00 avg60=0.00";
        assert_eq!(super::parse(text), Some(12.5));
    }
}
