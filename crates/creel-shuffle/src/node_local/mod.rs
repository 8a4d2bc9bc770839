//! The shuffle services that serve a job's own files from this node's disks: Spark's external
//! shuffle service and the `ShuffleHandler`s of MapReduce and Tez.

mod config;
mod connection;
mod job_files;
pub(crate) mod mapreduce;
mod reads;
mod served;
pub(crate) mod spark;
#[cfg(test)]
mod tests;
mod transfer;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use creel_machine::disk_threads::DiskPool;
use creel_machine::ledger::Ledger;
use creel_model::Events;
use creel_model::auxiliary::{AuxiliaryService, AuxiliaryServices};
use creel_net::tls::ServerConfig;
use creel_net::{Incoming, Listener, Server};
use serde::{Deserialize, Serialize};

pub use self::config::{Engine, NodeLocalConfig, ServiceConfig};
pub use self::connection::Traffic;
use self::job_files::Disks;
pub use self::mapreduce::Remover;
use self::mapreduce::{Dialect, MapReduceShuffle, OnPort};
use self::spark::SparkShuffle;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLocalStatus {
    pub spark: Traffic,
    pub spark_executors: usize,
    /// Times that an executor was told where to read its host's blocks by itself.
    #[serde(default)]
    pub spark_folder_lookups: u64,
    #[serde(default)]
    pub spark_removed_files: usize,
    pub mapreduce: Traffic,
    #[serde(default)]
    pub tez: Traffic,
}

pub type ServiceListener = (Listener, Option<Arc<ServerConfig>>);

/// The services under all their names. Dropping it closes their ports and connections.
pub struct NodeLocal {
    spark: Arc<SparkShuffle>,
    mapreduce: Arc<MapReduceShuffle>,
    tez: Arc<MapReduceShuffle>,
    services: AuxiliaryServices,
    ports: Vec<(Engine, u16)>,
    unserved: Vec<(Engine, Incoming)>,
    servers: Vec<Server>,
}

impl NodeLocal {
    /// Takes one listener for each of the services, with its TLS, but answers nobody before [`Self::serve`].
    pub fn open(
        config: NodeLocalConfig,
        listeners: Vec<ServiceListener>,
        state_folder: &Path,
        ledger: &Ledger,
        disk_pool: &DiskPool,
        remover: Remover,
        events: Events,
    ) -> io::Result<Self> {
        let disks = Arc::new(Disks::new(&config.local_folders, disk_pool));
        let spark = SparkShuffle::new(&config, disks.clone(), state_folder, ledger, events.clone());
        spark.registry.refuse_newer_records()?;
        let handler = |dialect| {
            Arc::new(MapReduceShuffle::new(dialect, &config, disks.clone(), ledger, events.clone()))
        };
        let accepts_unsigned_deletions = config.accepts_unsigned_deletions;
        let mut node_local = Self {
            spark: Arc::new(spark),
            mapreduce: handler(Dialect::MapReduce),
            tez: handler(Dialect::Tez { remover, accepts_unsigned_deletions }),
            services: AuxiliaryServices::new(),
            ports: Vec::new(),
            unserved: Vec::new(),
            servers: Vec::new(),
        };
        for (ServiceConfig { name, engine, .. }, (listener, tls)) in
            config.services.into_iter().zip(listeners)
        {
            let port = listener.local_addr()?.port();
            let service: Arc<dyn AuxiliaryService> = match engine {
                Engine::Spark => node_local.spark.clone(),
                Engine::MapReduce => Arc::new(OnPort(node_local.mapreduce.clone(), port)),
                Engine::Tez => Arc::new(OnPort(node_local.tez.clone(), port)),
            };
            node_local.services.insert(name, service);
            node_local.ports.push((engine, port));
            let incoming = listener.incoming()?.counting_buffers_in(&ledger.encryption_gauge());
            node_local.unserved.push((engine, incoming.with_tls(tls)));
        }
        Ok(node_local)
    }

    /// The first on which `engine` is served.
    pub fn port(&self, engine: Engine) -> Option<u16> {
        self.ports.iter().find(|(served, _)| *served == engine).map(|(_, port)| *port)
    }

    pub fn services(&self) -> AuxiliaryServices {
        self.services.clone()
    }

    /// To be called once the node has recovered its applications. Until then clients wait in the
    /// kernel's queue, where a refusal would make Spark run the stage again.
    pub fn serve(&mut self) {
        self.spark.registry.recover();
        for (engine, listener) in self.unserved.drain(..) {
            self.servers.push(match engine {
                Engine::Spark => connection::serve(listener, self.spark.clone()),
                Engine::MapReduce => connection::serve(listener, self.mapreduce.clone()),
                Engine::Tez => connection::serve(listener, self.tez.clone()),
            });
        }
    }

    pub fn status(&self) -> NodeLocalStatus {
        NodeLocalStatus {
            spark: *self.spark.traffic.lock(),
            spark_executors: self.spark.registry.executor_count(),
            spark_folder_lookups: self.spark.folder_lookups.load(Relaxed),
            spark_removed_files: self.spark.removed_files.load(Relaxed),
            mapreduce: *self.mapreduce.traffic.lock(),
            tez: *self.tez.traffic.lock(),
        }
    }
}
