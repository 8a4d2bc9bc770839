//! Every program that creel is tested with, and its version.

mod cache;
mod install;
mod shuffle_client;
pub mod tools;

use std::fs;
use std::path::{Path, PathBuf};

pub use cache::cached;
pub(crate) use cache::fingerprint;
pub(crate) use install::run;
pub use shuffle_client::{NewestClient, ShuffleClient};

pub const SPARK: Peer = spark("3.5.10");
/// Spark 4.3 bundles Hadoop 3.5's client, where Spark 3.5 has Hadoop 3.3's.
pub const SPARK_4: Peer = spark("4.3.0");
/// The Spark 4 that both 0.6.3 and 0.7.0 of Celeborn support.
pub const SPARK_4_0: Peer = spark("4.0.5");

/// Too old to serve.
pub const CELEBORN_CLIENT_0_2: Peer = celeborn_client("0.2.1-incubating");
pub const CELEBORN_CLIENT_0_5: Peer = celeborn_client("0.5.4");
/// Celeborn's shaded client for [`SPARK`]. Not every registry serves the newer ones.
pub const CELEBORN_CLIENT: NewestClient =
    NewestClient(&[celeborn_client("0.7.0"), celeborn_client("0.6.3"), CELEBORN_CLIENT_0_5]);

/// YARN's and HDFS's daemons and commands, distributed shell, and MapReduce with its examples.
pub const HADOOP: Peer = hadoop("3.4.2");
pub const RESOURCE_MANAGER_3_3: Peer = resource_manager("3.3.6");
pub const RESOURCE_MANAGER_3_5: Peer = resource_manager("3.5.0");

pub const RESOURCE_MANAGER_3_2: Peer = resource_manager("3.2.4");
/// The ResourceManager, the commands and MapReduce of Hadoop 2's last release.
pub const HADOOP_2: Peer = Peer {
    name: "hadoop",
    version: "2.10.2",
    source: Source::JarsWithDependencies(&[
        "org.apache.hadoop:hadoop-common",
        "org.apache.hadoop:hadoop-hdfs-client",
        "org.apache.hadoop:hadoop-mapreduce-client-app",
        "org.apache.hadoop:hadoop-mapreduce-client-jobclient",
        "org.apache.hadoop:hadoop-mapreduce-client-shuffle",
        "org.apache.hadoop:hadoop-mapreduce-examples",
        "org.apache.hadoop:hadoop-yarn-client",
        "org.apache.hadoop:hadoop-yarn-server-resourcemanager",
        "org.apache.hadoop:hadoop-yarn-server-timelineservice",
    ]),
};
/// For the Hadoop client that [`SPARK`] bundles.
pub const HADOOP_AWS: Peer = Peer {
    name: "hadoop-aws",
    version: "3.3.4",
    source: Source::JarsWithDependencies(&["org.apache.hadoop:hadoop-aws"]),
};
pub const MINIO: Peer = Peer {
    name: "minio-server",
    version: "2025.01.20.14.49.07",
    source: Source::CondaForge("bin"),
};

pub const HADOOP_STREAMING: Peer = Peer {
    name: "hadoop-streaming",
    version: HADOOP.version,
    source: Source::Jars(&["org.apache.hadoop:hadoop-streaming"]),
};
/// Spark's external shuffle service, as a plug-in for Hadoop's own NodeManager.
pub const SPARK_YARN_SHUFFLE: Peer = Peer {
    name: "spark-yarn-shuffle",
    version: "3.5.5",
    source: Source::Jars(&["org.apache.spark:spark-network-yarn_2.12"]),
};
pub const TEZ: Peer = Peer {
    name: "tez",
    version: "0.10.5",
    source: Source::JarsWithDependencies(&[
        "org.apache.tez:tez-dag",
        "org.apache.tez:tez-examples",
        "org.apache.tez:tez-mapreduce",
        "org.apache.tez:tez-runtime-library",
        "commons-collections:commons-collections:3.2.2",
    ]),
};
pub const HIVE: Peer = Peer {
    name: "hive",
    version: "4.0.1",
    source: Source::JarsWithDependencies(&[
        "org.apache.hive:hive-cli",
        "org.apache.hive:hive-exec",
        "org.apache.hive:hive-standalone-metastore-server",
    ]),
};
pub const FLINK: Peer =
    Peer { name: "apache-flink-libraries", version: "1.20.3", source: Source::Flink };

/// pip can no longer build Spark 2's package.
pub const SPARK_2: Peer =
    Peer { name: "pyspark", version: "2.4.6", source: Source::CondaForge("pyspark") };
pub const JAVA_8: Peer =
    Peer { name: "openjdk", version: "8.0.472", source: Source::CondaForge(".") };
pub const JAVA_25: Peer =
    Peer { name: "openjdk", version: "25.0.1", source: Source::CondaForge("lib/jvm") };

pub const KUBERNETES: Peer =
    Peer { name: "kubernetes-server", version: "1.34.3", source: Source::CondaForge("bin") };
pub const ETCD: Peer = Peer { name: "etcd", version: "3.4.16", source: Source::CondaForge("bin") };
pub const HELM: Peer =
    Peer { name: "kubernetes-helm", version: "4.2.0", source: Source::CondaForge("bin") };

pub const TPCHGEN: Peer = Peer { name: "tpchgen-cli", version: "4.0.0", source: Source::Pip };
pub const RUFF: Peer = Peer { name: "ruff", version: "0.17.5", source: Source::Pip };
pub const MYPY: Peer = Peer { name: "mypy", version: "2.4.1", source: Source::Pip };
pub const CARGO_DENY: Peer =
    Peer { name: "cargo-deny", version: "0.19.0", source: Source::CondaForge(".") };
