//! Keys of the shuffle master.

use crate::settings::settings;

settings! {}
