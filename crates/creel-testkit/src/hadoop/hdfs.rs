//! HDFS with one DataNode.

use std::path::PathBuf;
use std::process::Command;

use super::{Properties, conf, loopback};
use crate::peers::Installed;
use crate::{Process, Run, Scratch, free_port, java};

const NAME_SERVICE: &str = "testing";

/// A running file system, in which every user may write to `/tmp` and `/user`.
#[derive(Debug)]
pub struct Hdfs {
    pub process: Process,
    hadoop: Installed,
    client_settings: Properties,
    scratch: Scratch,
}

impl Hdfs {
    /// With one NameNode, at `hdfs://localhost:PORT`.
    pub fn start(hadoop: &Installed) -> Self {
        let mut settings = Properties::default();
        settings.set("fs.defaultFS", format!("hdfs://{}", loopback(free_port())));
        Self::start_with(hadoop, settings)
    }

    /// With a name service of two NameNodes. The first stands by, so every client must fail over.
    pub fn start_highly_available(hadoop: &Installed) -> Self {
        let mut settings = Properties::default();
        settings
            .set("fs.defaultFS", format!("hdfs://{NAME_SERVICE}"))
            .set("dfs.nameservices", NAME_SERVICE)
            .set(format!("dfs.ha.namenodes.{NAME_SERVICE}"), "standby,active")
            .set(
                format!("dfs.client.failover.proxy.provider.{NAME_SERVICE}"),
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider",
            );
        for id in ["standby", "active"] {
            for address in ["rpc-address", "http-address"] {
                let key = format!("dfs.namenode.{address}.{NAME_SERVICE}.{id}");
                settings.set(key, loopback(free_port()));
            }
        }
        Self::start_with(hadoop, settings)
    }

    fn start_with(hadoop: &Installed, mut client_settings: Properties) -> Self {
        client_settings.set("dfs.replication", 1);
        let scratch = Scratch::new();
        let mut settings = client_settings.clone();
        settings
            .set("hadoop.tmp.dir", scratch.display())
            .set("dfs.namenode.http-address", loopback(0))
            .set("dfs.namenode.fs-limits.min-block-size", 1024)
            .set("dfs.datanode.hostname", "localhost")
            .set("dfs.datanode.address", loopback(0))
            .set("dfs.datanode.http.address", loopback(0))
            .set("dfs.datanode.ipc.address", loopback(0))
            .set("dfs.heartbeat.interval", "1s");
        let folder = scratch.join("conf");
        settings.write(&folder);

        let mut classpath = conf::classpath(hadoop, &folder);
        classpath.push(java::compile(&["hadoop/Hdfs.java"], &[hadoop.classpath()]));
        // The daemons insist on their web pages, which the published jar leaves out.
        for page in ["hdfs", "datanode", "static"] {
            scratch.folder(&format!("conf/webapps/{page}"));
        }
        let mut daemons = java::command(&classpath);
        conf::keep_beside(&folder, &mut daemons);
        let mut process = daemons.arg("Hdfs").start();
        process.wait_for_line("HDFS is ready");
        Self { process, hadoop: hadoop.clone(), client_settings, scratch }
    }

    /// Such as `hdfs://localhost:20001`.
    pub fn uri(&self) -> &str {
        &self.client_settings.0["fs.defaultFS"]
    }

    /// What a client needs to use this as its default file system.
    pub fn client_settings(&self) -> &Properties {
        &self.client_settings
    }

    /// A settings folder for Java clients.
    pub fn conf(&self) -> PathBuf {
        self.scratch.join("conf")
    }

    /// `hdfs dfs ARGUMENTS`.
    pub fn dfs(&self, arguments: &[&str]) -> Command {
        let mut shell = conf::jvm(&self.hadoop, &self.conf());
        shell.arg("org.apache.hadoop.fs.FsShell").args(arguments);
        shell
    }
}
