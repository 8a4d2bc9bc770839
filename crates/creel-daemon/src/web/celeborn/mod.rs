//! Celeborn's REST API, for the scripts and tools that use it.

mod master;
mod worker;
mod writes;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::routing::get;
use axum::{Json, Router};
use creel_model::ByteSize;
use creel_wire::celeborn::control::{DiskInfo, Usage, WorkerAddress, WorkerState};
use serde_json::{Value, json};

use crate::Daemon;
use crate::node::Node;

/// A master's routes and a worker's have names in common. Under `creel up` the master answers.
pub fn routes(daemon: &Arc<Daemon>, node: Option<&Arc<Node>>) -> Router {
    let role = match node.filter(|node| node.shuffle.is_some()) {
        _ if daemon.master.is_some() => {
            master::routes().with_state(daemon.clone()).merge(writes::of_master(daemon))
        }
        Some(node) => {
            worker::routes().with_state(node.clone()).merge(writes::of_worker(daemon, node))
        }
        None => return Router::new(),
    };
    let settings = daemon.shuffle_settings.iter();
    let configs = settings.map(|(name, value)| json!({ "name": name, "value": value }));
    let conf = Json(json!({ "configs": Vec::from_iter(configs) }));
    role.route("/api/v1/conf", get(conf)).route("/ping", get("pong"))
}

fn identity(address: &WorkerAddress) -> Value {
    json!({
        "host": address.host,
        "rpcPort": address.rpc_port,
        "pushPort": address.push_port,
        "fetchPort": address.fetch_port,
        "replicatePort": address.replicate_port,
    })
}

/// What a worker and its master both know of it.
fn worker_data(
    address: &WorkerAddress,
    state: WorkerState,
    disks: &[DiskInfo],
    usage: &BTreeMap<String, Usage>,
) -> Value {
    let mut data = identity(address);
    data["workerState"] = format!("{state:?}").into();
    data["slotUsed"] = disks.iter().fold(0, |sum, it| it.active_slots.saturating_add(sum)).into();
    data["diskInfos"] = disks.iter().map(|disk| (&disk.mount_point, describe(disk))).collect();
    data["resourceConsumptions"] = consumptions(usage);
    data
}

/// Celeborn too gives a disk as text for people.
fn describe(disk: &DiskInfo) -> String {
    let usable = ByteSize(disk.usable_bytes.try_into().unwrap_or(0));
    format!(
        "{:?}, with {usable} usable and {} active slots; a flush takes {} ns and a fetch {} ns",
        disk.status(),
        disk.active_slots,
        disk.flush_nanos,
        disk.fetch_nanos
    )
}

fn consumptions(usage: &BTreeMap<String, Usage>) -> Value {
    let consumption = |usage: &Usage| {
        json!({
            "diskBytesWritten": usage.disk_bytes,
            "diskFileCount": usage.disk_files,
            "hdfsBytesWritten": 0,
            "hdfsFileCount": 0,
            "subResourceConsumptions": consumptions(&usage.applications),
        })
    };
    usage.iter().map(|(name, usage)| (name, consumption(usage))).collect()
}

/// An idle worker stays among the decommissioning until it is called back.
fn is_decommissioning(state: WorkerState) -> bool {
    use WorkerState::{Idle, InDecommission, InDecommissionThenIdle};
    matches!(state, InDecommission | InDecommissionThenIdle | Idle)
}
