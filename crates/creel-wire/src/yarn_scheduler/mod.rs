//! The protocols that clients and application masters speak to a scheduler.
