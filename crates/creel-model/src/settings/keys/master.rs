//! Keys of the shuffle master, and of a worker's link to it.

use std::path::PathBuf;
use std::time::Duration;

use crate::ByteSize;
use crate::settings::{Host, settings};

settings! {
    /// The masters that a worker joins, as `host:port`. `<localhost>` stands for this machine's name.
    ENDPOINTS: Vec<String> = "celeborn.master.endpoints", default "<localhost>:9097";
    /// The interface that `creel master` listens on.
    HOST: Host = "celeborn.master.host", default "<localhost>";
    /// The master's port for applications, and for workers unless the internal port is on.
    PORT: u16 = "celeborn.master.port", default "9097";
    /// Whether workers reach the master on a port of their own. Authentication needs it.
    INTERNAL_PORT_ENABLED: bool = "celeborn.internal.port.enabled", default "false";
    /// The master's port for workers. It has no authentication, so keep applications away from it.
    INTERNAL_PORT: u16 = "celeborn.master.internal.port", default "8097";
    /// The masters that a worker joins when the internal port is on.
    INTERNAL_ENDPOINTS: Vec<String> = "celeborn.master.internal.endpoints", default "<localhost>:8097";
    /// Whether each connection of an application must prove that application's secret.
    AUTH_ENABLED: bool = "celeborn.auth.enabled", default "false";
    /// Whether `creel master` is one of a group that elects a leader.
    HA_ENABLED: bool = "celeborn.master.ha.enabled", default "false", formerly "celeborn.ha.enabled";
    /// This master's name in its group. By default it is the member whose host is this machine.
    HA_NAME: Option<String> = "celeborn.master.ha.node.id", formerly "celeborn.ha.master.node.id";
    /// The host of the member with this name. Each such key makes a member.
    HA_HOST: Option<Host> = "celeborn.master.ha.node.*.host", formerly "celeborn.ha.master.node.*.host";
    /// That member's port for applications.
    HA_PORT: u16 = "celeborn.master.ha.node.*.port", default "9097", formerly "celeborn.ha.master.node.*.port";
    /// That member's port for workers, when the internal port is on.
    HA_INTERNAL_PORT: u16 = "celeborn.master.ha.node.*.internal.port", default "8097";
    /// The host at which the other masters reach that member, if it is another.
    HA_RAFT_HOST: Option<Host> = "celeborn.master.ha.node.*.ratis.host", formerly "celeborn.ha.master.node.*.ratis.host";
    /// That member's port for the other masters. It has no authentication, so let only them reach it.
    HA_RAFT_PORT: u16 = "celeborn.master.ha.node.*.ratis.port", default "9872", formerly "celeborn.ha.master.node.*.ratis.port";
    /// Lets a master that was in a group start alone, with the state in its log.
    LEAVES_GROUP: bool = "creel.shuffle.leave-group", default "false";
    /// Followers elect another leader after 2.5 to 3 times this long without a word from theirs.
    ELECTION_TIMEOUT: Duration = "creel.shuffle.election-timeout", default "400ms";
    /// A regular expression that a worker's host must match to register.
    ALLOWED_HOSTS: Option<String> = "celeborn.master.allowWorkerHostPattern";
    /// A regular expression that a worker's host must not match.
    DENIED_HOSTS: Option<String> = "celeborn.master.denyWorkerHostPattern";
    /// Whether the master, the workers and `creel up` serve Celeborn's MapReduce client, which can
    /// lose rows and still report success.
    ACCEPT_MAPREDUCE_CLIENT: bool = "creel.shuffle.accept-mapreduce-client", default "false";

    /// How long a worker may be silent before it counts as lost.
    WORKER_TIMEOUT: Duration = "celeborn.master.heartbeat.worker.timeout", default "120s",
        formerly "celeborn.worker.heartbeat.timeout";
    /// The time between a worker's heartbeats: by default a quarter of the worker timeout.
    HEARTBEAT_INTERVAL: Option<Duration> = "creel.shuffle.heartbeat-interval";
    /// How long an application may be silent before its shuffles are deleted.
    APPLICATION_TIMEOUT: Duration = "celeborn.master.heartbeat.application.timeout", default "300s",
        formerly "celeborn.application.heartbeat.timeout";
    /// How long a decommissioned worker waits for its last shuffle to end.
    DECOMMISSION_TIMEOUT: Duration = "celeborn.worker.decommission.forceExitTimeout", default "6h";
    /// How long a worker that a master told to stop gracefully waits for its partitions to be committed.
    GRACEFUL_TIMEOUT: Duration = "celeborn.worker.graceful.shutdown.checkSlotsFinished.timeout", default "480s";

    /// This worker's rack. It takes precedence over Hadoop's topology.
    RACK: Option<String> = "creel.shuffle.rack";
    /// A program that prints the rack of the host it is given.
    TOPOLOGY_SCRIPT: Option<PathBuf> = "net.topology.script.file.name",
        formerly "celeborn.hadoop.net.topology.script.file.name";
    /// A file with a host and its rack on each line.
    TOPOLOGY_TABLE: Option<PathBuf> = "net.topology.table.file.name",
        formerly "celeborn.hadoop.net.topology.table.file.name";

    /// How slots are spread over disks: `PROPORTIONAL` to their measured speed, `LOADAWARE` by
    /// Celeborn's groups and gradient, or `ROUNDROBIN`.
    POLICY: String = "celeborn.master.slot.assign.policy", default "PROPORTIONAL",
        formerly "celeborn.slots.assign.policy";
    /// Into how many groups `LOADAWARE` cuts the sorted disks.
    DISK_GROUPS: u32 = "celeborn.master.slot.assign.loadAware.numDiskGroups", default "5",
        formerly "celeborn.slots.assign.loadAware.numDiskGroups";
    /// How much more each group gets than the next slower one.
    DISK_GROUP_GRADIENT: f64 = "celeborn.master.slot.assign.loadAware.diskGroupGradient", default "0.1",
        formerly "celeborn.slots.assign.loadAware.diskGroupGradient";
    /// The weight of flush time when `LOADAWARE` sorts disks.
    FLUSH_TIME_WEIGHT: f64 = "celeborn.master.slot.assign.loadAware.flushTimeWeight", default "0",
        formerly "celeborn.slots.assign.loadAware.flushTimeWeight";
    /// The weight of fetch time.
    FETCH_TIME_WEIGHT: f64 = "celeborn.master.slot.assign.loadAware.fetchTimeWeight", default "1",
        formerly "celeborn.slots.assign.loadAware.fetchTimeWeight";
    /// The weight of the number of slots in use.
    ACTIVE_SLOTS_WEIGHT: f64 = "celeborn.master.slot.assign.loadAware.activeSlotsWeight", default "0";
    /// A disk's timings that stay exactly the same are stale. In this time they fade halfway to the median.
    TIMING_HALF_LIFE: Duration = "creel.shuffle.timing-half-life", default "5min";
    /// The most workers that one shuffle is spread over.
    MAX_WORKERS: u32 = "celeborn.master.slot.assign.maxWorkers", default "10000";
    /// The fewest workers that an application is told of, so that it can revive onto them.
    MIN_WORKERS: u32 = "celeborn.master.slot.assign.minWorkers", default "100";
    /// The fewest workers without slots that it is told of.
    SPARE_WORKERS: u32 = "celeborn.master.slot.assign.extraSlots", default "2",
        formerly "celeborn.slots.assign.extraSlots";
    /// The share of a worker's disks that must be unhealthy to exclude it.
    UNHEALTHY_DISK_RATIO: f64 = "celeborn.master.excludeWorker.unhealthyDiskRatioThreshold", default "1";
    /// Overloaded workers are excluded, unless they make up this share of all workers or more.
    OVERLOADED_RATIO: f64 = "celeborn.master.excludeWorker.autoReleaseHighWorkLoadRatioThreshold", default "0.3";

    /// The size assumed for a partition until applications have reported some.
    ESTIMATE_INITIAL_SIZE: ByteSize = "celeborn.master.estimatedPartitionSize.initialSize", default "64m",
        formerly "celeborn.shuffle.initialEstimatedPartitionSize";
    /// The smallest estimate. Workers leave smaller files out of what they report.
    ESTIMATE_MIN_SIZE: ByteSize = "celeborn.master.estimatedPartitionSize.minSize", default "8m",
        formerly "celeborn.shuffle.minPartitionSizeToEstimate";
    /// The largest estimate.
    ESTIMATE_MAX_SIZE: ByteSize = "celeborn.master.estimatedPartitionSize.maxSize", default "4g";
    /// The time from the master's start to its first estimate.
    ESTIMATE_DELAY: Duration = "celeborn.master.estimatedPartitionSize.update.initialDelay", default "5min",
        formerly "celeborn.shuffle.estimatedPartitionSize.update.initialDelay";
    /// The time between estimates.
    ESTIMATE_INTERVAL: Duration = "celeborn.master.estimatedPartitionSize.update.interval", default "10min",
        formerly "celeborn.shuffle.estimatedPartitionSize.update.interval";

    /// With `FS`, the master reads tags and quotas from a file, and reads it again from time to time.
    DYNAMIC_BACKEND: Option<String> = "celeborn.dynamicConfig.store.backend";
    /// That file: by default `dynamicConfig.yaml`, beside the file that sets the backend.
    DYNAMIC_FILE: Option<PathBuf> = "celeborn.dynamicConfig.store.fs.path";
    /// The time between two readings of it.
    DYNAMIC_INTERVAL: Duration = "celeborn.dynamicConfig.refresh.interval", default "120s";
    /// Whether shuffles are placed by tags at all.
    TAGS_ENABLED: bool = "celeborn.tags.enabled", default "true";
    /// The tags that a worker must all have to get a user's slots.
    TAGS: Vec<String> = "celeborn.tags.tagsExpr", default "";
    /// Whether the tags that an application asks for take the place of those.
    PREFERS_CLIENT_TAGS: bool = "celeborn.tags.preferClientTagsExpr", default "false";

    /// Whether quotas are checked at all.
    QUOTA_ENABLED: bool = "celeborn.quota.enabled", default "true";
    /// Whether the quota of one level, `user`, `tenant` or `cluster`, is checked.
    QUOTA_LEVEL_ENABLED: bool = "celeborn.quota.*.enabled", default "true";
    /// The bytes that each `user`, each `tenant` or the `cluster` may keep on the workers' disks.
    QUOTA_BYTES: Option<ByteSize> = "celeborn.quota.*.diskBytesWritten";
    /// The same in files.
    QUOTA_FILES: Option<u64> = "celeborn.quota.*.diskFileCount";
    /// Whether running applications that agree to it are told to stop when a quota is used up, largest first.
    QUOTA_INTERRUPTS: bool = "celeborn.quota.interruptShuffle.enabled", default "false";
    /// The time between two sums of what the workers report.
    QUOTA_INTERVAL: Duration = "celeborn.master.userResourceConsumption.update.interval", default "30s";
}
