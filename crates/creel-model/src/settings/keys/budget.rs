//! Keys of the machine's one budget.

use crate::settings::settings;

settings! {}
