//! What workers and applications ask of the master.
//!
//! Masters in HA need each `request_id` to read `<UUID>#<number>`, and to stay the same across retries.

use std::collections::BTreeMap;

use prost::Message;

use super::cluster::about_worker;
use super::{
    ControlError, DiskInfo, PackedLocations, Status, Usage, UserIdentifier, WorkerAddress,
    WorkerEvent, WorkerInfo, WorkerStatus,
};

super::numbered! {
    Acknowledgement = 40,
    RegisterWorker = 1 => RegisterWorkerResponse,
    RegisterWorkerResponse = 26,
    WorkerHeartbeat = 2 => WorkerHeartbeatResponse,
    WorkerHeartbeatResponse = 3,
    ReportShutdown = 25 => Acknowledgement,
    ReportDecommission = 82 => Acknowledgement,
    WorkerLost = 43 => WorkerLostResponse,
    WorkerLostResponse = 44,
    RegisterApplicationInfo = 96 => Acknowledgement,
    ApplicationHeartbeat = 20 => ApplicationHeartbeatResponse,
    ApplicationHeartbeatResponse = 49,
    ApplicationLost = 18 => ApplicationLostResponse,
    ApplicationLostResponse = 19,
    RequestSlots = 6 => RequestSlotsResponse,
    RequestSlotsResponse = 9,
    UnregisterShuffle = 16 => UnregisterShuffleResponse,
    UnregisterShuffleResponse = 17,
    UnregisterShuffles = 87 => UnregisterShufflesResponse,
    UnregisterShufflesResponse = 88,
    ReviseLostShuffles = 89 => ReviseLostShufflesResponse,
    ReviseLostShufflesResponse = 90,
    CheckQuota = 23 => CheckQuotaResponse,
    CheckQuotaResponse = 24,
    CheckWorkersAvailable = 53 => CheckWorkersAvailableResponse,
    CheckWorkersAvailableResponse = 54,
}

#[derive(Clone, PartialEq, Message)]
pub struct Acknowledgement {}

