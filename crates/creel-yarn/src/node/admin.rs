//! Resizes nodes through the ResourceManager's administration protocol.

use std::time::Duration;

use creel_model::{Resources, SettingError, Settings};
use creel_wire::yarn::NodeId;
use creel_wire::yarn::admin::{NodeSize, ResizeNodes};

use super::config::{admin_addresses, hadoop_user};
use crate::rpc::{Failover, RpcError};

const CALL_TIME: Duration = Duration::from_secs(30);

pub struct AdminClient(Failover);

impl AdminClient {
    pub fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        Ok(Self(Failover::new(&admin_addresses(settings)?, &hadoop_user(settings), CALL_TIME)))
    }

    /// Running containers go on, even where they no longer fit.
    pub async fn resize(&mut self, sizes: &[(NodeId, Resources)]) -> Result<(), RpcError> {
        let nodes = sizes.iter().map(|(node, size)| NodeSize::new(node.clone(), *size)).collect();
        self.0.call(&ResizeNodes { nodes }).await.map(drop)
    }
}
