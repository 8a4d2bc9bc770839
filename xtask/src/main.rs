//! The project's demo, tests and benchmarks.

fn main() {}
