//! A container from request to cleanup. Knows no RPC.
//!
//! [`Containers`] is the way in. It enters each container in the `registry`, and gives it a `driver`
//! task. The driver has its files fetched (`localize`), starts its process (`launch`) and holds it
//! to its limits (`enforce`). When its application ends, `cleanup` removes its folders and `logs`.
//! Jobs' processes and files are reached only through the [`Helper`].
//!
//! A module imports only from those that stand before it here.
//!
//! | Layer | Modules |
//! |---|---|
//! | Vocabulary, clock and threads | `authorization`, `request`, `tokens`, `ending`, `host` |
//! | The node's folders, and the way to root | `disks`, `helper` |
//! | The steps of a life, which know no other container | `localize`, `launch`, `enforce`, `logs` |
//! | What the node has, and how it fares | `storage`, `status`, `registry`, `health`, `config` |
//! | What takes a container or an application through its life | `cleanup`, `driver` |
//! | The callers' handle | `containers`, `trial` |

mod authorization;
mod cleanup;
mod config;
mod containers;
mod disks;
mod driver;
mod ending;
pub mod enforce;
#[doc(hidden)]
pub mod fuzzing;
mod health;
mod helper;
mod host;
mod launch;
mod localize;
mod logs;
mod registry;
mod request;
#[cfg(test)]
mod simulation;
mod status;
mod storage;
mod tokens;
mod trial;

pub use authorization::Authorization;
pub use config::{ContainersConfig, Dependencies};
pub use containers::{Containers, Shutdown, SignalError, StartError, UnknownContainer};
pub use creel_helper::Signal;
pub use ending::{Ending, NodeFault};
pub use health::SiteScript;
pub use helper::Helper;
pub use launch::{NodeAddress, kill_abandoned};
pub use localize::run as run_localizer;
pub use logs::{
    Aggregated, ApplicationLogs, ContainerLogs, Cycle, LogAggregator, LogEntry, LogFile, LogId,
    LogPart, RollingAggregator, SpentLog, Survey, UploadStatus,
};
pub use registry::LaunchError;
pub use request::{
    ContainerRequest, InvalidRequest, LocalResource, ResourceKind, ResourceUrl, RetryPolicy,
    Visibility,
};
pub use status::{ApplicationStatus, ContainerStatus, Health, Phase, Summary};
pub use trial::{TrialError, launch_trial};
