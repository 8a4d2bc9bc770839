//! Containers' logs: reading them, limiting them, quoting them after a failure, and handing them over.

mod aggregator;
pub mod diagnostics;
mod files;
mod limit;
mod rolled;
pub(crate) mod symptoms;

pub use aggregator::{Aggregated, ApplicationLogs, LogAggregator, RollingAggregator, UploadStatus};
pub use files::{ContainerLogs, LogEntry, LogFile};
pub use limit::LogLimit;
pub use rolled::{Cycle, LogId, LogPart, Rolled, SpentLog, Survey};
