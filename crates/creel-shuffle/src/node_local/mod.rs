//! The shuffle services that serve a job's own files from this node's disks: Spark's external
//! shuffle service and MapReduce's `ShuffleHandler`.

mod accept;
mod config;
mod connection;
mod job_files;
mod mapreduce;
mod spark;
#[cfg(test)]
mod tests;
mod transfer;

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use creel_machine::disk_threads::DiskPool;
use creel_machine::ledger::Ledger;
use creel_model::auxiliary::{AuxiliaryService, AuxiliaryServices};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

pub use self::config::{Engine, NodeLocalConfig, ServiceConfig};
pub use self::connection::Traffic;
use self::job_files::Disks;
use self::mapreduce::{MapReduceShuffle, OnPort};
use self::spark::SparkShuffle;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLocalStatus {
    pub spark: Traffic,
    pub spark_executors: usize,
    pub mapreduce: Traffic,
}

/// The services under all their names. Dropping it closes their ports and connections.
pub struct NodeLocal {
    spark: Arc<SparkShuffle>,
    mapreduce: Arc<MapReduceShuffle>,
    services: AuxiliaryServices,
    owner_uid: Option<u32>,
    unserved: Vec<(Engine, TcpListener)>,
    acceptors: JoinSet<()>,
}

impl NodeLocal {
    /// Takes a port for each service from `listen`, but answers nobody before [`Self::serve`].
    pub fn open(
        config: NodeLocalConfig,
        mut listen: impl FnMut(&ServiceConfig) -> io::Result<TcpListener>,
        state_folder: &Path,
        ledger: &Ledger,
        disk_pool: &DiskPool,
    ) -> io::Result<Self> {
        let disks = Arc::new(Disks::new(&config.local_folders, disk_pool));
        let spark = Arc::new(SparkShuffle::new(&config, disks.clone(), state_folder, ledger));
        let mapreduce = Arc::new(MapReduceShuffle::new(&config, disks, ledger));
        let (mut services, mut unserved) = (AuxiliaryServices::new(), Vec::new());
        for service in &config.services {
            let listener = listen(service)?;
            let handler: Arc<dyn AuxiliaryService> = match service.engine {
                Engine::Spark => spark.clone(),
                Engine::MapReduce => {
                    Arc::new(OnPort(mapreduce.clone(), listener.local_addr()?.port()))
                }
            };
            services.insert(service.name.clone(), handler);
            unserved.push((service.engine, listener));
        }
        let (owner_uid, acceptors) = (config.owner_uid, JoinSet::new());
        Ok(Self { spark, mapreduce, services, owner_uid, unserved, acceptors })
    }

    pub fn services(&self) -> AuxiliaryServices {
        self.services.clone()
    }

    /// To be called once the node has recovered its applications. Until then clients wait in the
    /// kernel's queue, where a refusal would make Spark run the stage again.
    pub fn serve(&mut self) -> io::Result<()> {
        self.spark.recover();
        for (engine, listener) in self.unserved.drain(..) {
            listener.set_nonblocking(true)?;
            let (listener, owner) = (listener.try_into()?, self.owner_uid);
            match engine {
                Engine::Spark => {
                    self.acceptors.spawn(connection::accept(listener, owner, self.spark.clone()))
                }
                Engine::MapReduce => self.acceptors.spawn(connection::accept(
                    listener,
                    owner,
                    self.mapreduce.clone(),
                )),
            };
        }
        Ok(())
    }

    pub fn status(&self) -> NodeLocalStatus {
        NodeLocalStatus {
            spark: *self.spark.traffic.lock(),
            spark_executors: self.spark.registry.executor_count(),
            mapreduce: *self.mapreduce.traffic.lock(),
        }
    }
}
