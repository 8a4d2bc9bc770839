//! What to ask for: before a run from the request, and after one from what was measured.

pub mod after;
pub mod before;
mod jvm;

use creel_model::Program;

/// Spark adds at least this to a heap.
const SPARK_MIN_OVERHEAD_MB: u64 = 384;
/// The share of a container that its heap gets, unless that is set.
const HEAP_SHARE_PERCENT: u64 = 75;

/// The settings by which an engine sizes one kind of container.
#[derive(Clone, Copy)]
enum Sizing {
    /// The container is the heap plus an overhead.
    Spark {
        heap: &'static str,
        overhead: &'static str,
    },
    /// The container's size is given, and the heap among Java's options.
    MapReduce {
        container: &'static str,
        options: &'static str,
    },
    /// The engine divides the container up by itself.
    Whole(&'static str),
    Unknown,
}

impl Sizing {
    fn of(program: Program) -> Self {
        let spark = |heap, overhead| Self::Spark { heap, overhead };
        let map_reduce = |container, options| Self::MapReduce { container, options };
        match program {
            Program::SparkExecutor => {
                spark("spark.executor.memory", "spark.executor.memoryOverhead")
            }
            Program::SparkDriver => spark("spark.driver.memory", "spark.driver.memoryOverhead"),
            Program::SparkMaster => spark("spark.yarn.am.memory", "spark.yarn.am.memoryOverhead"),
            Program::MapTask => map_reduce("mapreduce.map.memory.mb", "mapreduce.map.java.opts"),
            Program::ReduceTask => {
                map_reduce("mapreduce.reduce.memory.mb", "mapreduce.reduce.java.opts")
            }
            Program::MapReduceMaster => map_reduce(
                "yarn.app.mapreduce.am.resource.mb",
                "yarn.app.mapreduce.am.command-opts",
            ),
            Program::FlinkTaskManager => Self::Whole("taskmanager.memory.process.size"),
            Program::FlinkJobManager => Self::Whole("jobmanager.memory.process.size"),
            Program::Other => Self::Unknown,
        }
    }
}
