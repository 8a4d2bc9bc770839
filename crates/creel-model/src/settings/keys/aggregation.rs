//! Keys of HDFS access and log aggregation.

use crate::settings::settings;

settings! {
    /// The file system of paths that name none.
    DEFAULT_FS: String = "fs.defaultFS", default "file:///", formerly "fs.default.name";
    /// The ids of a name service's NameNodes.
    NAME_NODES: Vec<String> = "dfs.ha.namenodes.*", default "";
    /// A NameNode's address, by name service and id.
    NAME_NODE_ADDRESS: Option<String> = "dfs.namenode.rpc-address.*";
    /// How a name service's active NameNode is found. Any but the observer providers tries each.
    FAILOVER_PROVIDER: Option<String> = "dfs.client.failover.proxy.provider.*";
    /// How often a call to HDFS moves on to another NameNode before it fails.
    FAILOVER_ATTEMPTS: u32 = "dfs.client.failover.max.attempts", default "15";
    /// Whether DataNodes are reached by name instead of by address.
    USE_DATA_NODE_NAME: bool = "dfs.client.use.datanode.hostname", default "false";

    /// Whether a finished application's logs are uploaded.
    ENABLED: bool = "yarn.log-aggregation-enable", default "false";
    /// Where logs are uploaded to, on `hdfs://` or `file://`.
    REMOTE_DIR: String = "yarn.nodemanager.remote-app-log-dir", default "/tmp/logs";
    /// Names the folder beneath each user's.
    REMOTE_SUFFIX: String = "yarn.nodemanager.remote-app-log-dir-suffix", default "logs";
    /// The group of the upload folder, if this node has to create it.
    REMOTE_GROUP: Option<String> = "yarn.nodemanager.remote-app-log-dir.groupname";
    /// Takes the place of `yarn.nodemanager.remote-app-log-dir`.
    TFILE_REMOTE_DIR: Option<String> = "yarn.log-aggregation.TFile.remote-app-log-dir";
    /// Takes the place of `yarn.nodemanager.remote-app-log-dir-suffix` and the `-tfile` after it.
    TFILE_REMOTE_SUFFIX: Option<String> = "yarn.log-aggregation.TFile.remote-app-log-dir-suffix";
    /// `none`, or `gz`. Any other codec is written as `gz`, which every reader knows.
    COMPRESSION: String = "yarn.nodemanager.log-aggregation.compression-type", default "none";
    /// Whose logs are uploaded, unless the application says: one of Hadoop's policy classes.
    POLICY: Option<String> = "yarn.nodemanager.log-aggregation.policy.class";
    /// How many applications' logs are uploaded at once.
    UPLOADS: usize = "yarn.nodemanager.logaggregation.threadpool-size-max", default "8";
}
