//! HDFS, with all its daemons in one JVM.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Properties, conf, loopback};
use crate::peers::Installed;
use crate::realm::REALM;
use crate::{Process, Realm, Run, Scratch, free_port, java};

const NAME_SERVICE: &str = "testing";

/// A running file system, in which every user may write to `/tmp` and `/user`.
#[derive(Debug)]
pub struct Hdfs {
    pub process: Process,
    hadoop: Installed,
    client_settings: Properties,
    control_port: u16,
    scratch: Scratch,
}

impl Hdfs {
    /// With one NameNode, at `hdfs://localhost:PORT`.
    pub fn start(hadoop: &Installed) -> Self {
        Self::start_with_data_nodes(hadoop, 1)
    }

    pub fn start_with_data_nodes(hadoop: &Installed, data_nodes: usize) -> Self {
        Self::start_with(hadoop, Self::one_name_node(), data_nodes, None)
    }

    /// With keys for encryption zones in `keystore`, which clients read for themselves.
    pub fn start_with_keys(hadoop: &Installed, keystore: &Path) -> Self {
        let mut settings = Self::one_name_node();
        settings.set(
            "hadoop.security.key.provider.path",
            format!("jceks://file{}", keystore.display()),
        );
        Self::start_with(hadoop, settings, 1, None)
    }

    /// With a [name service](Self::name_service).
    pub fn start_highly_available(hadoop: &Installed) -> Self {
        Self::start_with(hadoop, Self::name_service(), 1, None)
    }

    /// Under Kerberos, with block tokens. `settings` name the NameNodes, and say how blocks are
    /// protected. The user `yarn` may fetch tokens for others.
    pub fn start_secure(hadoop: &Installed, realm: &Realm, mut settings: Properties) -> Self {
        settings.extend(&realm.settings());
        for role in ["namenode", "datanode"] {
            settings
                .set(format!("dfs.{role}.kerberos.principal"), format!("hdfs/_HOST@{REALM}"))
                .set(format!("dfs.{role}.keytab.file"), realm.keytab("hdfs").display());
        }
        settings
            .set("dfs.block.access.token.enable", true)
            .set("hadoop.proxyuser.yarn.hosts", "*")
            .set("hadoop.proxyuser.yarn.users", "*")
            // Otherwise a DataNode on a high port demands HTTPS for its pages.
            .set("ignore.secure.ports.for.testing", true);
        Self::start_with(hadoop, settings, 1, Some(realm))
    }

    pub fn one_name_node() -> Properties {
        let mut settings = Properties::default();
        settings.set("fs.defaultFS", format!("hdfs://{}", loopback(free_port())));
        settings
    }

    /// Two NameNodes. The first stands by, so every client must fail over.
    pub fn name_service() -> Properties {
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
        settings
    }

    fn start_with(
        hadoop: &Installed,
        mut client_settings: Properties,
        data_nodes: usize,
        realm: Option<&Realm>,
    ) -> Self {
        client_settings.set("dfs.replication", data_nodes);
        let (scratch, control_port) = (Scratch::new(), free_port());
        // One is to spare, for a DataNode that a test starts again.
        let data_ports: Vec<_> = (0..=data_nodes).map(|_| free_port().to_string()).collect();
        let mut settings = client_settings.clone();
        settings
            .set("testing.datanodes", data_nodes)
            .set("testing.data-ports", data_ports.join(","))
            .set("testing.control-port", control_port)
            .set("hadoop.tmp.dir", scratch.display())
            .set("dfs.namenode.http-address", loopback(0))
            .set("dfs.namenode.fs-limits.min-block-size", 1024)
            .set("dfs.datanode.hostname", "localhost")
            .set("dfs.datanode.http.address", loopback(0))
            .set("dfs.datanode.ipc.address", loopback(0))
            .set("dfs.heartbeat.interval", "1s");
        let folder = scratch.join("conf");
        settings.write(&folder);

        let mut classpath = conf::classpath(hadoop, &folder);
        let sources = ["hadoop/Hdfs.java", "hadoop/HdfsControl.java"];
        classpath.push(java::compile(&sources, &[hadoop.classpath()]));
        // The daemons insist on their web pages, which the published jar leaves out.
        for page in ["hdfs", "datanode", "static"] {
            scratch.folder(&format!("conf/webapps/{page}"));
        }
        let mut daemons = java::command(&classpath);
        conf::keep_beside(&folder, &mut daemons);
        daemons.envs(realm.into_iter().flat_map(Realm::environment));
        let mut process = daemons.arg("Hdfs").start();
        process.wait_for_line("HDFS is ready");
        Self { process, hadoop: hadoop.clone(), client_settings, control_port, scratch }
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

    /// Carries out one of the commands in `HdfsControl.java`, and returns its answer.
    #[track_caller]
    pub fn control(&self, command: &[&str]) -> String {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.control_port)).unwrap();
        writeln!(stream, "{}", command.join("\t")).unwrap();
        let reply = io::read_to_string(stream).unwrap();
        reply.strip_prefix("ok ").unwrap_or_else(|| panic!("{command:?}: {reply}")).to_owned()
    }

    /// `hdfs dfs ARGUMENTS`.
    pub fn dfs(&self, arguments: &[&str]) -> Command {
        let mut shell = conf::jvm(&self.hadoop, &self.conf());
        shell.arg("org.apache.hadoop.fs.FsShell").args(arguments);
        shell
    }
}
