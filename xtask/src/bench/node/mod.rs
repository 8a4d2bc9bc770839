//! What a node costs beside Hadoop's NodeManager, under the same ResourceManager, with the same
//! settings and the same load from Hadoop's own client.

mod idle;
mod idle_secure;
mod launch;
mod localization;
mod map_outputs;
mod rig;
mod services;
mod upkeep;

use super::Benchmark;

pub const IDLE: Benchmark = Benchmark { figures: &["idle_memory"], run: idle::run };
pub const IDLE_SECURE: Benchmark =
    Benchmark { figures: &["idle_memory_secure"], run: idle_secure::run };
pub const LAUNCH: Benchmark = Benchmark {
    figures: &["launch_latency", "launch_latency_p99", "launch_latency_busy"],
    run: launch::run,
};
pub const LOCALIZATION: Benchmark =
    Benchmark { figures: localization::NAMES.as_flattened(), run: localization::run };
pub const SERVICES: Benchmark =
    Benchmark { figures: services::NAMES.as_flattened(), run: services::run };
pub const UPKEEP: Benchmark = Benchmark {
    figures: &[
        "supervisor_memory",
        "container_growth_memory",
        "container_growth_cpu",
        "monitor_cpu",
        "monitor_cpu_cgroups",
    ],
    run: upkeep::run,
};
