//! Unmodified Spark.

use std::path::Path;
use std::process::Command;

use crate::java;
use crate::peers::{Installed, tools};

/// `spark-submit` with the Hadoop and Spark settings in `conf`, ready for its arguments.
pub fn submit(spark: &Installed, conf: &Path) -> Command {
    let mut submit = Command::new(spark.home.join("bin/spark-submit"));
    submit.env("HADOOP_CONF_DIR", conf).env("SPARK_CONF_DIR", conf);
    set_environment(spark, &mut submit);
    submit
}

/// Gives `command` what Spark's scripts need, and keeps Spark on loopback.
pub fn set_environment(spark: &Installed, command: &mut Command) {
    command
        .env("SPARK_HOME", &spark.home)
        .env("JAVA_HOME", java::home())
        .env("PYSPARK_PYTHON", tools::python().expect("a Python"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("SPARK_LOCAL_HOSTNAME", "localhost");
}
