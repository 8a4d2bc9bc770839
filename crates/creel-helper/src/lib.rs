//! All that runs as root beside the daemon. It opens no network socket, and has no async runtime.
//!
//! | Process | Code | Job |
//! |---|---|---|
//! | helper | `server` | Takes each [`Request`] of the daemon, checks it against its [`Bounds`] and [`UserRules`], and carries it out |
//! | fork server | `fork_server` | Forks supervisors for the helper |
//! | supervisor | `supervisor` | Starts one container as its user, and keeps its exit code |
//! | relay | `docker` | Stands in for a container that Docker runs, and passes its signals on |
//! | localizer | `entry` | Gives up root here, before the caller's code reads anything of a job's |
//!
//! Root touches only the tops of jobs' folders, in `roots`. All beneath them is done in `job`, with
//! the rights of the job's account. Where no user is switched, the helper is a thread of the daemon.

pub mod base64_text;
mod bounds;
mod config;
pub mod descriptors;
pub mod docker;
mod entry;
mod failure;
mod fork_server;
pub mod frames;
mod job;
pub mod job_tokens;
mod jvm;
pub mod layout;
mod requests;
mod roots;
mod server;
mod start;
pub mod status_file;
mod subcommand;
mod supervisor;
mod users;

pub use bounds::Bounds;
pub use config::{HelperConfig, Switching};
pub use entry::run_hidden_subcommand;
pub use failure::{Blame, Failure};
pub use job::Job;
pub use jvm::socket_path as attach_socket_path;
pub use requests::{
    DiskIo, Home, Launch, LaunchStage, LaunchStep, MAX_HELD_PROCESSES, MAX_PROCESSES_PER_SIGNAL,
    ProvidedStore, Reply, Request, Signal, StoreKind,
};
pub use roots::{DaemonAccount, open as open_root};
pub use start::{StartedHelper, start};
pub use supervisor::STUCK_AFTER;
pub use users::{UserRules, UsersError, usual_daemon_account};
