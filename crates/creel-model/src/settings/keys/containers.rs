//! Keys of localization, launch, users and logs.

use crate::settings::settings;

settings! {}