about_worker! {
    RegisterWorker {
        #[prost(message, repeated, tag = "6")]
        pub disks: Vec<DiskInfo>,
        #[prost(btree_map = "string, message", tag = "8")]
        pub usage: BTreeMap<String, Usage>,
        #[prost(string, tag = "9")]
        pub request_id: String,
        #[prost(int32, tag = "10")]
        pub internal_port: i32,
        #[prost(string, tag = "11")]
        pub rack: String,
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisterWorkerResponse {
    #[prost(bool, tag = "1")]
    pub success: bool,
    #[prost(string, tag = "2")]
    pub message: String,
}

about_worker! {
    WorkerHeartbeat {
        #[prost(message, repeated, tag = "6")]
        pub disks: Vec<DiskInfo>,
        #[prost(string, repeated, tag = "7")]
        pub shuffle_keys: Vec<String>,
        #[prost(string, tag = "8")]
        pub request_id: String,
        #[prost(btree_map = "string, message", tag = "9")]
        pub usage: BTreeMap<String, Usage>,
        #[prost(bool, tag = "11")]
        pub high_workload: bool,
        #[prost(message, required, tag = "12")]
        pub status: WorkerStatus,
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct WorkerHeartbeatResponse {
    /// The worker deletes these shuffles.
    #[prost(string, repeated, tag = "1")]
    pub expired_shuffle_keys: Vec<String>,
    /// If false, the worker registers again.
    #[prost(bool, tag = "2")]
    pub registered: bool,
    #[prost(enumeration = "WorkerEvent", tag = "3")]
    pub event: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReportShutdown {
    #[prost(message, repeated, tag = "1")]
    pub workers: Vec<WorkerInfo>,
    #[prost(string, tag = "2")]
    pub request_id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReportDecommission {
    #[prost(message, repeated, tag = "1")]
    pub workers: Vec<WorkerInfo>,
    #[prost(string, tag = "2")]
    pub request_id: String,
}

about_worker! {
    WorkerLost {
        #[prost(string, tag = "6")]
        pub request_id: String,
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct WorkerLostResponse {
    #[prost(bool, tag = "1")]
    pub success: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegisterApplicationInfo {
    #[prost(string, tag = "1")]
    pub application_id: String,
    /// Some of the application's settings.
    #[prost(btree_map = "string, string", tag = "3")]
    pub extra_info: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplicationHeartbeat {
    #[prost(string, tag = "1")]
    pub application_id: String,
    /// The bytes and the number of the large files committed since the last heartbeat.
    #[prost(int64, tag = "2")]
    pub total_written: i64,
    #[prost(int64, tag = "3")]
    pub file_count: i64,
    #[prost(message, repeated, tag = "5")]
    pub workers_to_check: Vec<WorkerInfo>,
    #[prost(bool, tag = "6")]
    pub wants_response: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplicationHeartbeatResponse {
    #[prost(enumeration = "Status", tag = "1")]
    pub status: i32,
    #[prost(message, repeated, tag = "2")]
    pub excluded_workers: Vec<WorkerInfo>,
    /// The application takes what it stored on these for lost.
    #[prost(message, repeated, tag = "3")]
    pub unknown_workers: Vec<WorkerInfo>,
    /// The application commits what it is writing on these, and moves on to others.
    #[prost(message, repeated, tag = "4")]
    pub stopping_workers: Vec<WorkerInfo>,
    #[prost(int32, repeated, tag = "5")]
    pub registered_shuffles: Vec<i32>,
    #[prost(message, required, tag = "6")]
    pub quota: CheckQuotaResponse,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplicationLost {
    #[prost(string, tag = "1")]
    pub application_id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplicationLostResponse {
    #[prost(enumeration = "Status", tag = "1")]
    pub status: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct RequestSlots {
    #[prost(string, tag = "1")]
    pub application_id: String,
    #[prost(int32, tag = "2")]
    pub shuffle_id: i32,
    #[prost(int32, repeated, tag = "3")]
    pub partitions: Vec<i32>,
    /// Where the application's driver runs.
    #[prost(string, tag = "4")]
    pub host: String,
    #[prost(bool, tag = "5")]
    pub replicate: bool,
    #[prost(string, tag = "6")]
    pub request_id: String,
    #[prost(message, required, tag = "8")]
    pub user: UserIdentifier,
    #[prost(bool, tag = "9")]
    pub rack_aware: bool,
    #[prost(int32, tag = "10")]
    pub max_workers: i32,
    #[prost(int32, tag = "11")]
    pub storage_mask: i32,
    #[prost(message, repeated, tag = "12")]
    pub excluded_workers: Vec<WorkerInfo>,
    /// Whether the client reads packed locations, as all do from 0.5.0 on.
    #[prost(bool, tag = "13")]
    pub packed: bool,
    /// A comma list of tags, all of which a worker must have.
    #[prost(string, tag = "14")]
    pub tags: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RequestSlotsResponse {
    #[prost(enumeration = "Status", tag = "1")]
    pub status: i32,
    /// By the text of each worker's address.
    #[prost(btree_map = "string, message", tag = "3")]
    pub workers: BTreeMap<String, WorkerSlots>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WorkerSlots {
    #[prost(message, required, tag = "1")]
    pub locations: PackedLocations,
    #[prost(string, tag = "2")]
    pub rack: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct UnregisterShuffle {
    #[prost(string, tag = "1")]
    pub application_id: String,
    #[prost(int32, tag = "2")]
    pub shuffle_id: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct UnregisterShuffleResponse {
    #[prost(enumeration = "Status", tag = "1")]
    pub status: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct UnregisterShuffles {
    #[prost(string, tag = "1")]
    pub application_id: String,
    #[prost(int32, repeated, tag = "3")]
    pub shuffle_ids: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UnregisterShufflesResponse {
    #[prost(enumeration = "Status", tag = "1")]
    pub status: i32,
    #[prost(int32, repeated, tag = "2")]
    pub shuffle_ids: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReviseLostShuffles {
    #[prost(string, tag = "1")]
    pub application_id: String,
    #[prost(int32, repeated, tag = "2")]
    pub shuffle_ids: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReviseLostShufflesResponse {
    #[prost(bool, tag = "1")]
    pub success: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct CheckQuota {
    #[prost(message, required, tag = "1")]
    pub user: UserIdentifier,
}

#[derive(Clone, PartialEq, Message)]
pub struct CheckQuotaResponse {
    #[prost(bool, tag = "1")]
    pub available: bool,
    #[prost(string, tag = "2")]
    pub reason: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CheckWorkersAvailable {}

#[derive(Clone, PartialEq, Message)]
pub struct CheckWorkersAvailableResponse {
    #[prost(bool, tag = "1")]
    pub available: bool,
}
