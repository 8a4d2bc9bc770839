//! What a container runs, as far as its command line tells.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ByteSize;

/// Enough to name the setting that sizes a container. The command itself may hold secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    pub program: Program,
    /// The JVM's `-Xmx`.
    pub heap: Option<ByteSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metaspace: Option<ByteSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direct_memory: Option<ByteSize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    SparkExecutor,
    SparkDriver,
    /// The application master of a Spark job in client mode, which only asks for executors.
    SparkMaster,
    MapTask,
    ReduceTask,
    MapReduceMaster,
    FlinkTaskManager,
    FlinkJobManager,
    #[default]
    #[serde(other)]
    Other,
}

impl Workload {
    pub fn of(commands: &[String]) -> Self {
        let has = |text: &str| commands.iter().any(|command| command.contains(text));
        let program = match () {
            () if has("CoarseGrainedExecutorBackend") => Program::SparkExecutor,
            () if has("spark.deploy.yarn.ApplicationMaster") => Program::SparkDriver,
            () if has("spark.deploy.yarn.ExecutorLauncher") => Program::SparkMaster,
            () if has("mapred.YarnChild") && has("_r_") => Program::ReduceTask,
            () if has("mapred.YarnChild") => Program::MapTask,
            () if has("MRAppMaster") => Program::MapReduceMaster,
            () if has("YarnTaskExecutorRunner") => Program::FlinkTaskManager,
            () if has("flink.yarn.entrypoint") => Program::FlinkJobManager,
            () => Program::Other,
        };
        let size = |option| commands.iter().rev().find_map(|command| size_in(command, option));
        let (metaspace, direct_memory) =
            (size("-XX:MaxMetaspaceSize="), size("-XX:MaxDirectMemorySize="));
        Self { program, heap: size("-Xmx"), metaspace, direct_memory }
    }

    /// The last `-Xmx` among Java's `options`, which is the one that counts.
    pub fn heap_in(options: &str) -> Option<ByteSize> {
        size_in(options, "-Xmx")
    }
}

fn size_in(options: &str, option: &str) -> Option<ByteSize> {
    let mut words = options.split_whitespace().map(|word| word.trim_matches(['\'', '"']));
    words.rfind(|word| word.starts_with(option))?[option.len()..].parse().ok()
}

impl Program {
    /// Whether it steers other containers, whose failures its logs then repeat.
    pub fn is_master(self) -> bool {
        matches!(
            self,
            Self::SparkDriver | Self::SparkMaster | Self::MapReduceMaster | Self::FlinkJobManager
        )
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SparkExecutor => "Spark executor",
            Self::SparkDriver => "Spark driver",
            Self::SparkMaster => "Spark application master",
            Self::MapTask => "map task",
            Self::ReduceTask => "reduce task",
            Self::MapReduceMaster => "MapReduce application master",
            Self::FlinkTaskManager => "Flink task manager",
            Self::FlinkJobManager => "Flink job manager",
            Self::Other => "container",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_and_its_last_heap_are_read_from_the_command() {
        let reduce =
            "java -Xmx200m '-Xmx2g' org.apache.hadoop.mapred.YarnChild attempt_1_0001_r_0_0";
        let expected = Workload {
            program: Program::ReduceTask,
            heap: Some(ByteSize::gb(2)),
            ..Workload::default()
        };
        assert_eq!(Workload::of(&[reduce.into()]), expected);
        assert_eq!(Workload::of(&["sleep".into(), "1".into()]), Workload::default());
    }
}
