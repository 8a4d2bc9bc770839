//! Tells full, broken and hung folders from healthy ones.
