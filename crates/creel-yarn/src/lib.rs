//! YARN's protocols: the node's side, logs and the embedded scheduler.
