//! One shuffle on Spark in local mode, through `interop/celeborn/LocalSpark.java`.

use std::fmt::Display;
use std::path::Path;
use std::thread;

use super::{Conf, Endpoints, Steered};
use crate::java;
use crate::peers::Installed;

/// Where a job waits for a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Two maps are pushing, and go on slowly.
    Pushing,
    /// The last map has ended. The job does not wait, so the test must make the commit slow.
    Committing,
    /// Reducers have their first record.
    Reading,
    /// A map has pushed other records than its second attempt will, and is about to fail.
    Retrying,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub checksum: i64,
    pub stages_rerun: i64,
    pub tasks_failed: i64,
}

const LOCAL: Conf<'static> = &[
    ("spark.ui.enabled", "false"),
    ("spark.driver.host", "127.0.0.1"),
    ("spark.log.level", "WARN"),
    ("spark.serializer", "org.apache.spark.serializer.KryoSerializer"),
];

/// Without these Spark could hide a fault, by using its own shuffle or by not checking.
const ON_CELEBORN: Conf<'static> = &[
    ("spark.shuffle.manager", "org.apache.spark.shuffle.celeborn.SparkShuffleManager"),
    ("spark.celeborn.client.spark.shuffle.fallback.policy", "NEVER"),
    ("spark.celeborn.client.shuffle.integrityCheck.enabled", "true"),
];

/// One JVM, which runs jobs one after the other.
#[derive(Debug)]
pub struct LocalSpark {
    jvm: Steered,
    /// What the job gives on Spark's own shuffle.
    pub expected: Outcome,
}

impl LocalSpark {
    pub fn start(spark: &Installed, client_jar: &Path) -> Self {
        Self::start_with(spark, client_jar, "")
    }

    /// `options` are the JVM's.
    pub fn start_with(spark: &Installed, client_jar: &Path, options: &str) -> Self {
        let sources = ["celeborn/LocalSpark.java", "celeborn/Commands.java"];
        let mut java = java::driver(&sources, &[client_jar.to_owned(), spark.classpath()]);
        java.env("JAVA_TOOL_OPTIONS", options);
        let jvm = Steered::of(java);
        Self { expected: run(&jvm, &[], Phase::Reading, || {}), jvm }
    }

    /// Runs the job on the remote shuffle, and calls `fault` in `phase`. `conf` has Celeborn's own keys.
    pub fn run(
        &self,
        masters: &Endpoints,
        conf: Conf<'_>,
        phase: Phase,
        fault: impl FnOnce(),
    ) -> Outcome {
        let conf = [&masters.conf(), conf].concat();
        let keys: Vec<_> = conf.iter().map(|(key, _)| format!("spark.{key}")).collect();
        let prefixed = keys.iter().zip(&conf).map(|(key, (_, value))| (key.as_str(), *value));
        run(&self.jvm, &Vec::from_iter(prefixed.chain(ON_CELEBORN.iter().copied())), phase, fault)
    }
}

fn run(jvm: &Steered, conf: Conf<'_>, phase: Phase, fault: impl FnOnce()) -> Outcome {
    let phase = format!("{phase:?}");
    let mut arguments: Vec<(&str, &dyn Display)> = vec![("phase", &phase)];
    arguments.extend(LOCAL.iter().chain(conf).map(|(key, value)| (*key, value as &dyn Display)));
    jvm.command("prepare", &arguments).expect("prepare the job");
    let result = thread::scope(|scope| {
        let job = scope.spawn(|| jvm.command("run", &[]));
        jvm.command("await", &[]).expect("wait for the phase");
        let release = Release(jvm);
        fault();
        drop(release);
        job.join().expect("the job answers").expect("the job succeeds")
    });
    let numbers: Vec<i64> =
        result.split(' ').map(|number| number.parse().expect("a number")).collect();
    Outcome { checksum: numbers[0], stages_rerun: numbers[1], tasks_failed: numbers[2] }
}

/// Lets the job go on, also when the fault's own checks fail.
struct Release<'a>(&'a Steered);

impl Drop for Release<'_> {
    fn drop(&mut self) {
        let _ = self.0.command("release", &[]);
    }
}
