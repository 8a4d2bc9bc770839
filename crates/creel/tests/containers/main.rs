//! Real containers, driven through `creel-containers` or through `creel node`.

mod aggregation;
mod daemon;
mod disks;
mod launch;
mod localization;
mod log_readers;
mod logs;
mod migration;
mod node;
mod records;
mod recovery;
mod retries;
mod rolling;
mod users;

use creel_testkit::scripted as support;
