//! Celeborn's Java master, worker and client.
