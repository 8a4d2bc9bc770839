//! The records that YARN's protocols share.

use std::fmt;

use creel_model::{ApplicationId, AttemptId, ContainerId, Resources};
use prost::{Enumeration, Message};

use crate::hadoop::Token;

/// An argument or a reply without fields.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Empty {}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct ApplicationIdProto {
    #[prost(int32, required, tag = 1)]
    id: i32,
    #[prost(int64, required, tag = 2)]
    cluster_timestamp: i64,
}

impl From<ApplicationId> for ApplicationIdProto {
    fn from(ApplicationId { cluster_timestamp, id }: ApplicationId) -> Self {
        Self { id, cluster_timestamp }
    }
}

impl From<ApplicationIdProto> for ApplicationId {
    fn from(ApplicationIdProto { id, cluster_timestamp }: ApplicationIdProto) -> Self {
        Self { cluster_timestamp, id }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct AttemptIdProto {
    #[prost(message, required, tag = 1)]
    application: ApplicationIdProto,
    #[prost(int32, required, tag = 2)]
    attempt: i32,
}

impl From<AttemptId> for AttemptIdProto {
    fn from(id: AttemptId) -> Self {
        Self { application: id.application.into(), attempt: id.attempt }
    }
}

impl From<AttemptIdProto> for AttemptId {
    fn from(id: AttemptIdProto) -> Self {
        ApplicationId::from(id.application).attempt(id.attempt)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct ContainerIdProto {
    #[prost(message, required, tag = 2)]
    attempt: AttemptIdProto,
    #[prost(int64, required, tag = 3)]
    id: i64,
}

impl From<ContainerId> for ContainerIdProto {
    fn from(id: ContainerId) -> Self {
        Self { attempt: id.attempt.into(), id: id.id }
    }
}

impl From<ContainerIdProto> for ContainerId {
    fn from(id: ContainerIdProto) -> Self {
        AttemptId::from(id.attempt).container(id.id)
    }
}

/// A node's identity: the host and port of its container protocol.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Message)]
pub struct NodeId {
    #[prost(string, required, tag = 1)]
    pub host: String,
    #[prost(int32, required, tag = 2)]
    pub port: i32,
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Resource {
    #[prost(int64, required, tag = 1)]
    pub memory_mb: i64,
    #[prost(int32, required, tag = 2)]
    pub vcores: i32,
}

impl From<Resources> for Resource {
    fn from(size: Resources) -> Self {
        Self {
            memory_mb: size.memory_mb.try_into().unwrap_or(i64::MAX),
            vcores: size.vcores.try_into().unwrap_or(i32::MAX),
        }
    }
}

/// A negative amount counts as none.
impl From<Resource> for Resources {
    fn from(size: Resource) -> Self {
        Self::new(size.memory_mb.try_into().unwrap_or(0), size.vcores.try_into().unwrap_or(0))
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Utilization {
    #[prost(int32, required, tag = 1)]
    pub physical_memory_mb: i32,
    #[prost(int32, required, tag = 2)]
    pub virtual_memory_mb: i32,
    #[prost(float, required, tag = 3)]
    pub cores: f32,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Priority {
    #[prost(int32, required, tag = 1)]
    pub value: i32,
}

/// A grant of room on a node.
#[derive(Clone, PartialEq, Message)]
pub struct Container {
    #[prost(message, required, tag = 1)]
    pub id: ContainerIdProto,
    #[prost(message, required, tag = 2)]
    pub node: NodeId,
    #[prost(string, required, tag = 3)]
    pub node_http_address: String,
    #[prost(message, required, tag = 4)]
    pub resource: Resource,
    #[prost(message, required, tag = 5)]
    pub priority: Priority,
    #[prost(message, optional, tag = 6)]
    pub token: Option<Token>,
    #[prost(int64, required, tag = 8, default = "-1")]
    pub request_id: i64,
    #[prost(int32, required, tag = 9)]
    pub version: i32,
}

/// The ResourceManager takes any state but `Running` as finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum ContainerState {
    New = 1,
    Running = 2,
    Complete = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum ContainerSubState {
    Scheduled = 1,
    Running = 2,
    Completing = 4,
    Done = 5,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerStatus {
    #[prost(message, required, tag = 1)]
    pub id: ContainerIdProto,
    #[prost(enumeration = "ContainerState", required, tag = 2)]
    pub state: i32,
    #[prost(string, required, tag = 3)]
    pub diagnostics: String,
    #[prost(int32, required, tag = 4, default = "-1000")]
    pub exit_status: i32,
    #[prost(message, optional, tag = 5)]
    pub resource: Option<Resource>,
    #[prost(enumeration = "ContainerSubState", optional, tag = 8)]
    pub sub_state: Option<i32>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct TextEntry {
    #[prost(string, required, tag = 1)]
    pub key: String,
    #[prost(string, required, tag = 2)]
    pub value: String,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct BytesEntry {
    #[prost(string, required, tag = 1)]
    pub key: String,
    #[prost(bytes = "vec", required, tag = 2)]
    pub value: Vec<u8>,
}
