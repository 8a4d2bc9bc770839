//! The node's side of YARN.
