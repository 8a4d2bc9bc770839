//! Services that outlive containers and serve their files, such as `mapreduce_shuffle`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::ApplicationId;

/// The node's services, by the names that applications ask for.
pub type AuxiliaryServices = BTreeMap<String, Arc<dyn AuxiliaryService>>;

/// An application as a service sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Application {
    pub id: ApplicationId,
    pub user: String,
    /// Its folder on each local disk. A service reads nothing outside these.
    pub folders: Vec<PathBuf>,
}

/// Calls come from the container lifecycle, so they must not wait for a busy disk.
pub trait AuxiliaryService: Send + Sync {
    /// What containers and their starters learn about the service, usually its port.
    fn metadata(&self) -> Vec<u8>;

    /// A container of `application` brought `data` for this service. Called for each such
    /// container, and again for every live application after the node restarts.
    fn start_application(&self, application: &Application, data: &[u8]) -> Result<(), BadData>;

    /// The application has ended, and its folders are about to be deleted.
    fn stop_application(&self, application: ApplicationId);
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadData(pub String);
