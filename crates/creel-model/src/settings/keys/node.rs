//! Keys of the node and its ResourceManager.

use crate::settings::settings;

settings! {}
