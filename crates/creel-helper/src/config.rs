//! What the helper may do.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::docker::DockerRules;
use crate::roots::DaemonAccount;
use crate::users::UserRules;

/// Fixed when the helper starts, before the daemon has read anything from the network.
#[derive(Serialize, Deserialize)]
pub struct HelperConfig {
    /// The `creel` binary, which is run again as helper, fork server and localizer.
    pub program: PathBuf,
    pub bounds: Bounds,
    /// Present when the helper is root and jobs run as other users.
    pub switching: Option<Switching>,
    /// Kerberos's settings, for the localizers that log in as the node.
    pub krb5_config: Option<PathBuf>,
    /// Absent unless root has enabled Docker.
    pub docker: Option<DockerRules>,
}

#[derive(Serialize, Deserialize)]
pub struct Switching {
    pub daemon: DaemonAccount,
    pub rules: UserRules,
}
