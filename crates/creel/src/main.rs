//! One small program in place of YARN's NodeManager and Celeborn's shuffle worker.

fn main() {}
