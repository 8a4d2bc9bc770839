//! Celeborn's frames, and the messages of its push and fetch ports.
