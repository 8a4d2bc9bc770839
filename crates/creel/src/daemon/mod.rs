//! What `creel node`, `creel master` and `creel up` are assembled from.

pub mod admin;
pub mod listeners;
pub mod logging;
mod roles;
pub mod signals;
pub mod state_dir;
pub mod status;

use creel_linux::user::User;
pub use roles::{Roles, RolesArg};

/// The name of the user that this process runs as, or the number of one that has no name.
pub fn own_user_name() -> String {
    let uid = rustix::process::geteuid().as_raw();
    User::by_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    /// Enough to fill a fast network card, and leaves a large machine's cores to its jobs.
    const MAX_THREADS: usize = 16;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.clamp(2, MAX_THREADS))
        .thread_name("creel")
        .enable_all()
        .build()
}
