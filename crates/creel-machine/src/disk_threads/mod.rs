//! The threads that do each disk's blocking work.
