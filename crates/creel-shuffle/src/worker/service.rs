//! Answers the control plane: reservations, commits, and reports for the master.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use creel_machine::disk_health::Condition;
use creel_wire::celeborn::control::{
    CommitFiles, CommitFilesResponse, Destroy, DestroyResponse, DiskInfo, DiskStatus,
    PartitionLocation, PartitionType, ReserveSlots, ReserveSlotsResponse, SplitMode, Status,
    StorageInfo, Usage,
};
use creel_wire::celeborn::data::{Mode, ShuffleKey};

use super::WorkerContext;
use super::store::{Disk, Outcome, ReserveError, ShuffleOptions, Slot};
use crate::control::{WorkerReport, WorkerService};

const DEFAULT_PUSH_TIMEOUT: Duration = Duration::from_secs(120);

impl WorkerContext {
    /// A shortage of memory is no overload, since that is how a busy worker paces its clients.
    pub(super) fn is_overloaded(&self) -> bool {
        self.connections.in_use() >= self.busy_connections
    }

    async fn try_reserve(
        &self,
        request: ReserveSlots,
        locations: Vec<PartitionLocation>,
    ) -> Result<(), ReserveError> {
        if self.draining.load(Relaxed) {
            return Err(ReserveError::Draining);
        }
        // Celeborn's own master gives slots to any client.
        self.admission.check(&request.application_id)?;
        if request.segments_visible || request.partition_type == PartitionType::MapGroup as i32 {
            return Err(ReserveError::HybridShuffle);
        }
        let key = ShuffleKey::new(&request.application_id, request.shuffle_id)?;
        let positive = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
        let options = ShuffleOptions {
            user: request.user.to_string(),
            split_threshold_bytes: positive(request.split_threshold).unwrap_or(u64::MAX),
            hard_splits: request.split_mode == SplitMode::Hard as i32,
            map_partitions: request.partition_type == PartitionType::Map as i32,
            splits_between_regions: request.split_enabled,
            lists_maps: request.range_read_filter,
            push_timeout: positive(request.push_timeout_ms)
                .map_or(DEFAULT_PUSH_TIMEOUT, Duration::from_millis),
        };
        self.store.reserve(key, options, locations).await
    }

    fn add_outcome(&self, response: &mut CommitFilesResponse, slot: Slot, outcome: Outcome) {
        let (committed, failed, storage) = match slot.mode() {
            Mode::Primary => (
                &mut response.committed_primary_ids,
                &mut response.failed_primary_ids,
                &mut response.primary_storage,
            ),
            Mode::Replica => (
                &mut response.committed_replica_ids,
                &mut response.failed_replica_ids,
                &mut response.replica_storage,
            ),
        };
        let id = slot.id().to_string();
        let (location, saved) = match outcome {
            Outcome::Empty => return,
            Outcome::Failed => return failed.push(id),
            Outcome::Stored(location, saved) => (location, saved),
        };
        let mut size = 0;
        let chunk_ends = saved.chunks.iter().map(|chunk| {
            size += chunk.data_bytes;
            signed(size)
        });
        let chunk_offsets = std::iter::once(0).chain(chunk_ends).collect();
        let storage_type = location.disk().config.storage_type.into();
        let file_size = signed(size);
        let info = StorageInfo { storage_type, final_result: true, file_size, chunk_offsets };
        storage.insert(id.clone(), info);
        response.map_id_bitmaps.extend(saved.maps.map(|maps| (id.clone(), maps)));
        committed.push(id);
        if size >= self.store.settings.counted_file_bytes {
            response.total_written += file_size;
            response.file_count += 1;
        }
    }
}

impl WorkerService for WorkerContext {
    async fn reserve(
        &self,
        request: ReserveSlots,
        locations: Vec<PartitionLocation>,
    ) -> ReserveSlotsResponse {
        let Err(error) = self.try_reserve(request, locations).await else {
            return ReserveSlotsResponse { status: Status::Success.into(), reason: String::new() };
        };
        let status = match error {
            ReserveError::Draining => Status::WorkerShutdown,
            ReserveError::NoDisk(_) => Status::NoAvailableWorkingDir,
            _ => Status::ReserveSlotsFailed,
        };
        ReserveSlotsResponse { status: status.into(), reason: error.to_string() }
    }

