//! The protocol in which a node registers with its ResourceManager and reports to it.

use prost::{Enumeration, Message};

use super::container_management::SignalContainer;
use super::tokens::MasterKey;
use super::{
    ApplicationIdProto, Container, ContainerIdProto, ContainerState, ContainerStatus, Empty,
    NodeId, Priority, Resource, Utilization,
};
use crate::hadoop::rpc::methods;

pub const PROTOCOL: &str = "org.apache.hadoop.yarn.server.api.ResourceTrackerPB";

methods! {
    PROTOCOL;
    "registerNodeManager": Register => RegisterReply,
    "nodeHeartbeat": Heartbeat => HeartbeatReply,
    "unRegisterNodeManager": Unregister => Empty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum NodeAction {
    Normal = 0,
    /// Register again.
    Resync = 1,
    /// Stop every container and exit.
    Shutdown = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct Register {
    #[prost(message, required, tag = 1)]
    pub node: NodeId,
    #[prost(int32, required, tag = 3)]
    pub http_port: i32,
    #[prost(message, required, tag = 4)]
    pub resource: Resource,
    #[prost(string, required, tag = 5)]
    pub version: String,
    #[prost(message, repeated, tag = 6)]
    pub containers: Vec<ContainerReport>,
    #[prost(message, repeated, tag = 7)]
    pub running_applications: Vec<ApplicationIdProto>,
    #[prost(message, optional, tag = 8)]
    pub labels: Option<NodeLabels>,
    #[prost(message, optional, tag = 9)]
    pub physical_resource: Option<Resource>,
    #[prost(message, optional, tag = 11)]
    pub attributes: Option<NodeAttributes>,
    #[prost(message, optional, tag = 12)]
    pub status: Option<NodeStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisterReply {
    #[prost(message, optional, tag = 1)]
    pub container_token_key: Option<MasterKey>,
    #[prost(message, optional, tag = 2)]
    pub node_token_key: Option<MasterKey>,
    #[prost(enumeration = "NodeAction", required, tag = 3)]
    pub action: i32,
    #[prost(int64, required, tag = 4)]
    pub resource_manager_id: i64,
    #[prost(string, required, tag = 5)]
    pub diagnostics: String,
    #[prost(string, required, tag = 6)]
    pub version: String,
    #[prost(bool, required, tag = 7)]
    pub labels_accepted: bool,
    /// A size that overrides the node's own.
    #[prost(message, optional, tag = 8)]
    pub resource: Option<Resource>,
}

/// All that a restarted ResourceManager needs to take a container back.
#[derive(Clone, PartialEq, Message)]
pub struct ContainerReport {
    #[prost(message, required, tag = 1)]
    pub id: ContainerIdProto,
    #[prost(enumeration = "ContainerState", required, tag = 2)]
    pub state: i32,
    #[prost(message, required, tag = 3)]
    pub resource: Resource,
    #[prost(message, required, tag = 4)]
    pub priority: Priority,
    #[prost(string, required, tag = 5)]
    pub diagnostics: String,
    #[prost(int32, required, tag = 6)]
    pub exit_status: i32,
    #[prost(int64, required, tag = 7)]
    pub created_ms: i64,
    #[prost(string, required, tag = 8)]
    pub node_label: String,
    #[prost(int32, required, tag = 9)]
    pub version: i32,
    #[prost(int64, required, tag = 11, default = "-1")]
    pub request_id: i64,
    #[prost(string, repeated, tag = 12)]
    pub tags: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct NodeLabels {
    #[prost(message, repeated, tag = 1)]
    pub labels: Vec<NodeLabel>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct NodeLabel {
    #[prost(string, required, tag = 1)]
    pub name: String,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct NodeAttributes {
    #[prost(message, repeated, tag = 1)]
    pub attributes: Vec<NodeAttribute>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct NodeAttribute {
    #[prost(message, required, tag = 1)]
    pub key: AttributeKey,
    /// There is only [`Self::STRING`], but a ResourceManager's pages fail if it is left out.
    #[prost(int32, required, tag = 2)]
    pub kind: i32,
    #[prost(string, required, tag = 3)]
    pub value: String,
}

impl NodeAttribute {
    pub const STRING: i32 = 1;
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct AttributeKey {
    #[prost(string, required, tag = 1)]
    pub prefix: String,
    #[prost(string, required, tag = 2)]
    pub name: String,
}

/// Where an application sends its timeline data.
#[derive(Clone, PartialEq, Message)]
pub struct Collector {
    #[prost(message, required, tag = 1)]
    pub application: ApplicationIdProto,
    #[prost(string, required, tag = 2)]
    pub address: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Heartbeat {
    #[prost(message, required, tag = 1)]
    pub status: NodeStatus,
    /// `ResourceTrackerService` dereferences both keys while it rolls its own.
    #[prost(message, required, tag = 2)]
    pub container_token_key: MasterKey,
    #[prost(message, required, tag = 3)]
    pub node_token_key: MasterKey,
    #[prost(message, optional, tag = 4)]
    pub labels: Option<NodeLabels>,
    #[prost(message, repeated, tag = 5)]
    pub log_reports: Vec<LogReport>,
    #[prost(message, repeated, tag = 6)]
    pub collectors: Vec<Collector>,
    #[prost(message, optional, tag = 7)]
    pub attributes: Option<NodeAttributes>,
    /// The reply has no renewed tokens while this equals the ResourceManager's number.
    #[prost(int64, required, tag = 8)]
    pub token_sequence: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeStatus {
    #[prost(message, required, tag = 1)]
    pub node: NodeId,
    /// Zero after a registration, and then the id of the last reply.
    #[prost(int32, required, tag = 2)]
    pub response_id: i32,
    #[prost(message, repeated, tag = 3)]
    pub containers: Vec<ContainerStatus>,
    #[prost(message, required, tag = 4)]
    pub health: NodeHealth,
    /// Finished applications whose tokens must not be cancelled yet.
    #[prost(message, repeated, tag = 5)]
    pub keep_alive: Vec<ApplicationIdProto>,
    #[prost(message, optional, tag = 6)]
    pub containers_utilization: Option<Utilization>,
    #[prost(message, optional, tag = 7)]
    pub node_utilization: Option<Utilization>,
    #[prost(message, repeated, tag = 8)]
    pub grown_containers: Vec<Container>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeHealth {
    #[prost(bool, required, tag = 1)]
    pub healthy: bool,
    #[prost(string, required, tag = 2)]
    pub report: String,
    #[prost(int64, required, tag = 3)]
    pub checked_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum LogUpload {
    Succeeded = 4,
    Failed = 5,
    /// The only state whose diagnostics the ResourceManager shows as a failure.
    RunningWithFailure = 7,
}

/// How the upload of an application's logs from this node stands.
#[derive(Clone, PartialEq, Message)]
pub struct LogReport {
    #[prost(message, required, tag = 1)]
    pub application: ApplicationIdProto,
    #[prost(enumeration = "LogUpload", required, tag = 2)]
    pub outcome: i32,
    #[prost(string, required, tag = 3)]
    pub diagnostics: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct HeartbeatReply {
    #[prost(int32, required, tag = 1)]
    pub response_id: i32,
    #[prost(message, optional, tag = 2)]
    pub container_token_key: Option<MasterKey>,
    #[prost(message, optional, tag = 3)]
    pub node_token_key: Option<MasterKey>,
    #[prost(enumeration = "NodeAction", required, tag = 4)]
    pub action: i32,
    #[prost(message, repeated, tag = 5)]
    pub containers_to_stop: Vec<ContainerIdProto>,
    #[prost(message, repeated, tag = 6)]
    pub finished_applications: Vec<ApplicationIdProto>,
    #[prost(int64, required, tag = 7)]
    pub interval_ms: i64,
    #[prost(string, required, tag = 8)]
    pub diagnostics: String,
    /// Finished containers that their application masters have heard of.
    #[prost(message, repeated, tag = 9)]
    pub containers_to_forget: Vec<ContainerIdProto>,
    /// For every application of the cluster that has any. An empty list means no change.
    #[prost(message, repeated, tag = 10)]
    pub system_credentials: Vec<SystemCredentials>,
    #[prost(bool, required, tag = 11)]
    pub labels_accepted: bool,
    #[prost(message, repeated, tag = 13)]
    pub signals: Vec<SignalContainer>,
    #[prost(message, optional, tag = 14)]
    pub resource: Option<Resource>,
    #[prost(message, repeated, tag = 17)]
    pub containers_to_update: Vec<Container>,
    #[prost(int64, required, tag = 19)]
    pub token_sequence: i64,
}

/// The tokens that the ResourceManager has fetched in place of an application's own.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct SystemCredentials {
    #[prost(message, required, tag = 1)]
    pub application: ApplicationIdProto,
    #[prost(bytes = "vec", required, tag = 2)]
    pub credentials: Vec<u8>,
}

/// Leaves the tokens out, so that they reach no log.
impl std::fmt::Debug for SystemCredentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "credentials for {:?}", self.application)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Unregister {
    #[prost(message, required, tag = 1)]
    pub node: NodeId,
}
