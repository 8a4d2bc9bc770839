//! Keys of the embedded scheduler.

use crate::settings::settings;

settings! {}
