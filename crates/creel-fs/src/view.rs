//! `viewfs://`, whose mount table leads each path to another file system.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use creel_model::settings::keys::aggregation as keys;
use creel_model::{SettingError, Settings};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Contents, FileStatus, FileSystem, Fill, split_url};

const PREFIX: &str = "fs.viewfs.mounttable.";

/// The URL behind each mount point. A fallback is mounted at `/`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct MountTable(BTreeMap<String, String>);

impl MountTable {
    /// The tables by name. Those with a kind of link that only Hadoop's client has are left out.
    pub fn all(settings: &Settings) -> Result<BTreeMap<String, Self>, SettingError> {
        let (mut tables, mut foreign) = (BTreeMap::<String, Self>::new(), BTreeSet::new());
        for key in settings.keys() {
            let Some((name, link)) = key.strip_prefix(PREFIX).and_then(|it| it.split_once(".link"))
            else {
                continue;
            };
            let target = settings.resolved(key)?.unwrap_or_default().trim().to_owned();
            let point = match link {
                "Fallback" | "MergeSlash" => Some("/"),
                _ => link.strip_prefix('.'),
            };
            match point.filter(|_| !matches!(split_url(&target).0, "" | "viewfs")) {
                Some(point) => {
                    drop(tables.entry(name.into()).or_default().0.insert(point.into(), target))
                }
                None => drop(foreign.insert(name)),
            }
        }
        tables.retain(|name, _| !foreign.contains(name.as_str()));
        if let Some(usual) = tables.get(&settings.get(&keys::DEFAULT_MOUNT_TABLE)?).cloned() {
            tables.insert(String::new(), usual);
        }
        Ok(tables)
    }

    /// The URL that `path` stands for.
    pub fn resolve(&self, path: &str) -> Option<String> {
        let beneath = |(point, target): (&String, &String)| {
            Some((Path::new(path).strip_prefix(point).ok()?.to_str()?, target.clone()))
        };
        let (rest, target) =
            self.0.iter().filter_map(beneath).min_by_key(|(rest, _)| rest.len())?;
        Some(if rest.is_empty() {
            target
        } else {
            format!("{}/{rest}", target.trim_end_matches('/'))
        })
    }

    /// Whether `path` is a folder that exists only because mount points lie beneath it.
    fn is_internal(&self, path: &str) -> bool {
        let path = Path::new(if path.is_empty() { "/" } else { path });
        self.0.keys().map(Path::new).any(|point| point != path && point.starts_with(path))
    }
}

/// Connects to a scheme and an authority.
pub type Connect = Box<dyn Fn(&str, &str) -> io::Result<Arc<dyn FileSystem>> + Send + Sync>;

pub struct View {
    table: MountTable,
    connect: Connect,
    connections: Mutex<BTreeMap<String, Arc<dyn FileSystem>>>,
}

impl View {
    pub fn new(table: MountTable, connect: Connect) -> Self {
        Self { table, connect, connections: Mutex::default() }
    }

    fn target(&self, path: &str) -> io::Result<(Arc<dyn FileSystem>, String)> {
        let url = self.table.resolve(path).ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("no mount point of viewfs leads to {path}"),
            )
        })?;
        let (scheme, authority, path) = split_url(&url);
        let (key, mut connections) = (format!("{scheme}://{authority}"), self.connections.lock());
        if !connections.contains_key(&key) {
            connections.insert(key.clone(), (self.connect)(scheme, authority)?);
        }
        Ok((connections[&key].clone(), if path.is_empty() { "/" } else { path }.to_owned()))
    }
}

impl FileSystem for View {
    fn status(&self, path: &str) -> io::Result<FileStatus> {
        if self.table.is_internal(path) {
            return Ok(FileStatus { is_folder: true, modified_ms: 0, mode: 0o555 });
        }
        self.target(path).and_then(|(files, path)| files.status(&path))
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        self.target(path).and_then(|(files, path)| files.list(&path))
    }

    fn open(&self, path: &str) -> io::Result<Contents> {
        self.target(path).and_then(|(files, path)| files.open(&path))
    }

    fn create_folders(&self, path: &str, mode: u32) -> io::Result<()> {
        self.target(path).and_then(|(files, path)| files.create_folders(&path, mode))
    }

    fn create_shared_folder(&self, path: &str, mode: u32, group: Option<&str>) -> io::Result<()> {
        self.target(path).and_then(|(files, path)| files.create_shared_folder(&path, mode, group))
    }

    fn write(&self, partial: &str, path: &str, mode: u32, fill: Fill<'_>) -> io::Result<()> {
        let ((files, partial), (_, path)) = (self.target(partial)?, self.target(path)?);
        files.write(&partial, &path, mode, fill)
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        self.target(path).and_then(|(files, path)| files.remove_file(&path))
    }

    fn sync_folder(&self, path: &str) -> io::Result<()> {
        if self.table.is_internal(path) {
            return Ok(());
        }
        self.target(path).and_then(|(files, path)| files.sync_folder(&path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_goes_to_its_longest_mount_point_or_else_to_the_fallback() {
        let settings = Settings::default()
            .with("fs.viewfs.mounttable.default.link./user", "hdfs://homes/")
            .with("fs.viewfs.mounttable.default.link./data/a.link/", "s3a://cold/x")
            .with("fs.viewfs.mounttable.default.linkFallback", "hdfs://rest/r")
            .with("fs.viewfs.mounttable.other.link./a", "hdfs://a")
            .with("fs.viewfs.mounttable.other.linkRegex.^/(\\w+)", "hdfs://$1");
        let tables = MountTable::all(&settings).unwrap();
        assert_eq!(Vec::from_iter(tables.keys()), ["", "default"]);
        for (path, url) in [
            ("/user/ann", "hdfs://homes/ann"),
            ("/users", "hdfs://rest/r/users"),
            ("/data/a.link", "s3a://cold/x"),
        ] {
            assert_eq!(tables[""].resolve(path).unwrap(), url);
        }
        assert!(tables[""].is_internal("/data") && !tables[""].is_internal("/user"));
    }
}
