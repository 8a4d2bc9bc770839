//! The vocabulary that creel's crates share, without I/O.

mod access_list;
pub mod auxiliary;
mod end_cause;
pub mod events;
mod exit_status;
mod ids;
mod jvm;
pub mod settings;
mod stalls;
mod table;
mod units;
mod workload;

pub use access_list::AccessList;
pub use end_cause::EndCause;
pub use events::Events;
pub use exit_status::ExitStatus;
pub use ids::{ApplicationId, AttemptId, ContainerId, InvalidId};
pub use jvm::{Collector, Heap, Jvm};
pub use settings::{SettingError, Settings};
pub use stalls::Stalls;
pub use table::table;
pub use units::{ByteSize, InvalidSize, Resources};
pub use workload::{Program, Workload};
