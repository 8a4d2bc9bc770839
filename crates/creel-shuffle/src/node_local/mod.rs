//! The services that serve shuffle files which containers wrote on this node.
