//! A container from request to cleanup.
