//! How long a container has waited for the machine.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The time in which at least one of its tasks waited for each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stalls {
    pub cpu_seconds: f64,
    pub memory_seconds: f64,
    pub io_seconds: f64,
}

impl Stalls {
    const WORTH_TELLING_SECONDS: f64 = 0.1;

    pub fn is_negligible(&self) -> bool {
        self.worth_telling().next().is_none()
    }

    fn worth_telling(&self) -> impl Iterator<Item = (f64, &'static str)> {
        [(self.cpu_seconds, "CPU"), (self.memory_seconds, "memory"), (self.io_seconds, "disks")]
            .into_iter()
            .filter(|(seconds, _)| *seconds >= Self::WORTH_TELLING_SECONDS)
    }
}

impl fmt::Display for Stalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waits =
            self.worth_telling().map(|(seconds, what)| format!("{seconds:.1} s for {what}"));
        f.write_str(&Vec::from_iter(waits).join(", "))
    }
}
