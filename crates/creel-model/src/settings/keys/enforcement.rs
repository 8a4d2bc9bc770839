//! Keys of cgroups, CPU and memory.

use crate::settings::settings;

settings! {}
