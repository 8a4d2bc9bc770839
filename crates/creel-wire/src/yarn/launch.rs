//! What an application asks a node to run.

use prost::{Enumeration, Message};

use super::{BytesEntry, TextEntry};

#[derive(Clone, PartialEq, Message)]
pub struct LaunchContext {
    #[prost(message, repeated, tag = 1)]
    pub resources: Vec<LinkedResource>,
    /// Encoded [`crate::hadoop::Credentials`].
    #[prost(bytes = "vec", optional, tag = 2)]
    pub credentials: Option<Vec<u8>>,
    #[prost(message, repeated, tag = 3)]
    pub service_data: Vec<BytesEntry>,
    #[prost(message, repeated, tag = 4)]
    pub environment: Vec<TextEntry>,
    #[prost(string, repeated, tag = 5)]
    pub commands: Vec<String>,
    #[prost(message, repeated, tag = 6)]
    pub acls: Vec<ApplicationAcl>,
    #[prost(message, optional, tag = 7)]
    pub retry: Option<RetryContext>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum RetryOn {
    Never = 0,
    AllErrors = 1,
    ListedExitCodes = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct RetryContext {
    #[prost(enumeration = "RetryOn", required, tag = 1)]
    pub policy: i32,
    #[prost(int32, repeated, packed = "false", tag = 2)]
    pub exit_codes: Vec<i32>,
    /// -1 is without end.
    #[prost(int32, required, tag = 3)]
    pub max_retries: i32,
    #[prost(int32, required, tag = 4)]
    pub interval_ms: i32,
    #[prost(int64, required, tag = 5)]
    pub window_ms: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct LinkedResource {
    #[prost(string, required, tag = 1)]
    pub link: String,
    #[prost(message, required, tag = 2)]
    pub resource: LocalResource,
}

#[derive(Clone, PartialEq, Message)]
pub struct LocalResource {
    #[prost(message, optional, tag = 1)]
    pub url: Option<Url>,
    #[prost(int64, required, tag = 2)]
    pub size: i64,
    #[prost(int64, required, tag = 3)]
    pub timestamp_ms: i64,
    #[prost(enumeration = "ResourceType", optional, tag = 4)]
    pub kind: Option<i32>,
    #[prost(enumeration = "Visibility", optional, tag = 5)]
    pub visibility: Option<i32>,
    #[prost(string, optional, tag = 6)]
    pub pattern: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Url {
    #[prost(string, optional, tag = 1)]
    pub scheme: Option<String>,
    #[prost(string, optional, tag = 2)]
    pub host: Option<String>,
    /// Below 1 if the URL has no port.
    #[prost(int32, required, tag = 3)]
    pub port: i32,
    /// Not percent-encoded.
    #[prost(string, required, tag = 4)]
    pub path: String,
    /// Azure's stores name their container here.
    #[prost(string, optional, tag = 5)]
    pub user_info: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum ResourceType {
    Archive = 1,
    File = 2,
    Pattern = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Visibility {
    Public = 1,
    Private = 2,
    Application = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum AccessType {
    View = 1,
    Modify = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplicationAcl {
    #[prost(enumeration = "AccessType", required, tag = 1)]
    pub access: i32,
    #[prost(string, required, tag = 2, default = " ")]
    pub acl: String,
}

/// Which of an application's logs are uploaded.
#[derive(Clone, PartialEq, Message)]
pub struct LogAggregationContext {
    #[prost(string, optional, tag = 1)]
    pub include_pattern: Option<String>,
    #[prost(string, optional, tag = 2)]
    pub exclude_pattern: Option<String>,
    #[prost(string, optional, tag = 3)]
    pub rolled_include_pattern: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub rolled_exclude_pattern: Option<String>,
    #[prost(string, optional, tag = 5)]
    pub policy_class: Option<String>,
    #[prost(string, optional, tag = 6)]
    pub policy_parameters: Option<String>,
}
