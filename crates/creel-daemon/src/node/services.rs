//! The engines' own shuffle services, which outlive the containers that they serve.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use creel_containers::Helper;
use creel_machine::disk_threads::DiskPool;
use creel_machine::ledger::Ledger;
use creel_model::auxiliary::AuxiliaryServices;
use creel_model::settings::keys::daemon as keys;
use creel_model::{Events, Settings};
use creel_shuffle::node_local::{NodeLocal, NodeLocalConfig, Remover, ServiceListener};

use super::ShuffleRole;
use crate::listeners::{Listeners, interface};
use crate::ssl::ServiceTls;

/// Read threads for each disk that the shuffle worker does not use. Threads start on demand.
const THREADS_PER_DISK: usize = 8;
/// For a node without the shuffle role. A sixteenth of it holds the small blocks of many readers.
const OWN_LEDGER_BYTES: usize = 64 << 20;

/// Where a node's auxiliary services come from.
pub enum Services {
    Own(NodeLocalConfig),
    /// The services of another node. Spark expects the same port on every node, so the nodes of one
    /// machine must share them.
    Borrowed(AuxiliaryServices),
}

impl Services {
    /// Each service's TLS, for [`Self::bind`].
    pub(super) fn read_tls(&self, settings: &Settings) -> Result<Vec<Option<ServiceTls>>> {
        let Self::Own(config) = self else { return Ok(Vec::new()) };
        config.services.iter().map(|service| ServiceTls::read(settings, service)).collect()
    }

    /// The listeners for [`Self::open`].
    pub(super) fn bind(
        &self,
        settings: &Settings,
        tls: Vec<Option<ServiceTls>>,
        listeners: &mut Listeners,
    ) -> Result<Vec<ServiceListener>> {
        let mut ports = Vec::new();
        if let Self::Own(config) = self {
            let host = interface(settings, &settings.get(&keys::ADDRESS)?.host)?;
            for (service, tls) in config.services.iter().zip(tls) {
                let key = format!("creel.aux-services.{}.port", service.name);
                let tls = tls.map(|tls| tls.config);
                ports.push((listeners.bind(&key, (host.clone(), service.port))?, tls));
            }
        }
        Ok(ports)
    }

    /// What containers may ask for, and the services themselves if they are this node's.
    pub(super) fn open(
        self,
        ports: Vec<ServiceListener>,
        dir: &Path,
        shuffle: Option<&ShuffleRole>,
        helper: Helper,
        events: Events,
    ) -> Result<(AuxiliaryServices, Option<NodeLocal>)> {
        let config = match self {
            Self::Own(config) => config,
            Self::Borrowed(services) => return Ok((services, None)),
        };
        let disks = DiskPool::new(THREADS_PER_DISK);
        shuffle.inspect(|role| role.worker.share_read_threads(&disks));
        let ledger =
            shuffle.map_or_else(|| Ledger::new(OWN_LEDGER_BYTES), |role| role.ledger.clone());
        let remover: Remover = Arc::new(move |tree| Box::pin(helper.remove(tree)));
        let own = NodeLocal::open(config, ports, dir, &ledger, &disks, remover, events)?;
        Ok((own.services(), Some(own)))
    }
}
