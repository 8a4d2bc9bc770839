//! Keys that belong to no one role.

use std::path::PathBuf;

use crate::settings::{Address, settings};

settings! {
    /// The folder under which other folders lie by default.
    TMP_DIR: PathBuf = "hadoop.tmp.dir", default "/tmp/hadoop-${user.name}";
    /// The name by which others reach this node. Left at the default, it is the machine's name.
    HOSTNAME: String = "yarn.nodemanager.hostname", default "0.0.0.0";
    /// The interface to listen on, where it differs from the name that others use.
    BIND_HOST: Option<String> = "yarn.nodemanager.bind-host";
    /// Where the container protocol listens. A port of 0 is chosen once, stored and used again.
    ADDRESS: Address = "yarn.nodemanager.address", default "${yarn.nodemanager.hostname}:0";
    /// Where the log pages and REST routes listen.
    WEB_ADDRESS: Address = "yarn.nodemanager.webapp.address",
        default "${yarn.nodemanager.hostname}:8042";
    /// The least severe messages that are logged: `error`, `warn`, `info`, `debug` or `trace`.
    LOG_LEVEL: String = "creel.log.level", default "info";
}
