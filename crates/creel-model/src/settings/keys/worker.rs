//! Keys of the shuffle worker.

use crate::settings::settings;

settings! {}
