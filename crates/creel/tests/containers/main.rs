//! Real containers, driven through `creel-containers` or through `creel node`.

mod daemon;
mod disks;
mod launch;
mod localization;
mod logs;
mod migration;
mod node;
mod recovery;
mod users;

use creel_testkit::scripted as support;
