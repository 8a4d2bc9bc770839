//! Starting a container's process, and learning how it ended.

mod abandoned;
mod docker;
mod retry;
mod script;
mod stores;
mod supervised;

pub use abandoned::kill_abandoned;
pub use docker::Runtimes;
pub use script::{NodeAddress, ScriptRules, Surroundings};
pub use stores::provided_stores;
pub use supervised::{Attempt, Supervised};
