//! Keys of localization, launch, users and logs.

use std::path::PathBuf;
use std::time::Duration;

use crate::ByteSize;
use crate::settings::{FromSetting, InvalidValue, Megabytes, Seconds, settings};

settings! {
    /// The folders for caches and containers' working files, usually one per disk.
    LOCAL_DIRS: Vec<PathBuf> = "yarn.nodemanager.local-dirs",
        default "${hadoop.tmp.dir}/nm-local-dir";
    /// The folders for containers' logs.
    LOG_DIRS: Vec<PathBuf> = "yarn.nodemanager.log-dirs", default "${yarn.log.dir}/userlogs";
    /// The auxiliary services to run: `mapreduce_shuffle`, `spark_shuffle`, `tez_shuffle`,
    /// `timeline_collector`.
    AUX_SERVICES: Vec<String> = "yarn.nodemanager.aux-services";
    /// How long a finished container's or application's folder is kept, for debugging.
    DELETION_DELAY: Seconds = "yarn.nodemanager.delete.debug-delay-sec", default "0";

    /// The daemon's variables that a container inherits, unless it sets them itself. The default
    /// is Hadoop's, and `HADOOP_MAPRED_HOME`, which MapReduce's default class path needs.
    ENV_WHITELIST: Vec<String> = "yarn.nodemanager.env-whitelist",
        default "JAVA_HOME,HADOOP_COMMON_HOME,HADOOP_HDFS_HOME,HADOOP_CONF_DIR,CLASSPATH_PREPEND_DISTCACHE,HADOOP_YARN_HOME,HADOOP_MAPRED_HOME,HADOOP_HOME,PATH,LANG,TZ";
    /// `NAME=value` pairs that are appended to every container's variables.
    ADMIN_ENV: Vec<String> = "yarn.nodemanager.admin-env",
        default "MALLOC_ARENA_MAX=$MALLOC_ARENA_MAX";
    /// One such variable, whose value may hold commas.
    ADMIN_VARIABLE: Option<String> = "yarn.nodemanager.admin-env.*";
    /// Put in front of every container's `PATH`.
    FORCED_PATH: Option<String> = "yarn.nodemanager.force.path";
    /// Every container's `HOME`.
    USER_HOME: String = "yarn.nodemanager.user-home-dir", default "/home/";
    /// Whether `<ADD_OPENS>` in a command becomes Java 17's options. Unset, the version in
    /// `JAVA_HOME` decides.
    ADD_OPENS: Option<bool> = "creel.containers.add-opens";
    /// The time between SIGTERM and SIGKILL when a container is stopped.
    KILL_GRACE: Duration = "yarn.nodemanager.sleep-delay-before-sigkill.ms", default "250";
    /// The least pause before a container's retry policy runs its command again.
    LEAST_RETRY_INTERVAL: Duration = "yarn.nodemanager.container-retry-minimum-interval-ms",
        default "1000";
    /// Whether the launch script is copied among the container's logs.
    KEEP_SCRIPT: bool = "yarn.nodemanager.log-container-debug-info.enabled", default "true";
    /// How much of the end of a failed container's error logs goes into its diagnostics.
    STDERR_TAIL: ByteSize = "yarn.nodemanager.container.stderr.tail.bytes", default "4096";
    /// The most characters in a container's diagnostics.
    MAX_DIAGNOSTICS: usize = "yarn.nodemanager.container-diagnostics-maximum-size",
        default "10000";

    /// The account that `creel node` becomes when started as root. Unset, it is the first of
    /// `creel`, `yarn` and `daemon` that exists.
    DAEMON_USER: Option<String> = "creel.user";
    /// The group through which the daemon reads jobs' files. Unset, it is that of `creel.user`.
    DAEMON_GROUP: Option<String> = "yarn.nodemanager.linux-container-executor.group";
    /// Whether containers may run as root. With `creel.user` unset, the daemon then stays root too.
    ALLOW_ROOT: bool = "creel.containers.allow-root", default "false";
    /// Hadoop's `DefaultContainerExecutor`, or its `LinuxContainerExecutor`, which insists that
    /// containers do not run as the daemon's user.
    EXECUTOR: Option<Executor> = "yarn.nodemanager.container-executor.class";
    /// Whether all containers run as the local user, rather than each as its job's user.
    LIMIT_USERS: bool = "yarn.nodemanager.linux-container-executor.nonsecure-mode.limit-users",
        default "true";
    /// That local user.
    LOCAL_USER: String = "yarn.nodemanager.linux-container-executor.nonsecure-mode.local-user",
        default "nobody";
    /// Accounts that never run a container (`container-executor.cfg`).
    BANNED_USERS: Vec<String> = "banned.users", default "yarn,mapred,hdfs,bin";
    /// The lowest uid that runs a container (`container-executor.cfg`).
    MIN_UID: u32 = "min.user.id", default "1000";
    /// Accounts that run containers despite a lower uid (`container-executor.cfg`).
    ALLOWED_SYSTEM_USERS: Vec<String> = "allowed.system.users";

    /// The size to which the public and private caches are trimmed.
    CACHE_TARGET: Megabytes = "yarn.nodemanager.localizer.cache.target-size-mb", default "10240";
    /// How often they are trimmed.
    CACHE_INTERVAL: Duration = "yarn.nodemanager.localizer.cache.cleanup.interval-ms",
        default "600000";
    /// How many resources one application fetches at once.
    FETCH_THREADS: usize = "yarn.nodemanager.localizer.fetch.thread-count", default "4";
    /// The most that one resource may come to once unpacked.
    MAX_RESOURCE_SIZE: ByteSize = "creel.localizer.max-size", default "64g";
    /// The most files, folders and links in one resource.
    MAX_RESOURCE_ENTRIES: u64 = "creel.localizer.max-entries", default "1000000";

    /// How long a finished application's logs stay unless they were aggregated, and so how long an upload is tried.
    LOG_RETENTION: Seconds = "yarn.nodemanager.log.retain-seconds", default "10800";
    /// Whether a container whose logs pass a limit is stopped.
    LOG_MONITOR: bool = "yarn.nodemanager.container-log-monitor.enable", default "false";
    /// How often logs are measured. creel measures at least once a second.
    LOG_MONITOR_INTERVAL: Duration = "yarn.nodemanager.container-log-monitor.interval-ms",
        default "1000";
    /// The limit of a container's logs in one log folder.
    LOG_FOLDER_LIMIT: ByteSize = "yarn.nodemanager.container-log-monitor.dir-size-limit-bytes",
        default "1000000000";
    /// The limit of a container's logs in all log folders together.
    LOG_TOTAL_LIMIT: ByteSize = "yarn.nodemanager.container-log-monitor.total-size-limit-bytes",
        default "10000000000";

    /// Whether a folder can count as full. A broken one is always taken out of use.
    DISK_CHECKS: bool = "yarn.nodemanager.disk-health-checker.enable", default "true";
    /// How often each folder is checked. An I/O error prompts a check at once.
    DISK_INTERVAL: Duration = "yarn.nodemanager.disk-health-checker.interval-ms",
        default "120000";
    /// The share of local folders, and of log folders, that must work for containers to start.
    MIN_HEALTHY_DISKS: f64 = "yarn.nodemanager.disk-health-checker.min-healthy-disks",
        default "0.25";
    /// Above this use, in percent, a folder is full.
    DISK_FULL_PERCENT: f64 =
        "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage",
        default "90.0";
    /// Below this use a full folder returns. Unset, it is the same mark.
    DISK_RESUME_PERCENT: Option<f64> =
        "yarn.nodemanager.disk-health-checker.disk-utilization-watermark-low-per-disk-percentage";
    /// With less free space than this, a folder is full.
    DISK_MIN_FREE: Megabytes = "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb",
        default "0";

    /// The most that one application may have in the local folders, spill and shuffle files included.
    MAX_APPLICATION_DISK: Option<ByteSize> = "creel.containers.max-application-disk";
    /// How often that is measured.
    DISK_USE_INTERVAL: Duration = "creel.containers.disk-use-interval", default "15s";

    /// The names of the health scripts.
    HEALTH_SCRIPTS: Vec<String> = "yarn.nodemanager.health-checker.scripts", default "script";
    /// The program of the script with this name. A line of output that starts with `ERROR` marks
    /// the node unhealthy.
    HEALTH_SCRIPT_PATH: Option<PathBuf> = "yarn.nodemanager.health-checker.*.path";
    /// Its arguments, between commas.
    HEALTH_SCRIPT_ARGUMENTS: Vec<String> = "yarn.nodemanager.health-checker.*.opts";
    /// Its own interval.
    HEALTH_SCRIPT_INTERVAL: Option<Duration> = "yarn.nodemanager.health-checker.*.interval-ms";
    /// Its own time limit.
    HEALTH_SCRIPT_TIMEOUT: Option<Duration> = "yarn.nodemanager.health-checker.*.timeout-ms";
    /// How often health scripts run.
    HEALTH_INTERVAL: Duration = "yarn.nodemanager.health-checker.interval-ms", default "600000";
    /// How long a health script may take before the node counts as unhealthy.
    HEALTH_TIMEOUT: Duration = "yarn.nodemanager.health-checker.timeout-ms", default "1200000";
    /// After this many launches in a row fail through the node's fault, it stops taking containers.
    MAX_LAUNCH_FAILURES: u32 = "creel.containers.max-launch-failures", default "5";
    /// How long it then waits before it tries another.
    LAUNCH_PAUSE: Duration = "creel.containers.launch-failure-pause", default "30s";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    Default,
    Linux,
}

impl FromSetting for Executor {
    fn from_setting(text: &str) -> Result<Self, InvalidValue> {
        const PACKAGE: &str = "org.apache.hadoop.yarn.server.nodemanager.";
        const CLASSES: [(&str, Executor); 2] = [
            ("LinuxContainerExecutor", Executor::Linux),
            ("DefaultContainerExecutor", Executor::Default),
        ];
        let given = text.strip_prefix(PACKAGE).unwrap_or(text);
        let known = CLASSES.iter().find(|(class, _)| *class == given);
        known.map(|(_, executor)| *executor).ok_or_else(|| {
            let slips = |class: &&str| strsim::osa_distance(given, class);
            let nearest =
                CLASSES.map(|(class, _)| class).into_iter().min_by_key(slips).unwrap_or_default();
            InvalidValue::new(
                text,
                format!("an executor that creel knows; did you mean {PACKAGE}{nearest}?"),
            )
        })
    }
}
