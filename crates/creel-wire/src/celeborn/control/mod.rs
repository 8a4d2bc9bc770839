//! The messages of Celeborn's control ports.
