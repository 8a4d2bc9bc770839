//! The jars that send an engine's shuffle through `creel up`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

/// Celeborn's shaded clients, by absolute path.
#[derive(Debug, Default)]
pub struct CelebornClients {
    pub spark: Option<PathBuf>,
    pub mapreduce: Option<PathBuf>,
    pub flink: Option<PathBuf>,
}

impl CelebornClients {
    /// Tells the jars apart by the names that Celeborn gives them. A renamed one is Spark's.
    pub fn sort(jars: &[PathBuf]) -> Result<Self> {
        let mut clients = Self::default();
        for jar in jars {
            let option = || format!("--celeborn-client {}", jar.display());
            ensure!(jar.metadata().with_context(option)?.is_file(), "{} is not a file", option());
            let client = match jar.file_name().unwrap_or_default().to_string_lossy() {
                name if name.starts_with("celeborn-client-mr") => &mut clients.mapreduce,
                name if name.starts_with("celeborn-client-flink") => &mut clients.flink,
                _ => &mut clients.spark,
            };
            if let Some(other) = client.replace(std::path::absolute(jar)?) {
                bail!("{} is for the same engine as {}", option(), other.display());
            }
        }
        Ok(clients)
    }

    /// Says whose shuffle is remote.
    pub fn summary(&self) -> String {
        let all = [("Spark", &self.spark), ("MapReduce", &self.mapreduce), ("Flink", &self.flink)];
        let remote = all.iter().filter(|(_, jar)| jar.is_some());
        match Vec::from_iter(remote.map(|(engine, _)| format!("{engine}'s"))).join(" and ") {
            none if none.is_empty() => "Spark's shuffle is its own (no --celeborn-client)".into(),
            engines => format!("{engines} shuffle is through creel"),
        }
    }
}
