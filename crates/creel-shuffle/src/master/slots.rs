//! Turns a request for slots into partition locations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use creel_wire::celeborn::control::{
    PackedLocations, PartitionLocation, Place, RequestSlots, StorageMask, StorageType,
    WorkerAddress, WorkerSlots,
};
use creel_wire::celeborn::data::{LocationId, Mode};
use fastrand::Rng;

use super::placement::{Dealer, DiskShare};
use super::policy::{Load, Policy};
use super::rejection::Rejection;
use super::workers::Worker;

/// Keeps the reply, with both copies and their peers, under the 100 MB that a client reads.
const MAX_PARTITIONS: usize = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct SlotRules {
    pub policy: Policy,
    pub timing_half_life: Duration,
    pub max_workers: usize,
    pub min_workers: usize,
    pub spare_workers: usize,
}

pub(super) struct Offer {
    /// Includes spare workers without locations: a client revives only onto workers it was offered.
    pub workers: BTreeMap<String, WorkerSlots>,
    pub workers_used: usize,
    pub racks_ignored: bool,
}

/// Says why, if no cluster of creel's could meet `request`.
pub(super) fn check(request: &RequestSlots) -> Result<(), Rejection> {
    if request.partitions.len() > MAX_PARTITIONS {
        Err(Rejection::TooManyPartitions { limit: MAX_PARTITIONS, asked: request.partitions.len() })
    } else if request.partitions.iter().any(|partition| *partition < 0) {
        Err(Rejection::NegativePartition)
    } else if !StorageMask(request.storage_mask).allows_local() {
        Err(Rejection::RemoteStorage)
    } else {
        Ok(())
    }
}

/// A worker that may get slots.
pub(super) type Candidate<'a> = (&'a Arc<WorkerAddress>, &'a mut Worker);

/// A healthy disk, by its worker's position among the candidates and its own among that worker's disks.
#[derive(Clone, Copy)]
struct DiskIndex {
    worker: usize,
    disk: usize,
}

pub(super) struct Allocation<'a> {
    pub request: &'a RequestSlots,
    pub rules: SlotRules,
    pub partition_bytes: u64,
    pub rng: &'a mut Rng,
    pub now: Instant,
}

impl Allocation<'_> {
    /// `None` if there are fewer workers than copies.
    pub fn offer(mut self, mut candidates: Vec<Candidate<'_>>) -> Option<Offer> {
        let copies = if self.request.replicate { 2 } else { 1 };
        let wants_racks = self.request.replicate && self.request.rack_aware;
        self.rng.shuffle(&mut candidates);
        // However few workers the shuffle may use, two racks are among them.
        let other_rack =
            candidates.iter().position(|(_, worker)| worker.rack != candidates[0].1.rack);
        let other_rack = other_rack.filter(|_| wants_racks);
        let by_rack = other_rack.inspect(|other| candidates.swap(1, *other)).is_some();
        let asked = usize::try_from(self.request.max_workers).ok().filter(|asked| *asked > 0);
        let allowed = asked.unwrap_or(usize::MAX).min(self.rules.max_workers);
        let window = allowed.max(copies).min(candidates.len());

        let (disks, shares) = self.shares(&candidates[..window], by_rack);
        let mut dealer = Dealer::new(shares);
        let mut locations = vec![Vec::new(); candidates.len()];
        for partition in &self.request.partitions {
            let dealt = dealer.deal(copies)?;
            let places: Vec<_> =
                dealt.iter().map(|share| self.occupy(&mut candidates, disks[*share])).collect();
            for (copy, (share, mode)) in
                dealt.iter().zip([Mode::Primary, Mode::Replica]).enumerate()
            {
                let id = LocationId { partition: partition.cast_unsigned(), epoch: 0 };
                let (place, peer) = (places[copy].clone(), places.get(1 - copy).cloned());
                locations[disks[*share].worker].push(PartitionLocation { id, mode, place, peer });
            }
        }

        let (used, unused): (Vec<_>, Vec<_>) =
            candidates.iter().zip(locations).partition(|(_, locations)| !locations.is_empty());
        let workers_used = used.len();
        let missing = self.rules.min_workers.saturating_sub(workers_used);
        let spares = unused.into_iter().take(self.rules.spare_workers.max(missing));
        let workers = used.into_iter().chain(spares).map(|((address, worker), locations)| {
            let locations = PackedLocations::pack(&locations);
            (address.to_string(), WorkerSlots { locations, rack: worker.rack.clone() })
        });
        let racks_ignored = wants_racks && !by_rack;
        Some(Offer { workers: workers.collect(), workers_used, racks_ignored })
    }

    fn shares(
        &mut self,
        candidates: &[Candidate<'_>],
        by_rack: bool,
    ) -> (Vec<DiskIndex>, Vec<DiskShare>) {
        let (mut disks, mut shares, mut loads) = (Vec::new(), Vec::new(), Vec::new());
        let mut racks = HashMap::new();
        for (position, (_, worker)) in candidates.iter().enumerate() {
            let next_rack = racks.len();
            let domain =
                if by_rack { *racks.entry(&worker.rack).or_insert(next_rack) } else { position };
            let healthy: Vec<_> =
                worker.disks.iter().enumerate().filter(|(_, disk)| disk.is_healthy()).collect();
            // A worker's disks take evenly spaced turns, so that its slots do not come in a clump.
            let first_phase = self.rng.f64();
            for (rank, (index, disk)) in healthy.iter().enumerate() {
                let info = &disk.info;
                let room = info.usable_bytes.max(0).cast_unsigned() / self.partition_bytes;
                let free_slots = room.saturating_sub(info.active_slots.max(0).cast_unsigned());
                let phase = (first_phase + rank as f64 / healthy.len() as f64).fract();
                disks.push(DiskIndex { worker: position, disk: *index });
                shares.push(DiskShare { domain, weight: 0.0, phase, free_slots });
                let measured_ago = self.now.duration_since(disk.measured_at);
                loads.push(Load { disk: info, measured_ago, disks_of_worker: healthy.len() });
            }
        }
        let weights = self.rules.policy.weigh(&loads, self.rules.timing_half_life);
        shares.iter_mut().zip(weights).for_each(|(share, weight)| share.weight = weight);
        (disks, shares)
    }

    fn occupy(&self, candidates: &mut [Candidate<'_>], index: DiskIndex) -> Place {
        let (address, worker) = &mut candidates[index.worker];
        let disk = &mut worker.disks[index.disk].info;
        disk.active_slots = disk.active_slots.saturating_add(1);
        let storage_mask = StorageMask(self.request.storage_mask);
        let allowed = Some(disk.storage_type()).filter(|kind| storage_mask.allows(*kind));
        Place {
            worker: Arc::clone(address),
            mount_point: disk.mount_point.as_str().into(),
            storage_type: allowed.unwrap_or(StorageType::Memory),
            storage_mask,
        }
    }
}
