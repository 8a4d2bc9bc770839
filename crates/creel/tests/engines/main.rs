//! Spark's external shuffle and MapReduce with their stock jars, and Flink's map partitions.

mod map_partitions;
mod mapreduce;
mod spark_shuffle;

use creel_testkit::Creel;

/// A figure of `spark` or `mapreduce`, the services that serve a node's own files.
fn traffic(creel: &Creel, engine: &str, figure: &str) -> u64 {
    let status = creel.status();
    // `creel up` runs one set of services for all its nodes, and the first reports it.
    status["nodes"][0]["node_local"][engine][figure].as_u64().unwrap_or_else(|| panic!("{status}"))
}
