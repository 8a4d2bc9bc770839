//! The shuffle master.
