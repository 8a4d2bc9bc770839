//! Bytes to types and back for Hadoop, Celeborn and Spark, without I/O.
