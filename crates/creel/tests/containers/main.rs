//! Real containers, driven through `creel-containers` with no RPC in between.

mod disks;
mod launch;
mod localization;
mod logs;
mod node;
mod recovery;
mod users;
