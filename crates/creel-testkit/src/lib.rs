//! Peers and processes for creel's tests and benchmarks.
