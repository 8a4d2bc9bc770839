//! Keys of the node and its ResourceManager.

use std::path::PathBuf;
use std::time::Duration;

use crate::settings::{Address, Host, settings};

settings! {
    /// The ResourceManager's host.
    MANAGER_HOST: String = "yarn.resourcemanager.hostname", default "0.0.0.0";
    /// Where the node registers. The port is 8031 unless given.
    TRACKER_ADDRESS: Address = "yarn.resourcemanager.resource-tracker.address",
        default "${yarn.resourcemanager.hostname}";
    /// Where nodes are resized and drained. The port is 8033 unless given.
    ADMIN_ADDRESS: Address = "yarn.resourcemanager.admin.address",
        default "${yarn.resourcemanager.hostname}";
    /// Where `creel resize --hosts` and a drain list the nodes. The port is 8032 unless given.
    CLIENT_ADDRESS: Address = "yarn.resourcemanager.address",
        default "${yarn.resourcemanager.hostname}";
    /// Whether there are several ResourceManagers, of which one is active.
    HA_ENABLED: bool = "yarn.resourcemanager.ha.enabled", default "false";
    /// The names of those ResourceManagers.
    HA_NAMES: Vec<String> = "yarn.resourcemanager.ha.rm-ids", default "";
    /// The host of one of them.
    HA_HOST: Option<Host> = "yarn.resourcemanager.hostname.*";
    /// Where the node registers with one of them.
    HA_TRACKER_ADDRESS: Option<Address> = "yarn.resourcemanager.resource-tracker.address.*";
    /// The administration address of one of them.
    HA_ADMIN_ADDRESS: Option<Address> = "yarn.resourcemanager.admin.address.*";
    /// The client address of one of them.
    HA_CLIENT_ADDRESS: Option<Address> = "yarn.resourcemanager.address.*";
    /// The longest pause between attempts to reach a ResourceManager. The node never gives up.
    RETRY_INTERVAL: Duration = "yarn.resourcemanager.connect.retry-interval.ms", default "30000";
    /// How long containers go on while no ResourceManager answers. At -1 there is no limit.
    MAX_WAIT: String = "yarn.resourcemanager.connect.max-wait.ms", default "900000";
    /// If set, nodes use it in place of `yarn.resourcemanager.connect.max-wait.ms`.
    NODE_MAX_WAIT: String = "yarn.nodemanager.resourcemanager.connect.max-wait.ms", default "";
    /// Whether containers go on when the ResourceManager has restarted.
    WORK_PRESERVING: bool = "yarn.resourcemanager.work-preserving-recovery.enabled", default "true";
    /// Whether the node may use the administration address to advertise less than the minimum
    /// allocation, as a drain does.
    USE_ADMIN_PROTOCOL: bool = "creel.node.use-admin-protocol", default "true";
    /// The Hadoop version that the node reports, for a ResourceManager that demands a minimum.
    HADOOP_VERSION: String = "creel.node.hadoop-version", default "3.5.0";

    /// The memory for containers, in megabytes or with a unit. At -1 it is detected.
    MEMORY: String = "yarn.nodemanager.resource.memory-mb", default "-1";
    /// The vcores for containers. At -1 they are detected.
    VCORES: i64 = "yarn.nodemanager.resource.cpu-vcores", default "-1";
    /// Set to false, an amount of -1 means 8192 MB or 8 vcores, whatever the machine has.
    DETECT_HARDWARE: bool = "yarn.nodemanager.resource.detect-hardware-capabilities",
        default "true";
    /// What detection leaves to the system. At -1 it leaves a fifth of the memory.
    RESERVED_MEMORY_MB: i64 = "yarn.nodemanager.resource.system-reserved-memory-mb", default "-1";
    /// How many vcores detection counts for each logical CPU.
    VCORES_PER_CPU: f64 = "yarn.nodemanager.resource.pcores-vcores-multiplier", default "1.0";

    /// Where the node's label comes from: `config` for the partition below, or `script`.
    LABELS_PROVIDER: Option<String> = "yarn.nodemanager.node-labels.provider";
    /// A program that prints the label after `NODE_PARTITION:`.
    LABELS_SCRIPT: Option<PathBuf> = "yarn.nodemanager.node-labels.provider.script.path";
    /// Its arguments, between commas.
    LABELS_ARGUMENTS: Vec<String> = "yarn.nodemanager.node-labels.provider.script.opts";
    /// The milliseconds between its runs. With -1 it runs only at the start.
    LABELS_INTERVAL: i64 = "yarn.nodemanager.node-labels.provider.fetch-interval-ms", default "600000";
    /// How long it may take.
    LABELS_TIMEOUT: Duration = "yarn.nodemanager.node-labels.provider.fetch-timeout-ms", default "1200000";
    /// Where the node's attributes come from: `config` for the next key, or `script`.
    ATTRIBUTES_PROVIDER: Option<String> = "yarn.nodemanager.node-attributes.provider";
    /// `name,STRING,value` for each attribute, with colons between them.
    ATTRIBUTES: Option<String> = "yarn.nodemanager.node-attributes.provider.configured-node-attributes";
    /// A program that prints a line `NODE_ATTRIBUTE:name,STRING,value` for each.
    ATTRIBUTES_SCRIPT: Option<PathBuf> = "yarn.nodemanager.node-attributes.provider.script.path";
    /// Its arguments, between commas.
    ATTRIBUTES_ARGUMENTS: Vec<String> = "yarn.nodemanager.node-attributes.provider.script.opts";
    /// The milliseconds between its runs. With -1 it runs only at the start.
    ATTRIBUTES_INTERVAL: i64 = "yarn.nodemanager.node-attributes.provider.fetch-interval-ms", default "600000";
    /// How long it may take.
    ATTRIBUTES_TIMEOUT: Duration = "yarn.nodemanager.node-attributes.provider.fetch-timeout-ms", default "1200000";
    /// The node's label. Unset, the node is in the default partition.
    PARTITION: Option<String> = "yarn.nodemanager.node-labels.provider.configured-node-partition";

    /// Whether logs are shown only to the job's user, its viewers and the administrators.
    ACLS_ENABLED: bool = "yarn.acl.enable", default "false";
    /// Who may read every log: users, a space and groups, or `*`.
    ADMINISTRATORS: String = "yarn.admin.acl", default "*";
    /// Whether lists of applications and containers show only those whose logs the visitor may read.
    FILTER_LISTS: bool = "yarn.webapp.filter-entity-list-by-user", default "false";
    /// Who a visitor is who gives no `user.name`.
    ANONYMOUS_USER: String = "hadoop.http.staticuser.user", default "dr.who";
    /// Where log pages send visitors once the logs have left the node.
    LOG_SERVER: Option<String> = "yarn.log.server.url";
    /// The same for REST calls.
    LOG_SERVICE: Option<String> = "yarn.log.server.web-service.url";
}
