//! Keys of HDFS access and log aggregation.

use std::time::Duration;

use crate::settings::{FromSetting, InvalidValue, settings};

settings! {
    /// The file system of paths that name none.
    DEFAULT_FS: String = "fs.defaultFS", default "file:///", formerly "fs.default.name";
    /// The URL behind a mount point of `viewfs://`, as in `<table>.link./user`, or behind
    /// `<table>.linkFallback` or `<table>.linkMergeSlash`.
    MOUNT_POINT: Option<String> = "fs.viewfs.mounttable.*";
    /// The mount table of a `viewfs://` URL that names none.
    DEFAULT_MOUNT_TABLE: String = "fs.viewfs.mounttable.default.name.key", default "default";
    /// With a class other than `DistributedFileSystem`, `hdfs://` goes through the site's Hadoop client.
    HDFS_CLASS: Option<String> = "fs.hdfs.impl";
    /// The jars of the site's Hadoop client, for the file systems that creel lacks. Unset, it is what
    /// `hadoop classpath` prints.
    CLIENT_CLASS_PATH: Option<String> = "creel.hadoop-client.classpath";
    /// The options of that client's JVM.
    CLIENT_OPTIONS: String = "yarn.nodemanager.container-localizer.java.opts", default "-Xmx256m";
    /// The ids of a name service's NameNodes.
    NAME_NODES: Vec<String> = "dfs.ha.namenodes.*", default "";
    /// A NameNode's address, by name service and id.
    NAME_NODE_ADDRESS: Option<String> = "dfs.namenode.rpc-address.*";
    /// Whichever it names, a name service's calls go to its active NameNode.
    FAILOVER_PROVIDER: Option<String> = "dfs.client.failover.proxy.provider.*";
    /// Whether NameNodes are asked in a random order, as suits routers.
    RANDOM_ORDER: bool = "dfs.client.failover.random.order", default "false";
    /// The same for one name service.
    SERVICE_RANDOM_ORDER: Option<bool> = "dfs.client.failover.random.order.*";
    /// Whether each host name of a name service stands for all the NameNodes that DNS gives for it.
    RESOLVE_NEEDED: bool = "dfs.client.failover.resolve-needed.*", default "false";
    /// How often a call looks for another active NameNode before it fails.
    FAILOVER_ATTEMPTS: u32 = "dfs.client.failover.max.attempts", default "15";
    /// How often a call is repeated to a NameNode that is busy or in safe mode.
    RETRY_ATTEMPTS: u32 = "dfs.client.retry.max.attempts", default "10";
    /// The pause between those attempts, which doubles with each.
    FAILOVER_PAUSE: Duration = "dfs.client.failover.sleep.base.millis", default "500";
    /// The longest such pause.
    MAX_FAILOVER_PAUSE: Duration = "dfs.client.failover.sleep.max.millis", default "15000";
    /// How often a call is repeated when a file system's only NameNode cannot be reached.
    CONNECT_RETRIES: u32 = "ipc.client.connect.max.retries", default "10";
    /// The pause between those attempts.
    CONNECT_PAUSE: Duration = "ipc.client.connect.retry.interval", default "1000";
    /// Milliseconds for a NameNode to accept a connection. Zero or less means the default.
    CONNECT_TIMEOUT_MS: i64 = "ipc.client.connect.timeout", default "20000";
    /// Milliseconds for a NameNode to answer. Zero or less means the default.
    CALL_TIMEOUT_MS: i64 = "ipc.client.rpc-timeout.ms", default "120000";
    /// Milliseconds for a DataNode to answer. Zero or less means the default.
    DATA_NODE_TIMEOUT_MS: i64 = "dfs.client.socket-timeout", default "60000";
    /// How often a read asks again where a block is, after every copy has failed.
    READ_RETRIES: u32 = "dfs.client.max.block.acquire.failures", default "3";
    /// The pause before it asks, which grows by as much each time.
    READ_PAUSE: Duration = "dfs.client.retry.window.base", default "3000";
    /// How often a write asks for other DataNodes for one block.
    WRITE_RETRIES: u32 = "dfs.client.block.write.retries", default "3";
    /// The copies of each block of an upload. Unset, the NameNode decides.
    REPLICATION: Option<u32> = "dfs.replication";
    /// The size of an upload's blocks. Unset, the NameNode decides.
    BLOCK_SIZE: Option<String> = "dfs.blocksize", formerly "dfs.block.size";
    /// Whether DataNodes are reached by name instead of by address.
    USE_DATA_NODE_NAME: bool = "dfs.client.use.datanode.hostname", default "false";
    /// The principal that a NameNode must have when the node logs in to it. Unset, any will do.
    NAME_NODE_PRINCIPAL: Option<String> = "dfs.namenode.kerberos.principal";
    /// A glob that takes its place.
    NAME_NODE_PATTERN: Option<String> = "dfs.namenode.kerberos.principal.pattern";
    /// Whether a token names its NameNode by address, rather than by host.
    TOKEN_SERVICE_USES_IP: bool = "hadoop.security.token.service.use_ip", default "true";
    /// If set, DataNodes are reached through SASL, at the strongest level that they offer. One that
    /// offers less than every level listed here is refused.
    TRANSFER_PROTECTION: Option<String> = "dfs.data.transfer.protection";
    /// Whether blocks are encrypted on the wire. The NameNode's own value decides.
    ENCRYPT_TRANSFER: bool = "dfs.encrypt.data.transfer", default "false";
    /// The cipher of that handshake, which must be `3des`. Blocks use AES if the DataNodes offer it.
    TRANSFER_ALGORITHM: String = "dfs.encrypt.data.transfer.algorithm", default "3des";

    /// Whether a finished application's logs are uploaded.
    ENABLED: bool = "yarn.log-aggregation-enable", default "false";
    /// Where logs are uploaded to, on `hdfs://` or `file://`.
    REMOTE_DIR: String = "yarn.nodemanager.remote-app-log-dir", default "/tmp/logs";
    /// Names the folder beneath each user's.
    REMOTE_SUFFIX: String = "yarn.nodemanager.remote-app-log-dir-suffix", default "logs";
    /// The group of the upload folder, if this node has to create it.
    REMOTE_GROUP: Option<String> = "yarn.nodemanager.remote-app-log-dir.groupname";
    /// Takes the place of `yarn.nodemanager.remote-app-log-dir` for one format, such as `TFile`.
    FORMAT_REMOTE_DIR: Option<String> = "yarn.log-aggregation.*.remote-app-log-dir";
    /// Takes the place of `yarn.nodemanager.remote-app-log-dir-suffix` and the `-tfile` after it.
    FORMAT_REMOTE_SUFFIX: Option<String> = "yarn.log-aggregation.*.remote-app-log-dir-suffix";
    /// The folders that the cluster's readers search: `plain`, `per-format` or `bucketed`. Unset, the ResourceManager's version decides.
    LAYOUT: Option<LogLayout> = "creel.log-aggregation.layout";
    /// The formats that the cluster reads. creel writes the first that it knows. If that is not the first of all, logs stay on the node for the retention time.
    FILE_FORMATS: Vec<String> = "yarn.log-aggregation.file-formats", default "TFile";
    /// The class behind a format's name. creel writes what Hadoop's TFile and indexed controllers do.
    FILE_CONTROLLER: Option<String> = "yarn.log-aggregation.file-controller.*.class";
    /// Whether local logs are deleted once they are uploaded. Otherwise they stay for the retention time.
    LOCAL_CLEANUP: bool = "yarn.log-aggregation.enable-local-cleanup", default "true";
    /// `none`, or `gz`. Any other codec is written as `gz`, which every reader knows.
    COMPRESSION: String = "yarn.nodemanager.log-aggregation.compression-type", default "none";
    /// Whose logs are uploaded, unless the application says: one of Hadoop's policy classes.
    POLICY: Option<String> = "yarn.nodemanager.log-aggregation.policy.class";
    /// The seconds between uploads of a running application's logs, if it asks for them. Unless positive, there are none.
    ROLL_SECONDS: i64 = "yarn.nodemanager.log-aggregation.roll-monitoring-interval-seconds", default "-1";
    /// A shorter interval counts as this one.
    MIN_ROLL_SECONDS: u64 = "yarn.nodemanager.log-aggregation.roll-monitoring-interval-seconds.min", default "3600";
    /// Lifts that minimum.
    ALLOWS_QUICK_ROLLS: bool = "yarn.nodemanager.log-aggregation.debug-enabled", default "false";
    /// How many TFiles of one application a node keeps. Rolling uploads delete the oldest.
    MAX_FILES: i64 = "yarn.nodemanager.log-aggregation.num-log-files-per-app", default "30";
    /// How many applications' logs are uploaded at once.
    UPLOADS: usize = "yarn.nodemanager.logaggregation.threadpool-size-max", default "8";
}

/// How a release of Hadoop arranges aggregated logs beneath a user's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLayout {
    /// `logs/<application>`
    Plain,
    /// `logs-tfile/<application>`
    PerFormat,
    /// `bucket-logs-tfile/<bucket>/<application>`
    Bucketed,
}

impl FromSetting for LogLayout {
    fn from_setting(text: &str) -> Result<Self, InvalidValue> {
        match text {
            "plain" => Ok(Self::Plain),
            "per-format" => Ok(Self::PerFormat),
            "bucketed" => Ok(Self::Bucketed),
            _ => Err(InvalidValue::new(text, "plain, per-format or bucketed")),
        }
    }
}
