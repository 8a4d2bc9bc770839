//! Starting a container's process, and learning how it ended.

mod nursery;
mod script;
mod status_file;
mod supervised;
mod supervisor;

pub use nursery::{Supervisor, Supervisors, run as run_nursery};
pub use script::{ScriptRules, Surroundings};
pub use status_file::{FORMAT as STATUS_FORMAT, Processes, Status};
pub use supervised::Supervised;
pub use supervisor::{Plan, run as run_supervisor};
