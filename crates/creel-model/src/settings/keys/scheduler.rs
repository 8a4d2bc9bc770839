//! Keys of the embedded scheduler.

use std::time::Duration;

use crate::settings::{Megabytes, settings};

settings! {
    /// The least memory that a container is given: by default 128 MB on the embedded scheduler,
    /// and 1024 MB on Hadoop's.
    MINIMUM_MEMORY: Option<Megabytes> = "yarn.scheduler.minimum-allocation-mb";
    /// The fewest vcores that a container is given.
    MINIMUM_VCORES: u32 = "yarn.scheduler.minimum-allocation-vcores", default "1";
    /// A request for memory is rounded up to a multiple of this, by default of the minimum.
    MEMORY_INCREMENT: Option<Megabytes> = "yarn.resource-types.memory-mb.increment-allocation",
        formerly "yarn.scheduler.increment-allocation-mb";
    /// A request for vcores is rounded up to a multiple of this, by default of the minimum.
    VCORES_INCREMENT: Option<u32> = "yarn.resource-types.vcores.increment-allocation",
        formerly "yarn.scheduler.increment-allocation-vcores";
    /// The most memory that one container may ask for. The largest node is a limit too.
    MAXIMUM_MEMORY: Option<Megabytes> = "yarn.scheduler.maximum-allocation-mb";
    /// The most vcores that one container may ask for. The largest node is a limit too.
    MAXIMUM_VCORES: Option<u32> = "yarn.scheduler.maximum-allocation-vcores";
    /// `DefaultResourceCalculator` fills a node by memory alone. `DominantResourceCalculator`
    /// counts vcores too.
    RESOURCE_CALCULATOR: String = "yarn.scheduler.capacity.resource-calculator",
        default "org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator";
    /// The share of the machine, from 0 to 1, that application masters may hold. One always runs.
    MASTER_SHARE: f64 = "yarn.scheduler.capacity.maximum-am-resource-percent", default "0.4";
    /// How many applications may be waiting or running.
    MAX_APPLICATIONS: usize = "yarn.scheduler.capacity.maximum-applications", default "10000";
    /// How many finished applications are remembered.
    MAX_FINISHED: usize = "yarn.resourcemanager.max-completed-applications", default "1000";
    /// How often an application master may fail, where its application does not say.
    MAX_ATTEMPTS: u32 = "yarn.resourcemanager.am.max-attempts", default "2";
    /// The most failures that an application may allow its master, by default the number above.
    ATTEMPTS_CEILING: Option<u32> = "yarn.resourcemanager.am.global.max-attempts";
    /// How long an application master may stay silent before its attempt fails.
    MASTER_EXPIRY: Duration = "yarn.am.liveness-monitor.expiry-interval-ms", default "600000";
    /// How long a node may stay silent before its containers are reported lost.
    NODE_EXPIRY: Duration = "yarn.nm.liveness-monitor.expiry-interval-ms", default "600000";
    /// How long a granted container may go unstarted before it is taken back.
    GRANT_EXPIRY: Duration = "yarn.resourcemanager.rm.container-allocation.expiry-interval-ms",
        default "600000";
    /// How often nodes report to the embedded scheduler.
    HEARTBEAT_INTERVAL: Duration = "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms",
        default "250";
}
