//! The private parsers that `creel-fuzz` drives. Not for any other use.

pub use crate::disks::store::{Record, Stamped};
pub use crate::localize::CacheEntry;
pub use crate::logs::symptoms::judge as judge_log_tails;
pub use crate::registry::{ApplicationRecord, ContainerRecord, PageRecord, Stage};

pub mod archives {
    pub use crate::localize::localizer::tree::{Limits, Tree};
    pub use crate::localize::localizer::untar::{Gunzip, untar};
    pub use crate::localize::localizer::unzip::{Format, unzip};
}
