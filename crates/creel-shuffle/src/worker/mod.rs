//! The shuffle worker.