    async fn commit(&self, request: CommitFiles) -> CommitFilesResponse {
        let key = ShuffleKey::new(&request.application_id, request.shuffle_id);
        let Some(shuffle) = key.ok().and_then(|key| self.store.shuffle(&key)) else {
            return CommitFilesResponse {
                status: Status::ShuffleUnregistered.into(),
                failed_primary_ids: request.primary_ids,
                failed_replica_ids: request.replica_ids,
                ..CommitFilesResponse::default()
            };
        };
        shuffle.note_ended_maps(&request.map_attempts);
        let (slots, [failed_primary_ids, failed_replica_ids]) =
            parse_ids([request.primary_ids, request.replica_ids]);
        let mut response = CommitFilesResponse {
            failed_primary_ids,
            failed_replica_ids,
            ..CommitFilesResponse::default()
        };
        for (slot, outcome) in slots.iter().zip(self.store.commit(&shuffle, &slots).await) {
            self.add_outcome(&mut response, *slot, outcome);
        }
        response.status =
            status_of([&response.failed_primary_ids, &response.failed_replica_ids]).into();
        response
    }

    async fn destroy(&self, request: Destroy) -> DestroyResponse {
        let Some(shuffle) =
            request.shuffle_key.parse().ok().and_then(|key| self.store.shuffle(&key))
        else {
            return DestroyResponse {
                status: Status::ShuffleUnregistered.into(),
                failed_primary_ids: request.primary_ids,
                failed_replica_ids: request.replica_ids,
            };
        };
        let (slots, mut failed) = parse_ids([request.primary_ids, request.replica_ids]);
        for unknown in self.store.destroy(&shuffle, &slots).await {
            failed[unknown.mode() as usize].push(unknown.id().to_string());
        }
        let status = status_of(failed.each_ref()).into();
        let [failed_primary_ids, failed_replica_ids] = failed;
        DestroyResponse { status, failed_primary_ids, failed_replica_ids }
    }

    fn report(&self) -> WorkerReport {
        let disks = &self.store.disks;
        let mut report = WorkerReport {
            disks: disks.iter().map(|disk| describe(disk)).collect(),
            high_workload: self.is_overloaded(),
            open_locations: disks.iter().map(|disk| disk.open_locations.load(Relaxed)).sum(),
            ..WorkerReport::default()
        };
        for shuffle in self.store.shuffles() {
            let (bytes, files) = shuffle.size();
            let add_to = |usage: &mut Usage| {
                usage.disk_bytes += signed(bytes);
                usage.disk_files += signed(files as u64);
            };
            let user = report.usage.entry(shuffle.identity.options.user.clone()).or_default();
            add_to(user);
            add_to(user.applications.entry(shuffle.application().to_owned()).or_default());
            report.shuffle_keys.push(shuffle.identity.key.to_string());
        }
        report
    }

    fn note_contact(&self) {
        self.store.peers.note_contact_with_master();
    }

    fn expire(&self, shuffle_keys: Vec<String>) {
        if !shuffle_keys.is_empty() {
            shuffle_keys.iter().flat_map(|key| key.parse()).for_each(|key| self.store.expire(&key));
            self.streams.forget_expired();
        }
    }

    fn set_draining(&self, draining: bool) {
        self.draining.store(draining, Relaxed);
    }
}

/// Takes the primaries' and the replicas' ids, and gives back those of each that are no ids at all.
fn parse_ids(mut ids: [Vec<String>; 2]) -> (Vec<Slot>, [Vec<String>; 2]) {
    let mut slots = Vec::new();
    for (ids, mode) in ids.iter_mut().zip([Mode::Primary, Mode::Replica]) {
        ids.retain(|id| id.parse().map(|id| slots.push(Slot::new(id, mode))).is_err());
    }
    (slots, ids)
}

fn status_of(failed: [&Vec<String>; 2]) -> Status {
    if failed.iter().all(|ids| ids.is_empty()) { Status::Success } else { Status::PartialSuccess }
}

fn describe(disk: &Disk) -> DiskInfo {
    let status = disk.status();
    DiskInfo {
        mount_point: status.path.clone(),
        usable_bytes: signed(status.usable_bytes),
        total_bytes: signed(status.total_bytes),
        flush_nanos: signed(status.flush_nanos.saturating_add(status.queueing_nanos())),
        fetch_nanos: signed(status.fetch_nanos.saturating_add(status.queueing_nanos())),
        queueing_nanos: signed(status.queueing_nanos()),
        active_slots: signed(status.open_partitions as u64),
        storage_type: disk.config.storage_type.into(),
        status: i32::from(match status.condition {
            Condition::Healthy => DiskStatus::Healthy,
            Condition::Full => DiskStatus::HighUsage,
            Condition::Broken => DiskStatus::ReadOrWriteFailure,
            Condition::Hung => DiskStatus::IoHang,
        }),
    }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
