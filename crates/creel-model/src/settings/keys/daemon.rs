//! Keys that belong to no one role.

use std::path::PathBuf;
use std::time::Duration;

use crate::settings::{Address, FromSetting, Host, InvalidValue, settings};

settings! {
    /// The folder under which other folders lie by default.
    TMP_DIR: PathBuf = "hadoop.tmp.dir", default "/tmp/hadoop-${user.name}";
    /// This node's name or address; the default stands for the machine's name. As in Hadoop,
    /// the ResourceManager knows the node by the name that a reverse lookup gives for it.
    HOSTNAME: Host = "yarn.nodemanager.hostname", default "0.0.0.0";
    /// The interface to listen on, where it differs from the name that others use.
    BIND_HOST: Option<Host> = "yarn.nodemanager.bind-host";
    /// Where the container protocol listens. Unless a port other than 0 is given, one is chosen
    /// once, stored and used again.
    ADDRESS: Address = "yarn.nodemanager.address", default "${yarn.nodemanager.hostname}";
    /// Where the log pages and REST routes listen. The port is 8042 unless given.
    WEB_ADDRESS: Address = "yarn.nodemanager.webapp.address",
        default "${yarn.nodemanager.hostname}";
    /// Where a node that only serves shuffle has its web page and metrics. Left unset, a free port
    /// stands in if this one is taken.
    WORKER_WEB_PORT: u16 = "celeborn.worker.http.port", default "9096";
    /// Its interface. Unset, it is that of the worker's other ports.
    WORKER_WEB_HOST: Option<Host> = "celeborn.worker.http.host";
    /// The same for `creel master`.
    MASTER_WEB_PORT: u16 = "celeborn.master.http.port", default "9098";
    /// Its interface. Unset, it is that of the master's other port.
    MASTER_WEB_HOST: Option<Host> = "celeborn.master.http.host";
    /// How long shuffle connections stay open after SIGTERM, for the next `creel node` to take over.
    RESTART_GRACE: Duration = "creel.restart.grace", default "30s";
    /// A file with a token. Requests to the web port that bear it may change things.
    ADMIN_TOKEN_FILE: Option<PathBuf> = "creel.admin.token-file";
    /// The users who may switch and drain this node, and stop its shuffle worker, through its web port, once SPNEGO has proven their names.
    ADMIN_USERS: Vec<String> = "creel.admin.users", default "";
    /// The least severe messages that are logged: `error`, `warn`, `info`, `debug` or `trace`.
    LOG_LEVEL: String = "creel.log.level", default "info";
    /// `text`, or `json` for one object to a line, in which a decision names its kind, application
    /// and container.
    LOG_FORMAT: LogFormat = "creel.log.format", default "text";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl FromSetting for LogFormat {
    fn from_setting(text: &str) -> Result<Self, InvalidValue> {
        match text.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(InvalidValue::new(text, "text or json")),
        }
    }
}
