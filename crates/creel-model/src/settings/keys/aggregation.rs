//! Keys of HDFS access and log aggregation.

use crate::settings::settings;

settings! {}
