//! The vocabulary that creel's crates share, without I/O.