/// Links the release build against an old glibc.
pub const ZIGBUILD: Peer = Peer {
    name: "cargo-zigbuild",
    version: "0.24.1",
    source: Source::PipWith(&["ziglang==0.15.2"]),
};

const fn spark(version: &'static str) -> Peer {
    Peer { name: "pyspark", version, source: Source::Pip }
}

const fn celeborn_client(version: &'static str) -> Peer {
    let artifacts = &["org.apache.celeborn:celeborn-client-spark-3-shaded_2.12"];
    Peer { name: "celeborn-client", version, source: Source::Jars(artifacts) }
}

const fn hadoop(version: &'static str) -> Peer {
    let artifacts = &[
        "org.apache.hadoop:hadoop-common",
        "org.apache.hadoop:hadoop-hdfs",
        "org.apache.hadoop:hadoop-hdfs-client",
        "org.apache.hadoop:hadoop-mapreduce-client-app",
        "org.apache.hadoop:hadoop-mapreduce-client-jobclient",
        "org.apache.hadoop:hadoop-mapreduce-client-shuffle",
        "org.apache.hadoop:hadoop-mapreduce-examples",
        "org.apache.hadoop:hadoop-yarn-applications-distributedshell",
        "org.apache.hadoop:hadoop-yarn-client",
        "org.apache.hadoop:hadoop-yarn-server-nodemanager",
        "org.apache.hadoop:hadoop-yarn-server-resourcemanager",
        "org.apache.hadoop:hadoop-yarn-server-timelineservice",
        "org.bouncycastle:bcpkix-jdk18on:1.78.1",
    ];
    Peer { name: "hadoop", version, source: Source::JarsWithDependencies(artifacts) }
}

/// The `yarn` commands of an older release.
pub const fn yarn_client(version: &'static str) -> Peer {
    let artifacts = &["org.apache.hadoop:hadoop-common", "org.apache.hadoop:hadoop-yarn-client"];
    Peer { name: "yarn-client", version, source: Source::JarsWithDependencies(artifacts) }
}

const fn resource_manager(version: &'static str) -> Peer {
    let artifacts = &[
        "org.apache.hadoop:hadoop-common",
        "org.apache.hadoop:hadoop-hdfs-client",
        "org.apache.hadoop:hadoop-yarn-server-resourcemanager",
        "org.apache.hadoop:hadoop-yarn-server-timelineservice",
    ];
    Peer { name: "resourcemanager", version, source: Source::JarsWithDependencies(artifacts) }
}

/// A pinned program from its makers' packages.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub name: &'static str,
    pub version: &'static str,
    source: Source,
}

/// Maven artifacts are `group:artifact` at the peer's version, or `group:artifact:version`.
#[derive(Clone, Copy, Debug, Hash)]
enum Source {
    /// The Python package of the peer's name.
    Pip,
    /// The same, but it holds Flink's distribution.
    Flink,
    /// The package of the peer's name, without its dependencies, and the folder in it that is home.
    CondaForge(&'static str),
    Jars(&'static [&'static str]),
    JarsWithDependencies(&'static [&'static str]),
    /// The Python package, with dependencies that it leaves unpinned.
    PipWith(&'static [&'static str]),
}

impl Peer {
    /// Downloads the peer unless it is cached.
    pub fn fetch(&self) -> anyhow::Result<Installed> {
        let folder_name = format!("{}-{}", self.name, self.version);
        let (home, jars);
        match self.source {
            Source::Pip | Source::PipWith(_) => {
                let packages = cached(&folder_name, |into| install::with_pip(self, into))?;
                home = packages.join(self.name);
                jars = home.join("jars");
            }
            Source::CondaForge(folder) => {
                let prefix = cached(&folder_name, |into| install::with_micromamba(self, into))?;
                home = prefix.join("env").join(folder);
                jars = home.join("jars");
            }
            Source::Flink => {
                home = cached(&folder_name, |into| install::with_pip(self, into))?.join("pyflink");
                jars = home.join("lib");
            }
            Source::Jars(artifacts) | Source::JarsWithDependencies(artifacts) => {
                let folder_name = format!("{folder_name}-{}", fingerprint(self.source));
                home = cached(&folder_name, |into| install::with_maven(self, artifacts, into))?;
                jars = home.clone();
            }
        }
        if jars.exists() {
            tools::java_home()?;
        }
        Ok(Installed { version: self.version, home, jars, java_home: None })
    }
}

/// A peer on disk, readable by every user.
#[derive(Clone, Debug)]
pub struct Installed {
    pub version: &'static str,
    /// The Python package's folder, which for Spark is `SPARK_HOME`; or the folder of jars.
    pub home: PathBuf,
    pub jars: PathBuf,
    /// Where its daemons and commands need another Java than the tests' own.
    pub java_home: Option<PathBuf>,
}

impl Installed {
    pub fn on_java(self, java: &Self) -> Self {
        Self { java_home: Some(java.home.clone()), ..self }
    }

    /// A class path entry for all of its jars.
    pub fn classpath(&self) -> PathBuf {
        self.jars.join("*")
    }

    /// Where pip put it, for `PYTHONPATH`. Its programs are in `bin` there.
    pub fn site(&self) -> &Path {
        self.home.parent().expect("a peer lies in the cache")
    }

    /// The jar whose name starts with `prefix`.
    pub fn jar(&self, prefix: &str) -> PathBuf {
        let entries = fs::read_dir(&self.jars).into_iter().flatten().flatten();
        let matches = entries.filter(|jar| jar.file_name().to_string_lossy().starts_with(prefix));
        let first = matches.map(|jar| jar.path()).min();
        first.unwrap_or_else(|| panic!("no {prefix}* in {}", self.jars.display()))
    }
}
