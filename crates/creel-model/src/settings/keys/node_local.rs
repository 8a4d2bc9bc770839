//! Keys of Spark's and MapReduce's own shuffle services.

use crate::settings::settings;

settings! {}
