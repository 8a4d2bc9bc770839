//! What `creel node`, `creel master` and `creel up` are assembled from.

pub mod admin;
mod footprint;
#[doc(hidden)]
pub mod fuzzing;
pub mod handover;
pub mod listeners;
pub mod log_reader;
mod log_writer;
pub mod logging;
pub mod node;
pub mod preflight;
pub mod privileges;
mod reloading;
pub mod resource_manager;
mod running;
pub mod signals;
pub mod ssl;
pub mod state_dir;
pub mod status;
pub mod web;

use creel_history::History;
use creel_model::Events;

pub use self::running::Daemon;

/// Which of its two jobs a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    pub containers: bool,
    pub shuffle: bool,
}

/// A sink that logs each event and keeps it in `history`.
pub fn events(history: &History) -> Events {
    let history = history.clone();
    Events::new(move |event| {
        logging::log(&event);
        history.record(&event);
    })
}

/// Runs a daemon's asynchronous part, and keeps its history.
pub fn run<T>(
    history: &History,
    daemon: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    /// This many threads fill a fast network card, and leave a large machine's cores to its jobs.
    const MAX_THREADS: usize = 16;
    /// A thread that is stuck on a dead disk must not keep the process alive.
    const EXIT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

    if let Err(error) = creel_linux::machine::raise_descriptor_limit() {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    footprint::keep_small()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.clamp(2, MAX_THREADS))
        .thread_name("creel")
        .enable_all()
        .build()?;
    log_writer::start()?;
    history.start()?;
    let outcome = runtime.block_on(daemon);
    history.flush();
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    outcome
}
