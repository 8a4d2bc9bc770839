//! A Spark application that runs jobs on command, through `interop/campaign/ShuffleJobs.java`.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use creel_testkit::celeborn::{ADDRESS_VARIABLES, JavaError, Steered};
use creel_testkit::peers::{Installed, ShuffleClient};
use creel_testkit::{Scratch, Subnet, as_nobody, interop, java, spark, wait_for, wait_until};

use crate::cluster::{Cluster, NODES};

/// What a job shuffles, without the framing.
pub const JOB_BYTES: u64 = 12 * 600 * 2048;

/// They differ, so that what is left of one job cannot pass for the next one's.
pub const DATA_SETS: [DataSet; 4] = [
    DataSet { salt: 1, partitions: 8 },
    DataSet { salt: 2, partitions: 8 },
    DataSet { salt: 3, partitions: 16 },
    DataSet { salt: 4, partitions: 24 },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataSet {
    salt: u32,
    partitions: u32,
}

impl DataSet {
    pub fn has_large_partitions(self) -> bool {
        self.partitions <= 8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copies {
    One,
    Two,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pushing,
    Committing,
    Reading,
}

impl Phase {
    pub const ALL: [Self; 3] = [Self::Pushing, Self::Committing, Self::Reading];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setbacks {
    pub tasks_failed: u64,
    pub stages_rerun: u64,
    pub executors_lost: u64,
}

pub struct Application {
    driver: Steered,
    folder: Scratch,
}

impl Application {
    pub fn with_own_shuffle(cluster: &Cluster, spark: &Installed) -> Self {
        Self::start(cluster, spark, None, &[])
    }

    pub fn with_remote_shuffle(
        cluster: &Cluster,
        spark: &Installed,
        client: &ShuffleClient,
        copies: Copies,
    ) -> Self {
        let settings = [
            "spark.shuffle.manager=org.apache.spark.shuffle.celeborn.SparkShuffleManager".into(),
            format!("spark.celeborn.master.endpoints={}", cluster.master_endpoints),
            format!("spark.celeborn.client.push.replicate.enabled={}", copies == Copies::Two),
        ];
        Self::start(cluster, spark, Some(&client.jar), &settings)
    }

    fn start(
        cluster: &Cluster,
        spark: &Installed,
        jar: Option<&Path>,
        settings: &[String],
    ) -> Self {
        let folder = Scratch::new();
        open_to_all(&folder);
        let sources = ["campaign/ShuffleJobs.java", "celeborn/Commands.java"];
        let classes = java::compile(&sources, &[spark.classpath()]);
        let classpath = env::join_paths(jar.into_iter().chain([&*classes])).unwrap();
        // A copy, since the source tree may be closed to the driver's account.
        let properties =
            folder.write("spark.conf", fs::read(interop("campaign/spark.conf")).unwrap());

        let mut submit = spark::submit(spark, &cluster.yarn.conf());
        submit.envs(ADDRESS_VARIABLES.map(|name| (name, Subnet::HEAD.to_string())));
        submit.arg("--properties-file").arg(properties).args(spark::small());
        submit.args(spark::conf_options(settings)).args(spark::conf_options(&[
            format!("spark.driver.extraClassPath={}", classpath.display()),
            format!("spark.executor.extraClassPath={}", classpath.display()),
            format!("spark.executor.instances={NODES}"),
            format!("spark.local.dir={}", folder.display()),
            format!("spark.yarn.jars=local:{}", spark.classpath().display()),
            format!("spark.yarn.stagingDir=file://{}", folder.display()),
        ]));
        if let Some(security) = &cluster.security {
            submit.envs(security.environment_of_driver());
            submit.args(spark::conf_options(&security.spark_settings()));
        }
        submit.args(["--class", "ShuffleJobs", "spark-internal"]);
        let application = Self { driver: Steered::with_own_addresses(as_nobody(&submit)), folder };
        application.wait_for_executors();
        application
    }

    /// The job cannot get past `phase`, or past reading for a commit, until it is released.
    pub fn submit(&self, data: DataSet, phase: Phase, percent: u8) -> Job<'_> {
        let folder = tempfile::tempdir_in(&self.folder).unwrap().keep();
        open_to_all(&folder);
        let held = if phase == Phase::Pushing { "Pushing" } else { "Reading" };
        let submitted = self.driver.command(
            "submit",
            &[
                ("salt", &data.salt),
                ("partitions", &data.partitions),
                ("folder", &folder.display()),
                ("held", &held),
                ("percent", &percent),
            ],
        );
        submitted.expect("submit a job");
        Job { driver: &self.driver, folder }
    }

    /// The checksum of a job that meets no fault.
    pub fn run(&self, data: DataSet) -> i64 {
        let job = self.submit(data, Phase::Reading, 0);
        job.release();
        job.finish().expect("a job without a fault succeeds")
    }

    /// Two jobs on each executor make it create its folders on both local disks.
    pub fn wait_for_executors(&self) {
        for _ in 0..2 {
            wait_until("each node's executor answers", || {
                self.driver.command("executors", &[]).is_ok_and(|it| it == NODES.to_string())
            });
        }
    }

    /// Since the last call.
    pub fn setbacks(&self) -> Setbacks {
        let counts = self.driver.command("setbacks", &[]).unwrap();
        let counts: Vec<_> = counts.split(' ').map(|count| count.parse().unwrap()).collect();
        Setbacks { tasks_failed: counts[0], stages_rerun: counts[1], executors_lost: counts[2] }
    }

    /// Ends the last job's shuffle, as Spark does once nothing refers to it.
    pub fn forget_shuffle(&self) {
        self.driver.command("forget", &[]).unwrap();
    }

    pub fn stop(self) {
        self.driver.command("stop", &[]).unwrap();
    }
}

pub struct Job<'a> {
    driver: &'a Steered,
    folder: PathBuf,
}

impl Job<'_> {
    pub fn wait_until_in(&self, phase: Phase) {
        wait_until(&format!("the job is {phase:?}"), || {
            let outcome = self.outcome();
            assert!(outcome.is_none(), "the job ended before its fault: {outcome:?}");
            self.folder.join(format!("{phase:?}")).exists()
        });
    }

    /// Whether it has reached the tasks that wait for its release.
    pub fn is_held(&self) -> bool {
        self.folder.join("held").exists()
    }

    pub fn release(&self) {
        fs::write(self.folder.join("released"), "").unwrap();
    }

    /// The checksum, or why the job failed. `None` while it runs.
    pub fn outcome(&self) -> Option<Result<i64, JavaError>> {
        self.driver.command("checksum", &[]).map(|checksum| checksum.parse().ok()).transpose()
    }

    pub fn finish(&self) -> Result<i64, JavaError> {
        wait_for("the job ends", || self.outcome())
    }
}

/// The driver and the executors run as `nobody`.
fn open_to_all(folder: &Path) {
    fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
}
