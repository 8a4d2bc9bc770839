//! Peers and processes for creel's tests and benchmarks.
//!
//! The helpers panic when something goes wrong, and whatever they start is ended on drop. A
//! process that is dropped by a panic prints the end of its log first.

pub mod budget;
pub mod celeborn;
pub mod creel;
pub mod docker;
pub mod guard;
pub mod guest;
pub mod hadoop;
pub mod history;
pub mod http;
pub mod java;
pub mod keytool;
pub mod peers;
pub mod realm;
pub mod release;
pub mod scripted;
pub mod shuffle;
pub mod spark;
pub mod tenants;
pub mod tpch;

mod capture;
mod enclosure;
mod loop_disk;
mod network;
mod ports;
mod process;
mod scratch;
mod sweeper;
mod wait;

use std::path::{Path, PathBuf};

pub use capture::Capture;
pub use creel::Creel;
pub use enclosure::Enclosure;
pub use loop_disk::{Frozen, LoopDisk};
pub use network::{Host, PrivateNetwork, Subnet};
pub use ports::free_port;
pub use process::{Finished, Process, Run, as_nobody};
pub use realm::Realm;
pub use rustix::process::Signal;
pub use scratch::Scratch;
pub use wait::{PATIENCE, wait_for, wait_for_within, wait_until};

/// The root of the source tree.
pub fn workspace() -> &'static Path {
    let manifest_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest_folder.ancestors().nth(2).expect("the crate lies in dev/")
}

/// State as an earlier release stored it, by its name in `fuzz/samples/`.
pub fn stored_sample(name: &str) -> PathBuf {
    workspace().join("fuzz/samples").join(name)
}

/// A job or driver, by its path beneath `interop/`.
pub fn interop(path: &str) -> PathBuf {
    workspace().join("interop").join(path)
}
