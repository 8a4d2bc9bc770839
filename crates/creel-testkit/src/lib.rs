//! Peers and processes for creel's tests and benchmarks.

pub mod celeborn;
pub mod hadoop;
