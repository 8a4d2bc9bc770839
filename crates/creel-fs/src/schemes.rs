//! Which file system a URL stands for.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use creel_model::settings::keys::aggregation as keys;
use creel_model::{SettingError, Settings};
use serde::{Deserialize, Serialize};

use crate::FileSystem;
use crate::hdfs::{Hdfs, HdfsSettings};
use crate::java::{JavaFiles, JvmSettings};
use crate::local::LocalFiles;
use crate::view::{MountTable, View};

const HDFS_CLASS: &str = "org.apache.hadoop.hdfs.DistributedFileSystem";

/// What a client needs of the node's settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSystems {
    default: String,
    hdfs: HdfsSettings,
    /// False if the site has put a class of its own behind `hdfs://`.
    is_plain_hdfs: bool,
    views: BTreeMap<String, MountTable>,
    jvm: JvmSettings,
}

/// Whom a connection acts for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Identity<'a> {
    /// `HADOOP_USER_NAME`, with the tokens in the environment.
    Job,
    /// As `Job`, or under Kerberos as `Node` on the site's own HDFS. A local file opens only if
    /// every user could read it.
    Public,
    /// As `Job` under this name. Local files stay the process's own, as they do under Hadoop.
    User(&'a str),
    /// The node's keytab, or without Kerberos this process's user.
    Node,
}

impl FileSystems {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        Ok(Self {
            default: settings.get(&keys::DEFAULT_FS)?,
            hdfs: HdfsSettings::from_settings(settings)?,
            is_plain_hdfs: settings.get(&keys::HDFS_CLASS)?.is_none_or(|it| it == HDFS_CLASS),
            views: MountTable::all(settings)?,
            jvm: JvmSettings::from_settings(settings)?,
        })
    }

    /// For work under the daemon's own account, whose Java client gets all of its variables.
    pub fn of_daemon(settings: &Settings) -> Result<Self, SettingError> {
        let mut all = Self::from_settings(settings)?;
        all.jvm.environment = settings.environment().clone();
        Ok(all)
    }

    /// Lets this process start a JVM, which stays until the process ends. Call it before any thread
    /// is started. In other processes, what needs the JVM fails with [`needs_java`](crate::needs_java).
    pub fn host_java_client(&self) {
        self.jvm.host();
    }

    pub fn connect(
        &self,
        scheme: &str,
        authority: &str,
        identity: Identity<'_>,
    ) -> io::Result<Arc<dyn FileSystem>> {
        let (scheme, authority) = self.qualify(scheme, authority);
        if identity == Identity::Public && self.is_foreign(scheme, authority) {
            return Ok(Arc::new(Hdfs::new(&self.hdfs, authority, Identity::Job, None)?));
        }
        self.connect_to(scheme, authority, identity)
    }

    fn connect_to(
        &self,
        scheme: &str,
        authority: &str,
        identity: Identity<'_>,
    ) -> io::Result<Arc<dyn FileSystem>> {
        let java = || JavaFiles {
            settings: self.jvm.clone(),
            scheme: scheme.to_owned(),
            authority: authority.to_owned(),
            login: self.hdfs.keytab_for(identity),
        };
        Ok(match (scheme, self.views.get(authority)) {
            ("file", _) => Arc::new(LocalFiles { public: identity == Identity::Public }),
            ("hdfs", _) if self.is_plain_hdfs => {
                Arc::new(Hdfs::new(&self.hdfs, authority, identity, Some(java()))?)
            }
            ("viewfs", Some(table)) => Arc::new(self.view(table, identity)),
            _ => Arc::new(java()),
        })
    }

    fn view(&self, table: &MountTable, identity: Identity<'_>) -> View {
        let (fixed, user) = match identity {
            Identity::Job => (Some(Identity::Job), String::new()),
            Identity::Public => (Some(Identity::Public), String::new()),
            Identity::Node => (Some(Identity::Node), String::new()),
            Identity::User(name) => (None, name.to_owned()),
        };
        let all = self.clone();
        let connect = move |scheme: &str, authority: &str| {
            let (scheme, authority) = all.qualify(scheme, authority);
            all.connect_to(scheme, authority, fixed.unwrap_or(Identity::User(&user)))
        };
        View::new(table.clone(), Box::new(connect))
    }

    /// A job chooses the URL of a PUBLIC file. A server of its own could pass the node's ticket on
    /// to a real one, so only the site's NameNodes are shown that ticket.
    fn is_foreign(&self, scheme: &str, authority: &str) -> bool {
        scheme == "hdfs" && !self.hdfs.is_configured(authority, split_url(&self.default).1)
    }

    /// Whether creel reaches this place by itself, unless it lies in an encryption zone.
    pub fn is_native(&self, scheme: &str, authority: &str, path: &str) -> bool {
        let is_native = |scheme: &str| scheme == "file" || (scheme == "hdfs" && self.is_plain_hdfs);
        match self.qualify(scheme, authority) {
            ("viewfs", name) => self.views.get(name).is_some_and(|table| {
                table.resolve(path).is_none_or(|url| is_native(split_url(&url).0))
            }),
            (scheme, _) => is_native(scheme),
        }
    }

    pub fn uses_kerberos(&self) -> bool {
        self.hdfs.uses_kerberos()
    }

    /// Whether only a process that has a job's tokens can act for the job there.
    pub fn needs_tokens(&self, scheme: &str) -> bool {
        self.uses_kerberos() && self.qualify(scheme, "").0 != "file"
    }

    /// Fills in what a URL leaves out from the default file system, as `FileSystem.get` does.
    pub fn qualify<'a>(&'a self, scheme: &'a str, authority: &'a str) -> (&'a str, &'a str) {
        let (default_scheme, default_authority, _) = split_url(&self.default);
        match (scheme, authority) {
            ("", "") => (default_scheme, default_authority),
            ("", _) => (default_scheme, authority),
            (_, "") if scheme == default_scheme => (scheme, default_authority),
            _ => (scheme, authority),
        }
    }
}

/// The scheme, authority and path of a Hadoop path. The first two may be empty.
pub fn split_url(url: &str) -> (&str, &str, &str) {
    let (scheme, rest) =
        url.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", url));
    let Some(rest) = rest.strip_prefix("//") else { return (scheme, "", rest) };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (scheme, authority, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sites_name_nodes_see_the_node_fetch_a_public_file() {
        let settings = Settings::default()
            .with("fs.defaultFS", "hdfs://main")
            .with("dfs.ha.namenodes.pair", "a")
            .with("dfs.namenode.rpc-address.pair.a", "first:9000");
        let file_systems = FileSystems::from_settings(&settings).unwrap();
        for own in ["main", "MAIN:8020", "pair", "first:9000"] {
            assert!(!file_systems.is_foreign("hdfs", own), "{own}");
        }
        for other in ["main:1", "first", "elsewhere:9000"] {
            assert!(file_systems.is_foreign("hdfs", other), "{other}");
        }
    }

    #[test]
    fn a_url_takes_what_it_lacks_from_the_default_file_system() {
        let settings = Settings::default().with("fs.defaultFS", "hdfs://main/");
        let file_systems = FileSystems::from_settings(&settings).unwrap();
        for (url, expected) in [
            ("/a:b", ("hdfs", "main", "/a:b")),
            ("hdfs:///a", ("hdfs", "main", "/a")),
            ("hdfs://other:1/a", ("hdfs", "other:1", "/a")),
            ("file:/a", ("file", "", "/a")),
        ] {
            let (scheme, authority, path) = split_url(url);
            let (scheme, authority) = file_systems.qualify(scheme, authority);
            assert_eq!((scheme, authority, path), expected);
        }
    }
}
