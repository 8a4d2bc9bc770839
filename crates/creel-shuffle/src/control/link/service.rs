//! What the control plane needs of a worker's storage.

use std::collections::BTreeMap;
use std::sync::Arc;

use creel_net::{Identity, Quota};
use creel_wire::celeborn::control::{
    CommitFiles, CommitFilesResponse, Destroy, DestroyResponse, DiskInfo, Numbered,
    PartitionLocation, ReserveSlots, ReserveSlotsResponse, Usage,
};
use creel_wire::celeborn::data::{RpcBody, ShuffleKey};

use crate::control::{ControlRefusal, Endpoint, Rights};

/// The caller's right to the application is checked before any of these, and their futures are never cancelled.
pub trait WorkerService: Send + Sync + 'static {
    fn reserve(
        &self,
        request: ReserveSlots,
        locations: Vec<PartitionLocation>,
    ) -> impl Future<Output = ReserveSlotsResponse> + Send;

    fn commit(&self, request: CommitFiles) -> impl Future<Output = CommitFilesResponse> + Send;

    fn destroy(&self, request: Destroy) -> impl Future<Output = DestroyResponse> + Send;

    /// Called every second, so it must be cheap and touch no disk.
    fn report(&self) -> WorkerReport;

    /// The master has answered a heartbeat, so this worker is not cut off.
    fn note_contact(&self) {}

    /// The master no longer knows these shuffles. This must not block.
    fn expire(&self, shuffle_keys: Vec<String>);

    /// While draining, reservations are refused and pushes are sent elsewhere by hard splits.
    fn set_draining(&self, draining: bool);
}

#[derive(Clone, Debug, Default)]
pub struct WorkerReport {
    pub disks: Vec<DiskInfo>,
    pub shuffle_keys: Vec<String>,
    /// By the text of each `UserIdentifier`.
    pub usage: BTreeMap<String, Usage>,
    pub high_workload: bool,
    /// How many locations are reserved and not yet committed.
    pub open_locations: usize,
}

pub(super) struct WorkerEndpoint<S>(pub Arc<S>);

impl<S: WorkerService> Endpoint for WorkerEndpoint<S> {
    const CONNECTIONS: Quota = Quota::ShuffleControl;

    async fn answer(&self, caller: Identity, body: RpcBody) -> Result<RpcBody, ControlRefusal> {
        match body.message_type {
            ReserveSlots::TYPE => {
                let mut request = ReserveSlots::from_body(body)?;
                caller.must_be(&request.application_id)?;
                let locations = request.locations()?;
                request.packed_locations = None;
                Ok(self.0.reserve(request, locations).await.to_body())
            }
            CommitFiles::TYPE => {
                let request = CommitFiles::from_body(body)?;
                caller.must_be(&request.application_id)?;
                Ok(self.0.commit(request).await.to_body())
            }
            Destroy::TYPE => {
                let request = Destroy::from_body(body)?;
                caller.must_be(request.shuffle_key.parse::<ShuffleKey>()?.application())?;
                Ok(self.0.destroy(request).await.to_body())
            }
            other => Err(ControlRefusal::Unsupported(other)),
        }
    }
}
