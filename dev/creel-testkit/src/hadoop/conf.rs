//! Hadoop's settings folders, and the JVMs that read them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::java;
use crate::peers::Installed;

const LOG4J: &str = "\
log4j.rootLogger=INFO,stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d{HH:mm:ss.SSS} %p %c{1}: %m%n
";

/// Keys and values for the `*-site.xml` files.
#[derive(Clone, Debug, Default)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    pub fn set(&mut self, key: impl Into<String>, value: impl Display) -> &mut Self {
        self.0.insert(key.into(), value.to_string());
        self
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// Writes a settings folder, with each key in the file where an operator would put it.
    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).expect("create a settings folder");
        for file in ["core-site", "hdfs-site", "yarn-site", "capacity-scheduler", "hadoop-policy"] {
            let entries = self.0.iter().filter(|(key, _)| file_of(key) == file);
            write_site(&folder.join(format!("{file}.xml")), entries);
        }
        fs::write(folder.join("log4j.properties"), LOG4J).expect("write log4j.properties");
    }
}

fn file_of(key: &str) -> &'static str {
    match key.split('.').next() {
        _ if key.starts_with("yarn.scheduler.capacity.") => "capacity-scheduler",
        Some("yarn" | "creel" | "celeborn" | "mapreduce") => "yarn-site",
        Some("security") => "hadoop-policy",
        Some("dfs") => "hdfs-site",
        _ => "core-site",
    }
}

/// Writes one file in Hadoop's XML format.
pub fn write_site(path: &Path, entries: impl IntoIterator<Item = (impl Display, impl Display)>) {
    let mut xml = String::from("<configuration>\n");
    for (key, value) in entries {
        let value = value.to_string().replace('&', "&amp;").replace('<', "&lt;");
        xml += &format!("  <property><name>{key}</name><value>{value}</value></property>\n");
    }
    xml += "</configuration>\n";
    fs::write(path, xml).unwrap_or_else(|error| panic!("write {path:?}: {error}"));
}

pub(super) fn classpath(hadoop: &Installed, conf: &Path) -> Vec<PathBuf> {
    vec![conf.to_owned(), hadoop.classpath()]
}

/// A small JVM that reads `conf`, ready for a main class.
pub(super) fn jvm(hadoop: &Installed, conf: &Path) -> Command {
    let home = hadoop.java_home.clone().unwrap_or_else(java::home);
    let mut jvm = java::command_of(&home, &classpath(hadoop, conf));
    keep_beside(conf, &mut jvm);
    jvm
}

/// Keeps a JVM's files in the folder that holds `conf`, and its sockets on IPv4.
pub(super) fn keep_beside(conf: &Path, jvm: &mut Command) {
    let folder = conf.parent().expect("settings lie in a scratch folder");
    for property in ["user.home", "java.io.tmpdir", "yarn.log.dir", "hadoop.log.dir"] {
        jvm.arg(format!("-D{property}={}", folder.display()));
    }
    jvm.arg("-Djava.net.preferIPv4Stack=true").env("HADOOP_CONF_DIR", conf).current_dir(folder);
}
